//! The latest events, in a ring.

use std::collections::VecDeque;

use fabric_sim::PortId;
use ib_protocol::{Lid, Time};
use rustc_hash::FxHashMap;

use super::{Event, EventKind, Topic};
use crate::Lab;

/// The ring's size. Past it, the oldest event goes, polled or not.
const MAX_EVENTS: usize = 65_536;
/// Its size while a reader lags.
const MAX_HELD: usize = 1 << 20;

#[derive(Debug, Default)]
pub(crate) struct EventLog {
    /// A bit for each topic that is recorded.
    topics: u32,
    ring: VecDeque<Event>,
    recorded: u64,
    unpolled: usize,
    /// The sequence number after which a reader has yet to see the events.
    held_after: Option<u64>,
    /// Where each LID was last found, which saves a search for each packet.
    pub lid_owners: FxHashMap<Lid, PortId>,
}

impl EventLog {
    #[inline]
    pub fn wants(&self, topic: Topic) -> bool {
        self.topics & 1 << topic as u32 != 0
    }

    /// The latest event's sequence number.
    pub fn recorded(&self) -> u64 {
        self.recorded
    }

    /// How many events have left the ring.
    pub fn dropped(&self) -> u64 {
        self.recorded - self.ring.len() as u64
    }

    /// Those in the ring whose sequence numbers are above `sequence`.
    pub fn after(&self, sequence: u64) -> impl DoubleEndedIterator<Item = &Event> {
        let skipped = usize::try_from(sequence.saturating_sub(self.dropped()));
        self.ring.range(skipped.unwrap_or(usize::MAX).min(self.ring.len())..)
    }

    pub fn push(&mut self, time: Time, node: String, kind: EventKind) {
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
}

impl Lab {
    /// Records these kinds of event from now on, and no others. At first none is recorded.
    ///
    /// Recording changes nothing that happens.
    pub fn record(&mut self, topics: &[Topic]) {
        self.events.topics = topics.iter().fold(0, |bits, &topic| bits | 1 << topic as u32);
        self.set_hooks();
    }

    /// The oldest event not yet polled. The lab keeps the latest 65,536, so a gap in
    /// [`Event::sequence`] shows that polling fell behind.
    pub fn poll_event(&mut self) -> Option<Event> {
        let EventLog { ring, unpolled, .. } = &mut self.events;
        let event = ring.get(ring.len() - *unpolled)?;
        *unpolled -= 1;
        Some(event.clone())
    }

    /// Keeps the events after this sequence number, up to 1,048,576, until it is told another.
    pub fn hold_events_after(&mut self, sequence: Option<u64>) {
        self.events.held_after = sequence;
    }

    /// The events that the lab still keeps, polled or not, oldest first.
    pub fn events(&self) -> impl DoubleEndedIterator<Item = &Event> {
        self.events.ring.iter()
    }
}
