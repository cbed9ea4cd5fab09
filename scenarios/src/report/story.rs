//! The few lines that say what happened: faults, programs, masters, links and errors.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use ib_protocol::Time;
use ib_protocol::mad::TrapNumber;
use lab::EventKind;
use maud::{Markup, html};

use super::Text;
use super::links::{self, Ends};
use super::names::Names;
use super::rows::{Row, Source};
use super::timeline::offset;
use crate::{Happening, LabRecord};

/// A longer story loses its middle.
const MAX_LINES: usize = 40;
const MAX_CHARS: usize = 300;
/// Links that change within this time do so together.
const TOGETHER: Duration = Duration::from_millis(20);

pub struct Line<'a> {
    pub row: &'a Row<'a>,
    text: String,
    /// How often its like came again, and when last.
    repeats: u64,
    last: Time,
}

/// Each line stands for its like, so a flood is one line.
pub fn lines<'a>(
    lab: &LabRecord,
    names: &Names<'_>,
    rows: &'a [Row<'a>],
    opening: Option<usize>,
) -> Vec<Line<'a>> {
    let (mut lines, mut places) = (Vec::<Line<'a>>::new(), HashMap::<String, usize>::new());
    let mut changes = link_changes(names, rows);
    for (index, row) in rows.iter().enumerate() {
        let is_after = opening.is_some_and(|opening| index >= opening);
        let told = match changes.remove(&index) {
            Some((ends, is_up)) => {
                let text = links::describe(lab, names, &ends, if is_up { "up" } else { "down" });
                // One link's own event also has its rate.
                Some((text.clone(), if ends.len() == 1 { row.text.clone() } else { text }))
            }
            None => telling(row, is_after),
        };
        let Some((like, text)) = told else { continue };
        match places.get(&like) {
            Some(_) if row.kind == "packet" => {}
            Some(&place) => {
                lines[place].repeats += 1;
                lines[place].last = row.time;
            }
            None => {
                places.insert(like, lines.len());
                lines.push(Line { row, text, repeats: 0, last: row.time });
            }
        }
    }
    lines
}

/// If the row is part of the story: what it shares with its repeats, and its text. `is_after` says
/// that the routine of starting up is over.
fn telling(row: &Row<'_>, is_after: bool) -> Option<(String, String)> {
    let [from, node] = &row.ends;
    let like = match row.source {
        Source::Milestone(it) => match it.what {
            // The order of these is the story.
            Happening::Master { .. } | Happening::NoLongerMaster => row.id.clone(),
            Happening::Signalled { .. } => row.id.clone(),
            _ => row.text.clone(),
        },
        Source::Event(event) => match &event.kind {
            EventKind::Fault { id, .. } => id.0.to_string(),
            EventKind::Diagnosis { code, .. } => format!("{node} {code}"),
            EventKind::Completion { status, .. } if status != "OK" => format!("{node} {status}"),
            EventKind::Trap { number, .. } if is_after || *number >= TrapNumber::BAD_M_KEY.0 => {
                format!("{node} {number}")
            }
            _ if !is_after => return None,
            EventKind::AsyncEvent { event, .. } if event != "PORT_INFO_CHANGE" => {
                format!("{node} {event}")
            }
            EventKind::Command { opcode, status, .. } if status != "OK" => {
                format!("{node} {opcode} {status}")
            }
            EventKind::Reset { .. } => node.clone(),
            EventKind::Packet(packet) if packet.opcode == "ACKNOWLEDGE" => {
                let text = format!("traffic from {node} gets through to {from}");
                return Some((text.clone(), text));
            }
            _ => return None,
        },
    };
    Some((format!("{} {like}", row.kind), row.text.clone()))
}

/// The links that go down together, or come back together, by the row of the first of them.
fn link_changes(names: &Names<'_>, rows: &[Row<'_>]) -> HashMap<usize, (BTreeSet<Ends>, bool)> {
    let (mut changes, mut seen) = (Vec::<(usize, (BTreeSet<Ends>, bool))>::new(), BTreeSet::new());
    for (index, row) in rows.iter().enumerate() {
        let Source::Event(event) = row.source else { continue };
        let Some((ends, is_up)) = links::change_in(event, names) else { continue };
        // A link's first training is routine.
        if seen.insert(ends) && is_up {
            continue;
        }
        match changes.last_mut() {
            Some((first, (links, were_up)))
                if *were_up == is_up && row.time - rows[*first].time <= TOGETHER =>
            {
                links.insert(ends);
            }
            _ => changes.push((index, ([ends].into(), is_up))),
        }
    }
    changes.into_iter().collect()
}

/// `opening` is the row from which times are also counted.
pub fn story(lab: &LabRecord, lines: &[Line<'_>], opening: Option<&Row<'_>>) -> Markup {
    let is_opening = |line: &Line<'_>| opening.is_some_and(|row| row.id == line.row.id);
    // The opening and what follows it always stay.
    let start = lines.iter().position(is_opening).unwrap_or(0).saturating_sub(MAX_LINES / 4);
    let start = start.min(lines.len().saturating_sub(MAX_LINES));
    let middle = start + MAX_LINES * 3 / 4..lines.len().saturating_sub(MAX_LINES / 4);
    let gap = |count: usize| html! { tr { td {} td {} td { "… " (count) " more lines" } } };
    html! { table.story {
        @if start > 0 { (gap(start)) }
        @for (index, line) in lines.iter().enumerate().skip(start) {
            @if !middle.contains(&index) {
                tr.(line.row.kind).opening[is_opening(line)] {
                    td { a href={ "#" (line.row.id) } { (line.row.time.to_string()) } }
                    td { @if let Some(opening) = opening { (offset(opening.time, line.row.time)) } }
                    td { (Text(&cut(&line.text))) (repeats(lab, line)) }
                }
            } @else if index == middle.start { (gap(middle.len())) }
            "\n"
        }
    } }
}

fn repeats(lab: &LabRecord, line: &Line<'_>) -> Markup {
    let fired = match line.row.source {
        Source::Event(lab::Event { kind: EventKind::Fault { id, .. }, .. }) => {
            lab.faults.iter().find(|status| status.id == *id).map(|status| status.fired)
        }
        _ => None,
    };
    let count = fired.map_or(line.repeats, |fired| fired.saturating_sub(1));
    let is_exact = fired.is_some() || lab.events_left_out == 0;
    html! { @if count > 0 { " " small {
        "and " @if !is_exact { "at least " } (count) " more like it, until " (line.last.to_string())
    } } }
}

fn cut(text: &str) -> String {
    match text.char_indices().nth(MAX_CHARS) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}
