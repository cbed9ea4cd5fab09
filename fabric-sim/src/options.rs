//! How a fabric is set up.

use std::time::Duration;

use ib_protocol::link::LinkLayer;
use serde::{Deserialize, Serialize};

use crate::Partitions;
use crate::timing::{Links, Timing};
use crate::topology::{NodeId, PortId};

/// How the built-in SM chooses paths.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Routing {
    /// Shortest paths.
    #[default]
    MinHop,
    /// Paths that never turn upwards after going down, and so make no credit loop.
    UpDown,
    /// As `UpDown` by the levels of a tree, with the destinations spread evenly over the ways down.
    FatTree,
}

impl Routing {
    /// Every routing.
    pub const ALL: &[Self] = &[Self::MinHop, Self::UpDown, Self::FatTree];

    /// Its name, as users write it.
    pub const fn name(self) -> &'static str {
        ["min-hop", "up-down", "fat-tree"][self as usize]
    }
}

/// The arbitration tables that the built-in SM gives every port.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Arbitration {
    /// The high-priority table: each entry is a lane, and its weight in units of 64 bytes.
    pub high: Vec<(u8, u8)>,
    /// The low-priority one.
    pub low: Vec<(u8, u8)>,
    /// How many 4 KiB the first may send before the second gets a turn. Zero is one packet, and
    /// 255 no limit.
    pub high_limit: u8,
}

impl Arbitration {
    /// The entries of each table.
    pub const ENTRIES: usize = 8;
}

/// The settings of a fabric. Start from `default()` and change fields.
///
/// Recordings store it, so a new field's default must be what a fabric did without it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct FabricOptions {
    /// Whether the built-in SM runs.
    pub sm: bool,
    /// Where it runs: a switch or a CA with no card. The default is the first switch.
    pub sm_at: Option<NodeId>,
    /// Its priority against other SMs, 0 to 15.
    pub sm_priority: u8,
    /// How it routes.
    pub routing: Routing,
    /// The LMC that it gives to CAs and routers. With `None`, each keeps the one that it has.
    pub lmc: Option<u8>,
    /// The M_Key that it protects ports with; zero for none.
    pub m_key: u64,
    /// Whether it turns McastPkeyTrapSuppressionEnabled on at ports that have the feature.
    pub suppress_multicast_traps: bool,
    /// Whether it sets ClientReregister at ports that are new to it.
    pub client_reregister: bool,
    /// How long it leaves a port in Init after that, for the host to take the news in.
    pub activation_delay: Duration,
    /// Its partitions. With `None`, every port is a full member of the default one.
    pub partitions: Option<Partitions>,
    /// Its arbitration tables. With `None`, all lanes weigh the same.
    pub arbitration: Option<Arbitration>,
    /// Whether it turns congestion control on at every switch and CA, and Ethernet switches mark.
    pub congestion_control: bool,
    /// Whether links take time.
    pub links: Links,
    /// How much, if they do.
    pub timing: Timing,
    /// What the ports run, unless the hosts around them all run the other.
    pub link_layer: LinkLayer,
    /// The ports of CAs that have a layer of their own. A lab fills it in from its cards.
    #[serde(skip)]
    pub port_layers: Vec<(PortId, LinkLayer)>,
}

impl Default for FabricOptions {
    fn default() -> Self {
        Self {
            sm: true,
            sm_at: None,
            sm_priority: 0,
            routing: Routing::default(),
            lmc: None,
            m_key: 0,
            suppress_multicast_traps: true,
            client_reregister: true,
            activation_delay: Duration::ZERO,
            partitions: None,
            arbitration: None,
            congestion_control: false,
            links: Links::default(),
            timing: Timing::default(),
            link_layer: LinkLayer::default(),
            port_layers: Vec::new(),
        }
    }
}
