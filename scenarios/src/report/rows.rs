//! A run's events and milestones as one list, with the names that the page uses.

use ib_protocol::Time;
use ib_protocol::mad::TrapNumber;
use lab::args::Word;
use lab::{Event, EventKind};

use super::names::{Names, program_in};
use crate::record::is_trouble;
use crate::{Happening, LabRecord, Milestone};

pub struct Row<'a> {
    /// Its anchor in the page.
    pub id: String,
    pub time: Time,
    /// For the filter and the colours. MADs stand apart from other packets.
    pub kind: &'static str,
    /// The nodes at which it starts and ends.
    pub ends: [String; 2],
    pub text: String,
    pub source: Source<'a>,
}

#[derive(Clone, Copy)]
pub enum Source<'a> {
    Event(&'a Event),
    Milestone(&'a Milestone),
}

pub fn rows<'a>(lab: &'a LabRecord, names: &Names<'_>) -> Vec<Row<'a>> {
    let events = lab.events.iter().map(|it| ((it.sequence, 0), of_event(lab, names, it)));
    let milestones = (1..).zip(&lab.milestones);
    let milestones = milestones.map(|(n, it)| ((it.after, n), of_milestone(lab, names, n, it)));
    let mut rows = Vec::from_iter(events.chain(milestones));
    rows.sort_by_key(|&(place, _)| place);
    rows.into_iter().map(|(_, row)| row).collect()
}

/// The row on which the page opens: what was first done to the lab, or else what first went wrong.
pub fn opening(rows: &[Row<'_>]) -> Option<usize> {
    let is_cause = |row: &Row<'_>| match row.source {
        Source::Event(event) => matches!(event.kind, EventKind::Fault { .. }),
        Source::Milestone(it) => matches!(it.what, Happening::Signalled { .. }),
    };
    let is_trouble = |row: &Row<'_>| matches!(row.source, Source::Event(it) if is_trouble(it));
    rows.iter().position(is_cause).or_else(|| rows.iter().position(is_trouble))
}

fn of_event<'a>(lab: &LabRecord, names: &Names<'_>, original: &'a Event) -> Row<'a> {
    let event = names.rename(original);
    let node = &event.node;
    let (mut kind, mut ends) = (event.kind.topic().name(), [node.clone(), node.clone()]);
    let mut text = format!("{node} {}", event.kind);
    match &event.kind {
        EventKind::Packet(packet) => {
            ends = [packet.source.clone(), packet.destination.clone()];
            kind = if packet.attribute.is_some() { "mad" } else { kind };
        }
        EventKind::Trap { number, source } => {
            ends[0] = source.clone();
            text.extend(TrapNumber(*number).name().map(|name| format!(": {name}")));
        }
        EventKind::Fault { id, detail, .. } => {
            if let Some(status) = lab.faults.iter().find(|status| status.id == *id) {
                text = format!("{node} fault {} ({}): {detail}", id.0, status.injection);
            }
        }
        _ => {}
    }
    let id = format!("event-{}", event.sequence);
    Row { id, time: event.time, kind, ends, text, source: Source::Event(original) }
}

fn of_milestone<'a>(
    lab: &LabRecord,
    names: &Names<'_>,
    number: usize,
    it: &'a Milestone,
) -> Row<'a> {
    let node = names.of_label(&it.node);
    let at = |program: &usize| format!("{} at {node}", program_in(&lab.programs[*program].command));
    let (kind, text) = match &it.what {
        Happening::Started { program } => {
            let lines = lab.programs[*program].command.lines().map(str::trim);
            ("program", format!("{} starts: {}", at(program), Vec::from_iter(lines).join(" ⏎ ")))
        }
        Happening::Wrote { program, line } => {
            ("program", format!("{} writes: {line}", at(program)))
        }
        Happening::Signalled { program, signal } => {
            ("program", format!("{} is sent SIG{signal}", at(program)))
        }
        Happening::Ended { program } => {
            let status = lab.programs[*program].status.map(|it| format!(" with status {it}"));
            ("program", format!("{} ends{}", at(program), status.unwrap_or_default()))
        }
        Happening::Logged { line } => ("program", format!("{node}'s console shows: {line}")),
        Happening::Master { is_built_in: true } => {
            ("master", format!("the built-in SM at {node} becomes the master SM"))
        }
        Happening::Master { .. } => {
            let sm = sm_at(lab, it).map_or(node.clone(), |program| at(&program));
            ("master", format!("{sm} becomes the master SM"))
        }
        Happening::NoLongerMaster => ("master", format!("{node} is no longer the master SM")),
        Happening::FaultCleared { id } => ("fault", format!("fault {} is cleared", id.0)),
    };
    let (id, ends) = (format!("milestone-{number}"), [node.clone(), node]);
    Row { id, time: it.time, kind, ends, text, source: Source::Milestone(it) }
}

/// The program that has made its node the master, if only one runs there.
fn sm_at(lab: &LabRecord, master: &Milestone) -> Option<usize> {
    let mut running = Vec::new();
    let earlier = lab.milestones.iter().take_while(|it| !std::ptr::eq(*it, master));
    for milestone in earlier.filter(|it| it.node == master.node) {
        match milestone.what {
            Happening::Started { program } => running.push(program),
            Happening::Ended { program } => running.retain(|&other| other != program),
            _ => {}
        }
    }
    <[_; 1]>::try_from(running).ok().map(|[program]| program)
}
