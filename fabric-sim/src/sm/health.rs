//! Ports that keep sending traps 129 to 131. The thresholds are OpenSM's.

use std::collections::BTreeMap;
use std::time::Duration;

use ib_protocol::{Guid, Time};

use crate::subnet::{Place, Subnet};

/// A port is unhealthy once it has sent more traps than this in a row.
const MAX_TRAPS: u32 = 10;
/// The pause that ends a row of traps, and the one that makes a port healthy again.
const ROW_PAUSE: Duration = Duration::from_secs(5);
const RECOVERY: Duration = Duration::from_secs(60);
const MAX_PORTS: usize = 4096;

struct Row {
    traps: u32,
    ends: Time,
}

/// By the station's GUID and the port's number.
#[derive(Default)]
pub(super) struct Health(BTreeMap<(Guid, u8), Row>);

impl Health {
    /// Counts a trap, and says whether the port has turned unhealthy with it.
    pub fn count(&mut self, port: (Guid, u8), now: Time) -> bool {
        if self.0.len() >= MAX_PORTS {
            self.0.retain(|&known, row| row.ends > now && (known == port || row.traps > MAX_TRAPS));
        }
        let row = self.0.entry(port).or_insert(Row { traps: 0, ends: now });
        row.traps = if row.ends > now { row.traps.saturating_add(1) } else { 1 };
        row.ends = now + if row.traps > MAX_TRAPS { RECOVERY } else { ROW_PAUSE };
        row.traps == MAX_TRAPS + 1
    }

    /// Marks the links of unhealthy ports for routing to pass over, where there is another way.
    pub fn mark(&mut self, subnet: &mut Subnet, now: Time) {
        self.0.retain(|_, row| row.ends > now);
        let ports = subnet.stations.iter_mut().flat_map(|station| &mut station.ports);
        ports.for_each(|port| port.is_avoided = false);
        for (&(guid, port), _) in self.0.iter().filter(|(_, row)| row.traps > MAX_TRAPS) {
            let Some((near, far)) = link_between_switches(subnet, guid, port) else { continue };
            subnet.port_mut(near).is_avoided = true;
            subnet.port_mut(far).is_avoided = true;
            let has_other_way = leads_to(subnet, near.station, far.station);
            subnet.port_mut(near).is_avoided = has_other_way;
            subnet.port_mut(far).is_avoided = has_other_way;
        }
    }
}

fn link_between_switches(subnet: &Subnet, guid: Guid, port: u8) -> Option<(Place, Place)> {
    let is_switch = |station: usize| subnet.stations[station].is_switch();
    let station = subnet.with_guid(guid).filter(|&station| is_switch(station))?;
    let far = subnet.stations[station].ports.get(usize::from(port))?.peer?;
    is_switch(far.station).then_some((Place { station, port }, far))
}

fn leads_to(subnet: &Subnet, from: usize, to: usize) -> bool {
    let (mut seen, mut open) = (vec![false; subnet.stations.len()], vec![from]);
    while let Some(at) = open.pop().filter(|_| !seen[to]) {
        if !std::mem::replace(&mut seen[at], true) {
            open.extend(subnet.stations[at].usable_peers().map(|(_, peer)| peer));
        }
    }
    seen[to]
}
