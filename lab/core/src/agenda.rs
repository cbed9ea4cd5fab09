//! Things that have been put off, each until its time or until the end of its fault.

use std::collections::{BTreeMap, BTreeSet};

use ib_protocol::Time;

const NEVER: Time = Time::from_nanos(u64::MAX);

/// Names an injected fault. Ids count from 1 in each lab.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize)]
pub struct FaultId(pub u64);

/// When an item is due, and a number that keeps the items of one moment in order.
pub(crate) type Ticket = (Time, u64);

pub(crate) struct Agenda<T> {
    items: BTreeMap<Ticket, (FaultId, T)>,
    by_fault: BTreeSet<(FaultId, Ticket)>,
    added: u64,
}

impl<T> Default for Agenda<T> {
    fn default() -> Self {
        Self { items: BTreeMap::new(), by_fault: BTreeSet::new(), added: 0 }
    }
}

impl<T> Agenda<T> {
    /// With no time, the item waits for its fault's end.
    pub fn add(&mut self, at: Option<Time>, id: FaultId, item: T) -> Ticket {
        self.added += 1;
        let ticket = (at.unwrap_or(NEVER), self.added);
        self.by_fault.insert((id, ticket));
        self.items.insert(ticket, (id, item));
        ticket
    }

    pub fn next(&self) -> Option<Time> {
        self.items.first_key_value().map(|(&(at, _), _)| at).filter(|&at| at != NEVER)
    }

    /// The earliest first.
    pub fn iter(&self) -> impl Iterator<Item = (Ticket, FaultId, &T)> {
        self.items.iter().map(|(&ticket, (id, item))| (ticket, *id, item))
    }

    pub fn tickets(&self, id: FaultId) -> impl Iterator<Item = Ticket> {
        self.by_fault.range((id, (Time::ZERO, 0))..=(id, (NEVER, u64::MAX))).map(|it| it.1)
    }

    pub fn due(&self, now: Time) -> Option<Ticket> {
        self.items.keys().next().copied().filter(|ticket| ticket.0 <= now)
    }

    pub fn take(&mut self, ticket: Ticket) -> Option<(FaultId, T)> {
        let (id, item) = self.items.remove(&ticket)?;
        self.by_fault.remove(&(id, ticket));
        Some((id, item))
    }
}
