//! Carrying packets, link state and interrupts between the cards, the fabric and the hosts.
//!
//! On instant links, a card's packet is pulled only when the fabric can carry it to its end at once. So no queue
//! grows, and traffic in opposite directions cannot deadlock.

use device_model::intercept::Activity;
use device_model::{Card, Output};
use fabric_sim::{NodeId, PortId};
use ib_protocol::link::LinkLayer;
use ib_protocol::mad::{Address, Mad};
use ib_protocol::{Diagnosis, Packet, Time};

use super::Lab;
use super::journal::Aspect;
use crate::args::ControlError;
use crate::args::error::refuse;
use crate::event::record::Seen;
use crate::fault::Context;
use crate::hold::{Held, mad_of};
use crate::owners::Parties;
use crate::{CardId, Interrupt, Topic};

/// MADs that nobody polls are dropped past this many.
const MAX_MADS: usize = 65_536;
/// The same for the frames that leave the lab at one port.
const MAX_FRAMES: usize = 4096;
/// Bounds one call's work when faults repeat faster than the lab is given time.
const MAX_TASKS_AT_ONCE: usize = 1024;
/// So much of a packet that arrives is in a recording's digest: a MAD with all its headers.
const DIGESTED_ON_ARRIVAL: usize = 384;
pub(super) const LOG: &str = "lab::traffic";

fn word_of(port: PortId) -> u64 {
    u64::from(port.node.0) << 8 | u64::from(port.port)
}

impl Lab {
    /// Whether [`Self::step`] has work to do.
    pub fn is_busy(&self) -> bool {
        !self.scheduler.busy.is_empty() || self.fabric.is_busy()
    }

    /// Whether no packet or interrupt is left, only timers and flows.
    pub fn is_quiet(&self) -> bool {
        !self.is_busy() && !self.has_interrupted_card() && !self.carries_packets()
    }

    /// When to call [`Self::handle_timeout`]. It may be early, never late.
    pub fn next_deadline(&self) -> Option<Time> {
        Time::earliest(self.fabric.next_deadline(), self.own_deadline())
    }

    /// The next deadline but for the fabric's.
    #[inline]
    pub(super) fn own_deadline(&self) -> Option<Time> {
        let faults = Time::earliest(self.cx.next_task(), self.cx.holds.agenda.next());
        let cards = Time::earliest(self.scheduler.next_deadline(), self.trainer.deadlines.next());
        Time::earliest(Time::earliest(faults, cards), self.log.next_deadline())
    }

    pub(super) fn handle_timers(&mut self) {
        let now = self.now;
        for _ in 0..MAX_TASKS_AT_ONCE {
            if !self.faults.handle_due(&mut self.cx) {
                break;
            }
            self.collect_changed();
        }
        self.trainer.handle_timeout(&mut self.cx.cluster);
        // A card that is at once due again must not keep us here.
        for card in Vec::from_iter(std::iter::from_fn(|| self.scheduler.pop_due(now))) {
            self.with_card(card, Card::handle_timeout);
            self.wake_sender(self.node(card));
        }
        if self.fabric.next_deadline().is_some_and(|deadline| deadline <= now) {
            self.cx.cluster.fabric.handle_timeout(now);
        }
        if self.log.next_deadline().is_some_and(|deadline| deadline <= now) {
            self.log.release(now);
        }
    }

    pub(super) fn take_steps(&mut self, mut budget: usize) {
        while budget > 0 && !self.cx.events.has_ended() {
            budget -= 1;
            // The fabric goes first, so that a card knows of a dead link before it sends.
            if self.fabric.is_busy() {
                self.run_fabric();
            }
            match self.scheduler.busy.pop() {
                Some(card) if self.is_timed() => self.transmit_timed(card),
                Some(card) => budget -= self.transmit(card, budget),
                None if self.fabric.is_busy() => {}
                None => break,
            }
        }
    }

    /// Takes a step, and returns how many of `budget` more it has taken too.
    fn transmit(&mut self, card: CardId, budget: usize) -> usize {
        let (now, node) = (self.now, self.node(card));
        let (mut arrival, mut exit, mut further) = (None, 0, 0);
        if let Some((port, mut packet)) =
            self.cx.cluster.slots[card.index()].card.poll_transmit(now)
        {
            tracing::trace!(target: LOG, "{} port {port} sends {packet:?}", self.name(card));
            if self.watches_packets() {
                self.watch_packet(Seen::Leaving(node.port(port)), &mut packet);
            }
            (arrival, exit) = (self.cx.cluster.fabric.pass(node, port, packet, now), port);
        }
        // The receiver queues ahead of the sender, so that an answer never waits behind a stream.
        let has_output = self.card(card).has_output();
        if has_output {
            self.follow_output(card);
        }
        match arrival {
            Some((at, packet)) if budget > 0 && !has_output && packet.is_middle() => {
                further = self.deliver_burst((card, exit), (at, packet), budget);
            }
            Some((at, packet)) => self.deliver(at.node, at.port, packet),
            None => {}
        }
        if self.fabric.is_busy() {
            self.run_fabric();
        }
        self.scheduler.follow(card, self.cx.cluster.card(card));
        if has_output {
            self.collect_changed();
        }
        further
    }

    #[inline(never)]
    fn run_fabric(&mut self) {
        use fabric_sim::Output::{Activity, Deliver, Diagnosis, Frame, Link, Mad, Ready};
        while let Some(output) = self.cx.cluster.fabric.poll(self.cx.cluster.now) {
            match output {
                Deliver { node, port, packet } if self.is_timed() => {
                    self.deliver_timed(node.port(port), packet);
                }
                Ready { node, .. } => self.wake_sender(node),
                Deliver { node, port, packet } => self.deliver(node, port, packet),
                Link { node, port, link }
                    if self.card_at(node).is_some() && self.port(node.port(port)).is_some() =>
                {
                    self.cx.cluster.change_agent(node, |agent| agent.set_link(port, link));
                    self.wake_sender(node);
                }
                Mad { port, mad, from } if self.mads.len() < MAX_MADS => {
                    self.show_mad(Seen::Entering(port), &mad, &from);
                    self.mads.push_back((port, *mad, *from));
                }
                Frame { node, packet } => self.let_out(node, packet),
                Diagnosis(diagnosis) => self.log_diagnosis(None, diagnosis),
                Activity(activity) => self.follow_fabric(activity),
                _ => {}
            }
            self.collect_changed();
        }
    }

    /// Outside, a frame has no FCS, so a damaged one must end here.
    fn let_out(&mut self, node: NodeId, mut packet: Packet) {
        if let Some(tape) = &self.tape {
            tape.observe(Aspect::Packets, word_of(node.port(0)), packet.contents());
        }
        let frames = self.frames.entry(node).or_default();
        if frames.len() < MAX_FRAMES && packet.check_crcs().is_ok() {
            packet.seal();
            frames.push_back(packet);
        }
    }

    pub(super) fn let_in(&mut self, node: NodeId, bytes: &[u8]) -> Result<(), ControlError> {
        if !self.outside().contains(&node) {
            refuse!("node number {} does not lead outside", node.0);
        }
        let mut packet = match Packet::from_frame(bytes) {
            Ok(packet) => packet,
            Err(why) => {
                let message = format!(
                    "{} dropped a frame of {} bytes: {why}",
                    self.node_name(node),
                    bytes.len()
                );
                self.log_diagnosis(
                    None,
                    Diagnosis::new(fabric_sim::codes::PACKET_DISCARDED, message),
                );
                return Ok(());
            }
        };
        if self.watches_packets() {
            self.watch_packet(Seen::Leaving(self.main_port(node)), &mut packet);
        }
        self.cx.cluster.fabric.send_from_outside(node, packet, self.cx.cluster.now)?;
        // The copies of a broadcast must not pile up.
        self.run_fabric();
        Ok(())
    }

    fn follow_fabric(&mut self, activity: fabric_sim::intercept::Activity) {
        use fabric_sim::intercept::Activity::{Link, MadWaits, PacketWaits, SmpWaits, Trap};
        let Context { cluster, events, .. } = &mut self.cx;
        match activity {
            PacketWaits(crossing) => self.judge(Held::Crossing(crossing)),
            MadWaits(arrival) => self.judge(Held::SaMad(arrival)),
            SmpWaits(arrival) => self.judge(Held::Smp(arrival)),
            Trap(arrival) => events.log_trap(cluster, arrival.at.node, &arrival.mad),
            Link { ends, link } => {
                if let Some(tape) = &self.tape {
                    let rate = link.map(|link| link.to_string()).unwrap_or_default();
                    tape.observe(Aspect::Links, word_of(ends[0].min(ends[1])), rate.as_bytes());
                }
                events.log_link(cluster, ends, link);
            }
        }
    }

    fn judge(&mut self, held: Held) {
        self.diverted.extend(self.faults.judge(&mut self.cx, held));
    }

    pub(super) fn log_diagnosis(&mut self, card: Option<CardId>, diagnosis: Diagnosis) {
        if let Some(tape) = &self.tape {
            let origin = card.map_or(u64::MAX, |card| card.0.into());
            tape.observe(Aspect::Diagnoses, origin, diagnosis.code.name.as_bytes());
        }
        let Context { cluster, events, .. } = &mut self.cx;
        let parties = Parties::of(cluster, card, &diagnosis);
        events.log_diagnosis(cluster, card, &self.log.owners.named(&parties, &diagnosis));
        let origin = card.map_or(crate::cluster::FABRIC, |card| cluster.name(card));
        self.log.record((card, origin), cluster.now, diagnosis, parties);
    }

    pub(super) fn watches_packets(&self) -> bool {
        self.is_tapped || self.cx.events.wants(Topic::Packet)
    }

    /// Whether packets are wanted one by one, with their CRCs. A recording needs neither.
    pub(super) fn shows_packets(&self) -> bool {
        self.tap.is_some() || self.cx.events.wants(Topic::Packet)
    }

    pub(super) fn show_mad(&mut self, seen: Seen, mad: &Mad, address: &Address) {
        if self.watches_packets() {
            self.watch_packet(seen, &mut mad.to_packet(address));
        }
    }

    #[inline(never)]
    pub(super) fn watch_packet(&mut self, seen: Seen, packet: &mut Packet) {
        if let Some(tape) = &self.tape {
            let (Seen::Leaving(port) | Seen::Entering(port)) = seen;
            tape.observe(Aspect::Packets, word_of(port), packet.contents());
            self.sent_vl = packet.lrh().vl();
        }
        self.show_packet(seen, packet);
    }

    #[inline(never)]
    pub(super) fn watch_arrival(&mut self, port: PortId, packet: &mut Packet) {
        if let Some(tape) = &self.tape {
            let contents = packet.contents();
            let start = &contents[..contents.len().min(DIGESTED_ON_ARRIVAL)];
            tape.observe(Aspect::Packets, word_of(port), start);
        }
        if !packet.is_sealed() {
            self.show_packet(Seen::Entering(port), packet);
        }
    }

    /// It seals the packet, so one that arrives with no CRCs is the fabric's own.
    pub(super) fn show_packet(&mut self, seen: Seen, packet: &mut Packet) {
        if !self.shows_packets() {
            return;
        } else if self.cx.events.wants(Topic::Packet) {
            self.cx.events.log_packet(&self.cx.cluster, seen, packet);
        }
        let layer = if packet.is_frame() { LinkLayer::Ethernet } else { LinkLayer::InfiniBand };
        let bytes = packet.seal();
        if let Some(tap) = &mut self.tap {
            tap(self.cx.cluster.now, layer, bytes);
        }
    }

    #[inline(always)]
    pub(super) fn deliver(&mut self, node: NodeId, port: u8, mut packet: Packet) {
        let Some(card) = self.card_at(node) else { return };
        tracing::trace!(target: LOG, "{} port {port} gets {packet:?}", self.name(card));
        if self.watches_packets() {
            self.watch_arrival(node.port(port), &mut packet);
        }
        if self.faults.holds_mads
            && let Some((mad, _)) = mad_of(&packet)
        {
            self.cx.events.log_trap(&self.cx.cluster, node, &mad);
            self.judge(Held::Mad(card, port, packet));
            return self.collect_changed();
        }
        self.with_card(card, |card, now| card.handle_packet(port, &packet, now));
    }

    /// Runs `work` on a card with the lab's time, and takes note of what the card then wants.
    #[inline(always)]
    pub(super) fn with_card(&mut self, id: CardId, work: impl FnOnce(&mut Card, Time)) {
        let cluster = &mut self.cx.cluster;
        let card = &mut cluster.slots[id.index()].card;
        work(card, cluster.now);
        if card.has_output() {
            cluster.changed.push(id);
            self.collect_changed();
        } else {
            self.scheduler.follow(id, card);
        }
    }

    #[inline(never)]
    pub(super) fn collect_changed(&mut self) {
        self.faults.refresh_hooks(&mut self.cx);
        while let Some(card) = self.cx.cluster.changed.pop() {
            if self.card(card).has_output() {
                self.follow_output(card);
            }
            self.scheduler.follow(card, self.cx.cluster.card(card));
        }
    }

    #[inline(never)]
    fn follow_output(&mut self, card: CardId) {
        while let Some(output) = self.cx.cluster.slots[card.index()].card.poll_output() {
            let cx = &mut self.cx;
            match output {
                Output::Msix(vector) => self.judge(Held::Interrupt(card, Interrupt::Msix(vector))),
                Output::Intx(level) => self.judge(Held::Interrupt(card, Interrupt::Intx(level))),
                Output::Offer { port, offer } => {
                    self.trainer.offer(&mut cx.cluster, (card, port), offer)
                }
                Output::Diagnosis(diagnosis) => {
                    self.faults.follow_diagnosis(cx, card, &diagnosis);
                    self.log_diagnosis(Some(card), diagnosis);
                }
                Output::Activity(Activity::Waits(message)) => {
                    self.judge(Held::Message(card, message))
                }
                Output::Activity(Activity::Closed) => self.log.owners.forget(card),
                Output::Activity(Activity::SetUp) => self.trainer.stretch(&cx.cluster, card),
                Output::Activity(Activity::Port { port, is_open }) => {
                    self.trainer.set_open(&cx.cluster, (card, port), is_open);
                }
                Output::Activity(activity) => {
                    cx.events.log_card_activity(&cx.cluster, card, &activity);
                    self.faults.follow_card(cx, card, &activity);
                }
            }
        }
        self.faults.refresh_hooks(&mut self.cx);
        self.faults.follow_drained(&mut self.cx, card);
    }
}
