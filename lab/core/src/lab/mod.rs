//! The lab: its cards, fabric and clock, and what a host can do to a card.

mod burst;
mod traffic;

use std::collections::VecDeque;

use device_model::{Burst, Card, Dma, Guids, Region};
use fabric_sim::{Fabric, NodeId, PortId, Topology};
use ib_protocol::mad::{Address, Mad};
use ib_protocol::{Diagnosis, Time};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::divert::Diversion;
use crate::event::EventLog;
use crate::fault::FaultInjector;
use crate::interrupt::{Interrupt, Pending};
use crate::log::{Log, LoggedDiagnosis};
use crate::schedule::{CardQueue, Deadlines};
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
    ports: u8,
    interrupts: Pending,
}

type Tap = Box<dyn FnMut(Time, &[u8]) + Send>;

/// Cards and a fabric under one clock.
///
/// A card's packet is pulled only when the fabric can carry it to its end at once. So no queue
/// grows, and traffic in opposite directions cannot deadlock.
pub struct Lab {
    pub(crate) now: Time,
    pub(crate) slots: Vec<Slot>,
    /// By node.
    card_at: Vec<Option<CardId>>,
    topology: Topology,
    /// What output calls each node.
    pub(crate) labels: Vec<String>,
    pub(crate) fabric: Fabric,
    busy: CardQueue,
    interrupted: CardQueue,
    deadlines: Deadlines,
    log: Log,
    mads: VecDeque<(PortId, Mad, Address)>,
    tap: Option<Tap>,
    burst: Burst,
    burst_packets: u64,
    pub(crate) rng: ChaCha8Rng,
    pub(crate) faults: FaultInjector,
    pub(crate) events: EventLog,
    pub(crate) diversion: Option<Diversion>,
}

impl Lab {
    /// Builds a lab at time zero. Its cards have no memory until [`Self::set_memory`].
    pub fn new(options: &LabOptions) -> Result<Self, LabError> {
        let nodes = options.place_cards()?;
        let (topology, labels) = options.name_nodes(&nodes);
        let mut lab = Self {
            now: Time::ZERO,
            slots: Vec::with_capacity(nodes.len()),
            card_at: vec![None; options.topology.nodes().len()],
            fabric: Fabric::new(&topology, options.fabric.clone())?,
            topology,
            labels,
            busy: CardQueue::new(nodes.len()),
            interrupted: CardQueue::new(nodes.len()),
            deadlines: Deadlines::new(nodes.len()),
            log: Log::default(),
            mads: VecDeque::new(),
            tap: None,
            burst: Burst::default(),
            burst_packets: 0,
            rng: ChaCha8Rng::seed_from_u64(options.seed),
            faults: FaultInjector::new(nodes.len()),
            events: EventLog::default(),
            diversion: None,
        };
        for ((placement, node), id) in options.cards.iter().zip(nodes).zip((0..).map(CardId)) {
            let profile = placement.profile.as_ref().unwrap_or(&options.profile).clone();
            lab.fabric.attach(node)?;
            lab.card_at[node.index()] = Some(id);
            let ca = options.topology.node(node);
            let ports = [1, 2].map(|port| ca.port_guid(port));
            let guids = Guids { node: ca.guid, system: ca.system_guid, ports };
            lab.slots.push(Slot {
                ports: profile.ports(),
                card: Card::new(profile, guids, lab.rng.random()),
                name: placement.name.clone(),
                node,
                interrupts: Pending::default(),
            });
            lab.collect(id);
        }
        Ok(lab)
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

    /// Runs `work` on a card with the lab's time, and takes note of what the card then wants.
    #[inline(always)]
    pub fn with_card<R>(&mut self, card: CardId, work: impl FnOnce(&mut Card, Time) -> R) -> R {
        let result = work(&mut self.slots[card.index()].card, self.now);
        self.collect(card);
        result
    }

    /// The topology that the lab was built from.
    pub fn topology(&self) -> &Topology {
        &self.topology
    }

    /// How many of a card's ports have a cable in that topology.
    pub fn cabled_ports(&self, card: CardId) -> usize {
        let (node, ports) = (self.node(card), self.slots[card.index()].ports);
        let ends = self.topology.cables().iter().flat_map(|cable| cable.ends);
        ends.filter(|end| end.node == node && end.port <= ports).count()
    }

    /// The fabric, to look at.
    pub fn fabric(&self) -> &Fabric {
        &self.fabric
    }

    /// The fabric, to change. Its output is the lab's to poll.
    pub fn fabric_mut(&mut self) -> &mut Fabric {
        &mut self.fabric
    }

    /// Gives a card its host's memory.
    pub fn set_memory(&mut self, card: CardId, memory: Box<dyn Dma>) {
        self.slots[card.index()].card.set_memory(memory);
    }

    /// Says that a card's host has mapped more memory for it: see [`Card::note_mapping`].
    pub fn note_mapping(&mut self, card: CardId) {
        self.with_card(card, Card::note_mapping);
    }

    /// The memory of a card's host.
    pub fn memory(&mut self, card: CardId) -> &mut dyn Dma {
        self.slots[card.index()].card.memory()
    }

    /// Reads a card's configuration space or one of its BARs.
    pub fn read(&mut self, card: CardId, region: Region, offset: u64, into: &mut [u8]) {
        if self.faults.wraps_registers(card) {
            return self.read_wrapped(card, region, offset, into);
        }
        self.with_card(card, |card, now| card.read(region, offset, into, now));
    }

    /// Writes a card's configuration space or one of its BARs.
    pub fn write(&mut self, card: CardId, region: Region, offset: u64, from: &[u8]) {
        if self.faults.wraps_registers(card) {
            return self.write_wrapped(card, region, offset, from);
        }
        self.with_card(card, |card, now| card.write(region, offset, from, now));
    }

    /// Gives a card a PCI reset.
    pub fn reset(&mut self, card: CardId) {
        self.with_card(card, Card::reset);
        self.slots[card.index()].interrupts.forget_vectors();
    }

    /// Whether [`Self::poll_interrupted_card`] has a card.
    pub fn has_interrupted_card(&self) -> bool {
        !self.interrupted.is_empty()
    }

    /// A card that has interrupted its host since it was last named here.
    pub fn poll_interrupted_card(&mut self) -> Option<CardId> {
        self.interrupted.pop()
    }

    /// Takes one of a card's interrupts.
    pub fn poll_interrupt(&mut self, card: CardId) -> Option<Interrupt> {
        self.slots[card.index()].interrupts.pop()
    }

    /// The first diagnosis of each card, code and main object, with the count of all like it.
    pub fn diagnoses(&self) -> &[LoggedDiagnosis] {
        &self.log.entries
    }

    /// Takes the oldest diagnosis not yet polled, repeats included. Only so many wait here.
    pub fn poll_diagnosis(&mut self) -> Option<LoggedDiagnosis> {
        self.log.news.pop_front()
    }

    /// Logs a diagnosis about a card, or with `None` about the fabric.
    pub fn diagnose(&mut self, card: Option<CardId>, diagnosis: Diagnosis) {
        self.log_diagnosis(card, &diagnosis);
        let origin = card.map_or("fabric", |card| &self.slots[card.index()].name);
        self.log.record(card, origin, self.now, diagnosis);
    }

    /// The lab's time.
    pub fn now(&self) -> Time {
        self.now
    }

    /// Moves the clock on to `now`, never back. It fires no timer.
    pub fn set_time(&mut self, now: Time) {
        self.now = self.now.max(now);
    }
}
