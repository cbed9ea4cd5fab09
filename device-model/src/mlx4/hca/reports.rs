//! Completions and events on their way to the driver, where the card's owner can watch or hold them.

use ib_protocol::diagnosis::Object;

use super::Hca;
use crate::intercept::{Activity, AsyncEvent, Completion, Message};
use crate::mlx4::abi::entry::{Cqe, Eqe, Event, cqe_opcode};

/// A CQE with its CQ's number, and whether it is solicited.
pub(crate) type Entry = (u32, Cqe, bool);

fn summarize_cqe((cqn, cqe, solicited): Entry) -> Completion {
    Completion {
        cqn,
        qpn: cqe.qpn(),
        is_send: cqe.is_send(),
        wqe: cqe.wqe_counter(),
        length: cqe.length(),
        syndrome: (cqe.opcode() == cqe_opcode::ERROR).then(|| cqe.syndrome()),
        solicited,
        bytes: cqe.0,
    }
}

fn summarize_eqe(eqe: &Eqe) -> AsyncEvent {
    let object = match eqe.event() {
        Event::PORT_CHANGE => eqe.changed_port().into(),
        Event::PORT_MANAGEMENT => eqe.managed_port().into(),
        _ => eqe.object(),
    };
    AsyncEvent { event: eqe.event(), subtype: eqe.subtype(), object }
}

impl Hca {
    /// Writes a completion. Returns false if the CQ cannot take it, which is fatal to the QP.
    pub fn post_completion(&mut self, entry @ (cqn, cqe, solicited): Entry) -> bool {
        if self.intercepts.completions {
            self.outbox.tell(Activity::Waits(Message::Completion(summarize_cqe(entry))));
            true
        } else if self.intercepts.report_completions {
            self.write_and_report(entry)
        } else {
            self.write_cqe(cqn, cqe, solicited)
        }
    }

    #[cold]
    pub fn write_and_report(&mut self, entry @ (cqn, cqe, solicited): Entry) -> bool {
        let written = self.write_cqe(cqn, cqe, solicited);
        if self.intercepts.report_completions && written {
            self.outbox.tell(Activity::CompletionWritten(summarize_cqe(entry)));
        }
        written
    }

    pub fn post_event(&mut self, eqn: u32, eqe: Eqe) {
        if self.intercepts.events {
            let about = summarize_eqe(&eqe);
            self.outbox.tell(Activity::Waits(Message::Event { about, eqn, bytes: eqe.0 }));
        } else {
            self.write_eqe(eqn, eqe);
        }
    }

    pub fn report_event(&mut self, eqe: Eqe) {
        if self.intercepts.report_events && eqe.event() != Event::COMMAND {
            self.outbox.tell(Activity::AsyncEvent(summarize_eqe(&eqe)));
        }
    }

    pub fn report_destroyed(&mut self, queue: Option<Object>) {
        if self.intercepts.completions {
            self.outbox.tell(Activity::Destroyed(queue));
        }
    }
}
