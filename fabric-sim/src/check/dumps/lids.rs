//! Which LIDs each host has, when the tables come from dumps.

use rustc_hash::FxHashMap;

use crate::check::Snapshot;
use crate::check::snapshot::Peer;

/// With an LMC of 7.
const MAX_LIDS: u16 = 128;

/// By subnet and LID: the host that the dumps say has it, or `None` for another port.
pub(super) type Owners = FxHashMap<(usize, u16), Option<usize>>;

/// By host. What the dumps say comes first, then the topology, and then its own switch's table.
pub(super) fn assign(snapshot: &Snapshot, tables: &[Vec<u8>], owners: &Owners) -> Vec<Vec<u16>> {
    let mut named = vec![Vec::new(); snapshot.hosts.len()];
    for (&(_, lid), host) in owners {
        host.iter().for_each(|&host| named[host].push(lid));
    }
    let address = |port: crate::PortId| {
        let address = snapshot.topology.node(port.node).addresses.get(&port.port)?;
        Some((address.lid.filter(|lid| lid.is_unicast())?.0, address.lmc.min(7)))
    };
    let mut taken = owners.clone();
    for (index, host) in snapshot.hosts.iter().enumerate().filter(|it| named[it.0].is_empty()) {
        if let Some((base, _)) = address(host.port) {
            taken.entry((host.subnet, base)).or_insert(Some(index));
        }
    }
    let lids_of = |(index, mut lids): (usize, Vec<u16>)| {
        let host = &snapshot.hosts[index];
        let is_free = |lid: u16| taken.get(&(host.subnet, lid)).is_none_or(|&it| it == Some(index));
        let (table, exit) = match snapshot.forwarding.entry(index) {
            Peer::Switch { index, port } => (&tables[usize::from(index)][..], port),
            _ => (&[][..], 0),
        };
        let is_sent_there = |lid: u16| table.get(usize::from(lid)) == Some(&exit) && is_free(lid);
        match address(host.port).filter(|&(base, _)| is_free(base)) {
            _ if !lids.is_empty() => lids.sort_unstable(),
            Some((base, lmc)) => {
                // Some formats of topology leave the LMC out.
                let mut count: u16 = 1 << lmc;
                while count < MAX_LIDS
                    && base.is_multiple_of(2 * count)
                    && (base + count..base + 2 * count).all(is_sent_there)
                {
                    count *= 2;
                }
                lids.extend(base..base + count);
            }
            None => lids.extend((1..=u16::MAX).take(table.len()).filter(|&lid| is_sent_there(lid))),
        }
        lids.truncate(MAX_LIDS.into());
        lids
    };
    named.into_iter().enumerate().map(lids_of).collect()
}
