//! Whether each multicast group's entries make one tree that joins all its members.

use std::collections::{BTreeMap, BTreeSet};

use super::snapshot::{Forwarding, Peer};
use super::{MulticastTree, Snapshot};

/// The switches with an entry for a group, and their ports.
type Entries = BTreeMap<usize, Vec<u8>>;

/// The groups that have a chosen host, those with a loop first.
pub(super) fn trees(snapshot: &Snapshot, chosen: &[bool]) -> Vec<MulticastTree> {
    let (links, mut trees) = (&snapshot.forwarding, Vec::new());
    let is_narrowed = chosen.contains(&false);
    for (&(_, mlid), entries) in &snapshot.groups {
        // The tables do not say who is a member, but only a member's port is sent a copy.
        let mut members = Vec::new();
        for (&at, ports) in entries {
            members.extend(ports.iter().filter_map(|&port| match links.peer(at, port) {
                Peer::Host(host) if chosen[host as usize] => Some((at, host as usize)),
                _ => None,
            }));
        }
        if members.is_empty() && is_narrowed {
            continue;
        }
        let (mut flooded, mut has_loop) = (BTreeSet::new(), false);
        let mut largest = (0, BTreeSet::new());
        for &(at, _) in &members {
            if !flooded.contains(&at) {
                let (reached, loops) = flood(links, entries, at);
                let joined = &reached & &senders_to(links, entries, at);
                let count = members.iter().filter(|member| joined.contains(&member.0)).count();
                has_loop |= loops;
                flooded.extend(joined.iter().copied());
                if count > largest.0 {
                    largest = (count, joined);
                }
            }
        }
        let cut = members.iter().filter(|member| !largest.1.contains(&member.0));
        trees.push(MulticastTree {
            mlid,
            switches: entries.len(),
            members: members.len(),
            has_loop,
            cut_members: cut.map(|&(_, host)| snapshot.host_name(host)).collect(),
        });
    }
    trees.sort_by_key(|tree| (!tree.has_loop, tree.cut_members.is_empty()));
    trees
}

/// The switches that a packet from `start` reaches, and whether it reaches one twice.
fn flood(links: &Forwarding, entries: &Entries, start: usize) -> (BTreeSet<usize>, bool) {
    let (mut reached, mut has_loop) = (BTreeSet::from([start]), false);
    let mut arrivals = vec![(start, None)];
    while let Some((at, input)) = arrivals.pop() {
        for &exit in entries[&at].iter().filter(|&&exit| Some(exit) != input) {
            if let Peer::Switch { index, port } = links.peer(at, exit)
                && entries.contains_key(&usize::from(index))
            {
                match reached.insert(index.into()) {
                    true => arrivals.push((index.into(), Some(port))),
                    false => has_loop = true,
                }
            }
        }
    }
    (reached, has_loop)
}

/// The switches whose packets reach `goal`.
fn senders_to(links: &Forwarding, entries: &Entries, goal: usize) -> BTreeSet<usize> {
    let (mut found, mut open) = (BTreeSet::from([goal]), vec![goal]);
    while let Some(at) = open.pop() {
        for (_, peer) in links.ports(at) {
            if let Peer::Switch { index, port } = peer
                && entries.get(&usize::from(index)).is_some_and(|ports| ports.contains(&port))
                && found.insert(index.into())
            {
                open.push(index.into());
            }
        }
    }
    found
}
