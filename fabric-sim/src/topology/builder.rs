use ib_protocol::Guid;
use rustc_hash::FxHashMap;

use super::{Cable, Node, NodeId, PortAddress, PortId, Topology};

/// Why nodes and cables do not make a topology.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs)]
pub enum TopologyError {
    #[error("a topology has at most {limit} {what}")]
    TooLarge { what: &'static str, limit: usize },
    #[error("{name:?} has {ports} ports, but a node has 1 to {}", Topology::MAX_PORTS)]
    PortCount { name: String, ports: u8 },
    #[error("there is no node number {}", .0.0)]
    NoSuchNode(NodeId),
    #[error("{name:?} has no port {}", .port.port)]
    NoSuchPort { name: String, port: PortId },
    /// `earlier` is the index of the cable that is already there.
    #[error("port {} of {name:?} is cabled twice", .port.port)]
    CabledTwice { name: String, port: PortId, earlier: usize },
    #[error("port {} of {name:?} is cabled to itself", .port.port)]
    CabledToItself { name: String, port: PortId },
    #[error("{first_name:?} and {second_name:?} have the same GUID, {guid}")]
    DuplicateGuid {
        guid: Guid,
        first: NodeId,
        first_name: String,
        second: NodeId,
        second_name: String,
    },
}

pub(super) fn check_size(what: &'static str, len: usize, max: usize) -> Result<(), TopologyError> {
    if len > max { Err(TopologyError::TooLarge { what, limit: max }) } else { Ok(()) }
}

/// Puts a [`Topology`] together, and refuses what cannot be cabled.
#[derive(Clone, Debug, Default)]
pub struct Builder {
    topology: Topology,
    by_guid: FxHashMap<Guid, NodeId>,
    cable_at: FxHashMap<PortId, usize>,
    switches: usize,
    ports: usize,
}

impl Builder {
    /// Adds a node, unless another has its node GUID.
    pub fn add_node(&mut self, node: Node) -> Result<NodeId, TopologyError> {
        let switches = self.switches + usize::from(node.is_switch());
        let ports = self.ports + usize::from(node.ports);
        check_size("nodes", self.topology.nodes.len() + 1, Topology::MAX_NODES)?;
        check_size("switches", switches, Topology::MAX_SWITCHES)?;
        check_size("ports", ports, Topology::MAX_TOTAL_PORTS)?;
        if !(1..=Topology::MAX_PORTS).contains(&node.ports) {
            return Err(TopologyError::PortCount { name: node.name, ports: node.ports });
        }
        let id = NodeId(u32::try_from(self.topology.nodes.len()).unwrap_or(u32::MAX));
        if let Some(&first) = self.by_guid.get(&node.guid) {
            return Err(self.duplicate(node.guid, first, id, &node));
        }
        self.by_guid.insert(node.guid, id);
        self.topology.nodes.push(node);
        (self.switches, self.ports) = (switches, ports);
        Ok(id)
    }

    /// Adds a cable, unless one of its ports has one.
    pub fn add_cable(&mut self, cable: Cable) -> Result<(), TopologyError> {
        for port in cable.ends {
            let node = self.node(port.node)?;
            let name = || node.name.clone();
            if !(1..=node.ports).contains(&port.port) {
                return Err(TopologyError::NoSuchPort { name: name(), port });
            } else if let Some(&earlier) = self.cable_at.get(&port) {
                return Err(TopologyError::CabledTwice { name: name(), port, earlier });
            } else if cable.ends[0] == cable.ends[1] {
                return Err(TopologyError::CabledToItself { name: name(), port });
            }
        }
        self.cable_at.extend(cable.ends.map(|port| (port, self.topology.cables.len())));
        self.topology.cables.push(cable);
        Ok(())
    }

    /// The cable in a port, if it has one yet.
    pub fn cable_at(&self, port: PortId) -> Option<&Cable> {
        self.cable_at.get(&port).map(|&index| &self.topology.cables[index])
    }

    /// The GUID, LID and LMC of an end node's port or of a switch's port 0, to fill in.
    pub fn address_mut(&mut self, port: PortId) -> Result<&mut PortAddress, TopologyError> {
        let node = self.node(port.node)?;
        if port.port > node.ports || (port.port == 0) != node.is_switch() {
            return Err(TopologyError::NoSuchPort { name: node.name.clone(), port });
        }
        Ok(self.topology.nodes[port.node.index()].addresses.entry(port.port).or_default())
    }

    /// What has been added so far.
    pub fn topology(&self) -> &Topology {
        &self.topology
    }

    /// The topology, unless two of the ports that an SM can reach have the same GUID.
    pub fn finish(self) -> Result<Topology, TopologyError> {
        let mut owners = FxHashMap::default();
        for (id, node) in self.topology.iter() {
            let is_cabled = |&port: &u8| port == 0 || self.cable_at.contains_key(&id.port(port));
            for port in if node.is_switch() { 0..=0 } else { 1..=node.ports }.filter(is_cabled) {
                if let Some(first) = owners.insert(node.port_guid(port), id) {
                    return Err(self.duplicate(node.port_guid(port), first, id, node));
                }
            }
        }
        Ok(self.topology)
    }

    pub(super) fn node_mut(&mut self, id: NodeId) -> &mut Node {
        &mut self.topology.nodes[id.index()]
    }

    fn node(&self, id: NodeId) -> Result<&Node, TopologyError> {
        self.topology.nodes.get(id.index()).ok_or(TopologyError::NoSuchNode(id))
    }

    fn duplicate(&self, guid: Guid, first: NodeId, second: NodeId, node: &Node) -> TopologyError {
        let (first_name, second_name) = (self.topology.node(first).name.clone(), node.name.clone());
        TopologyError::DuplicateGuid { guid, first, first_name, second, second_name }
    }
}
