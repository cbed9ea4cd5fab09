//! The latest events, in a ring.

use std::collections::VecDeque;

use fabric_sim::PortId;
use ib_protocol::{Lid, Time};
use rustc_hash::FxHashMap;

use super::{Event, EventKind, Topic};
use crate::Lab;

/// The ring's size. Past it, the oldest event goes, polled or not.
const MOST_EVENTS: usize = 65_536;

#[derive(Debug, Default)]
pub(crate) struct EventLog {
    /// A bit for each topic that is recorded.
    topics: u32,
    ring: VecDeque<Event>,
    recorded: u64,
    unpolled: usize,
    /// Where each LID was last found, which saves a search for each packet.
    pub lid_owners: FxHashMap<Lid, PortId>,
}

impl EventLog {
    #[inline]
    pub fn wants(&self, topic: Topic) -> bool {
        self.topics & 1 << topic as u32 != 0
    }

    pub fn push(&mut self, time: Time, node: String, kind: EventKind) {
        if self.ring.len() == MOST_EVENTS {
            self.ring.pop_front();
        }
        self.recorded += 1;
        self.unpolled = MOST_EVENTS.min(self.unpolled + 1);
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

    /// The events that the lab still keeps, polled or not, oldest first.
    pub fn events(&self) -> impl DoubleEndedIterator<Item = &Event> {
        self.events.ring.iter()
    }
}
