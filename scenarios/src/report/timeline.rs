//! When each kind of event happened, who was master, and which programs ran. A mark links to its
//! line of the sequence diagram.

use std::collections::BTreeSet;
use std::time::Duration;

use ib_protocol::Time;
use maud::{Markup, html};

use super::Text;
use super::names::program_in;
use super::rows::{Row, Source};
use crate::{Happening, LabRecord};

const LABEL_WIDTH: f64 = 150.0;
const TRACK_WIDTH: f64 = 1000.0;
const MARK_WIDTH: f64 = 4.0;
const LANE_HEIGHT: usize = 16;
const LETTER_WIDTH: f64 = 7.3;
/// The share of the track that lies before the opening row.
const BEFORE: f64 = 0.3;
/// The least room between two labels of the axis.
const TICK_GAP: f64 = 64.0;
const MAX_PROGRAM_LANES: usize = 8;

/// A fault's effects follow within microseconds and its repair within seconds, so around a fault
/// the scale is logarithmic in both directions. With no fault it is linear.
struct Axis {
    origin: Option<Time>,
    end: Time,
    /// In nanoseconds. Shorter times take next to no room.
    unit: f64,
}

impl Axis {
    fn x(&self, time: Time) -> f64 {
        let time = time.min(self.end);
        let nanos = |span: Duration| span.as_secs_f64() * 1e9;
        let share = |part: Duration, whole: Duration| {
            (nanos(part) / self.unit).ln_1p() / (nanos(whole) / self.unit).max(10.0).ln_1p()
        };
        let along = match self.origin {
            None => nanos(time - Time::ZERO) / nanos(self.end - Time::ZERO).max(1.0),
            Some(origin) if time < origin => {
                BEFORE * (1.0 - share(origin - time, origin - Time::ZERO))
            }
            Some(origin) => BEFORE + (1.0 - BEFORE) * share(time - origin, self.end - origin),
        };
        (LABEL_WIDTH + along * TRACK_WIDTH).round()
    }

    fn ticks(&self) -> Vec<(f64, String)> {
        let Some(origin) = self.origin else {
            let times = (0..=4).map(|step| Time::from_nanos(self.end.as_nanos() / 4 * step));
            return times.map(|time| (self.x(time), time.to_string())).collect();
        };
        let mut ticks = vec![(self.x(origin), origin.to_string())];
        for nanos in (0..19).rev().map(|power| 10_u64.pow(power)) {
            let times =
                [origin.as_nanos().checked_sub(nanos), origin.as_nanos().checked_add(nanos)];
            for time in times.into_iter().flatten().map(Time::from_nanos) {
                let x = self.x(time);
                if time <= self.end && ticks.iter().all(|(other, _)| (x - other).abs() >= TICK_GAP)
                {
                    ticks.push((x, offset(origin, time)));
                }
            }
        }
        ticks
    }
}

/// How long before or after `origin` a time is, to three digits.
pub fn offset(origin: Time, time: Time) -> String {
    let (sign, span) = if time < origin { ('−', origin - time) } else { ('+', time - origin) };
    let units = [(1.0, "s"), (1e-3, "ms"), (1e-6, "µs"), (1e-9, "ns")];
    let Some((size, unit)) = units.into_iter().find(|&(size, _)| span.as_secs_f64() >= size) else {
        return "0".to_owned();
    };
    let number = span.as_secs_f64() / size;
    let decimals = usize::from(number < 100.0) + usize::from(number < 10.0);
    let digits = format!("{number:.decimals$}");
    let digits =
        if decimals > 0 { digits.trim_end_matches('0').trim_end_matches('.') } else { &digits };
    format!("{sign}{digits} {unit}")
}

/// A time for which a node was the master, or a program ran.
struct Bar<'a> {
    start: &'a Row<'a>,
    /// `None` if it lasted.
    end: Option<Time>,
    caption: &'a str,
}

/// The lanes that have bars: each one's kind, label and bars.
fn bars<'a>(lab: &LabRecord, rows: &'a [Row<'a>]) -> Vec<(&'static str, String, Vec<Bar<'a>>)> {
    let milestones = Vec::from_iter(rows.iter().filter_map(|row| match row.source {
        Source::Milestone(milestone) => Some((row, &milestone.what)),
        Source::Event(_) => None,
    }));
    let mut lanes = Vec::<(&str, String, Vec<Bar<'a>>)>::new();
    for (index, &(row, what)) in milestones.iter().enumerate() {
        let (label, last) = match what {
            Happening::Master { .. } => ("master SM".to_owned(), Happening::NoLongerMaster),
            &Happening::Started { program } => {
                (program_in(&lab.programs[program].command), Happening::Ended { program })
            }
            _ => continue,
        };
        let ending = milestones[index..].iter().find(|it| *it.1 == last && it.0.ends == row.ends);
        let end = ending.map(|(row, _)| row.time);
        let bar = Bar { start: row, end, caption: &row.ends[0] };
        let is_free = |bars: &[Bar<'_>]| {
            bars.last().is_none_or(|last| last.end.is_some_and(|end| end <= row.time))
        };
        let has_room = row.kind == "master" || lanes.len() < MAX_PROGRAM_LANES;
        match lanes.iter_mut().find(|lane| lane.1 == label && is_free(&lane.2)) {
            Some(lane) => lane.2.push(bar),
            None if has_room => lanes.push((row.kind, label, vec![bar])),
            None => {}
        }
    }
    lanes.sort_by_key(|lane| lane.0);
    lanes
}

/// It has a lane for each of `kinds`.
pub fn timeline(
    lab: &LabRecord,
    rows: &[Row<'_>],
    kinds: &[&str],
    opening: Option<&Row<'_>>,
) -> Markup {
    let unit = if lab.is_repeatable { 1e2 } else { 1e5 };
    let axis = Axis { origin: opening.map(|row| row.time), end: lab.end, unit };
    let bars = bars(lab, rows);
    let kinds = Vec::from_iter(kinds.iter().filter(|kind| **kind != "master"));
    let bottom = LANE_HEIGHT * (bars.len() + kinds.len());
    let width = LABEL_WIDTH + TRACK_WIDTH + TICK_GAP / 2.0 + MARK_WIDTH;
    let heading = |lane: usize, label: &str| {
        html! {
            @let middle = LANE_HEIGHT * lane + LANE_HEIGHT / 2;
            text y=(middle) dy="4" { (Text(&label.chars().take(19).collect::<String>())) }
            path d={ "M" (LABEL_WIDTH) " " (middle) "h" (TRACK_WIDTH) } {}
        }
    };
    let end_of = |bar: &Bar<'_>| bar.end.map_or(LABEL_WIDTH + TRACK_WIDTH, |end| axis.x(end));
    let mut taken = BTreeSet::new();
    let mut is_first_there = |lane: usize, row: &Row<'_>| {
        taken.insert((lane, (axis.x(row.time) / MARK_WIDTH).floor().to_bits()))
    };
    html! { svg.timeline viewBox={ "0 0 " (width) " " (bottom + LANE_HEIGHT + 4) } {
        @for (x, label) in axis.ticks() {
            path d={ "M" (x) " 0V" (bottom + 3) } {}
            text x=(x) y=(bottom + LANE_HEIGHT) text-anchor="middle" { (label) }
        }
        @if let Some(row) = opening { path.opening d={ "M" (axis.x(row.time)) " 0V" (bottom + 3) } {} }
        @for (lane, (kind, label, bars)) in bars.iter().enumerate() { g.(kind) {
            (heading(lane, label))
            @for (index, bar) in bars.iter().enumerate() {
                @let (x, y) = (axis.x(bar.start.time), LANE_HEIGHT * lane + 1);
                @let length = (end_of(bar) - x).max(MARK_WIDTH);
                @let room_before = x - bars[..index].last().map_or(LABEL_WIDTH, end_of);
                @let needed = LETTER_WIDTH * (bar.caption.chars().count() + 1) as f64;
                a href={ "#" (bar.start.id) } {
                    rect x=(x) y=(y) width=(length) height="14" rx="3" {}
                    @if needed <= length {
                        text.caption x=(x + 4.0) y=(y + 11) { (Text(bar.caption)) }
                    } @else if needed <= room_before {
                        text x=(x - 4.0) y=(y + 11) text-anchor="end" { (Text(bar.caption)) }
                    }
                    title { (Text(&format!("{} {}", bar.start.time, bar.start.text))) }
                }
            }
        } }
        @for (lane, kind) in (bars.len()..).zip(kinds) { g.(kind) {
            (heading(lane, kind))
            @for row in rows.iter().filter(|row| row.kind == *kind && is_first_there(lane, row)) {
                a href={ "#" (row.id) } {
                    @let x = axis.x(row.time) - MARK_WIDTH / 2.0;
                    rect x=(x) y=(LANE_HEIGHT * lane + 2) width=(MARK_WIDTH) height="12" {}
                    title { (Text(&format!("{} {}", row.time, row.text))) }
                }
            }
        } }
    } }
}

#[test]
fn offsets_have_three_digits_and_a_unit() {
    let origin = Time::from_nanos(2_000_000_000);
    let later = [(0, "0"), (100, "+100 ns"), (1_000, "+1 µs"), (12_345_678, "+12.3 ms")];
    for (nanos, text) in later.into_iter().chain([(30_000_000_000, "+30 s")]) {
        assert_eq!(offset(origin, origin + Duration::from_nanos(nanos)), text);
    }
    assert_eq!(offset(origin, Time::from_nanos(500_000_000)), "−1.5 s");
}
