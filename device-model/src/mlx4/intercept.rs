//! The commands that the card's owner holds back, and the end of the firmware.

use super::Mlx4;
use super::firmware::{Executor, summarize};
use crate::intercept::{Activity, Command, Edit, Message, Named};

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

    pub fn release_command(&mut self, _: &Command, edits: &[Edit]) {
        if let Some((command, last_toggle)) = self.registers.waiting.take() {
            self.registers.hcr = command;
            self.run_command(last_toggle, edits);
        }
    }

    pub fn release_event(&mut self, eqn: u32, bytes: &[u8], edits: &[Edit]) {
        self.hca.release_event(eqn, bytes, edits);
    }

    pub fn halt(&mut self, error: u32) {
        (self.qps, self.registers.error) = (Default::default(), Some(error));
        self.hca.close();
    }
}
