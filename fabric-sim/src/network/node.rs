use ib_protocol::agent::{Agent, NodeSpec};
use ib_protocol::link::{LinkOffer, Speed, Speeds, Width, Widths};
use ib_protocol::mad::{Capabilities, NodeDescription, NodeType};
use ib_protocol::{Lid, Mtu, Time};

use super::switch::Switch;
use crate::PortId;
use crate::topology::{self, NodeKind, Rating};

/// One port's end of a cable.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Socket {
    /// The other end, if there is a cable.
    pub peer: Option<PortId>,
    /// The other end, while the link is up.
    pub neighbor: Option<PortId>,
    /// What the cable can carry.
    pub limit: Option<LinkOffer>,
    /// What a card last offered.
    pub card_offer: Option<LinkOffer>,
}

pub(crate) struct Node {
    /// Unused once a card, which has its own, has taken the node's place.
    pub agent: Agent,
    pub is_card: bool,
    pub is_ca: bool,
    pub rating: Rating,
    /// By port number.
    pub sockets: Box<[Socket]>,
    pub switch: Option<Box<Switch>>,
    /// The agent's entry in the network's timers.
    pub deadline: Option<Time>,
}

impl Node {
    pub(super) fn new(node: &topology::Node, rating: Rating) -> Self {
        let node_type = match node.kind {
            NodeKind::Ca => NodeType::CA,
            NodeKind::Switch => NodeType::SWITCH,
            NodeKind::Router => NodeType::ROUTER,
        };
        let mut spec = NodeSpec::new(node_type, node.guid, node.ports);
        let end_ports = if node.is_switch() { 0..=0 } else { 1..=node.ports };
        spec.port_guids = end_ports.clone().map(|port| node.port_guid(port)).collect();
        spec.system_guid = node.system_guid.unwrap_or(spec.system_guid);
        spec.vendor_id = node.vendor_id.unwrap_or(spec.vendor_id);
        spec.device_id = node.device_id.unwrap_or(spec.device_id);
        spec.description = NodeDescription::from_text(&node.description);
        spec.has_optional_counters = true;
        spec.link = offer_up_to(Width::X4, rating.speed);
        if rating.has_2x {
            spec.link.widths = Widths::up_to(Width::X4);
        }
        if !node.is_switch() {
            spec.capabilities |= Capabilities::MULTICAST_TRAP_SUPPRESSION;
        }
        let mut agent = Agent::new(spec);
        for (&port, address) in node.addresses.iter().filter(|(port, _)| end_ports.contains(port)) {
            let lid = address.lid.filter(|lid| lid.is_unicast()).unwrap_or(Lid(0));
            agent.restore_lid(port, lid, address.lmc);
        }
        (1..=node.ports).for_each(|port| agent.set_enabled(port, true));
        while agent.poll_event().is_some() {}
        let switch = node.is_switch().then(|| Switch::new(node.ports, node.enhanced_port0).into());
        Self {
            agent,
            is_card: false,
            is_ca: node.kind == NodeKind::Ca,
            rating,
            sockets: vec![Socket::default(); usize::from(node.ports) + 1].into(),
            switch,
            deadline: None,
        }
    }

    #[inline]
    pub fn socket(&self, port: u8) -> &Socket {
        &self.sockets[usize::from(port)]
    }

    pub fn socket_mut(&mut self, port: u8) -> &mut Socket {
        &mut self.sockets[usize::from(port)]
    }

    /// Has a port show what the node could run on its cable, which may be more than the cable can.
    pub fn show_support(&mut self, port: u8) {
        let Some(cable) = self.socket(port).limit.and_then(|limit| limit.widths.best()) else {
            return;
        };
        let mut supported = offer_up_to(self.rating.width_on(cable), self.rating.speed);
        supported.widths = supported.widths.iter().chain([cable]).collect();
        self.agent.port_mut(port).set_supported(supported);
    }

    /// Whether the node has a port of this number that takes a cable.
    #[inline]
    pub fn has_socket(&self, port: u8) -> bool {
        port != 0 && usize::from(port) < self.sockets.len()
    }

    /// The node's description, safe to print, for diagnoses.
    pub fn name(&self) -> String {
        format!("{:?}", self.agent.description().text())
    }
}

/// What a port or a cable of this rating can do.
pub(super) fn offer_up_to(width: Width, speed: Speed) -> LinkOffer {
    let widths = Widths::of(&[Width::X1, width.min(Width::X4), width]);
    LinkOffer::new(widths, Speeds::up_to(speed), Mtu::B4096, 8)
}
