//! Multicast trees: each is the part of one spanning tree that joins a group's members.

use ib_protocol::Lid;
use rustc_hash::FxHashMap;

use super::subnet::{Place, Subnet};

/// A switch on a tree.
#[derive(Default)]
struct Fork {
    /// The ports that it copies to.
    ports: Vec<u8>,
    has_member: bool,
    /// The switches next below it, each with the port that leads there.
    children: Vec<(u8, usize)>,
}

/// Sets every switch's entry for `mlid`. A member is a station, and whether it receives.
pub(super) fn plant(subnet: &mut Subnet, mlid: Lid, members: impl Iterator<Item = (usize, bool)>) {
    let mut forks = FxHashMap::<usize, Fork>::default();
    let mut root = None;
    for (station, receives) in members {
        let member = &subnet.stations[station];
        let entry = if member.is_switch() {
            Some(Place { station, port: 0 })
        } else {
            member.end_port().peer
        };
        let Some(entry) = entry.filter(|entry| subnet.stations[entry.station].is_switch()) else {
            continue;
        };
        let (mut at, mut is_new) = (entry.station, !forks.contains_key(&entry.station));
        let fork = forks.entry(at).or_default();
        fork.has_member = true;
        fork.ports.extend(receives.then_some(entry.port));
        while is_new {
            let up = subnet.tables[at].towards_root;
            let Some((up, parent)) =
                up.and_then(|up| Some((up, subnet.stations[at].port(up).peer?)))
            else {
                root = Some(at);
                break;
            };
            forks.entry(at).or_default().ports.push(up);
            is_new = !forks.contains_key(&parent.station);
            let fork = forks.entry(parent.station).or_default();
            fork.ports.push(parent.port);
            fork.children.push((up, at));
            at = parent.station;
        }
    }
    // The trunk above the first switch at which the tree branches leads to nobody.
    while let Some(at) = root
        && let Some(Fork { has_member: false, children, .. }) = forks.get(&at)
        && let [(up, child)] = children[..]
    {
        forks.remove(&at);
        forks.entry(child).or_default().ports.retain(|&port| port != up);
        root = Some(child);
    }
    for (at, station) in subnet.stations.iter().enumerate() {
        if station.is_switch() {
            subnet.tables[at].set_copies(mlid, forks.get(&at).map_or(&[], |fork| &fork.ports));
        }
    }
}
