use std::collections::BTreeMap;
use std::fmt;

use ib_protocol::link::{Speed, Width};
use ib_protocol::{Guid, Lid};
use serde::{Deserialize, Serialize};

/// A node's place in its [`Topology`], from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct NodeId(pub u32);

impl NodeId {
    /// The node's index in [`Topology::nodes`].
    #[inline]
    pub const fn index(self) -> usize {
        self.0 as usize
    }

    /// One of the node's ports.
    #[inline]
    pub const fn port(self, port: u8) -> PortId {
        PortId { node: self, port }
    }
}

/// One port of one node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PortId {
    /// The node.
    pub node: NodeId,
    /// The port's number: from 1, or 0 for a switch's own.
    pub port: u8,
}

/// What a node does with packets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum NodeKind {
    /// A channel adapter.
    Ca,
    /// A switch.
    Switch,
    /// A router, which is an end node here.
    Router,
}

/// What is known of a CA's or router's port, or of a switch's port 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PortAddress {
    /// The port GUID, if it is not the node GUID plus the port's number.
    pub guid: Option<Guid>,
    /// The LID that the port starts with, which the SM keeps where it can.
    pub lid: Option<Lid>,
    /// The LMC that goes with it.
    pub lmc: u8,
}

/// A CA, switch or router. Start from [`Node::new`] and change fields.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Node {
    /// What it is.
    pub kind: NodeKind,
    /// The node GUID.
    pub guid: Guid,
    /// The system image GUID, if known.
    pub system_guid: Option<Guid>,
    /// What its file calls it, such as `H-0002c90300a1b2c0`.
    pub name: String,
    /// Its NodeDescription.
    pub description: String,
    /// What its neighbours' lines call it, if not that: a name from `--node-name-map`.
    pub alias: Option<String>,
    /// How many ports take a cable.
    pub ports: u8,
    /// The vendor's OUI, if known.
    pub vendor_id: Option<u32>,
    /// The device ID, if known.
    pub device_id: Option<u16>,
    /// Whether a switch has an enhanced port 0.
    pub enhanced_port0: bool,
    /// By port number; a port with nothing known needs no entry.
    pub addresses: BTreeMap<u8, PortAddress>,
}

impl Node {
    /// A node whose description is its name.
    pub fn new(kind: NodeKind, guid: Guid, name: impl Into<String>, ports: u8) -> Self {
        let name = name.into();
        Self {
            kind,
            guid,
            system_guid: None,
            description: name.clone(),
            alias: None,
            name,
            ports,
            vendor_id: None,
            device_id: None,
            enhanced_port0: true,
            addresses: BTreeMap::new(),
        }
    }

    /// Whether it is a switch.
    pub fn is_switch(&self) -> bool {
        self.kind == NodeKind::Switch
    }

    /// The GUID of a port. All of a switch's ports have port 0's.
    pub fn port_guid(&self, port: u8) -> Guid {
        let port = if self.is_switch() { 0 } else { port };
        let known = self.addresses.get(&port).and_then(|address| address.guid);
        known.unwrap_or_else(|| {
            let usual = Guid(self.guid.0.wrapping_add(port.into()));
            // A router's only cabled port may be port 2, with the node GUID plus 1.
            let is_taken = self.addresses.values().any(|other| other.guid == Some(usual));
            if is_taken { Guid(usual.0.wrapping_add(1 << u8::BITS)) } else { usual }
        })
    }
}

/// A cable between two ports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Cable {
    /// The ports that it joins.
    pub ends: [PortId; 2],
    /// The widest that the link runs; [`Cable::DEFAULT_WIDTH`] if not given.
    pub width: Option<Width>,
    /// The fastest that the link runs; [`Cable::DEFAULT_SPEED`] if not given.
    pub speed: Option<Speed>,
}

impl Cable {
    /// The width of a cable that names none.
    pub const DEFAULT_WIDTH: Width = Width::X4;
    /// The speed of a cable that names none.
    pub const DEFAULT_SPEED: Speed = Speed::Fdr;

    /// A cable of the default width and speed.
    pub const fn new(a: PortId, b: PortId) -> Self {
        Self { ends: [a, b], width: None, speed: None }
    }
}

/// A checked set of nodes and cables, made by a [`Builder`](super::Builder).
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "super::stored::Unchecked")]
pub struct Topology {
    pub(super) nodes: Vec<Node>,
    pub(super) cables: Vec<Cable>,
}

impl Topology {
    /// The most nodes: more than there are LIDs.
    pub const MAX_NODES: usize = 65_536;
    /// The most switches. Forwarding tables grow with switches times LIDs.
    pub const MAX_SWITCHES: usize = 8_192;
    /// The most ports of all nodes together, cabled or not.
    pub const MAX_TOTAL_PORTS: usize = 1 << 20;
    /// The most ports of one node.
    pub const MAX_PORTS: u8 = 254;

    /// The nodes, in the order in which they were added.
    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// The cables, in the order in which they were added.
    pub fn cables(&self) -> &[Cable] {
        &self.cables
    }

    /// A node.
    ///
    /// # Panics
    ///
    /// If `id` is not of this topology.
    pub fn node(&self, id: NodeId) -> &Node {
        &self.nodes[id.index()]
    }

    /// Each node with its ID.
    pub fn iter(&self) -> impl Iterator<Item = (NodeId, &Node)> {
        (0..).map(NodeId).zip(&self.nodes)
    }

    /// The nodes of one kind, in order.
    pub fn nodes_of(&self, kind: NodeKind) -> impl Iterator<Item = NodeId> {
        self.iter().filter(move |(_, node)| node.kind == kind).map(|(id, _)| id)
    }
}

impl fmt::Display for NodeKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Ca => "CA",
            Self::Switch => "switch",
            Self::Router => "router",
        })
    }
}
