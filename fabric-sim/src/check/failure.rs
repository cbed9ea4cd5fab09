//! What the loss of a switch or a cable does to the routes.

use std::cmp::Reverse;

use super::pairs::PairSet;
use super::snapshot::{Forwarding, Peer};
use super::walk::{Goal, Senders, Walk};
use super::{FailureOutcome, Snapshot, reroute};
use crate::Routing;
use crate::network::NO_PORT;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Failure {
    Switch(usize),
    /// With the slot of one end.
    Cable(usize),
}

impl Failure {
    /// Each switch and each cable that is up. A host's cable goes by the host's port.
    pub fn all(snapshot: &Snapshot, links: &Forwarding) -> Vec<Self> {
        let is_up = |&at: &usize| links.ports(at).any(|(_, peer)| peer != Peer::None);
        let switches = (0..links.switches).filter(is_up).map(Self::Switch);
        let is_later_end = |&slot: &usize| links.far_slot(slot).is_some_and(|far| far < slot);
        let is_cable = |&slot: &usize| {
            slot.checked_sub(links.host_slot(0)).is_none_or(|host| !snapshot.hosts[host].is_inside)
        };
        let cables = (0..snapshot.rates.len()).filter(is_later_end).filter(is_cable);
        switches.chain(cables.map(Self::Cable)).collect()
    }

    /// A CA inside a switch goes with it, and is then in no pair.
    pub fn drop_inner_cas(self, snapshot: &Snapshot, chosen: &mut [bool]) {
        let Self::Switch(at) = self else { return };
        for (_, peer) in snapshot.forwarding.ports(at) {
            if let Peer::Host(host) = peer {
                chosen[host as usize] &= !snapshot.hosts[host as usize].is_inside;
            }
        }
    }

    pub fn kind(self, snapshot: &Snapshot) -> &'static str {
        match self {
            Self::Switch(_) => "switch",
            Self::Cable(slot) => {
                let links = &snapshot.forwarding;
                let is_trunk = slot.max(links.far_slot(slot).unwrap_or(0)) < links.host_slot(0);
                if is_trunk { "cable" } else { "host-cable" }
            }
        }
    }

    pub fn name(self, snapshot: &Snapshot) -> String {
        match self {
            Self::Switch(at) => snapshot.switch_name(at),
            Self::Cable(slot) => snapshot.port_name(snapshot.port(slot)),
        }
    }

    pub fn peer(self, snapshot: &Snapshot) -> Option<String> {
        let Self::Cable(slot) = self else { return None };
        Some(snapshot.port_name(snapshot.port(snapshot.forwarding.far_slot(slot)?)))
    }

    fn strike(self, links: &mut Forwarding) {
        let slots = match self {
            Self::Switch(at) => links.slot(at, 0)..links.slot(at + 1, 0),
            Self::Cable(slot) => slot..slot + 1,
        };
        for slot in slots {
            if let Some(far) = links.far_slot(slot) {
                (links.peers[slot], links.peers[far]) = (Peer::None, Peer::None);
            }
        }
    }
}

pub(super) fn sort_worst_first(outcomes: &mut [FailureOutcome]) {
    // No load is negative, so their bits sort as they do.
    outcomes.sort_by_key(|it| {
        Reverse((it.cut_pairs, it.credit_loop, it.max_load.to_bits(), it.hit_pairs))
    });
}

/// The fabric once it has been routed round some failures.
pub(super) struct Aftermath {
    pub forwarding: Forwarding,
    /// If the tables were mended: the same links with the old tables.
    pub kept: Option<Forwarding>,
    /// Why the routing is no longer the one asked for.
    pub fallback: Option<String>,
}

impl Aftermath {
    /// `author` is the routing that gave the tables `before`, if the built-in SM wrote them.
    pub fn new(
        snapshot: &Snapshot,
        before: &Forwarding,
        failures: &[Failure],
        author: Option<Routing>,
    ) -> Self {
        let mut damaged = before.clone();
        failures.iter().for_each(|failure| failure.strike(&mut damaged));
        let Some(routing) = author else {
            let forwarding = reroute::mend(snapshot, before, &damaged);
            return Self { forwarding, kept: Some(damaged), fallback: None };
        };
        let mut routes = std::mem::take(&mut damaged.routes);
        routes.fill(NO_PORT);
        let fallback = reroute::route(snapshot, &damaged, routing, |at, port| routes[at] = port);
        Self { forwarding: Forwarding { routes, ..damaged }, kept: None, fallback }
    }
}

/// What became of the pairs that could reach each other.
pub(super) struct Change {
    pub senders: Senders,
    pub cut: PairSet,
    /// They still can, by another way to some LID.
    pub moved: PairSet,
    /// How many had a route through what has failed.
    pub hit: u64,
}

pub(super) fn compare(
    snapshot: &Snapshot,
    before: &Forwarding,
    after: &Forwarding,
    chosen: &[bool],
) -> Change {
    const WAS_LOST: u8 = 1;
    const IS_LOST: u8 = 2;
    const MOVED: u8 = 4;
    const HIT: u8 = 8;
    let senders = Senders::new(snapshot, [before, after], chosen);
    let (mut cut, mut moved, mut hit) = (PairSet::new(&senders), PairSet::new(&senders), 0);
    let (mut then, mut now) = (Walk::new(before), Walk::new(after));
    // By switch: whether its old route has moved, and whether it was hit.
    let mut marks = vec![0; before.switches];
    for host in (0..chosen.len()).filter(|&host| chosen[host]) {
        let sending = senders.to(snapshot, host);
        let mut flags = vec![0; sending.len()];
        for goal in snapshot.hosts[host].columns.clone().map(|column| Goal { host, column }) {
            then.forget();
            now.forget();
            for (&(_, from, _), flags) in sending.iter().zip(&mut flags) {
                *flags |= then.send(snapshot, before, from, goal).map_or(WAS_LOST, |_| 0);
                *flags |= now.send(snapshot, after, from, goal).map_or(IS_LOST, |_| 0);
            }
            let (old, new) = (before.column(goal.column), after.column(goal.column));
            for at in then.order.iter().map(|&at| usize::from(at)).filter(|&at| then.arrives(at)) {
                let beyond = match before.peer(at, old[at]) {
                    Peer::Switch { index, .. } => marks[usize::from(index)],
                    _ => 0,
                };
                marks[at] = beyond
                    | if old[at] == new[at] { 0 } else { MOVED }
                    | if after.peer(at, old[at]) == Peer::None { HIT } else { 0 };
            }
            for (&(_, from, _), flags) in sending.iter().zip(&mut flags) {
                match after.entry(from) {
                    Peer::Switch { index, .. } => *flags |= marks[usize::from(index)],
                    Peer::None => *flags |= HIT,
                    Peer::Host(_) => {}
                }
            }
        }
        for (&(group, _, count), flags) in sending.iter().zip(flags) {
            if flags & WAS_LOST != 0 {
                continue;
            } else if flags & IS_LOST != 0 {
                cut.add(group, host, count);
            } else if flags & MOVED != 0 {
                moved.add(group, host, count);
            }
            hit += if flags & HIT == 0 { 0 } else { count };
        }
    }
    Change { senders, cut, moved, hit }
}
