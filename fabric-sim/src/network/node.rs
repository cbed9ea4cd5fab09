use ib_protocol::agent::{Agent, NodeSpec};
use ib_protocol::ethernet::{EthernetPort, FrameClass, Mac, Pause};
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
    pub is_ethernet: bool,
}

pub(crate) struct Node {
    /// Unused once a card, which has its own, has taken the node's place.
    pub agent: Agent,
    pub is_card: bool,
    pub is_ca: bool,
    /// Whether it stands for something outside the lab.
    pub is_outside: bool,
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
            is_outside: false,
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

    pub fn run_ethernet(&mut self, number: u8, lossless: u8) {
        let mac = Mac::of(self.agent.port(self.agent.end_port(number)).guid());
        let pause = Pause { global: false, priorities: lossless };
        let port = EthernetPort {
            sends_pause: pause,
            obeys_pause: pause,
            ..EthernetPort::new(mac, lossless)
        };
        self.agent.port_mut(number).run_ethernet(port);
        self.socket_mut(number).is_ethernet = true;
    }

    /// Whether a port with a cable does, or with no cables any port.
    pub fn runs_infiniband(&self) -> bool {
        let is_cabled = self.sockets.iter().any(|socket| socket.peer.is_some());
        self.sockets[1..].iter().any(|it| !it.is_ethernet && it.peer.is_some() == is_cabled)
    }

    /// The Ethernet ports that have a link, each with its other end.
    pub fn ethernet_links(&self) -> impl Iterator<Item = (u8, PortId)> + Clone {
        let sockets = (0..=u8::MAX).zip(&self.sockets).filter(|(_, socket)| socket.is_ethernet);
        sockets.filter_map(|(port, socket)| Some((port, socket.neighbor?)))
    }

    /// Whether an Ethernet port has at least this MTU.
    pub fn fits(&self, port: u8, mtu: usize) -> bool {
        self.agent.port(port).ethernet().is_some_and(|port| mtu <= port.mtu.into())
    }

    pub fn count_frames_sent(&mut self, port: u8, class: FrameClass, frames: u32) {
        self.agent
            .port_mut(port)
            .ethernet_mut()
            .into_iter()
            .for_each(|it| it.counters.sent.count(class, frames));
    }

    pub fn count_frames_received(&mut self, port: u8, class: FrameClass, frames: u32) {
        self.agent
            .port_mut(port)
            .ethernet_mut()
            .into_iter()
            .for_each(|it| it.counters.received.count(class, frames));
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
