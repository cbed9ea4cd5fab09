//! Faults of flow control on timed links: credits that do not come back, and slow receivers.

use std::collections::BTreeMap;

use fabric_sim::PortId;

use super::plan::Effect;
use super::{Context, FaultId};

/// The conditions in force on each port.
#[derive(Default)]
pub(super) struct Backpressure {
    /// How many faults withhold each mask of lanes.
    withheld: BTreeMap<(PortId, u16), usize>,
    /// How many impose each rate.
    slowed: BTreeMap<(PortId, u32), usize>,
}

fn count<K: Ord + Copy>(counts: &mut BTreeMap<K, usize>, key: K, is_on: bool) {
    let count = counts.remove(&key).unwrap_or(0).saturating_add_signed(if is_on { 1 } else { -1 });
    counts.extend((count != 0).then_some((key, count)));
}

impl Backpressure {
    /// Starts or ends a fault. A port keeps the lanes of all its faults, and the lowest rate.
    pub fn set(&mut self, Context { ledger, cluster, .. }: &mut Context, id: FaultId, is_on: bool) {
        let (plan, now) = (&ledger.entries[&id].plan, cluster.now);
        for &port in &plan.ports {
            // The planner has checked the links and the ports.
            let _ = match plan.effect {
                Effect::WithholdCredits(lanes) => {
                    count(&mut self.withheld, (port, lanes), is_on);
                    let masks = self.withheld.range((port, 0)..=(port, u16::MAX));
                    let lanes = masks.fold(0, |all, ((_, lanes), _)| all | lanes);
                    cluster.fabric.withhold_credits(port, lanes, now)
                }
                Effect::SlowReceiver(mbps) => {
                    count(&mut self.slowed, (port, mbps), is_on);
                    let lowest = self.slowed.range((port, 0)..=(port, u32::MAX)).next();
                    cluster.fabric.slow_receiver(port, lowest.map(|((_, mbps), _)| *mbps), now)
                }
                _ => return,
            };
        }
    }
}
