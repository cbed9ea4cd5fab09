//! Whether links take time, and how much.

use serde::{Deserialize, Serialize};

/// How packets cross the fabric.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Links {
    /// At once, with no queues.
    #[default]
    Instant,
    /// At each link's rate, with credits, arbitration and congestion.
    Timed,
}

impl Links {
    /// Every kind.
    pub const ALL: &[Self] = &[Self::Instant, Self::Timed];

    /// Its name, as users write it.
    pub const fn name(self) -> &'static str {
        ["instant", "timed"][self as usize]
    }
}

/// The settings of timed links. Times and rates are the model's, before the slowdown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Timing {
    /// How many times longer everything takes on the lab's clock, apart from packets' lifetimes.
    pub slowdown: u32,
    /// The length of each cable. A metre takes 5 ns.
    pub cable_metres: u32,
    /// From a packet's first byte entering a switch until it can leave.
    pub switch_nanos: u32,
    /// What each port can hold of each lane.
    pub buffer_bytes: u32,
    /// That of each end node, until it is given its own.
    pub host: HostTiming,
    /// The priorities for which Ethernet has PFC, with a bit for each.
    pub pfc: u8,
    /// How long a switch lets a priority be paused before it drops its frames; zero for ever.
    pub watchdog_micros: u32,
    /// When Ethernet switches mark packets, if congestion control is on.
    pub ecn: Ecn,
}

/// The chance of a mark grows from nothing to `percent` between two lengths of the queue. Above
/// them, every packet is marked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[allow(missing_docs)]
pub struct Ecn {
    pub min_bytes: u32,
    pub max_bytes: u32,
    pub percent: u32,
}

/// What an end node adds to its links. Zero stands for no delay, or no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct HostTiming {
    /// Added to each packet that it receives. It limits no rate.
    pub latency_nanos: u32,
    /// The most requests that it sends in a second.
    pub message_rate: u32,
    /// The most payload that its ports together send, and receive, in Mb/s.
    pub pcie_mbps: u32,
}

impl Timing {
    /// With more, packets would outlive their lifetimes in ordinary queues.
    pub const MAX_SLOWDOWN: u32 = 10_000;
    /// The longest cable.
    pub const MAX_CABLE_METRES: u32 = 1_000_000;
    /// The longest delay of a switch.
    pub const MAX_SWITCH_NANOS: u32 = 1_000_000;
    /// The longest packet has to fit.
    pub const MIN_BUFFER_BYTES: u32 = 4224;
    /// A port can grant 2,048 credits.
    pub const MAX_BUFFER_BYTES: u32 = 131_072;
}

impl Default for Timing {
    fn default() -> Self {
        Self {
            slowdown: 1,
            cable_metres: 2,
            switch_nanos: 130,
            buffer_bytes: 65_536,
            host: HostTiming::default(),
            pfc: u8::MAX,
            watchdog_micros: 200_000,
            // The lengths of Zhu et al., SIGCOMM 2015. Their 1% is for cards whose α fades 70 times
            // as slowly as today's.
            ecn: Ecn { min_bytes: 5000, max_bytes: 200_000, percent: 10 },
        }
    }
}
