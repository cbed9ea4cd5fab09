//! What happens when each host sends to each LID of every other.

use std::collections::{BTreeMap, BTreeSet};

use super::Snapshot;
use super::lanes::bits;
use super::pairs::PairSet;
use super::snapshot::{Forwarding, Peer};
use super::walk::{Cause, Goal, Senders, Walk, host_number, sls_of};

/// The most forwarding loops that are kept to show.
const MAX_LOOPS: usize = 64;

/// A packet that holds a buffer of one link and lane waits for one of the next.
#[derive(Clone, Copy)]
pub(super) struct Dependency {
    pub slot: usize,
    pub vl: u8,
    /// The port through which the switch at the link's end sends it on.
    pub next_port: u8,
    pub next_vl: u8,
    pub sl: u8,
    pub goal: Goal,
}

pub(super) struct Traffic {
    pub senders: Senders,
    pub pairs: u64,
    pub unreachable: PairSet,
    /// The routes that end for each cause, and the first one's destination.
    pub causes: BTreeMap<Cause, (u64, usize)>,
    /// Each a host, its LID's column, and a switch of the loop.
    pub loops: BTreeSet<(usize, usize, u16)>,
    /// By the slot of a switch's port: the routes that leave there and arrive.
    pub routes: Vec<u64>,
    /// The same in pairs: a route counts for its share of its destination's LIDs.
    pub pairs_on: Vec<f64>,
    /// How many routes cross each number of links.
    pub hops: Vec<u64>,
    /// A bit for each SL in use.
    pub sls: u16,
    /// The routes whose SL is not known, though others' are.
    pub lacking_sls: u64,
}

/// What one switch sends to the LID in hand.
#[derive(Clone, Copy, Default)]
struct Flow {
    routes: u64,
    sls: u16,
    /// By SL: the VLs that it leaves on.
    vls: [u16; 16],
}

impl Flow {
    #[inline]
    fn add_lane(&mut self, sl: u8, vl: u8) {
        self.sls |= 1 << sl;
        self.vls[usize::from(sl)] |= 1 << vl;
    }
}

impl Traffic {
    /// `depend` is shown each dependency between links of switches, many times over.
    pub fn new(
        snapshot: &Snapshot,
        links: &Forwarding,
        chosen: &[bool],
        mut depend: impl FnMut(Dependency),
    ) -> Self {
        let senders = Senders::new(snapshot, [links; 2], chosen);
        let mut traffic = Self {
            pairs: 0,
            unreachable: PairSet::new(&senders),
            senders,
            causes: BTreeMap::new(),
            loops: BTreeSet::new(),
            routes: vec![0; links.host_slot(0)],
            pairs_on: vec![0.0; links.host_slot(0)],
            hops: vec![0; links.switches + 2],
            sls: 0,
            lacking_sls: 0,
        };
        let (mut walk, mut flows) = (Walk::new(links), vec![Flow::default(); links.switches]);
        for host in (0..chosen.len()).filter(|&host| chosen[host]) {
            let senders = traffic.senders.to(snapshot, host);
            let columns = snapshot.hosts[host].columns.clone();
            let mut failed = vec![columns.is_empty(); senders.len()];
            if columns.is_empty() {
                let has_link = links.entry(host) != Peer::None;
                let cause = if has_link { Cause::NoLid } else { Cause::NoLink }(host_number(host));
                senders.iter().for_each(|&(_, _, count)| traffic.lose(cause, host, count));
            }
            for goal in columns.map(|column| Goal { host, column }) {
                walk.forget();
                for (&(_, from, count), failed) in senders.iter().zip(&mut failed) {
                    match walk.send(snapshot, links, from, goal) {
                        Ok(hops) => {
                            traffic.hops[usize::from(hops)] += count;
                            traffic.enter(snapshot, links, (from, count), goal, &mut flows);
                        }
                        Err(cause) => {
                            *failed = true;
                            traffic.lose(cause, host, count);
                            if let (Cause::Loop(at), ..MAX_LOOPS) = (cause, traffic.loops.len()) {
                                traffic.loops.insert((host, goal.column, at));
                            }
                        }
                    }
                }
                for &at in walk.order.iter().rev() {
                    traffic.pass_on(snapshot, links, at.into(), goal, &mut flows, &mut depend);
                }
            }
            for (&(group, _, count), failed) in senders.iter().zip(failed) {
                traffic.pairs += count;
                if failed {
                    traffic.unreachable.add(group, host, count);
                }
            }
        }
        traffic
    }

    /// The most routes on one link between switches, in one direction.
    pub fn max_routes(&self, links: &Forwarding) -> u64 {
        links.trunks().map(|slot| self.routes[slot]).max().unwrap_or(0)
    }

    fn lose(&mut self, cause: Cause, host: usize, routes: u64) {
        if routes > 0 {
            self.causes.entry(cause).or_insert((0, host)).0 += routes;
        }
    }

    /// Gives the routes of `count` hosts like `from` to their switch.
    #[inline]
    fn enter(
        &mut self,
        snapshot: &Snapshot,
        links: &Forwarding,
        (from, count): (usize, u64),
        goal: Goal,
        flows: &mut [Flow],
    ) {
        let sls = sls_of(snapshot, from, goal.column);
        self.sls |= sls;
        if snapshot.path_sls.are_known() && snapshot.path_sls.of(from, goal.column) == 0 {
            self.lacking_sls += count;
        }
        let Peer::Switch { index, port } = links.entry(from) else { return };
        let at = usize::from(index);
        let slot = links.slot(at, links.column(goal.column)[at]);
        flows[at].routes += count;
        for sl in bits(sls) {
            flows[at].add_lane(sl, snapshot.lanes.vl(slot, port, sl));
        }
    }

    /// Moves all that a switch has to the next.
    #[inline]
    fn pass_on(
        &mut self,
        snapshot: &Snapshot,
        links: &Forwarding,
        at: usize,
        goal: Goal,
        flows: &mut [Flow],
        depend: &mut impl FnMut(Dependency),
    ) {
        if flows[at].routes == 0 {
            return;
        }
        let (flow, column) = (std::mem::take(&mut flows[at]), links.column(goal.column));
        let slot = links.slot(at, column[at]);
        self.routes[slot] += flow.routes;
        self.pairs_on[slot] += flow.routes as f64 / snapshot.hosts[goal.host].columns.len() as f64;
        let Peer::Switch { index, port: input } = links.peers[slot] else { return };
        let (next, next_port) = (usize::from(index), column[usize::from(index)]);
        let next_slot = links.slot(next, next_port);
        flows[next].routes += flow.routes;
        // A host takes whatever it is sent, so no loop goes on from its link.
        if let Peer::Switch { .. } = links.peers[next_slot] {
            for sl in bits(flow.sls) {
                let next_vl = snapshot.lanes.vl(next_slot, input, sl);
                flows[next].add_lane(sl, next_vl);
                for vl in bits(flow.vls[usize::from(sl)]) {
                    depend(Dependency { slot, vl, next_port, next_vl, sl, goal });
                }
            }
        }
    }
}
