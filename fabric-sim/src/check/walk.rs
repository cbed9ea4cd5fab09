//! Following one LID through the tables. Each switch is visited once, however many send through it.

use std::collections::BTreeMap;

use super::Snapshot;
use super::lanes::{DROP, NO_PATH, bits};
use super::snapshot::{Forwarding, Peer};
use crate::network::NO_PORT;

/// Why a route does not arrive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Cause {
    /// It goes round a loop through this switch.
    Loop(u16),
    NoRoute(u16),
    /// A switch sends it to a port with no Active link.
    DeadPort(u16, u8),
    WrongHost(u16, u8),
    /// A switch's port drops its SL.
    NoLane(u16, u8),
    /// A host's own port does.
    NoLaneAtHost(u32),
    NoLink(u32),
    NoLid(u32),
    /// No cable joins the two hosts' subnets.
    Apart,
}

/// How many links a route crosses, or why it ends early.
pub(super) type Fate = Result<u16, Cause>;

/// One LID of one host.
#[derive(Clone, Copy)]
pub(super) struct Goal {
    pub host: usize,
    pub column: usize,
}

pub(super) fn host_number(host: usize) -> u32 {
    u32::try_from(host).unwrap_or(u32::MAX)
}

/// What is known so far of the routes to one LID.
pub(super) struct Walk {
    fates: Vec<Option<Fate>>,
    /// The switches with a fate, each after the one that it sends to.
    pub order: Vec<u16>,
    trail: Vec<u16>,
}

impl Walk {
    pub fn new(forwarding: &Forwarding) -> Self {
        Self { fates: vec![None; forwarding.switches], order: Vec::new(), trail: Vec::new() }
    }

    /// Call before each LID.
    pub fn forget(&mut self) {
        self.order.drain(..).for_each(|at| self.fates[usize::from(at)] = None);
    }

    #[inline]
    pub fn arrives(&self, switch: usize) -> bool {
        matches!(self.fates[switch], Some(Ok(_)))
    }

    /// The fate of what a switch has for `host`, whose LID's ports are in `column`.
    #[inline]
    pub fn follow(&mut self, links: &Forwarding, column: &[u8], host: usize, mut at: u16) -> Fate {
        let mut fate = loop {
            let index = usize::from(at);
            if let Some(fate) = self.fates[index] {
                break fate;
            }
            // Only a loop comes back to find this.
            self.fates[index] = Some(Err(Cause::Loop(at)));
            self.trail.push(at);
            let port = column[index];
            match links.peer(index, port) {
                Peer::Switch { index, .. } => at = index,
                Peer::Host(found) if found as usize == host => break Ok(0),
                Peer::Host(_) => break Err(Cause::WrongHost(at, port)),
                Peer::None if port == NO_PORT => break Err(Cause::NoRoute(at)),
                Peer::None => break Err(Cause::DeadPort(at, port)),
            }
        };
        while let Some(at) = self.trail.pop() {
            fate = fate.map(|links| links + 1);
            self.fates[usize::from(at)] = Some(fate);
            self.order.push(at);
        }
        fate
    }

    /// The fate of what the host `from` sends.
    #[inline]
    pub fn send(&mut self, snapshot: &Snapshot, links: &Forwarding, from: usize, to: Goal) -> Fate {
        let hops = match links.entry(from) {
            Peer::None => return Err(Cause::NoLink(host_number(from))),
            _ if snapshot.hosts[from].subnet != snapshot.hosts[to.host].subnet => {
                return Err(Cause::Apart);
            }
            _ if links.entry(to.host) == Peer::None => {
                return Err(Cause::NoLink(host_number(to.host)));
            }
            Peer::Host(peer) if peer as usize == to.host => 0,
            Peer::Host(_) => return Err(Cause::Apart),
            Peer::Switch { index, .. } => {
                self.follow(links, links.column(to.column), to.host, index)?
            }
        };
        if snapshot.lanes.dropped != 0 {
            check_lanes(snapshot, links, from, to)?;
        }
        Ok(hops + 1)
    }
}

/// The SLs that a host sends to a LID on, as a mask.
#[inline]
pub(super) fn sls_of(snapshot: &Snapshot, from: usize, column: usize) -> u16 {
    match snapshot.path_sls.of(from, column) {
        0 => 1,
        NO_PATH => 0,
        sls => sls,
    }
}

/// Each switch that a route which arrives goes through, with the ports in and out.
pub(super) fn hops(
    links: &Forwarding,
    start: Peer,
    column: usize,
) -> impl Iterator<Item = (u16, u8, u8)> {
    let hop = move |peer: Peer| match peer {
        Peer::Switch { index, port } => {
            Some((index, port, links.column(column)[usize::from(index)]))
        }
        _ => None,
    };
    std::iter::successors(hop(start), move |&(at, _, exit)| hop(links.peer(at.into(), exit)))
}

fn check_lanes(
    snapshot: &Snapshot,
    links: &Forwarding,
    from: usize,
    to: Goal,
) -> Result<(), Cause> {
    let lanes = &snapshot.lanes;
    for sl in bits(sls_of(snapshot, from, to.column) & lanes.dropped) {
        if lanes.vl(links.host_slot(from), 0, sl) == DROP {
            return Err(Cause::NoLaneAtHost(host_number(from)));
        }
        for (at, input, exit) in hops(links, links.entry(from), to.column) {
            if lanes.vl(links.slot(at.into(), exit), input, sl) == DROP {
                return Err(Cause::NoLane(at, exit));
            }
        }
    }
    Ok(())
}

/// The chosen hosts, in groups whose routes are all alike: as a rule, one for each leaf.
pub(super) struct Senders {
    pub groups: Vec<Vec<usize>>,
    /// By host.
    group_of: Vec<Option<usize>>,
}

impl Senders {
    /// The groups hold in each of the `states`.
    pub fn new(snapshot: &Snapshot, states: [&Forwarding; 2], chosen: &[bool]) -> Self {
        let lanes = &snapshot.lanes;
        let all_differ =
            snapshot.path_sls.are_known() || lanes.vary_by_input || lanes.dropped & 1 != 0;
        let mut senders = Self { groups: Vec::new(), group_of: vec![None; chosen.len()] };
        let mut known = BTreeMap::new();
        for host in (0..chosen.len()).filter(|&host| chosen[host]) {
            let switches = states.map(|state| match state.entry(host) {
                Peer::Switch { index, .. } => Some(index),
                _ => None,
            });
            let alone = (all_differ || switches.contains(&None)).then_some(host);
            let group = *known.entry((switches, alone)).or_insert(senders.groups.len());
            if group == senders.groups.len() {
                senders.groups.push(Vec::new());
            }
            senders.groups[group].push(host);
            senders.group_of[host] = Some(group);
        }
        senders
    }

    /// Each group that sends to a host: its index, one of its hosts, and how many of them send.
    pub fn to(&self, snapshot: &Snapshot, host: usize) -> Vec<(usize, usize, u64)> {
        let subnet = snapshot.hosts[host].subnet;
        let sending = self.groups.iter().enumerate().filter_map(|(group, hosts)| {
            let count = hosts.len() - usize::from(self.group_of[host] == Some(group));
            let is_pair = snapshot.are_a_pair(snapshot.hosts[hosts[0]].subnet, subnet);
            (count > 0 && is_pair).then_some((group, hosts[0], count as u64))
        });
        sending.collect()
    }
}
