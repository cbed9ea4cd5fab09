//! What a lab has on timed links: their settings, the cards' packets on the way to their ports, and
//! traffic that needs no card.

mod outlet;
mod patterns;
mod settings;
mod traffic;

use std::time::Duration;

use fabric_sim::FabricError;

pub(crate) use self::outlet::Outlet;
pub use self::patterns::Pattern;
pub use self::settings::TimingSettings;
pub use self::traffic::{FlowReport, TrafficId, TrafficReport};
pub(crate) use self::traffic::{Request, Started};
use crate::Cluster;

/// How often rates and queues are sampled at first, before any slowdown.
const SAMPLE_INTERVAL: Duration = Duration::from_micros(2);

pub(crate) struct Timed {
    /// By card.
    pub outlets: Vec<Outlet>,
    pub traffic: Vec<Started>,
    /// The rounds since the lab was last idle.
    pub busy_rounds: u32,
}

impl Timed {
    /// Puts the cards on timed links, if the fabric has those.
    pub fn new(cluster: &mut Cluster, seed: u64) -> Result<Option<Box<Self>>, FabricError> {
        let Some(slowdown) = cluster.fabric.timing().map(|it| it.slowdown) else { return Ok(None) };
        let mut outlets = Vec::new();
        for slot in &mut cluster.slots {
            let timing = slot.card.profile().timing.clone();
            cluster.fabric.set_host_timing(slot.node, settings::host_timing(&timing))?;
            slot.card.pace(slowdown);
            outlets.push(Outlet::new(timing, slowdown));
        }
        cluster.fabric.seed_marks(seed, cluster.now);
        cluster.fabric.sample_every(Some(SAMPLE_INTERVAL * slowdown), cluster.now);
        Ok(Some(Box::new(Self { outlets, traffic: Vec::new(), busy_rounds: 0 })))
    }
}
