//! The page of one run.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};

use lab::{Event, EventKind};

use super::sequence::Sequence;
use super::timeline::Timeline;
use super::{Badge, Text};
use crate::{Card, LabRecord, LinkState, Run};

/// The most links that are named for not being active.
const MAX_LINKS: usize = 20;

/// An event's kind for the filter and the colours, in which MADs stand apart from other packets.
pub fn kind_of(event: &Event) -> &'static str {
    match &event.kind {
        EventKind::Packet(packet) if packet.attribute.is_some() => "mad",
        other => other.topic().name(),
    }
}

pub struct Page<'a>(pub &'a Run);

impl Display for Page<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let run = self.0;
        writeln!(f, "<h1>{} {}</h1>", Text(&run.name), Badge(run.verdict))?;
        write!(f, "<p>Seed {}, {:.2} s", run.seed, run.duration.as_secs_f64())?;
        let is_exact = run.lab.as_ref().is_none_or(|lab| lab.is_repeatable);
        let caveat = if is_exact { "" } else { ", though not exactly" };
        writeln!(f, ". To repeat it{caveat}: <code>{}</code>", Text(&run.repeat))?;
        if let Some(failure) = &run.failure {
            writeln!(f, r#"<pre class="failure">{}</pre>"#, Text(failure))?;
        }
        if !run.output.is_empty() {
            writeln!(f, "<h2>Printed</h2><pre>{}</pre>", Text(&run.output))?;
        }
        match &run.lab {
            Some(lab) => write_topology(f, lab).and_then(|()| write_events(f, lab)),
            None => Ok(()),
        }
    }
}

fn write_topology(f: &mut Formatter<'_>, lab: &LabRecord) -> fmt::Result {
    let links: Vec<_> = lab.links.iter().map(|state| state.link).collect();
    let label = |card: &Card| match &lab.topology.node(card.node).description {
        place if *place == card.name => card.name.clone(),
        place => format!("{}, in place of {place}", card.name),
    };
    let labels: Vec<_> = lab.cards.iter().map(|card| (card.node, label(card))).collect();
    let names: Vec<_> = labels.iter().map(|(node, label)| (*node, label.as_str())).collect();
    let picture = lab.topology.to_live_svg(&format!("At the end, {}", lab.end), &links, &names);
    writeln!(f, r#"<details open><summary><h2>Topology</h2></summary>"#)?;
    writeln!(f, r#"<div class="topology">{picture}</div>"#)?;
    let inactive: Vec<_> = lab.links.iter().filter(|state| !state.is_active).collect();
    if inactive.is_empty() {
        writeln!(f, "<p>Every link is active.")?;
    } else {
        let named = inactive.iter().take(MAX_LINKS).map(|state| describe(lab, state));
        let more = if inactive.len() > MAX_LINKS { "; …" } else { "." };
        let list = named.collect::<Vec<_>>().join("; ");
        writeln!(f, "<p>Links that are not active: {}{more}", Text(&list))?;
    }
    writeln!(f, "</details>")
}

fn describe(lab: &LabRecord, state: &LinkState) -> String {
    let [near, far] = state.ends.map(|end| {
        let card = lab.cards.iter().find(|card| card.node == end.node);
        let name = card.map_or(&lab.topology.node(end.node).description, |card| &card.name);
        format!("{name} port {}", end.port)
    });
    format!("{near} to {far} ({})", if state.link.is_some() { "up" } else { "down" })
}

fn write_events(f: &mut Formatter<'_>, lab: &LabRecord) -> fmt::Result {
    let mut counts = BTreeMap::<_, usize>::new();
    lab.events.iter().for_each(|event| *counts.entry(kind_of(event)).or_default() += 1);
    let kinds: Vec<_> = counts.keys().copied().collect();
    writeln!(f, "<h2>Events</h2>")?;
    if lab.events_left_out > 0 {
        let count = lab.events_left_out;
        writeln!(f, "<p>{count} earlier ones are left out; <code>--events</code> keeps all.")?;
    }
    writeln!(f, "{}", Timeline { events: &lab.events, kinds: &kinds, end: lab.end })?;
    write!(f, r#"<div class="filter"><input id="words" type="search" "#)?;
    writeln!(f, r#"placeholder="Filter by words" aria-label="Filter by words">"#)?;
    for (kind, count) in counts {
        write!(f, r#"<label class="{kind}"><input type="checkbox" name="{kind}" checked>"#)?;
        writeln!(f, " {kind} ({count})</label>")?;
    }
    writeln!(f, r#"<output id="shown"></output></div>"#)?;
    writeln!(f, "{}", Sequence::new(&lab.events))?;
    writeln!(f, "<script>{}</script>", include_str!("filter.js"))
}
