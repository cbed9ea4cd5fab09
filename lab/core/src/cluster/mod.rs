//! The cards and the fabric, as they are at one moment.

mod guests;
mod interrupt;
mod names;
mod queue;

use device_model::{Card, Family, Guids, Profile};
use fabric_sim::{Fabric, NodeId, Partitions, PortId, Topology};
use ib_protocol::Time;
use ib_protocol::agent::Agent;
use ib_protocol::link::LinkLayer;
use rand::{Rng, RngExt};

pub use self::guests::GuestId;
pub use self::interrupt::Interrupt;
use self::interrupt::Pending;
pub(crate) use self::names::FABRIC;
pub(crate) use self::queue::CardQueue;
use crate::{LabError, LabOptions};

/// A card of a lab, counted from 0. A lab panics when given one that it does not have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CardId(pub u32);

impl CardId {
    /// Its place in [`LabOptions::cards`].
    pub const fn index(self) -> usize {
        self.0 as usize
    }
}

pub(crate) struct Slot {
    pub card: Card,
    name: String,
    pub node: NodeId,
    pub interrupts: Pending,
    pub guest: Option<GuestId>,
}

/// The cards and the fabric of a lab, to look at. A [`Lab`](crate::Lab) dereferences to it.
pub struct Cluster {
    pub(crate) now: Time,
    pub(crate) slots: Vec<Slot>,
    pub(crate) fabric: Fabric,
    /// The cards that may have outputs, work or deadlines that the lab has yet to take note of.
    pub(crate) changed: CardQueue,
    pub(crate) interrupted: CardQueue,
    /// By node.
    card_at: Vec<Option<CardId>>,
    outside: Vec<NodeId>,
    topology: Topology,
    /// What output calls each node.
    pub(crate) labels: Vec<String>,
}

impl Cluster {
    pub(crate) fn new(options: &LabOptions, rng: &mut impl Rng) -> Result<Self, LabError> {
        let nodes = options.place_cards()?;
        let outside = options.place_outside(&nodes)?;
        let (mut topology, labels) = options.name_nodes(&nodes, &outside);
        let profiles = options.cards.iter().map(|card| options.profile_of(card));
        profiles
            .clone()
            .map(Profile::speed)
            .max()
            .into_iter()
            .for_each(|it| topology.allow_speed(it));
        for (_, &node) in profiles.zip(&nodes).filter(|it| it.0.family() == Family::Mlx5) {
            topology.make_function(node);
        }
        let mut settings = options.fabric.clone();
        let layers = options.cards.iter().map(|card| options.link_layers_of(card)).zip(&nodes);
        for (layers, node) in
            layers.chain(outside.iter().map(|node| ([LinkLayer::Ethernet; 2], node)))
        {
            settings.port_layers.extend([1, 2].map(|port| node.port(port)).into_iter().zip(layers));
        }
        let mut fabric = Fabric::new(&topology, settings)?;
        outside.iter().try_for_each(|&node| fabric.lead_outside(node))?;
        let (mut slots, mut card_at) = (Vec::new(), vec![None; topology.nodes().len()]);
        for ((placement, node), id) in options.cards.iter().zip(nodes).zip((0..).map(CardId)) {
            let profile = options.profile_of(placement).clone();
            let profile = profile
                .with_link_layers(options.link_layers_of(placement), options.fabric.timing.pfc);
            fabric.attach(node)?;
            card_at[node.index()] = Some(id);
            let ca = topology.node(node);
            let ports = [1, 2].map(|port| ca.port_guid(port));
            let guids = Guids { node: ca.guid, system: ca.system_guid, ports };
            let mut card = Card::new(profile, guids, rng.random());
            if options.check_send_buffers {
                card.check_send_buffers();
            }
            slots.push(Slot {
                card,
                name: placement.name.clone(),
                node,
                interrupts: Pending::default(),
                guest: None,
            });
        }
        let [changed, interrupted] = [slots.len(); 2].map(CardQueue::new);
        Ok(Self {
            now: Time::ZERO,
            slots,
            fabric,
            changed,
            interrupted,
            card_at,
            outside,
            topology,
            labels,
        })
    }

    /// Every card.
    pub fn cards(&self) -> impl Iterator<Item = CardId> + use<> {
        (0..).map(CardId).take(self.slots.len())
    }

    /// A card's name, such as `node1`.
    pub fn name(&self, card: CardId) -> &str {
        &self.slots[card.index()].name
    }

    /// A card's node in the fabric.
    pub fn node(&self, card: CardId) -> NodeId {
        self.slots[card.index()].node
    }

    /// The card at a node of the fabric, if it has one.
    pub(crate) fn card_at(&self, node: NodeId) -> Option<CardId> {
        *self.card_at.get(node.index())?
    }

    /// A card, to look at.
    pub fn card(&self, card: CardId) -> &Card {
        &self.slots[card.index()].card
    }

    /// The topology that the lab was built from.
    pub fn topology(&self) -> &Topology {
        &self.topology
    }

    /// How many of a card's ports have a cable in that topology.
    pub fn cabled_ports(&self, card: CardId) -> usize {
        self.cable_ends(card).count()
    }

    /// How many of those become active with no SM of the user's.
    pub fn managed_ports(&self, card: CardId) -> usize {
        self.cable_ends(card)
            .filter(|&end| self.fabric.sm_port().is_some() || self.fabric.is_ethernet(end))
            .count()
    }

    /// Whether any cable's end runs this layer.
    pub fn runs(&self, layer: LinkLayer) -> bool {
        let mut ends = self.topology.cables().iter().flat_map(|cable| cable.ends);
        ends.any(|end| self.fabric.is_ethernet(end) == (layer == LinkLayer::Ethernet))
    }

    /// The CAs that lead out of the lab. They are called `outside1` and up.
    pub fn outside(&self) -> &[NodeId] {
        &self.outside
    }

    fn cable_ends(&self, card: CardId) -> impl Iterator<Item = PortId> {
        let (node, ports) = (self.node(card), self.card(card).profile().ports());
        let ends = self.topology.cables().iter().flat_map(|cable| cable.ends);
        ends.filter(move |end| end.node == node && end.port <= ports)
    }

    /// The fabric, to look at.
    pub fn fabric(&self) -> &Fabric {
        &self.fabric
    }

    /// The lab's time.
    pub fn now(&self) -> Time {
        self.now
    }

    /// Whether [`Lab::poll_interrupted_card`](crate::Lab::poll_interrupted_card) has a card.
    pub fn has_interrupted_card(&self) -> bool {
        !self.interrupted.is_empty()
    }

    /// Runs `work` on a card, with the time.
    pub(crate) fn change(&mut self, card: CardId, work: impl FnOnce(&mut Card, Time)) {
        work(&mut self.slots[card.index()].card, self.now);
        self.changed.push(card);
    }

    /// Changes the agent of any node's ports.
    pub(crate) fn change_agent(&mut self, node: NodeId, change: impl FnOnce(&mut Agent)) {
        match self.card_at(node) {
            Some(card) => self.change(card, |card, now| card.change_agent(change, now)),
            None => self.fabric.change_agent(node, change, self.now),
        }
    }

    pub(crate) fn set_partitions(&mut self, partitions: Partitions) {
        self.fabric.set_partitions(partitions, &self.topology);
    }

    pub(crate) fn interrupt(&mut self, card: CardId, interrupt: Interrupt) {
        self.slots[card.index()].interrupts.push(interrupt);
        self.interrupted.push(card);
    }
}
