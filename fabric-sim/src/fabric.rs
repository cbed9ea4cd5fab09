//! The fabric as its owner drives it.

mod access;
mod ethernet;
mod inquiry;
mod inspect;
mod programs;
mod snapshot;
mod timed;

use ib_protocol::agent::Agent;
use ib_protocol::link::{LinkLayer, LinkOffer};
use ib_protocol::mad::Capabilities;
use ib_protocol::{Diagnosis, Packet, Time};
use rustc_hash::FxHashSet;

use self::inquiry::Inquiries;
pub use self::inquiry::InquiryStep;
use crate::intercept::Arrival;
use crate::network::Network;
use crate::sm::{Lids, SubnetManager};
use crate::subnet::Outgoing;
use crate::topology::{Cable, NodeKind};
use crate::{Arbitration, FabricOptions, FlowId, NodeId, Output, PortId, Topology, codes};

/// The most MADs that nodes answer in one poll.
const MADS_PER_POLL: usize = 64;

/// Why a fabric cannot do what was asked.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs)]
pub enum FabricError {
    #[error("there is no node number {}", .0.0)]
    NoSuchNode(NodeId),
    #[error("{name} has no port {port} that can do this")]
    NoSuchPort { name: String, port: u8 },
    #[error("{name} is not a CA, so no card can take its place")]
    NotACa { name: String },
    #[error("{name} has a card attached")]
    HasCard { name: String },
    #[error("the built-in SM runs at {name}")]
    HasSm { name: String },
    #[error("port {port} of {name} already has a cable")]
    HasCable { name: String, port: u8 },
    #[error("port {port} of {name} has no cable")]
    NoCable { name: String, port: u8 },
    #[error("the {what} is {value}, but can be at most {limit}")]
    OutOfRange { what: &'static str, value: usize, limit: usize },
    #[error("the {what} is {value}, but must be at least {least}")]
    TooSmall { what: &'static str, value: usize, least: usize },
    #[error("this needs timed links, and the lab's are instant")]
    NotTimed,
    #[error("port {port} of {name} is not Active")]
    NotActive { name: String, port: u8 },
    #[error("a flow of {name} cannot end at the port where it starts")]
    FlowToItself { name: String },
    #[error("there is no flow number {}", .0.0)]
    NoSuchFlow(FlowId),
    #[error("port {port} of {name} does not run Ethernet")]
    NotEthernet { name: String, port: u8 },
    #[error("port {port} of {name} leads to another switch, so it carries every VLAN")]
    Trunk { name: String, port: u8 },
    #[error(
        "{a} and {b} have {layer} hosts, but the cables between switches run the lab's link layer"
    )]
    LayersApart { layer: LinkLayer, a: String, b: String },
}

/// A running subnet.
pub struct Fabric {
    network: Network,
    options: FabricOptions,
    /// The LIDs that the topology gives, which each SM starts from.
    known_lids: Lids,
    sm: Option<(PortId, Box<SubnetManager>)>,
    /// How many SMs have been started.
    sm_starts: u32,
    /// Every packet asks, and the SM's own answer is dear. See `note_sm`.
    sm_is_busy: bool,
    listeners: FxHashSet<PortId>,
    inquiries: Inquiries,
    /// When the fabric was last polled. Links first train then, once the cards are attached.
    last_polled: Option<Time>,
}

impl Fabric {
    /// Powers every node on. Links train, and the SM starts, as the fabric is polled.
    pub fn new(topology: &Topology, mut options: FabricOptions) -> Result<Self, FabricError> {
        let lmc = options.lmc.unwrap_or(0).into();
        check_range("LMC", lmc, 7)?;
        check_range("SM's priority", options.sm_priority.into(), 15)?;
        timed::check_timing(&options.timing)?;
        for table in options.arbitration.iter().flat_map(|tables| [&tables.high, &tables.low]) {
            check_range("number of arbitration entries", table.len(), Arbitration::ENTRIES)?;
            table.iter().try_for_each(|&(vl, _)| check_range("data lane", vl.into(), 14))?;
        }
        let network = Network::new(topology, &options)?;
        let mut switches = topology.nodes_of(NodeKind::Switch);
        let sm_at =
            options.sm_at.or_else(|| switches.find(|&id| network.node(id).runs_infiniband()));
        options.sm &= network.ids().next().is_none()
            || network.ids().any(|id| network.node(id).runs_infiniband());
        if options.sm {
            check_range("number of LIDs", Lids::needed(topology, options.lmc), Lids::COUNT)?;
        }
        let mut fabric = Self {
            network,
            known_lids: Lids::of(topology, options.lmc),
            options,
            sm: None,
            sm_starts: 0,
            sm_is_busy: false,
            listeners: FxHashSet::default(),
            inquiries: Inquiries::default(),
            last_polled: None,
        };
        for slip in fabric.options.partitions.iter().flat_map(|file| file.slips(topology)) {
            fabric.network.diagnose(slip);
        }
        match sm_at {
            _ if !fabric.options.sm => {}
            Some(node) => fabric.start_sm(node, Time::ZERO)?,
            None => fabric.network.diagnose(Diagnosis::new(
                codes::NO_SM,
                "the fabric has no switch, so its ports stay in Init until a guest runs an SM",
            )),
        }
        Ok(fabric)
    }

    /// Puts a card in place of a CA. Its links are down until it makes an offer.
    pub fn attach(&mut self, node: NodeId) -> Result<(), FabricError> {
        let ports = self.light_agent(node)?.port_count();
        let name = self.network.node(node).name();
        if !self.network.node(node).is_ca {
            return Err(FabricError::NotACa { name });
        } else if self.sm_port().is_some_and(|port| port.node == node) {
            return Err(FabricError::HasSm { name });
        }
        let state = self.network.node_mut(node);
        (1..=ports).for_each(|port| state.agent.set_enabled(port, false));
        self.network.follow_agent(node, self.last_polled.unwrap_or_default());
        self.network.node_mut(node).is_card = true;
        Ok(())
    }

    /// Says what a card's port offers. `None` takes the link down, and the next offer trains it.
    /// A link that is up stays as it trained. A port that the topology lacks has no cable.
    pub fn set_offer(&mut self, node: NodeId, port: u8, offer: Option<LinkOffer>, now: Time) {
        if self.network.get(node).is_some_and(|node| node.is_card && node.has_socket(port)) {
            self.network.node_mut(node).socket_mut(port).card_offer = offer;
            self.network.train(node.port(port), now);
        }
    }

    /// Takes a packet from a card's port. If it is for another card, the next poll delivers it.
    #[inline]
    pub fn send(&mut self, node: NodeId, port: u8, packet: Packet, now: Time) {
        if let Some((PortId { node, port }, packet)) = self.pass(node, port, packet, now) {
            self.network.outputs.push_back(Output::Deliver { node, port, packet });
        }
    }

    /// As [`Self::send`], but a delivery that would be the next output is returned at once.
    #[inline(always)]
    pub fn pass(
        &mut self,
        node: NodeId,
        port: u8,
        packet: Packet,
        now: Time,
    ) -> Option<(PortId, Packet)> {
        self.network.send_from_card(node, port, packet, now)
    }

    /// Counts `times` more packets like one that [`Self::pass`] has just taken from a card's port.
    pub fn count_again(&mut self, from: PortId, packet: &Packet, times: u32) {
        self.network.count_again(from, packet, times);
    }

    /// The next output. It does a bounded amount of work, so `None` may leave the fabric
    /// [busy](Self::is_busy).
    #[inline]
    pub fn poll(&mut self, now: Time) -> Option<Output> {
        if self.network.outputs.is_empty() && self.is_busy() {
            self.work(now);
            self.note_sm();
        }
        self.network.outputs.pop_front()
    }

    /// How many outputs wait to be polled.
    pub fn backlog(&self) -> usize {
        self.network.outputs.len()
    }

    /// Whether [`poll`](Self::poll) has more to do at once.
    #[inline]
    pub fn is_busy(&self) -> bool {
        debug_assert_eq!(self.sm_is_busy, self.sm.as_ref().is_some_and(|(_, sm)| sm.is_busy()));
        self.last_polled.is_none()
            || !self.network.outputs.is_empty()
            || self.network.has_deliveries()
            || self.network.watched_changed
            || self.sm_is_busy
    }

    /// Call after anything that may have changed the SM.
    fn note_sm(&mut self) {
        self.sm_is_busy = self.sm.as_ref().is_some_and(|(_, sm)| sm.is_busy());
    }

    /// When to call [`handle_timeout`](Self::handle_timeout). A settled fabric has no deadline.
    pub fn next_deadline(&self) -> Option<Time> {
        let sm = self.sm.as_ref().and_then(|(_, sm)| sm.next_deadline());
        Time::earliest(self.network.next_deadline(), sm)
    }

    /// Acts on the deadlines that have passed. Poll afterwards.
    pub fn handle_timeout(&mut self, now: Time) {
        self.network.handle_timeout(now);
        if let Some((_, sm)) = &mut self.sm {
            sm.wake_if_due(now);
        }
        self.note_sm();
    }

    fn power_on(&mut self, now: Time) {
        if self.last_polled.replace(now).is_none() {
            self.network.train_all(now);
        }
    }

    fn work(&mut self, now: Time) {
        self.power_on(now);
        for _ in 0..MADS_PER_POLL {
            let Some(mut arrival) = self.network.next_delivery() else { break };
            let delivery = &mut *arrival;
            if !self.network.holds_smp(delivery)
                && self.network.serve(delivery, now)
                && !self.network.holds_mad(delivery)
            {
                self.dispatch(delivery, now);
            }
            self.network.recycle(arrival);
        }
        let link_changed = std::mem::take(&mut self.network.watched_changed);
        let Some((port, sm)) = &mut self.sm else { return };
        sm.sweep_wanted |= link_changed;
        // Answers come before time-outs, so that a busy host causes no false retry.
        if !self.network.has_deliveries() {
            sm.step(now);
        }
        sm.drain(|outgoing| match outgoing {
            Outgoing::Request(mad, to) => self.network.send_mad(*port, mad, to, now),
            Outgoing::Answer(mad, from) => self.network.reply(*port, mad, from, now),
            Outgoing::Diagnosis(diagnosis) => self.network.diagnose(diagnosis.clone()),
        });
    }

    fn dispatch(&mut self, delivery: &Arrival, now: Time) {
        let Arrival { at, mad, from } = delivery;
        if let Some((_, sm)) = self.sm.as_mut().filter(|(port, _)| port == at)
            && sm.receive(mad, from, now)
        {
            return;
        }
        if let Some(inquiry) = self.inquiries.answered_by(mad) {
            self.take_segment(inquiry, delivery, now);
        } else if self.listeners.contains(at) {
            let (mad, from) = (Box::new(*mad), Box::new(*from));
            self.network.outputs.push_back(Output::Mad { port: *at, mad, from });
        } else {
            self.network.serve_unclaimed(delivery, now);
        }
    }

    fn light_agent(&self, node: NodeId) -> Result<&Agent, FabricError> {
        let node = self.network.get(node).ok_or(FabricError::NoSuchNode(node))?;
        if node.is_card { Err(FabricError::HasCard { name: node.name() }) } else { Ok(&node.agent) }
    }

    fn no_such_port(&self, PortId { node, port }: PortId) -> FabricError {
        FabricError::NoSuchPort { name: self.network.node(node).name(), port }
    }

    fn no_cable(&self, PortId { node, port }: PortId) -> FabricError {
        FabricError::NoCable { name: self.network.node(node).name(), port }
    }

    fn check_end_port(&self, port: PortId) -> Result<(), FabricError> {
        let agent = self.light_agent(port.node)?;
        let is_end_port = agent.has_port(port.port) && agent.end_port(port.port) == port.port;
        if is_end_port { Ok(()) } else { Err(self.no_such_port(port)) }
    }

    /// The other end of a port's cable.
    fn peer(&self, port: PortId) -> Result<Option<PortId>, FabricError> {
        let node = self.network.get(port.node).ok_or(FabricError::NoSuchNode(port.node))?;
        if node.has_socket(port.port) {
            Ok(node.socket(port.port).peer)
        } else {
            Err(self.no_such_port(port))
        }
    }

    fn show_is_sm(&mut self, PortId { node, port }: PortId, is_sm: bool, now: Time) {
        let agent = &mut self.network.node_mut(node).agent;
        let others = agent.port(port).info().capabilities() & !Capabilities::IS_SM;
        agent.set_capabilities(port, others | if is_sm { Capabilities::IS_SM } else { 0 }, now);
        self.network.follow_agent(node, now);
    }
}

/// For disturbing the fabric.
impl Fabric {
    /// Pulls a port's cable out, and returns it.
    pub fn unplug(&mut self, port: PortId, now: Time) -> Result<Cable, FabricError> {
        self.peer(port)?;
        self.network.remove_cable(port, now).ok_or_else(|| self.no_cable(port))
    }

    /// Plugs a cable into two free ports.
    pub fn plug(&mut self, cable: Cable, now: Time) -> Result<(), FabricError> {
        for end in cable.ends {
            if self.peer(end)?.is_some() || cable.ends[0] == cable.ends[1] {
                let name = self.network.node(end.node).name();
                return Err(FabricError::HasCable { name, port: end.port });
            }
        }
        self.network.insert_cable(&cable);
        self.network.train(cable.ends[0], now);
        Ok(())
    }

    /// Starts the built-in SM at a node, stopping it wherever it ran. It knows nothing of before.
    pub fn start_sm(&mut self, node: NodeId, now: Time) -> Result<(), FabricError> {
        let port = self.management_port(node)?;
        self.stop_sm(now);
        // Late answers to an earlier SM must not pass for answers to this one.
        let first_tid = self.sm_starts.reverse_bits();
        self.sm_starts = self.sm_starts.wrapping_add(1);
        let sm = SubnetManager::new(self.options.clone(), self.known_lids.clone(), first_tid);
        self.sm = Some((port, Box::new(sm)));
        self.note_sm();
        self.network.watched = Some(port);
        self.show_is_sm(port, true, now);
        Ok(())
    }

    /// Stops the built-in SM and its SA. The subnet stays as they left it.
    pub fn stop_sm(&mut self, now: Time) {
        if let Some((port, _)) = self.sm.take() {
            self.note_sm();
            self.show_is_sm(port, false, now);
        }
    }
}

fn check_least(what: &'static str, value: usize, least: usize) -> Result<(), FabricError> {
    if value < least { Err(FabricError::TooSmall { what, value, least }) } else { Ok(()) }
}

fn check_range(what: &'static str, value: usize, limit: usize) -> Result<(), FabricError> {
    if value > limit { Err(FabricError::OutOfRange { what, value, limit }) } else { Ok(()) }
}
