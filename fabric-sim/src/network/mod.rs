//! The hardware of the subnet: cables, switches, and the light nodes that stand in for CAs.

mod cabling;
mod directed;
mod discard;
mod endpoint;
mod forward;
pub mod intercept;
mod node;
mod reach;
mod switch;

use std::collections::VecDeque;

use ib_protocol::link::Link;
use ib_protocol::mad::{Address, Mad};
use ib_protocol::{Deadlines, Diagnosis, Packet, Time};
use intercept::Arrival;
use node::Node;
use rustc_hash::FxHashSet;
pub(crate) use switch::{LINEAR_BLOCK, MAX_GROUPS, MULTICAST_BLOCK, MulticastBlock, NO_PORT};

use crate::{NodeId, PortId, Topology};

/// Something that leaves the fabric.
#[derive(Debug)]
#[allow(missing_docs)]
pub enum Output {
    /// A packet arrives at an attached card.
    Deliver { node: NodeId, port: u8, packet: Packet },
    /// An attached card's link has trained, or is lost.
    Link { node: NodeId, port: u8, link: Option<Link> },
    /// A MAD has reached a port that is [listened to](crate::Fabric::listen), and is not for the node's
    /// own agents or the built-in SM: an answer, a trap, SMInfo, or another class's request.
    Mad { port: PortId, mad: Box<Mad>, from: Box<Address> },
    /// Something went wrong, and this says why.
    Diagnosis(Diagnosis),
    /// Something that the owner follows.
    Activity(crate::intercept::Activity),
}

/// Packets cross the whole network within the call that sends them. Only MADs for the network's
/// own nodes wait, so that answering them is done in bounded steps.
#[derive(Default)]
pub(crate) struct Network {
    nodes: Vec<Node>,
    pub outputs: VecDeque<Output>,
    deliveries: VecDeque<Arrival>,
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
}

impl Network {
    pub fn new(topology: &Topology) -> Self {
        let nodes = topology.nodes().iter().zip(topology.ratings());
        let nodes = nodes.map(|(node, rating)| Node::new(node, rating)).collect();
        let mut network = Self { nodes, ..Self::default() };
        topology.cables().iter().for_each(|cable| network.insert_cable(cable));
        network
    }

    fn ids(&self) -> impl Iterator<Item = NodeId> + use<> {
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

    pub fn next_deadline(&self) -> Option<Time> {
        self.timers.next()
    }

    pub fn handle_timeout(&mut self, now: Time) {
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
