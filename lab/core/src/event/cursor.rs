//! Reading chosen events a few at a time, so that a long list holds up no lab.

use rustc_hash::FxHashSet;
use serde::Serialize;

use super::{Event, EventKind, EventLog, Topic};

/// A reader's place among the events, and which of them it wants.
#[derive(Clone, Debug)]
pub struct EventCursor {
    nodes: Option<FxHashSet<String>>,
    topics: Vec<Topic>,
    /// The sequence numbers of the last event that was looked at, and of the last that will be.
    after: u64,
    last: u64,
}

/// An event as the `events` command lists it.
#[derive(Debug, Serialize)]
pub struct EventRow<'a> {
    #[serde(flatten)]
    event: &'a Event,
    text: String,
}

impl EventCursor {
    /// Chooses the first `count` events after `since`, or else the latest `count`.
    pub(crate) fn new(
        log: &EventLog,
        nodes: Option<FxHashSet<String>>,
        topics: Vec<Topic>,
        since: Option<u64>,
        count: usize,
    ) -> Self {
        let latest = log.recorded();
        let mut cursor =
            Self { nodes, topics, after: since.unwrap_or(0).min(latest), last: latest };
        let wanted = log.after(cursor.after).filter(|event| cursor.wants(event));
        let numbers = wanted.map(|event| event.sequence);
        if let Some(since) = since {
            (cursor.last, cursor.after) = (numbers.take(count).last().unwrap_or(0), since);
        } else {
            cursor.after = numbers.rev().take(count).last().map_or(latest, |first| first - 1);
        }
        cursor
    }

    /// Has it go on to every later event, those still to come too.
    pub fn follow(&mut self) {
        self.last = u64::MAX;
    }

    /// The sequence number up to which it needs no event.
    pub fn place(&self) -> u64 {
        self.after
    }

    /// Whether there are events that it has yet to look at.
    pub fn is_behind(&self, log: &EventLog) -> bool {
        self.after < self.last.min(log.recorded())
    }

    /// Moves past the events that the lab no longer keeps, and says how many those are.
    pub fn skip_dropped(&mut self, log: &EventLog) -> u64 {
        let count = log.dropped().saturating_sub(self.after);
        self.after += count;
        count
    }

    /// The next events that it wants, `most` at most.
    pub fn read<'a>(&mut self, log: &'a EventLog, most: usize) -> Vec<EventRow<'a>> {
        let (mut rows, last) = (Vec::new(), self.last);
        for event in log.after(self.after).take_while(|event| event.sequence <= last) {
            if rows.len() == most {
                break;
            } else if self.wants(event) {
                rows.push(EventRow { event, text: event.to_string() });
            }
            self.after = event.sequence;
        }
        rows
    }

    fn wants(&self, event: &Event) -> bool {
        let is_at = |names: &FxHashSet<String>| match &event.kind {
            EventKind::Packet(packet) if names.contains(&packet.destination) => true,
            EventKind::Link { peer, .. } if names.contains(peer) => true,
            _ => names.contains(&event.node),
        };
        self.topics.contains(&event.kind.topic()) && self.nodes.as_ref().is_none_or(is_at)
    }
}
