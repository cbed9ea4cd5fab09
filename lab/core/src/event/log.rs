//! The latest events, in a ring.

use std::collections::VecDeque;

use fabric_sim::PortId;
use ib_protocol::{Lid, Time};
use rustc_hash::FxHashMap;

use super::{Event, EventKind, Topic};

/// The ring's size. Past it, the oldest event goes, polled or not.
const MAX_EVENTS: usize = 65_536;
/// Its size while a reader lags.
const MAX_HELD: usize = 1 << 20;

/// The events that a lab has recorded.
#[derive(Debug, Default)]
pub struct EventLog {
    /// A bit for each topic that is recorded.
    topics: u32,
    /// Whether `topics` stays as it is, as in a replay.
    pub(crate) is_pinned: bool,
    /// Whether the cards and the fabric report everything, recorded or not.
    pub(crate) needs_all: bool,
    /// The sequence number after which the lab takes no more steps.
    pub(crate) last: Option<u64>,
    ring: VecDeque<Event>,
    recorded: u64,
    unpolled: usize,
    /// The sequence number after which a reader has yet to see the events.
    pub(crate) held_after: Option<u64>,
    /// Where each LID was last found, which saves a search for each packet.
    pub(crate) lid_owners: FxHashMap<Lid, PortId>,
}

impl EventLog {
    pub(crate) fn wants(&self, topic: Topic) -> bool {
        self.topics & 1 << topic as u32 != 0
    }

    /// Whether the cards and the fabric are to report this kind.
    pub(crate) fn needs(&self, topic: Topic) -> bool {
        self.needs_all || self.wants(topic)
    }

    #[inline]
    pub(crate) fn has_ended(&self) -> bool {
        self.last.is_some_and(|last| self.recorded >= last)
    }

    /// The latest event's sequence number.
    pub(crate) fn recorded(&self) -> u64 {
        self.recorded
    }

    /// How many events have left the ring.
    pub(crate) fn dropped(&self) -> u64 {
        self.recorded - self.ring.len() as u64
    }

    /// Those in the ring whose sequence numbers are above `sequence`.
    pub(crate) fn after(&self, sequence: u64) -> impl DoubleEndedIterator<Item = &Event> {
        let skipped = usize::try_from(sequence.saturating_sub(self.dropped()));
        self.ring.range(skipped.unwrap_or(usize::MAX).min(self.ring.len())..)
    }

    pub(crate) fn push(&mut self, time: Time, node: String, kind: EventKind) {
        // Two, so that a ring that has grown shrinks again.
        for _ in 0..2 {
            let is_held = self.held_after.is_some_and(|place| place <= self.dropped());
            if self.ring.len() >= if is_held { MAX_HELD } else { MAX_EVENTS } {
                self.ring.pop_front();
            }
        }
        self.recorded += 1;
        self.unpolled = MAX_EVENTS.min(self.unpolled + 1);
        self.ring.push_back(Event { sequence: self.recorded, time, node, kind });
    }

    pub(crate) fn choose(&mut self, topics: &[Topic]) {
        if !self.is_pinned {
            self.topics = topics.iter().fold(0, |bits, &topic| bits | 1 << topic as u32);
        }
    }

    pub(crate) fn poll(&mut self) -> Option<Event> {
        let event = self.ring.get(self.ring.len() - self.unpolled)?;
        self.unpolled -= 1;
        Some(event.clone())
    }
}
