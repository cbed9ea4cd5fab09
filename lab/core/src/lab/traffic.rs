//! Carrying packets, link state and interrupts between the cards, the fabric and the hosts.

use device_model::Card;
use fabric_sim::intercept::Activity;
use fabric_sim::{FabricError, NodeId, PortId};
use ib_protocol::mad::{Address, Mad};
use ib_protocol::packet::Lrh;
use ib_protocol::{Packet, Time};

use super::{CardId, Lab};
use crate::event::record::Seen;
use crate::fault::matching::mad_in;
use crate::{Interrupt, Topic};

/// MADs that nobody polls are dropped past this many.
const MAX_MADS: usize = 65_536;

impl Lab {
    /// As [`Fabric::send_mad`](crate::Fabric::send_mad), for a host program. The tap sees it.
    pub fn send_mad(&mut self, port: PortId, mad: &Mad, to: Address) -> Result<(), FabricError> {
        self.show_mad(Seen::Leaving(port), mad, &to);
        self.fabric.send_mad(port, mad, to, self.now)
    }

    /// Takes the next MAD that reached a port that is [listened to](crate::Fabric::listen).
    pub fn poll_mad(&mut self) -> Option<(PortId, Mad, Address)> {
        self.mads.pop_front()
    }

    fn show_mad(&mut self, seen: Seen, mad: &Mad, address: &Address) {
        if self.watches_packets() {
            self.show_packet(seen, &mut mad.to_packet(address));
        }
    }

    /// Shows `tap` each packet once, LRH to VCRC: as it leaves a card, or as it enters one if the
    /// fabric made it. It sees packets as they were before any fault.
    pub fn set_tap(&mut self, tap: impl FnMut(Time, &[u8]) + Send + 'static) {
        self.tap = Some(Box::new(tap));
    }

    /// Whether [`Self::step`] has work to do.
    pub fn is_busy(&self) -> bool {
        !self.busy.is_empty() || self.fabric.is_busy()
    }

    pub(crate) fn busy_cards(&self) -> usize {
        self.busy.len()
    }

    /// Takes at most `budget` steps. Each carries one packet from the next busy card to its end.
    pub fn step(&mut self, mut budget: usize) {
        while budget > 0 {
            budget -= 1;
            // The fabric goes first, so that a card knows of a dead link before it sends.
            if self.fabric.is_busy() {
                self.run_fabric();
            }
            match self.busy.pop() {
                Some(card) => budget -= self.transmit(card, budget),
                None if self.fabric.is_busy() => {}
                None => break,
            }
        }
    }

    /// When to call [`Self::handle_timeout`]. It may be early, never late.
    pub fn next_deadline(&self) -> Option<Time> {
        let own = Time::earliest(self.deadlines.earliest(), self.faults.next_deadline());
        Time::earliest(own, self.fabric.next_deadline())
    }

    /// Fires the timers that are due.
    pub fn handle_timeout(&mut self) {
        self.handle_fault_timeout();
        // A card that is at once due again must not keep us here.
        for _ in 0..self.deadlines.len() {
            let Some(card) = self.deadlines.pop_due(self.now) else { break };
            self.with_card(card, Card::handle_timeout);
        }
        if self.fabric.next_deadline().is_some_and(|deadline| deadline <= self.now) {
            self.fabric.handle_timeout(self.now);
        }
    }

    /// Takes a step, and returns how many of `budget` more it has taken too.
    fn transmit(&mut self, card: CardId, budget: usize) -> usize {
        let (slot, now) = (&mut self.slots[card.index()], self.now);
        let (mut arrival, mut exit, mut further) = (None, 0, 0);
        if let Some((port, mut packet)) = slot.card.poll_transmit(now) {
            tracing::trace!("{} port {port} sends {packet:?}", slot.name);
            let node = slot.node;
            if self.watches_packets() {
                self.show_packet(Seen::Leaving(node.port(port)), &mut packet);
            }
            (arrival, exit) = (self.fabric.pass(node, port, packet, now), port);
        }
        // The receiver queues ahead of the sender, so that an answer never waits behind a stream.
        let may_burst = budget > 0 && !self.slots[card.index()].card.has_output();
        self.collect_output(card);
        match arrival {
            Some((at, packet)) if may_burst && packet.is_middle() => {
                further = self.deliver_burst((card, exit), (at, packet), budget);
            }
            Some((at, packet)) => self.deliver(at.node, at.port, packet),
            None => {}
        }
        if self.fabric.is_busy() {
            self.run_fabric();
        }
        self.schedule(card);
        further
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
                fabric_sim::Output::Mad { port, mad, from } if self.mads.len() < MAX_MADS => {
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
            Activity::SmpWaits(arrival) => self.judge_smp(*arrival),
            Activity::Trap(arrival) => self.log_trap(arrival.at.node, &arrival.mad),
            Activity::Link { ends, link } => self.log_link(ends, link),
        }
    }

    #[inline]
    pub(super) fn watches_packets(&self) -> bool {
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
    pub(super) fn deliver(&mut self, node: NodeId, port: u8, mut packet: Packet) {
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
        if self.faults.wraps_mads() {
            let Some(passed) = self.judge_delivery(card, port, packet) else { return };
            packet = passed;
        }
        if !self.divert_packet(card, port, &packet) {
            self.with_card(card, |card, now| card.handle_packet(port, &packet, now));
        }
    }

    #[inline(always)]
    pub(super) fn collect(&mut self, card: CardId) {
        self.collect_output(card);
        self.schedule(card);
    }

    #[inline(always)]
    pub(super) fn collect_output(&mut self, card: CardId) {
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
