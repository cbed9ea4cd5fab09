//! Multicast trees: each is the part of one spanning tree that joins a group's members.

use ib_protocol::Lid;
use rustc_hash::FxHashMap;

use super::{Place, Subnet};

/// A switch with a member at it or below it.
#[derive(Default)]
struct Fork {
    /// The ports with a member, and whether it receives.
    members: Vec<(u8, bool)>,
    /// The switches next below it, each with the port that leads there.
    children: Vec<(u8, usize)>,
}

/// Kept between sweeps, so that a join or leave costs only its way to the root.
#[derive(Default)]
pub(crate) struct Tree {
    forks: FxHashMap<usize, Fork>,
    root: Option<usize>,
}

/// Sets every switch's entry for `mlid`. A member is a station, and whether it receives.
pub(crate) fn plant(subnet: &mut Subnet, mlid: Lid, members: Vec<(usize, bool)>) {
    let mut tree = Tree::default();
    for (station, receives) in members {
        tree.set(subnet, station, Some(receives));
    }
    let switches: Vec<_> =
        (0..subnet.stations.len()).filter(|&at| subnet.stations[at].is_switch()).collect();
    tree.write(subnet, mlid, &switches);
}

/// Adds a member, or with `None` takes it away. Returns the switches whose entries may have changed.
pub(crate) fn graft(
    subnet: &mut Subnet,
    mlid: Lid,
    station: usize,
    receives: Option<bool>,
) -> Vec<usize> {
    let mut tree = subnet.trees.remove(&mlid).unwrap_or_default();
    let mut switches = tree.trunk();
    switches.extend(tree.set(subnet, station, receives));
    switches.extend(tree.trunk());
    tree.write(subnet, mlid, &switches);
    switches
}

impl Tree {
    /// Returns the switches whose forks it has changed.
    fn set(&mut self, subnet: &Subnet, station: usize, receives: Option<bool>) -> Vec<usize> {
        let member = &subnet.stations[station];
        let own = member.is_switch().then_some(Place { station, port: 0 });
        let entry = own.or(member.end_port().peer);
        let Some(entry) = entry.filter(|entry| subnet.stations[entry.station].is_switch()) else {
            return Vec::new();
        };
        let (mut at, mut changed) = (entry.station, Vec::new());
        let mut was_needed = self.forks.contains_key(&at);
        let mut fork = self.forks.entry(at).or_default();
        fork.members.retain(|&(port, _)| port != entry.port);
        fork.members.extend(receives.map(|receives| (entry.port, receives)));
        loop {
            changed.push(at);
            let is_needed = !fork.members.is_empty() || !fork.children.is_empty();
            if !is_needed {
                self.forks.remove(&at);
            }
            let up = subnet.tables[at].towards_root;
            let Some(parent) = up.and_then(|up| subnet.stations[at].port(up).peer) else {
                self.root = is_needed.then_some(at);
                return changed;
            };
            if is_needed == was_needed {
                return changed;
            }
            was_needed = self.forks.contains_key(&parent.station);
            fork = self.forks.entry(parent.station).or_default();
            fork.children.retain(|&(_, child)| child != at);
            fork.children.extend(is_needed.then_some((parent.port, at)));
            at = parent.station;
        }
    }

    /// From the root down to the first switch that has a member, or at which the tree branches.
    fn trunk(&self) -> Vec<usize> {
        let below = |at: &usize| match self.forks.get(at)? {
            Fork { members, children } if members.is_empty() && children.len() == 1 => {
                Some(children[0].1)
            }
            _ => None,
        };
        std::iter::successors(self.root, below).collect()
    }

    fn write(self, subnet: &mut Subnet, mlid: Lid, switches: &[usize]) {
        // The trunk above its last switch leads to nobody.
        let mut bare = self.trunk();
        let top = bare.pop();
        let mut ports = Vec::new();
        for &at in switches {
            ports.clear();
            if let Some(fork) = self.forks.get(&at).filter(|_| !bare.contains(&at)) {
                ports.extend(fork.members.iter().filter(|member| member.1).map(|member| member.0));
                ports.extend(fork.children.iter().map(|child| child.0));
                ports.extend(subnet.tables[at].towards_root.filter(|_| Some(at) != top));
            }
            subnet.tables[at].set_copies(mlid, &ports);
        }
        if !self.forks.is_empty() {
            subnet.trees.insert(mlid, self);
        }
    }
}
