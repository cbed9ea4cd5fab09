//! What a check finds. docs/check.md says what each field means.

#![allow(missing_docs, reason = "the fields are the keys of the manual's JSON")]

use serde::{Deserialize, Serialize};

/// If something was removed, this is about the fabric after it has been rerouted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub switches: usize,
    pub host_ports: usize,
    pub subnets: usize,
    /// The built-in SM's, if it is the master.
    pub routing: Option<String>,
    pub pairs: u64,
    pub unreachable_pairs: u64,
    pub unreachable: Vec<PairBlock>,
    pub causes: Vec<BrokenRoutes>,
    pub looping_routes: u64,
    pub forwarding_loops: Vec<ForwardingLoop>,
    pub credit_loops: Vec<Vec<LoopChannel>>,
    pub sls: Vec<u8>,
    pub hops: Vec<HopCount>,
    pub max_routes_per_link: u64,
    pub max_load: f64,
    pub routes_per_host_link: u64,
    pub oversubscribed_links: usize,
    pub links: Vec<LinkLoad>,
    pub effective_bisection: Option<f64>,
    pub degraded_links: Vec<DegradedLink>,
    pub multicast_trees: Vec<MulticastTree>,
    pub has_multicast_tables: bool,
    /// A routing's name, or `mend`.
    pub rerouting: Option<String>,
    pub without: Option<Removal>,
    pub failures: Option<Vec<FailureOutcome>>,
    pub notes: Vec<String>,
    /// An SVG document.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub picture: Option<String>,
}

impl Report {
    /// Whether every pair is joined, with no loop of any kind.
    pub fn is_sound(&self) -> bool {
        self.unreachable_pairs == 0
            && self.credit_loops.is_empty()
            && !self.multicast_trees.iter().any(|tree| tree.has_loop)
    }
}

/// The pairs from each of some host ports to each of some others.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PairBlock {
    pub pairs: u64,
    pub from: Vec<String>,
    pub to: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BrokenRoutes {
    pub routes: u64,
    pub cause: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ForwardingLoop {
    pub to: String,
    pub lid: u16,
    /// Each as `NODE:PORT`.
    pub ports: Vec<String>,
}

/// One link and lane of a credit loop, with a route that goes from it to the next.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LoopChannel {
    pub node: String,
    pub port: u8,
    pub vl: u8,
    pub peer: String,
    pub to: String,
    pub lid: u16,
    pub sl: u8,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HopCount {
    pub links: usize,
    pub routes: u64,
}

/// One direction of a link between switches.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LinkLoad {
    pub node: String,
    pub port: u8,
    pub peer: String,
    pub peer_port: u8,
    pub rate: String,
    pub routes: u64,
    /// Its pairs for its rate, as a multiple of those of a host's link.
    pub load: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DegradedLink {
    pub node: String,
    pub port: u8,
    pub peer: String,
    pub peer_port: u8,
    /// `None` if it is not Active.
    pub rate: Option<String>,
    pub could_be: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MulticastTree {
    pub mlid: u16,
    pub switches: usize,
    pub members: usize,
    pub has_loop: bool,
    pub cut_members: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Removal {
    pub removed: Vec<String>,
    pub hit_pairs: u64,
    pub moved_pairs: u64,
    pub moved: Vec<PairBlock>,
    pub cut_pairs: u64,
    pub cut: Vec<PairBlock>,
    pub max_routes_per_link_before: u64,
    pub max_load_before: f64,
    pub effective_bisection_before: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FailureOutcome {
    /// `switch`, `cable` or `host-cable`.
    pub kind: String,
    pub name: String,
    /// A cable's other end.
    pub peer: Option<String>,
    pub cut_pairs: u64,
    pub hit_pairs: u64,
    pub moved_pairs: u64,
    /// `None` for mended tables.
    pub credit_loop: Option<bool>,
    pub max_routes_per_link: u64,
    pub max_load: f64,
}
