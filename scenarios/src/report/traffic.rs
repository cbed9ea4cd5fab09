//! Flows and queues on timed links, over time.

use std::collections::BTreeMap;

use fabric_sim::{FlowId, Sample};
use lab::FlowReport;
use maud::{Markup, html};

use super::Text;
use super::plot::{Line, Plot, short};
use crate::{LabRecord, TrafficRecord};

/// Samples are merged into about this many points, which also evens out single packets.
const POINTS: usize = 100;
const MAX_QUEUES: usize = 12;
const MAX_ROWS: usize = 32;

/// Successive samples, which share their first and last with their neighbours.
struct Bin<'a> {
    samples: &'a [Sample],
    /// On the axis, in seconds.
    middle: f64,
    seconds: f64,
}

/// The times at which there was traffic, laid end to end.
struct Axis<'a> {
    /// `None` stands for a pause.
    bins: Vec<Option<Bin<'a>>>,
    cuts: Vec<f64>,
    end: f64,
}

impl<'a> Axis<'a> {
    fn new(TrafficRecord { samples, slowdown, .. }: &'a TrafficRecord) -> Self {
        let mut gaps = Vec::from_iter(samples.windows(2).map(|pair| pair[1].at - pair[0].at));
        gaps.sort();
        let longest = gaps.get(gaps.len() / 2).map(|usual| *usual * 4).unwrap_or_default();
        let mut axis = Self { bins: Vec::new(), cuts: Vec::new(), end: 0.0 };
        let stride = samples.len().div_ceil(POINTS).max(1);
        for run in samples.chunk_by(|a, b| b.at - a.at <= longest).filter(|run| run.len() > 1) {
            if !axis.bins.is_empty() {
                axis.bins.push(None);
                axis.cuts.push(axis.end);
            }
            for first in (0..run.len() - 1).step_by(stride) {
                let samples = &run[first..run.len().min(first + stride + 1)];
                let time = samples[samples.len() - 1].at - samples[0].at;
                let seconds = time.as_secs_f64() / f64::from(*slowdown);
                axis.bins.push(Some(Bin { samples, middle: axis.end + seconds / 2.0, seconds }));
                axis.end += seconds;
            }
        }
        axis
    }

    fn line(&self, name: String, value: impl Fn(&Bin<'_>) -> Option<f64>) -> Line {
        let scale = unit(self.end).0;
        let point = |bin: &Bin<'_>| Some((bin.middle * scale, value(bin)?));
        Line { name, points: self.bins.iter().map(|bin| point(bin.as_ref()?)).collect() }
    }

    /// The rate at which a count of bytes grows, in Gb/s.
    fn rate(&self, name: String, bytes: impl Fn(&Sample) -> Option<u64>) -> Line {
        self.line(name, |bin| {
            let (first, last) = (bytes(bin.samples.first()?)?, bytes(bin.samples.last()?)?);
            Some(last.saturating_sub(first) as f64 * 8e-9 / bin.seconds)
        })
    }

    fn plot(&self, title: &str, mut lines: Vec<Line>) -> Markup {
        lines.retain(|line| line.points.iter().flatten().any(|point| point.1 > 0.0));
        let (scale, name) = unit(self.end);
        let cuts = Vec::from_iter(self.cuts.iter().map(|cut| cut * scale));
        let across = (self.end * scale, name);
        let plot = Plot { title: title.to_owned(), lines, across, cuts: &cuts };
        html! { @if !plot.lines.is_empty() { (plot.draw()) } }
    }
}

/// How many of a fitting unit make a second, and its name after a space.
fn unit(seconds: f64) -> (f64, &'static str) {
    [(1.0, " s"), (1e3, " ms")].into_iter().find(|it| seconds * it.0 >= 1.0).unwrap_or((1e6, " µs"))
}

fn time(seconds: f64) -> String {
    let (scale, name) = unit(seconds);
    short(seconds * scale) + name
}

fn flow_name(flow: &FlowReport) -> String {
    let sl = if flow.sl == 0 { String::new() } else { format!(", SL {}", flow.sl) };
    format!("{} → {}{sl}", flow.from, flow.to)
}

fn queues(lab: &LabRecord, record: &TrafficRecord, axis: &Axis<'_>) -> Vec<Line> {
    let mut sums = BTreeMap::<_, u64>::new();
    for queue in record.samples.iter().flat_map(|sample| &sample.queues) {
        *sums.entry((queue.port, queue.vl, queue.is_ethernet)).or_default() +=
            u64::from(queue.bytes);
    }
    let mut deepest = Vec::from_iter(sums);
    deepest.sort_by_key(|&(_, sum)| std::cmp::Reverse(sum));
    let line = |((port, vl, is_ethernet), _): ((fabric_sim::PortId, u8, bool), u64)| {
        let lane = if is_ethernet { "priority " } else { "VL" };
        let name = format!("{} port {}, {lane}{vl}", lab.labels[port.node.index()], port.port);
        axis.line(name, |bin| {
            let all = bin.samples.iter().flat_map(|sample| &sample.queues);
            let most = all.filter(|it| (it.port, it.vl) == (port, vl)).map(|it| it.bytes).max();
            Some(f64::from(most.unwrap_or(0)) / 1024.0)
        })
    };
    deepest.into_iter().take(MAX_QUEUES).map(line).collect()
}

fn completions(sorted: &[f64]) -> Markup {
    let [_, .., longest] = *sorted else { return html! {} };
    let ((scale, name), last) = (unit(longest), sorted.len() - 1);
    let places = (0..last).step_by(last.div_ceil(2 * POINTS)).chain([last]);
    let point = |place: usize| Some((100.0 * place as f64 / last as f64, sorted[place] * scale));
    let (median, longest) = (time(sorted[last / 2]), time(longest));
    let summary = format!("{} flows: median {median}, longest {longest}", sorted.len());
    let lines = vec![Line { name: summary, points: places.map(point).collect() }];
    let title = format!("Completion time of each flow, from the shortest, in{name}");
    Plot { title, lines, across: (100.0, "%"), cuts: &[] }.draw()
}

pub fn traffic(lab: &LabRecord) -> Markup {
    let Some(record) = &lab.traffic else { return html! {} };
    let axis = Axis::new(record);
    let each = record.flows.iter().map(|(&id, flow): (&FlowId, _)| {
        axis.rate(flow_name(flow), |sample| {
            sample.flows.iter().find(|it| it.0 == id).map(|it| it.1)
        })
    });
    let total = axis.rate("all flows".to_owned(), |sample| Some(sample.delivered));
    let plots = html! {
        (axis.plot("Rate of each flow, in Gb/s", each.collect()))
        (axis.plot("Bytes that wait to leave a switch's port, in KiB", queues(lab, record, &axis)))
        @if record.flows.len() > 1 { (axis.plot("Rate of all flows together, in Gb/s", vec![total])) }
        (completions(&record.completion_seconds))
    };
    html! { @if !plots.0.is_empty() || !record.patterns.is_empty() {
        h2 { "Traffic" }
        @if record.slowdown > 1 {
            p { "Times and rates are those of real links, without the slowdown of " (record.slowdown) "." }
        }
        div.plots { (plots) }
        @if !axis.cuts.is_empty() { p { "A dashed line stands for a time with no traffic." } }
        @if !record.patterns.is_empty() { (tables(record)) }
    } }
}

fn tables(record: &TrafficRecord) -> Markup {
    let count: usize = record.patterns.iter().map(|it| it.flows).sum();
    html! {
        table.figures {
            tr { th { "Pattern" } th { "Flows ended" } th { "Bytes" } th { "Lost" } th { "Time" } th { "Gb/s" } }
            @for it in record.patterns.iter().take(MAX_ROWS) { tr {
                td { (it.id.0) ": " (it.pattern) } td { (it.ended) " of " (it.flows) }
                td { (it.delivered) } td { (it.lost) } td { (time(it.seconds)) } td { (short(it.gbps)) }
            } }
        }
        details {
            summary { (record.flows.len().min(MAX_ROWS)) " of " (count) " flows" }
            table.figures {
                tr { th { "Flow" } th { "State" } th { "Bytes" } th { "Lost" } th { "Time" } th { "Gb/s" } }
                @for it in record.flows.values().take(MAX_ROWS) { tr {
                    td { (Text(&flow_name(it))) } td { (it.state) }
                    td { (it.delivered) } td { (it.lost) } td { (time(it.seconds)) } td { (short(it.gbps)) }
                } }
            }
        }
    }
}
