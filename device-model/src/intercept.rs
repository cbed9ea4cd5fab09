//! The boundaries inside the card at which its owner can watch, and step in to make it fail.
//!
//! An intercepted command or completion comes out as an [`Activity`] and waits until the owner
//! hands it back. The handlers know nothing of this.

use ib_protocol::agent::Agent;
use ib_protocol::layout::Span;
use ib_protocol::mad::Counter;
use ib_protocol::{Qpn, Time};
use transport::{Adapter, Qp};

use crate::abi::command::Status;
use crate::abi::entry::{Cqe, Eqe, Event};
use crate::abi::register::Hcr;
use crate::hca::Hca;
use crate::memory::BusAddr;
use crate::qp::Qps;
use crate::{Card, Output};

/// What the owner wants of a card. A reset does not change it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Intercepts {
    /// Commands wait for [`Card::finish_command`].
    pub commands: bool,
    /// Completions wait for [`Card::write_completion`].
    pub completions: bool,
    /// EQEs wait for [`Card::write_event`].
    pub events: bool,
    pub block_dma: bool,
    pub report_commands: bool,
    pub report_completions: bool,
    pub report_events: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Completion {
    pub cqn: u32,
    pub cqe: Cqe,
    pub solicited: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    CommandWaits(Hcr),
    /// With its status.
    CommandDone(Hcr),
    CompletionWaits(Completion),
    CompletionWritten(Completion),
    /// With its EQ's number.
    EventWaits(u32, Eqe),
    AsyncEvent(Eqe),
    /// Always reported.
    Reset,
}

/// What becomes of an intercepted command.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Verdict {
    #[default]
    Run,
    Fail(Status),
    /// It runs, and then a field of its output mailbox gets this value.
    AlterMailbox(Span, u64),
    AlterImmediate(u64),
}

impl Hca {
    /// Writes a completion. Returns false if the CQ cannot take it, which is fatal to the QP.
    #[inline]
    pub fn post_completion(&mut self, completion: Completion) -> bool {
        if self.intercepts.completions || self.intercepts.report_completions {
            return self.complete_in_view(completion);
        }
        self.write_cqe(completion.cqn, completion.cqe, completion.solicited)
    }

    #[cold]
    fn complete_in_view(&mut self, completion: Completion) -> bool {
        if self.intercepts.completions {
            self.tell(Activity::CompletionWaits(completion));
            return true;
        }
        self.write_and_report(completion)
    }

    #[inline]
    fn write_and_report(&mut self, completion: Completion) -> bool {
        let written = self.write_cqe(completion.cqn, completion.cqe, completion.solicited);
        if self.intercepts.report_completions && written {
            self.tell(Activity::CompletionWritten(completion));
        }
        written
    }

    #[inline]
    pub fn post_event(&mut self, eqn: u32, eqe: Eqe) {
        if self.intercepts.events {
            self.tell(Activity::EventWaits(eqn, eqe));
        } else {
            self.write_eqe(eqn, eqe);
        }
    }

    pub fn report_event(&mut self, eqe: Eqe) {
        if self.intercepts.report_events && eqe.event() != Event::COMMAND {
            self.tell(Activity::AsyncEvent(eqe));
        }
    }

    #[cold]
    pub fn tell(&mut self, activity: Activity) {
        self.outbox.push(Output::Activity(activity));
    }
}

#[doc(hidden)]
impl Card {
    pub fn intercept(&mut self, intercepts: Intercepts) {
        if std::mem::replace(&mut self.hca.intercepts, intercepts).block_dma != intercepts.block_dma
        {
            self.follow_config();
        }
    }

    /// The go bit is set. While a command waits, the register takes no other.
    pub(crate) fn post_command(&mut self, last_toggle: bool) {
        if let Some((waiting, _)) = self.registers.waiting {
            self.registers.hcr = waiting;
        } else if self.hca.intercepts.commands {
            self.registers.waiting = Some((self.registers.hcr, last_toggle));
            self.hca.tell(Activity::CommandWaits(self.registers.hcr));
        } else {
            self.run_and_report(last_toggle, Verdict::Run);
        }
    }

    pub fn finish_command(&mut self, verdict: Verdict, now: Time) {
        self.hca.now = now;
        if let Some((command, last_toggle)) = self.registers.waiting.take() {
            self.registers.hcr = command;
            self.run_and_report(last_toggle, verdict);
        }
    }

    fn run_and_report(&mut self, last_toggle: bool, verdict: Verdict) {
        self.run_command(last_toggle, verdict);
        if self.hca.intercepts.report_commands {
            self.hca.tell(Activity::CommandDone(self.registers.hcr));
        }
    }

    /// The status and immediate output of a command that `perform` would carry out.
    pub(crate) fn overrule(
        &mut self,
        command: &Hcr,
        verdict: Verdict,
        perform: impl FnOnce(&mut Self, &Hcr) -> (Status, u64),
    ) -> (Status, u64) {
        if let Verdict::Fail(status) = verdict {
            return (status, 0);
        }
        let (status, output) = perform(self, command);
        match verdict {
            Verdict::AlterImmediate(value) => return (status, value),
            Verdict::AlterMailbox(span, value) if status == Status::OK && command.output() != 0 => {
                let at = BusAddr(command.output()).plus(span.range().start as u64);
                let (bytes, bus) = (&mut [0; 8][..span.range().len()], &mut self.hca.memory.bus);
                if bus.read(at, bytes).is_ok() {
                    Span { start: span.start % 8, ..span }.set(bytes, value);
                    let _ = bus.write(at, bytes);
                }
            }
            _ => {}
        }
        (status, output)
    }

    pub fn write_completion(&mut self, completion: Completion, now: Time) {
        self.hca.now = now;
        if !self.hca.write_and_report(completion) {
            let slot = self.hca.slot(completion.cqe.qpn());
            self.qps.engine.with(&mut self.hca, slot, Qp::lose_completion);
        }
    }

    /// Puts a QP in the state that an error leaves it in. An error in a send spares the receives
    /// of an unreliable QP.
    pub fn fail_qp(&mut self, qpn: Qpn, in_send: bool, now: Time) {
        self.hca.now = now;
        let slot = self.hca.slot(qpn);
        self.qps.engine.with(&mut self.hca, slot, if in_send { Qp::fail_sends } else { Qp::abort });
    }

    pub fn write_event(&mut self, eqn: u32, eqe: Eqe, now: Time) {
        self.hca.now = now;
        self.hca.write_eqe(eqn, eqe);
    }

    pub fn raise_event(&mut self, eqe: Eqe, now: Time) {
        self.hca.now = now;
        self.hca.raise(eqe);
    }

    /// Stops all queues and drops the links, with no word to the driver.
    pub fn halt(&mut self, now: Time) {
        self.hca.now = now;
        self.qps = Qps::default();
        self.hca.close();
        self.follow_agent();
    }

    /// Changes the ports' agent, and passes on what it then has to say.
    pub fn change_agent(&mut self, change: impl FnOnce(&mut Agent), now: Time) {
        self.hca.now = now;
        change(&mut self.hca.agent);
        self.follow_agent();
    }

    pub fn set_counter(&mut self, port: u8, counter: Counter, value: u64) {
        if self.hca.agent.has_port(port) {
            self.hca.agent.port_mut(port).set_counter(counter, value);
        }
    }
}
