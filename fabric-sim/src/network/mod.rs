//! The hardware of the subnet: cables, switches, and the light nodes that stand in for CAs.

mod bridge;
mod cabling;
mod directed;
mod discard;
mod endpoint;
mod forward;
mod frames;
pub mod intercept;
mod layers;
mod node;
mod reach;
mod switch;
mod timed;

use std::collections::VecDeque;

pub(crate) use bridge::Paths;
pub use bridge::Vlans;
use ib_protocol::link::Link;
use ib_protocol::mad::{Address, Mad};
use ib_protocol::packet::Lrh;
use ib_protocol::{Deadlines, Diagnosis, Packet, Time};
use intercept::Arrival;
use node::Node;
use rustc_hash::FxHashSet;
pub(crate) use switch::{LINEAR_BLOCK, MAX_GROUPS, MULTICAST_BLOCK, MulticastBlock, NO_PORT};
pub(crate) use timed::Timed;
pub use timed::{Flow, FlowId, FlowStatus, QueueDepth, Sample};

use crate::{FabricError, FabricOptions, Links, NodeId, PortId, Topology};

/// Something that leaves the fabric.
#[derive(Debug)]
#[allow(missing_docs)]
pub enum Output {
    /// A packet arrives at an attached card.
    Deliver { node: NodeId, port: u8, packet: Packet },
    /// An attached card's link has trained, or is lost.
    Link { node: NodeId, port: u8, link: Option<Link> },
    /// A lane of an attached card's port is [open](crate::Fabric::open_lanes) again.
    Ready { node: NodeId, port: u8 },
    /// A MAD has reached a port that is [listened to](crate::Fabric::listen), and is not for the node's
    /// own agents or the built-in SM: an answer, a trap, SMInfo, or another class's request.
    Mad { port: PortId, mad: Box<Mad>, from: Box<Address> },
    /// A frame has reached a CA that [leads outside](crate::Fabric::lead_outside).
    Frame { node: NodeId, packet: Packet },
    /// Something went wrong, and this says why.
    Diagnosis(Diagnosis),
    /// Something that the owner follows.
    Activity(crate::intercept::Activity),
}

/// Unless links are timed, packets cross the whole network within the call that sends them. Only
/// MADs for the network's own nodes wait, so that answering them is done in bounded steps.
#[derive(Default)]
pub(crate) struct Network {
    nodes: Vec<Node>,
    pub outputs: VecDeque<Output>,
    deliveries: VecDeque<Box<Arrival>>,
    /// Those that have been dealt with. Moving a MAD would be much of a large sweep's time.
    #[allow(clippy::vec_box, reason = "each goes back into `deliveries`")]
    spare: Vec<Box<Arrival>>,
    /// When each node's agent may have a trap to send again.
    timers: Deadlines<NodeId>,
    /// Numbers multicast packets, so that a switch can tell one that it has seen.
    floods: u64,
    /// Discards already diagnosed, so that a stream of them gives one diagnosis.
    diagnosed: FxHashSet<(discard::Discard, PortId, u16)>,
    /// A port whose link the SM wants to hear about, as no trap would tell it.
    pub watched: Option<PortId>,
    pub watched_changed: bool,
    interception: intercept::Interception,
    pub bridge: bridge::Bridge,
    /// The priorities for which the network's own Ethernet ports have PFC.
    lossless: u8,
    pub timed: Option<Box<Timed>>,
}

impl Network {
    pub fn new(topology: &Topology, options: &FabricOptions) -> Result<Self, FabricError> {
        let nodes = topology.nodes().iter().zip(topology.ratings());
        let nodes = nodes.map(|(node, rating)| Node::new(node, rating)).collect();
        let mut network = Self { nodes, lossless: options.timing.pfc, ..Self::default() };
        for port in layers::ethernet_ports(topology, options)? {
            network.node_mut(port.node).run_ethernet(port.port, options.timing.pfc);
        }
        topology.cables().iter().for_each(|cable| network.insert_cable(cable));
        network.timed =
            (options.links == Links::Timed).then(|| Timed::new(&network.nodes, options).into());
        Ok(network)
    }

    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    pub fn ids(&self) -> impl Iterator<Item = NodeId> + use<> {
        (0..).map(NodeId).take(self.nodes.len())
    }

    #[inline]
    pub fn get(&self, id: NodeId) -> Option<&Node> {
        self.nodes.get(id.index())
    }

    #[inline]
    pub fn node(&self, id: NodeId) -> &Node {
        &self.nodes[id.index()]
    }

    #[inline]
    pub fn node_mut(&mut self, id: NodeId) -> &mut Node {
        &mut self.nodes[id.index()]
    }

    #[inline]
    pub fn has_deliveries(&self) -> bool {
        !self.deliveries.is_empty()
    }

    /// Whether a packet takes time to cross.
    #[inline(always)]
    fn is_timed(&self, packet: &Packet) -> bool {
        self.timed.is_some() && (packet.is_frame() || packet.lrh().vl() != Lrh::MANAGEMENT_VL)
    }

    /// When an agent next has something to do.
    pub fn next_timer(&self) -> Option<Time> {
        self.timers.next()
    }

    pub fn next_deadline(&self) -> Option<Time> {
        Time::earliest(self.next_timer(), self.timed.as_ref().and_then(|it| it.next_deadline()))
    }

    pub fn handle_timeout(&mut self, now: Time) {
        self.catch_up(now);
        while let Some(id) = self.timers.pop_due(now) {
            self.node_mut(id).deadline = None;
            self.node_mut(id).agent.handle_timeout(now);
            self.follow_agent(id, now);
        }
    }

    pub fn diagnose(&mut self, diagnosis: Diagnosis) {
        self.outputs.push_back(Output::Diagnosis(diagnosis));
    }
}
