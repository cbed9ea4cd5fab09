//! The lab: it carries packets and link state between cards and the fabric.

use std::collections::VecDeque;

use device_model::{Card, Dma, Region};
use fabric_sim::intercept::Activity;
use fabric_sim::{Fabric, FabricError, NodeId, PortId, Topology};
use ib_protocol::mad::{Address, Mad};
use ib_protocol::packet::Lrh;
use ib_protocol::{Diagnosis, Packet, Time};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::divert::Diversion;
use crate::event::EventLog;
use crate::event::record::Seen;
use crate::fault::Table;
use crate::fault::matching::mad_in;
use crate::interrupt::{Interrupt, Pending};
use crate::log::{Log, LoggedDiagnosis};
use crate::schedule::{CardQueue, Deadlines};
use crate::{LabError, LabOptions, Topic};

/// MADs that nobody polls are dropped past this many.
const MOST_MADS: usize = 65_536;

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
    pub(crate) fabric: Fabric,
    busy: CardQueue,
    interrupted: CardQueue,
    deadlines: Deadlines,
    log: Log,
    mads: VecDeque<(PortId, Mad, Address)>,
    tap: Option<Tap>,
    pub(crate) rng: ChaCha8Rng,
    pub(crate) faults: Table,
    pub(crate) events: EventLog,
    pub(crate) diversion: Option<Diversion>,
}

impl Lab {
    /// Builds a lab at time zero. Its cards have no memory until [`Self::set_memory`].
    pub fn new(options: &LabOptions) -> Result<Self, LabError> {
        let nodes = options.place_cards()?;
        let mut lab = Self {
            now: Time::ZERO,
            slots: Vec::with_capacity(nodes.len()),
            card_at: vec![None; options.topology.nodes().len()],
            topology: options.topology.clone(),
            fabric: Fabric::new(&options.topology, options.fabric.clone())?,
            busy: CardQueue::new(nodes.len()),
            interrupted: CardQueue::new(nodes.len()),
            deadlines: Deadlines::new(nodes.len()),
            log: Log::default(),
            mads: VecDeque::new(),
            tap: None,
            rng: ChaCha8Rng::seed_from_u64(options.seed),
            faults: Table::new(nodes.len()),
            events: EventLog::default(),
            diversion: None,
        };
        for ((placement, node), id) in options.cards.iter().zip(nodes).zip((0..).map(CardId)) {
            let profile = placement.profile.as_ref().unwrap_or(&options.profile).clone();
            lab.fabric.attach(node)?;
            lab.card_at[node.index()] = Some(id);
            lab.slots.push(Slot {
                ports: profile.ports(),
                card: Card::new(profile, options.topology.node(node).guid, lab.rng.random()),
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
    pub fn card_at(&self, node: NodeId) -> Option<CardId> {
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

    /// As [`Fabric::send_mad`], for a program on the host. The tap sees the MAD.
    pub fn send_mad(&mut self, port: PortId, mad: &Mad, to: Address) -> Result<(), FabricError> {
        self.show_mad(Seen::Leaving(port), mad, &to);
        self.fabric.send_mad(port, mad, to, self.now)
    }

    /// Takes the next MAD that has reached a port that is [listened to](Fabric::listen).
    pub fn poll_mad(&mut self) -> Option<(PortId, Mad, Address)> {
        self.mads.pop_front()
    }

    fn show_mad(&mut self, seen: Seen, mad: &Mad, address: &Address) {
        if self.watches_packets() {
            self.show_packet(seen, &mut mad.to_packet(address));
        }
    }

    /// Gives a card its host's memory.
    pub fn set_memory(&mut self, card: CardId, memory: Box<dyn Dma>) {
        self.slots[card.index()].card.set_memory(memory);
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

    /// Shows `tap` each packet once, LRH to VCRC: as it leaves a card, or as it enters one if the
    /// fabric made it. It sees packets as they were before any fault.
    pub fn set_tap(&mut self, tap: impl FnMut(Time, &[u8]) + Send + 'static) {
        self.tap = Some(Box::new(tap));
    }

    /// The lab's time.
    pub fn now(&self) -> Time {
        self.now
    }

    /// Moves the clock on to `now`, never back. It fires no timer.
    pub fn set_time(&mut self, now: Time) {
        self.now = self.now.max(now);
    }

    /// Whether [`Self::step`] has work to do.
    pub fn is_busy(&self) -> bool {
        !self.busy.is_empty() || self.fabric.is_busy()
    }

    pub(crate) fn busy_cards(&self) -> usize {
        self.busy.len()
    }

    /// Takes at most `budget` steps. Each carries one packet from the next busy card to its end.
    pub fn step(&mut self, budget: usize) {
        for _ in 0..budget {
            // The fabric goes first, so that a card knows of a dead link before it sends.
            if self.fabric.is_busy() {
                self.run_fabric();
            }
            match self.busy.pop() {
                Some(card) => self.transmit(card),
                None if self.fabric.is_busy() => {}
                None => break,
            }
        }
    }

    /// When to call [`Self::fire_timers`]. It may be early, never late.
    pub fn next_deadline(&self) -> Option<Time> {
        let own = Time::earliest(self.deadlines.earliest(), self.faults.next_deadline());
        Time::earliest(own, self.fabric.next_deadline())
    }

    /// Fires the timers that are due.
    pub fn fire_timers(&mut self) {
        self.fire_fault_timers();
        // A card that is at once due again must not keep us here.
        for _ in 0..self.deadlines.len() {
            let Some(card) = self.deadlines.pop_due(self.now) else { break };
            self.with_card(card, Card::fire_timers);
        }
        if self.fabric.next_deadline().is_some_and(|deadline| deadline <= self.now) {
            self.fabric.fire_timers(self.now);
        }
    }

    fn transmit(&mut self, card: CardId) {
        let (slot, now) = (&mut self.slots[card.index()], self.now);
        let mut arrival = None;
        if let Some((port, mut packet)) = slot.card.transmit(now) {
            tracing::trace!("{} port {port} sends {packet:?}", slot.name);
            let node = slot.node;
            if self.watches_packets() {
                self.show_packet(Seen::Leaving(node.port(port)), &mut packet);
            }
            arrival = self.fabric.pass(node, port, packet, now);
        }
        // The receiver queues ahead of the sender, so that an answer never waits behind a stream.
        self.collect_output(card);
        if let Some((at, packet)) = arrival {
            self.deliver(at.node, at.port, packet);
        }
        if self.fabric.is_busy() {
            self.run_fabric();
        }
        self.schedule(card);
    }

    #[inline(never)]
    fn run_fabric(&mut self) {
        while let Some(output) = self.fabric.poll(self.now) {
            match output {
                fabric_sim::Output::Deliver { node, port, packet } => {
                    self.deliver(node, port, packet);
                }
                fabric_sim::Output::Link { node, port, link } => {
                    if let Some(card) = self.card_at(node) {
                        self.with_card(card, |card, now| card.set_link(port, link, now));
                    }
                }
                fabric_sim::Output::Mad { port, mad, from } if self.mads.len() < MOST_MADS => {
                    self.show_mad(Seen::Entering(port), &mad, &from);
                    self.mads.push_back((port, *mad, *from));
                }
                fabric_sim::Output::Diagnosis(diagnosis) => self.diagnose(None, diagnosis),
                fabric_sim::Output::Activity(activity) => self.follow_fabric(activity),
                _ => {}
            }
        }
    }

    fn follow_fabric(&mut self, activity: Activity) {
        match activity {
            Activity::PacketWaits(crossing) => self.judge_packet(crossing),
            Activity::MadWaits(arrival) => self.judge_arrival(arrival),
            Activity::Trap(arrival) => self.log_trap(arrival.at.node, &arrival.mad),
            Activity::Link { ends, link } => self.log_link(ends, link),
        }
    }

    #[inline]
    fn watches_packets(&self) -> bool {
        self.tap.is_some() || self.events.wants(Topic::Packet)
    }

    /// It seals the packet, so one that arrives with no CRCs is the fabric's own.
    #[inline(never)]
    fn show_packet(&mut self, seen: Seen, packet: &mut Packet) {
        if self.events.wants(Topic::Packet) {
            self.log_packet(seen, packet);
        }
        let bytes = packet.seal();
        if let Some(tap) = &mut self.tap {
            tap(self.now, bytes);
        }
    }

    #[inline(always)]
    fn deliver(&mut self, node: NodeId, port: u8, mut packet: Packet) {
        let Some(card) = self.card_at(node) else { return };
        tracing::trace!("{} port {port} gets {packet:?}", self.name(card));
        if self.watches_packets() && !packet.is_sealed() {
            self.show_packet(Seen::Entering(node.port(port)), &mut packet);
        }
        if self.events.wants(Topic::Trap)
            && packet.lrh().vl() == Lrh::MANAGEMENT_VL
            && let Some(mad) = packet.parse().ok().and_then(|view| mad_in(&view))
        {
            self.log_trap(node, &mad);
        }
        if self.faults.wraps_sa() {
            let Some(passed) = self.judge_delivery(card, port, packet) else { return };
            packet = passed;
        }
        if !self.divert_packet(card, port, &packet) {
            self.with_card(card, |card, now| card.receive(port, packet, now));
        }
    }

    #[inline(always)]
    fn collect(&mut self, card: CardId) {
        self.collect_output(card);
        self.schedule(card);
    }

    #[inline(always)]
    fn collect_output(&mut self, card: CardId) {
        if self.slots[card.index()].card.has_output() {
            self.follow_output(card);
        }
        self.card_is_drained(card);
    }

    #[inline(never)]
    fn follow_output(&mut self, card: CardId) {
        while let Some(output) = self.slots[card.index()].card.poll_output() {
            match output {
                device_model::Output::Msix(vector) => self.interrupt(card, Interrupt::Msix(vector)),
                device_model::Output::Intx(level) => self.interrupt(card, Interrupt::Intx(level)),
                device_model::Output::Offer { port, offer } => {
                    self.fabric.set_offer(self.node(card), port, offer, self.now);
                }
                device_model::Output::Diagnosis(diagnosis) => {
                    self.credit_blocked_dma(card, &diagnosis);
                    self.diagnose(Some(card), diagnosis);
                }
                device_model::Output::Activity(activity) => self.follow_card(card, activity),
                _ => {}
            }
        }
    }

    #[inline(always)]
    fn schedule(&mut self, id: CardId) {
        let card = &self.slots[id.index()].card;
        if card.has_work() {
            self.busy.push(id);
        }
        if let Some(deadline) = card.next_deadline() {
            self.deadlines.wake_by(id, deadline);
        }
    }

    pub(crate) fn pass_interrupt(&mut self, card: CardId, interrupt: Interrupt) {
        self.slots[card.index()].interrupts.push(interrupt);
        self.interrupted.push(card);
    }
}
