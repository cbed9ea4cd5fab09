//! What the card's owner can hold back, hand back changed, or cause.

use ib_protocol::Qpn;
use transport::{Adapter, Qp};

use super::Mlx4;
use super::abi::entry::{Cqe, Eqe, Event, Syndrome, cqe_opcode};
use super::firmware::{Executor, summarize};
use crate::intercept::{Activity, AsyncEvent, Completion, Edit, Message, Named};

impl Mlx4 {
    /// The go bit is set. While a command waits, the register takes no other.
    pub(super) fn post_command(&mut self, last_toggle: bool) {
        let command = self.registers.hcr;
        if let Some((waiting, _)) = self.registers.waiting {
            self.registers.hcr = waiting;
        } else if self.registers.error.is_some() {
            self.registers.waiting = Some((command, last_toggle));
        } else if self.hca.intercepts.commands {
            self.registers.waiting = Some((command, last_toggle));
            self.hca.outbox.tell(Activity::Waits(Message::Command(summarize(&command))));
        } else {
            self.run_command(last_toggle, &[]);
        }
    }

    fn run_command(&mut self, last_toggle: bool, edits: &[Edit]) {
        let Self { registers, firmware, qps, hca } = self;
        let command = registers.hcr;
        registers.hcr = Executor { firmware, qps, hca }.run(command, last_toggle, edits);
        self.follow_agent();
        if self.hca.intercepts.report_commands {
            let status = self.registers.hcr.status();
            let status = Named { number: status.0.into(), name: status.name() };
            self.hca.outbox.tell(Activity::CommandDone(summarize(&command), status));
        }
    }

    pub fn release(&mut self, message: &Message, edits: &[Edit]) {
        match *message {
            Message::Command(_) => {
                if let Some((command, last_toggle)) = self.registers.waiting.take() {
                    self.registers.hcr = command;
                    self.run_command(last_toggle, edits);
                }
            }
            Message::Completion(completion) => self.release_completion(completion, edits),
            Message::Event { eqn, mut bytes, .. } => {
                edits.iter().for_each(|edit| edit.set_in(&mut bytes));
                self.hca.write_eqe(eqn, Eqe(bytes));
            }
        }
    }

    fn release_completion(&mut self, completion: Completion, edits: &[Edit]) {
        let (mut cqe, mut solicited) = (Cqe(completion.bytes), completion.solicited);
        for edit in edits {
            edit.set_in(&mut cqe.0);
            if let &Edit::Fail(syndrome, vendor) = edit {
                cqe = cqe.with_opcode(cqe_opcode::ERROR).with_length(0);
                cqe = cqe.with_syndrome(Syndrome(syndrome)).with_vendor_syndrome(vendor);
                solicited = true;
            }
        }
        if !self.hca.write_and_report((completion.cqn, cqe, solicited)) {
            let slot = self.hca.slot(cqe.qpn());
            self.qps.engine.with(&mut self.hca, slot, Qp::lose_completion);
        }
        if edits.contains(&Edit::FailQp) {
            self.fail_qp(cqe.qpn(), cqe.is_send());
        }
    }

    pub fn fail_qp(&mut self, qpn: Qpn, in_send: bool) {
        if self.qps.find(&self.hca, qpn).is_some() {
            let (slot, fail) =
                (self.hca.slot(qpn), if in_send { Qp::fail_sends } else { Qp::abort });
            self.qps.engine.with(&mut self.hca, slot, fail);
        }
    }

    pub fn raise(&mut self, AsyncEvent { event, subtype, object }: AsyncEvent) {
        let (eqe, port) = (Eqe::default().with_event(event), object.to_le_bytes()[0]);
        let eqe = match event {
            Event::PORT_CHANGE => eqe.with_changed_port(port),
            Event::PORT_MANAGEMENT => eqe.with_managed_port(port),
            _ => eqe.with_object(object),
        };
        self.hca.raise(eqe.with_subtype(subtype));
    }

    pub fn halt(&mut self, error: u32) {
        (self.qps, self.registers.error) = (Default::default(), Some(error));
        self.hca.close();
    }
}
