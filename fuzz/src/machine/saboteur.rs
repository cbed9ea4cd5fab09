//! The policy that makes a trial's deviations, as verdicts on what the lab holds for it.

use std::time::Duration;

use device_model::connectx::{Event, Syndrome};
use device_model::intercept::{AsyncEvent, Command, Disturbance, Edit, Message};

use ib_protocol::Lid;
use ib_protocol::mad::{Address, Attribute, Class, Mad, Method};
use lab::hold::{Held, Release, Verdict, mad_of};
use lab::{Family, Input, Interrupt, Lab};

use super::CARD;
use crate::trial::{Change, Deviation, Opcode, Site, Sites, span};

/// The numbers of the objects that the driver made last.
#[derive(Default)]
struct Latest {
    qp: u32,
    cq: u32,
    srq: u32,
}

/// The latest thing in a step that a scenario can wait for, counted from 1 in each trial.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Landmark {
    /// Only the step's start.
    #[default]
    Step,
    /// Here MAD_IFC is one command, whatever its attribute.
    Command(Opcode, u32),
    Reset(u32),
}

/// A deviation, and when it was made.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Made {
    pub deviation: Deviation,
    /// Counted from 0.
    pub step: usize,
    pub after: Landmark,
}

#[derive(Default)]
pub(super) struct Saboteur {
    deviations: Vec<Deviation>,
    /// Once this is cleared, what the lab holds still stays held until its time.
    pub is_armed: bool,
    pub fired: Vec<bool>,
    /// In the order of time.
    pub made: Vec<Made>,
    pub sites: Sites,
    /// Those that the driver has asked for, also when this is no longer armed.
    pub resets: u32,
    pub wants_unbind: bool,
    /// Whether it has done something that the driver may notice only later.
    pub has_lasting_effect: bool,
    latest: Latest,
    landmark: Landmark,
    queries: u32,
}

impl Saboteur {
    pub fn arm(&mut self, family: Family, deviations: &[Deviation]) {
        let placed = |it: &Deviation| Deviation { at: it.at.on(family).unwrap_or(it.at), ..*it };
        self.deviations = deviations.iter().map(placed).collect();
        self.fired = vec![false; deviations.len()];
        self.sites.clear();
        self.made.clear();
        (self.resets, self.queries) = (0, 0);
        (self.is_armed, self.has_lasting_effect) = (true, false);
    }

    /// Passes on all that the card has to tell, and says whether there was any.
    pub fn pass_on(&mut self, lab: &mut Lab) -> bool {
        // Only resets are recorded.
        while lab.poll_event().is_some() {
            self.resets += 1;
            self.decide(lab, Site::Reset);
        }
        let mut any = false;
        while let Some(held) = lab.poll_diverted() {
            self.meet(lab, held);
            any = true;
        }
        any
    }

    fn meet(&mut self, lab: &mut Lab, held: Held) {
        let verdict = site_of(lab, &held).map_or(Verdict::PASS, |site| self.decide(lab, site));
        if let Held::Message(_, Message::Command(command)) = &held {
            self.latest.follow(lab, command);
        }
        lab.give(Input::Verdict(held, verdict));
    }

    /// Counts that a trial has come to a site, and makes the deviations that are due there.
    pub fn decide(&mut self, lab: &mut Lab, site: Site) -> Verdict {
        let mut verdict = Verdict::PASS;
        if !self.is_armed {
            return verdict;
        }
        let count = *self.sites.entry(site).and_modify(|count| *count += 1).or_insert(1);
        self.queries += u32::from(matches!(site, Site::Query(..)));
        self.landmark = match site {
            Site::Step => Landmark::Step,
            Site::Reset => Landmark::Reset(count),
            Site::Command(opcode) => Landmark::Command(opcode, count),
            Site::Query(..) => Landmark::Command(Opcode::Named("MAD_IFC"), self.queries),
            _ => self.landmark,
        };
        for index in 0..self.deviations.len() {
            let deviation @ Deviation { at, nth, change } = self.deviations[index];
            if (at, nth) != (site, count) {
                continue;
            }
            self.fired[index] = true;
            let step = self.sites.get(&Site::Step).map_or(0, |&steps| steps as usize - 1);
            self.made.push(Made { deviation, step, after: self.landmark });
            match change {
                Change::Lose => verdict.copies = 0,
                Change::Repeat => verdict.copies = verdict.copies.saturating_add(1),
                Change::DelayUs(micros) => {
                    verdict.release = Release::After(Duration::from_micros(micros.into()));
                }
                Change::Fail(code) => {
                    let vendor = Syndrome(code).vendor_syndrome();
                    verdict.edits.extend([Edit::Fail(code, vendor), Edit::FailQp]);
                }
                Change::Output(value) => verdict.edits.push(Edit::Output(value.cast_unsigned())),
                Change::Set { bit, width, value } => {
                    verdict.edits.push(Edit::Set(span(bit, width), value.cast_unsigned()));
                }
                _ => self.cause(lab, change),
            }
        }
        self.has_lasting_effect |= verdict.copies == 0 || verdict.release != Release::Now;
        verdict
    }

    /// Brings about a change that is not one to a message.
    pub fn cause(&mut self, lab: &mut Lab, change: Change) {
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
                // The driver did not ask for this one.
                while lab.poll_event().is_some() {}
            }
            Change::Unbind => (self.wants_unbind, self.has_lasting_effect) = (true, true),
            Change::Interrupt(vector) => {
                let interrupt = Held::Interrupt(CARD, Interrupt::Msix(vector));
                lab.give(Input::Verdict(interrupt, Verdict::PASS));
            }
            Change::Raise { event, subtype } => {
                let (event, object) = (Event(event), self.latest.object_of(Event(event)));
                let raise = Disturbance::Raise(AsyncEvent { event, subtype, object });
                lab.give(Input::Disturb(CARD, raise));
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
                self.meet(lab, Held::Mad(CARD, 1, mad.to_packet(&address)));
            }
            _ => {}
        }
    }
}

impl Latest {
    fn follow(&mut self, lab: &Lab, command: &Command) {
        match command.opcode.name {
            Some("RST2INIT_QP") => self.qp = command.modifier,
            Some("SW2HW_CQ") => self.cq = command.modifier,
            Some("SW2HW_SRQ") => self.srq = command.modifier,
            // An mlx5 card chooses the numbers, and a QP's context is the first to show them.
            Some("INIT2RTR_QP") if lab.card(CARD).profile().family() == Family::Mlx5 => {
                let views = lab.card(CARD).inspect().qp_views();
                for view in views.iter().filter(|view| view.attributes.qpn.0 == command.modifier) {
                    (self.cq, self.srq) = (view.cqs[0], view.attributes.srq.unwrap_or(self.srq));
                }
            }
            _ => {}
        }
    }

    fn object_of(&self, event: Event) -> u32 {
        match event {
            Event::PORT_CHANGE | Event::PORT_MANAGEMENT => 1,
            Event::COMPLETION | Event::CQ_ERROR => self.cq,
            Event::SRQ_LIMIT | Event::SRQ_CATASTROPHIC => self.srq,
            _ => self.qp,
        }
    }
}

fn site_of(lab: &mut Lab, held: &Held) -> Option<Site> {
    Some(match held {
        Held::Message(_, Message::Command(command)) => match command.opcode.name {
            Some("MAD_IFC") => {
                let mut mad = Mad::default();
                let _ = lab.memory(CARD).read(command.input, &mut mad.0);
                Site::Query(mad.class(), mad.attribute())
            }
            _ => {
                Site::Command(Opcode::of(lab.card(CARD).profile().family(), command.opcode.number))
            }
        },
        Held::Message(_, Message::Completion(it)) => Site::Completion { is_send: it.is_send },
        Held::Message(_, Message::Event { about, .. }) => Site::Event(about.event),
        Held::Mad(_, _, packet) => {
            mad_of(packet).map(|(mad, _)| Site::Mad(mad.class(), mad.attribute()))?
        }
        Held::Interrupt(..) => Site::Interrupt,
        _ => return None,
    })
}
