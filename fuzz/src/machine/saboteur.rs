//! Stands between the card and its driver, and makes a trial's deviations.

use std::time::Duration;

use device_model::abi::command::{Opcode, Status};
use device_model::abi::entry::{Eqe, Event, Syndrome, cqe_opcode};
use device_model::abi::register::Hcr;
use device_model::intercept::Verdict;
use ib_protocol::layout::Span;
use ib_protocol::mad::{Address, Attribute, Class, Mad, Method};
use ib_protocol::{Lid, Time};
use lab::{BusAddr, Diverted, Dma, Interrupt, Lab};

use super::CARD;
use crate::trial::{Change, Deviation, Site, Sites, span};

#[derive(Clone, Copy)]
#[allow(clippy::large_enum_variant, reason = "few are kept")]
enum Message {
    Card(Diverted),
    Interrupt(Interrupt),
    Step,
}

/// The numbers of the objects that the driver made last.
#[derive(Default)]
struct Latest {
    qp: u32,
    cq: u32,
    srq: u32,
}

#[derive(Default)]
pub(super) struct Saboteur {
    deviations: Vec<Deviation>,
    is_armed: bool,
    pub fired: Vec<bool>,
    pub sites: Sites,
    /// Whether it has done something that the driver may notice only later.
    pub has_lasting_effect: bool,
    /// Interrupts that are ready for the kernel.
    pub interrupts: Vec<Interrupt>,
    held: Vec<(Time, Message, Vec<Change>)>,
    latest: Latest,
}

impl Saboteur {
    pub fn arm(&mut self, deviations: &[Deviation]) {
        self.deviations = deviations.to_vec();
        self.fired = vec![false; deviations.len()];
        self.sites.clear();
        (self.is_armed, self.has_lasting_effect) = (true, false);
    }

    /// What it holds stays held until its time.
    pub fn disarm(&mut self) {
        self.is_armed = false;
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.held.iter().map(|held| held.0).min()
    }

    pub fn before_step(&mut self, lab: &mut Lab) {
        self.meet(lab, Message::Step);
    }

    /// Passes on all that the card has to tell, and says whether there was any.
    pub fn pass_on(&mut self, lab: &mut Lab) -> bool {
        let mut any = false;
        while let Some(at) = self.held.iter().position(|held| held.0 <= lab.now()) {
            let (_, message, changes) = self.held.remove(at);
            self.deliver(lab, message, &changes);
        }
        while let Some(message) = (lab.poll_diverted().map(Message::Card))
            .or_else(|| lab.poll_interrupt(CARD).map(Message::Interrupt))
        {
            self.meet(lab, message);
            any = true;
        }
        any
    }

    fn meet(&mut self, lab: &mut Lab, message: Message) {
        let changes = self.changes_for(lab, &message);
        let (mut copies, mut delay) = (1, None);
        for &change in &changes {
            match change {
                Change::Lose => copies = 0,
                Change::Repeat => copies += 1,
                Change::DelayUs(micros) => delay = Some(Duration::from_micros(micros.into())),
                _ => self.cause(lab, change),
            }
        }
        self.has_lasting_effect |= copies == 0 || delay.is_some();
        for _ in 0..copies {
            match delay {
                Some(delay) => self.held.push((lab.now() + delay, message, changes.clone())),
                None => self.deliver(lab, message, &changes),
            }
        }
    }

    fn changes_for(&mut self, lab: &mut Lab, message: &Message) -> Vec<Change> {
        if !self.is_armed {
            return Vec::new();
        }
        let site = site_of(lab, message);
        let count = self.sites.entry(site).or_default();
        *count += 1;
        let aimed = (self.deviations.iter().zip(&mut self.fired))
            .filter(|(deviation, _)| (deviation.at, deviation.nth) == (site, *count));
        aimed
            .map(|(deviation, fired)| {
                *fired = true;
                deviation.change
            })
            .collect()
    }

    fn deliver(&mut self, lab: &mut Lab, message: Message, changes: &[Change]) {
        let mut diverted = match message {
            Message::Card(diverted) => diverted,
            Message::Interrupt(interrupt) => return self.interrupts.push(interrupt),
            Message::Step => return,
        };
        let mut verdict = Verdict::Run;
        changes.iter().for_each(|&change| alter(&mut diverted, &mut verdict, change));
        let fails = changes.iter().any(|change| matches!(change, Change::Fail(_)));
        lab.with_card(CARD, |card, now| match diverted {
            Diverted::Command(command) => {
                self.latest.follow(&command);
                card.finish_command(verdict, now);
                // The kernel stands still, so it never sees the mailbox as the card wrote it.
                changes.iter().for_each(|&change| alter_mailbox(card.memory(), &command, change));
            }
            Diverted::Completion(completion) => {
                card.write_completion(completion, now);
                if fails && card.has_qp(completion.cqe.qpn()) {
                    card.fail_qp(completion.cqe.qpn(), completion.cqe.is_send(), now);
                }
            }
            Diverted::Event(eqn, eqe) => card.write_event(eqn, eqe, now),
            Diverted::Mad(port, mad, from) => card.handle_packet(port, &mad.to_packet(&from), now),
        });
    }

    /// Brings about a change that is not one to a message.
    fn cause(&mut self, lab: &mut Lab, change: Change) {
        let mut inject = |fault: &str| {
            self.has_lasting_effect = true;
            super::inject(lab, fault);
        };
        match change {
            Change::Catastrophe => inject("catastrophic-error node1"),
            Change::AllOnesMs(ms) => inject(&format!("all-ones node1 for={ms}ms")),
            Change::LinkDown { port, ms } => {
                inject(&format!("link-down node1 port={port} for={ms}ms"));
            }
            Change::Reset => {
                self.has_lasting_effect = true;
                lab.reset(CARD);
            }
            Change::Interrupt(vector) => self.interrupts.push(Interrupt::Msix(vector)),
            Change::Raise { event, subtype } => {
                let eqe = self.latest.event(Event(event)).with_subtype(subtype);
                lab.with_card(CARD, |card, now| card.raise_event(eqe, now));
            }
            Change::Receive { class, method, attribute } => {
                let mad = Mad::request(Class(class), Method(method), Attribute(attribute), 0);
                let port = lab.card(CARD).port(1).map(|port| (port.sm_lid(), port.lid()));
                let (from, to) = port.unwrap_or((Lid::PERMISSIVE, Lid::PERMISSIVE));
                let address = match Class(class) {
                    Class::SUBNET_DIRECTED => Address::DIRECTED,
                    Class::SUBNET => Address::smp(from, to),
                    _ => Address::gmp(from, to),
                };
                // It is met like any other, so that a second deviation can set its fields.
                self.meet(lab, Message::Card(Diverted::Mad(1, mad, address)));
            }
            _ => {}
        }
    }
}

impl Latest {
    fn follow(&mut self, command: &Hcr) {
        match command.opcode() {
            Opcode::RST2INIT_QP => self.qp = command.modifier(),
            Opcode::SW2HW_CQ => self.cq = command.modifier(),
            Opcode::SW2HW_SRQ => self.srq = command.modifier(),
            _ => {}
        }
    }

    fn event(&self, event: Event) -> Eqe {
        let eqe = Eqe::default().with_event(event);
        match event {
            Event::PORT_CHANGE => eqe.with_changed_port(1),
            Event::PORT_MANAGEMENT => eqe.with_managed_port(1),
            Event::COMPLETION | Event::CQ_ERROR => eqe.with_object(self.cq),
            Event::SRQ_LIMIT | Event::SRQ_CATASTROPHIC => eqe.with_object(self.srq),
            _ => eqe.with_object(self.qp),
        }
    }
}

fn site_of(lab: &mut Lab, message: &Message) -> Site {
    match message {
        Message::Card(Diverted::Command(command)) if command.opcode() == Opcode::MAD_IFC => {
            let mut mad = Mad::default();
            let _ = lab.memory(CARD).read(BusAddr(command.input()), &mut mad.0);
            Site::Query(mad.class(), mad.attribute())
        }
        Message::Card(Diverted::Command(command)) => Site::Command(command.opcode()),
        Message::Card(Diverted::Completion(it)) => Site::Completion { is_send: it.cqe.is_send() },
        Message::Card(Diverted::Event(_, eqe)) => Site::Event(eqe.event()),
        Message::Card(Diverted::Mad(_, mad, _)) => Site::Mad(mad.class(), mad.attribute()),
        Message::Interrupt(_) => Site::Interrupt,
        Message::Step => Site::Step,
    }
}

fn alter(message: &mut Diverted, verdict: &mut Verdict, change: Change) {
    match (change, message) {
        (Change::Fail(code), Diverted::Completion(it)) => {
            it.cqe = it.cqe.with_opcode(cqe_opcode::ERROR).with_syndrome(Syndrome(code));
        }
        (Change::Fail(code), _) => *verdict = Verdict::Fail(Status(code)),
        (Change::Output(value), _) => *verdict = Verdict::AlterImmediate(value.cast_unsigned()),
        (Change::Set { bit, width, value }, message) => {
            let bytes: &mut [u8] = match message {
                Diverted::Completion(completion) => &mut completion.cqe.0,
                Diverted::Event(_, eqe) => &mut eqe.0,
                Diverted::Mad(_, mad, _) => &mut mad.0,
                Diverted::Command(_) => return,
            };
            span(bit, width).set(bytes, value.cast_unsigned());
        }
        _ => {}
    }
}

fn alter_mailbox(memory: &mut dyn Dma, command: &Hcr, change: Change) {
    let (Change::Set { bit, width, value }, 1..) = (change, command.output()) else { return };
    let span = span(bit, width);
    let at = BusAddr(command.output().wrapping_add(span.range().start as u64));
    let bytes = &mut [0; size_of::<u64>()][..span.range().len()];
    if memory.read(at, bytes).is_ok() {
        Span { start: span.start % 8, ..span }.set(bytes, value.cast_unsigned());
        let _ = memory.write(at, bytes);
    }
}
