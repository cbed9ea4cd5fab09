//! The ports' P_Key tables: reading them, and changing them as little as will do.

use ib_protocol::PKey;
use ib_protocol::mad::Mad;

use super::SubnetManager;
use super::requests::Write;
use crate::codes;
use crate::subnet::{OWN, PKEYS_PER_BLOCK, Station, pkey_block};

/// Real ports have 128 P_Keys at most.
pub(super) const MAX_PKEYS: u16 = 256;

impl SubnetManager {
    pub(super) fn plan_pkeys(&mut self, at: usize) {
        let station = &self.subnet.stations[at];
        if station.settled {
            return;
        }
        let mut wanted = self.partitions.keys(station.guid(), station.node.node_type(), at == OWN);
        let is_shut = at == OWN && !wanted.contains(&PKey::DEFAULT);
        let room = usize::from(station.node.partition_cap().min(MAX_PKEYS));
        let left_out = wanted.len().saturating_sub(room);
        // Without the default key the SA could not answer, and a switch has room for few.
        let is_default = |key: &PKey| key.partition() == PKey::DEFAULT.partition();
        if let Some(index) =
            wanted.iter().position(is_default).filter(|&index| at == OWN && index >= room)
        {
            wanted.swap(index, room.saturating_sub(1));
        }
        wanted.truncate(room);
        let (port, peer) = (station.end_number(), station.end_port().peer);
        let table = place_keys(&station.end_port().pkeys, &wanted);
        if left_out != 0 {
            let name = station.name();
            let message = format!("{name} has room for {room} P_Keys, so {left_out} are left out");
            self.complain(codes::SUBNET_LIMIT, message);
        }
        if is_shut {
            let message = "the SM's own port is a limited member of the default partition, so other \
                limited members cannot reach the SA; end that partition with SELF=full";
            self.complain(codes::LIMITED_SM, message.to_owned());
        }
        // The switch port that faces an end node enforces its keys, if it can hold them.
        if let Some(peer) = peer.filter(|peer| self.subnet.stations[peer.station].is_switch()) {
            let room = self.subnet.stations[peer.station].switch.enforcement_cap().min(MAX_PKEYS);
            let fits = table.len() <= room.into();
            self.subnet.port_mut(peer).pkeys = if fits { table.clone() } else { Vec::new() };
            for block in (0..room.div_ceil(PKEYS_PER_BLOCK)).filter(|_| fits) {
                self.write(peer.station, Write::PKeys { port: peer.port, block });
            }
        }
        let old = std::mem::replace(&mut self.subnet.stations[at].ports[0].pkeys, table.clone());
        for block in 0..MAX_PKEYS / PKEYS_PER_BLOCK {
            if pkey_block(&old, block) != pkey_block(&table, block) {
                self.write(at, Write::PKeys { port, block });
            }
        }
    }
}

pub(super) fn take_pkeys(station: &mut Station, block: u16, answer: &Mad) {
    let (pkeys, start) = (&station.ports[0].pkeys, usize::from(block * PKEYS_PER_BLOCK));
    let mut table = [PKey(0); MAX_PKEYS as usize];
    table[..pkeys.len()].copy_from_slice(pkeys);
    for (entry, &bytes) in table[start..].iter_mut().zip(answer.smp_data().as_chunks().0) {
        *entry = PKey(u16::from_be_bytes(bytes));
    }
    let len = table.iter().rposition(|key| key.0 != 0).map_or(0, |last| last + 1);
    station.ports[0].pkeys = table[..len].to_vec();
}

/// A table of `wanted` in which keys keep their indexes, since QPs hold those. Only a change of
/// the key at index 0 moves them.
fn place_keys(current: &[PKey], wanted: &[PKey]) -> Vec<PKey> {
    let first = |keys: &[PKey]| keys.first().map(|key| key.partition());
    let mut table = vec![PKey(0); current.len().max(wanted.len())];
    let mut homeless = Vec::new();
    for &key in wanted {
        let index = current.iter().position(|old| old.partition() == key.partition());
        match index.filter(|_| first(current) == first(wanted)) {
            Some(index) => table[index] = key,
            None => homeless.push(key),
        }
    }
    let free = table.iter_mut().filter(|entry| entry.0 == 0);
    free.zip(homeless).for_each(|(entry, key)| *entry = key);
    while table.pop_if(|last| last.0 == 0).is_some() {}
    table
}
