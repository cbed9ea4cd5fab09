//! The one way in which a lab is changed.

use device_model::intercept::Disturbance;
use device_model::{Card, Dma, Region};
use fabric_sim::{NodeId, PortId};
use ib_protocol::mad::{Address, Mad};
use ib_protocol::packet::View;
use ib_protocol::{Diagnosis, Packet, Qpn, Time};

use super::Lab;
use crate::args::ControlError;
use crate::args::error::refuse;
use crate::control::{Answer, Command};
use crate::event::record::Seen;
use crate::fault::{FaultId, Injection, PacketFilter};
use crate::hold::{Held, Verdict};
use crate::{CardId, GuestId, LinkGate, Topic};

/// Something that reaches a lab from outside.
#[non_exhaustive]
pub enum Input<'a> {
    /// A host reads a card's configuration space or one of its BARs, at an offset.
    Read(CardId, Region, u64, &'a mut [u8]),
    /// A host writes there.
    Write(CardId, Region, u64, &'a [u8]),
    /// A host gives a card a PCI reset.
    Reset(CardId),
    /// A card gets its host's memory.
    Memory(CardId, Box<dyn Dma>),
    /// A host has mapped more memory for its card. Behind an IOMMU, that is all that shows of a
    /// driver that is filling its queues, and links wait for it as they train.
    Mapped(CardId),
    /// See [`Card::delegate_msix_masking`].
    DelegateMsixMasking(CardId),
    /// See [`Card::prefer_doorbells`].
    PreferDoorbells(CardId),
    /// From now on, a card's links that have trained also wait for this gate.
    GateLinks(CardId, LinkGate),
    /// A card is in a guest, whose machine the owner keeps as [`Lab::poll_power`] says.
    InGuest(CardId, GuestId),
    /// A packet appears at a card's port.
    Packet(CardId, u8, &'a Packet),
    /// A frame with no FCS comes in at one of the CAs that lead [outside](crate::Cluster::outside).
    Frame(NodeId, &'a [u8]),
    /// A program on the host sends a MAD from a port with no card.
    Mad(PortId, &'a Mad, Address),
    /// Whether such a program takes the MADs that reach a port.
    Listen(PortId, bool),
    /// No program wants a MAD that has reached a port, so its node answers.
    Decline(PortId, &'a Mad, Address),
    /// Whether such a program is an SM.
    IsSm(PortId, bool),
    /// A command, as from `hcasim ctl`.
    Control(Command),
    /// A fault, and for a packet fault perhaps a filter.
    Inject(&'a Injection, Option<PacketFilter>),
    /// A fault ends.
    Clear(FaultId),
    /// These kinds of event are recorded from now on, and no others.
    Record(&'a [Topic]),
    /// From now on, a card's messages, interrupts and MADs wait for [`Lab::poll_diverted`].
    Divert(CardId),
    /// The owner's verdict on something that was diverted, or that it has made up.
    Verdict(Held, Verdict),
    /// A card fails with no fault to show for it.
    Disturb(CardId, Disturbance),
    /// A diagnosis about a card, or with `None` about the fabric.
    Diagnose(Option<CardId>, Diagnosis),
    /// Whether a card's host tells who owns its QPs. While it does, a diagnosis waits a moment for
    /// a name that has not come, before [`Lab::poll_diagnosis`] gives it.
    TellsOwners(CardId, bool),
    /// Who owns a QP, such as `rping (pid 312)`. Diagnoses then say so.
    Owner(CardId, Qpn, &'a str),
    /// The clock moves on, never back. That fires no timer, but packets on timed links move with it.
    SetTime(Time),
    /// At most this many steps. Each carries one packet from the next busy card to its end.
    Step(usize),
    /// The timers that are due fire.
    Timeout,
}

/// What an [`Input`] gives.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Reply {
    /// That of a command.
    pub answer: Option<Box<Answer>>,
    /// The id of an injected fault.
    pub fault: FaultId,
}

impl Lab {
    /// Changes the lab. An input that is refused changes nothing, and only those about a fault, a
    /// command or a port with no card can be.
    pub fn apply(&mut self, input: Input<'_>) -> Result<Reply, ControlError> {
        if self.journal.is_some() {
            return self.apply_journaled(input);
        }
        let (mut reply, now, cx) = (Reply::default(), self.now, &mut self.cx);
        match input {
            Input::Write(card, ..) if self.faults.is_off_bus(card) => {}
            // A firmware command may read the ports' counters, or change their settings.
            Input::Write(card, region, offset, from) if self.timed.is_some() => {
                self.sync(card);
                self.with_card(card, |card, now| card.write(region, offset, from, now));
                self.sync(card);
            }
            Input::Write(card, region, offset, from) => {
                self.with_card(card, |card, now| card.write(region, offset, from, now));
            }
            Input::SetTime(time) => {
                cx.cluster.now = now.max(time);
                if self.timed.is_some() {
                    cx.cluster.fabric.catch_up(cx.cluster.now);
                }
            }
            Input::Step(budget) => self.take_steps(budget),
            Input::Read(card, region, offset, into) => {
                match self.faults.hides_read(cx, card, (region, offset)) {
                    true => into.fill(0xff),
                    false => {
                        cx.cluster.change(card, |card, now| card.read(region, offset, into, now))
                    }
                }
            }
            Input::Reset(card) => {
                self.with_card(card, Card::reset);
                self.cx.cluster.slots[card.index()].interrupts.forget_vectors();
            }
            Input::Memory(card, memory) => {
                cx.cluster.change(card, |card, _| card.set_memory(memory))
            }
            Input::Mapped(card) => self.trainer.stretch(&cx.cluster, card),
            Input::DelegateMsixMasking(card) => {
                cx.cluster.change(card, |card, _| card.delegate_msix_masking())
            }
            Input::PreferDoorbells(card) => {
                cx.cluster.change(card, |card, _| card.prefer_doorbells())
            }
            Input::GateLinks(card, gate) => drop(self.trainer.gates.insert(card, gate)),
            Input::InGuest(card, guest) => cx.cluster.slots[card.index()].guest = Some(guest),
            Input::Packet(card, port, packet) => {
                cx.cluster.change(card, |card, now| card.handle_packet(port, packet, now));
            }
            Input::Frame(node, bytes) => self.let_in(node, bytes)?,
            Input::Mad(port, mad, to) => {
                self.show_mad(Seen::Leaving(port), mad, &to);
                self.cx.cluster.fabric.send_mad(port, mad, to, now)?;
            }
            Input::Listen(port, listens) => cx.cluster.fabric.listen(port, listens)?,
            Input::Decline(port, mad, from) => cx.cluster.fabric.decline(port, mad, from, now)?,
            Input::IsSm(port, is_sm) => cx.cluster.fabric.set_is_sm(port, is_sm, now)?,
            Input::Control(command) => reply.answer = Some(self.carry_out(command)?.into()),
            Input::Inject(injection, filter) => {
                reply.fault = self.faults.inject(cx, (injection, filter), &mut self.rng)?;
            }
            Input::Clear(id) if cx.fault(id).is_none() => {
                refuse!("there is no fault {}", id.0)
            }
            Input::Clear(id) => self.faults.end(cx, id),
            Input::Record(topics) => {
                cx.events.choose(topics);
                self.faults.set_hooks(cx);
            }
            Input::Divert(card) => {
                cx.cluster.slots[card.index()].interrupts.keeps_repeats = true;
                self.faults.diverted = Some(card);
                self.faults.set_hooks(cx);
            }
            Input::Verdict(held, verdict) => {
                _ = cx.holds.dispose(&mut cx.cluster, (held, FaultId(0)), verdict)
            }
            Input::Disturb(card, what) => {
                cx.cluster.change(card, |card, now| card.disturb(what, now))
            }
            Input::Diagnose(card, diagnosis) => self.log_diagnosis(card, diagnosis),
            Input::TellsOwners(card, tells) => {
                self.log.owners.expect(card, tells);
                self.log.release(now);
            }
            Input::Owner(card, qpn, owner) => {
                self.log.owners.name((card, qpn), owner);
                self.log.release(now);
            }
            Input::Timeout => self.handle_timers(),
        }
        self.collect_changed();
        Ok(reply)
    }

    /// Applies an input that gives nothing and is never refused.
    pub fn give(&mut self, input: Input<'_>) {
        let _ = self.apply(input);
    }

    /// Gives a card its host's memory.
    pub fn set_memory(&mut self, card: CardId, memory: Box<dyn Dma>) {
        self.give(Input::Memory(card, memory));
    }

    /// Reads a card's configuration space or one of its BARs.
    pub fn read(&mut self, card: CardId, region: Region, offset: u64, into: &mut [u8]) {
        self.give(Input::Read(card, region, offset, into));
    }

    /// Writes a card's configuration space or one of its BARs.
    pub fn write(&mut self, card: CardId, region: Region, offset: u64, from: &[u8]) {
        self.give(Input::Write(card, region, offset, from));
    }

    /// Gives a card a PCI reset.
    pub fn reset(&mut self, card: CardId) {
        self.give(Input::Reset(card));
    }

    /// Carries out a command. No time passes.
    pub fn execute(&mut self, command: Command) -> Result<Answer, ControlError> {
        Ok(*self.apply(Input::Control(command))?.answer.unwrap_or_default())
    }

    /// Injects a fault. One that starts now has taken effect when this returns.
    pub fn inject(&mut self, injection: Injection) -> Result<FaultId, ControlError> {
        Ok(self.apply(Input::Inject(&injection, None))?.fault)
    }

    /// Injects a packet fault that spares the packets for which `filter` says false.
    pub fn inject_where(
        &mut self,
        injection: Injection,
        filter: impl FnMut(&View<'_>) -> bool + Send + 'static,
    ) -> Result<FaultId, ControlError> {
        Ok(self.apply(Input::Inject(&injection, Some(Box::new(filter))))?.fault)
    }

    /// Ends a fault, and undoes what lasts of it. It stays listed.
    pub fn clear(&mut self, id: FaultId) -> Result<(), ControlError> {
        self.apply(Input::Clear(id)).map(drop)
    }

    /// Records these kinds of event from now on, and no others. At first none is recorded.
    ///
    /// Recording changes nothing that happens.
    pub fn record(&mut self, topics: &[Topic]) {
        self.give(Input::Record(topics));
    }

    /// Logs a diagnosis about a card, or with `None` about the fabric.
    pub fn diagnose(&mut self, card: Option<CardId>, diagnosis: Diagnosis) {
        self.give(Input::Diagnose(card, diagnosis));
    }

    /// Moves the clock on to `now`, never back. It fires no timer.
    pub fn set_time(&mut self, now: Time) {
        self.give(Input::SetTime(now));
    }

    /// Takes at most `budget` steps. Each carries one packet from the next busy card to its end.
    pub fn step(&mut self, budget: usize) {
        self.give(Input::Step(budget));
    }

    /// Fires the timers that are due.
    pub fn handle_timeout(&mut self) {
        self.give(Input::Timeout);
    }
}
