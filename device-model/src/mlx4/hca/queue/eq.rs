//! Event queues, and which events go to which.

use std::collections::VecDeque;

use ib_protocol::diagnosis;
use ib_protocol::diagnosis::{Object, Result};
use rustc_hash::FxHashMap;
use transport::Numbered;

use super::entry_ring::EntryRing;
use crate::mlx4::abi::context::{ArmState, EqContext, QueueStatus};
use crate::mlx4::abi::entry::{Eqe, Event};
use crate::mlx4::abi::register::ConsumerIndex;
use crate::mlx4::hca::Hca;
use crate::mlx4::memory::Memory;

/// An emulated CPU drains a ring far more slowly than the card fills it, so events wait for room.
const MAX_WAITING: usize = 4096;

pub(crate) struct Eq {
    context: EqContext,
    ring: EntryRing,
    waiting: VecDeque<Eqe>,
}

#[derive(Default)]
pub(crate) struct EventQueues {
    pub by_number: Numbered<Eq>,
    /// The EQ of each type of event that MAP_EQ has mapped.
    pub routes: FxHashMap<Event, u32>,
}

impl Eq {
    pub fn new(context: EqContext, wide: bool, memory: &mut Memory) -> Result<Self> {
        let ring = EntryRing::new(
            context.mtt_offset(),
            context.log_page(),
            context.page_offset32(),
            context.log_size(),
            wide,
        )?;
        ring.take_ownership(memory)?;
        Ok(Self { context: context.with_status(QueueStatus::OK), ring, waiting: VecDeque::new() })
    }

    pub fn context(&self) -> EqContext {
        self.context.with_producer(self.ring.producer).with_consumer(self.ring.consumer)
    }
}

impl Hca {
    /// Reports an event on the EQ mapped to its type. Drivers map only the types that they want.
    pub fn raise(&mut self, eqe: Eqe) {
        self.report_event(eqe);
        if let Some(&eqn) = self.eqs.routes.get(&eqe.event()) {
            self.post_event(eqn, eqe);
        }
    }

    /// Reports an event about a QP, CQ or SRQ.
    pub fn raise_about(&mut self, event: Event, object: u32) {
        self.raise(Eqe::default().with_event(event).with_object(object));
    }

    pub fn write_eqe(&mut self, eqn: u32, eqe: Eqe) {
        let event = eqe.event();
        tracing::trace!(eqn, %event, object = eqe.object(), "EQE");
        let lost = match self.eqs.by_number.get_mut(eqn) {
            None => "the EQ does not exist",
            Some(eq) if eq.waiting.len() >= MAX_WAITING => {
                eq.context.set_status(QueueStatus::OVERRUN);
                "the EQ is full, and its consumer index does not move"
            }
            Some(eq) => {
                eq.waiting.push_back(eqe);
                return self.serve_eq(eqn);
            }
        };
        self.outbox
            .report_on(Object::Eq(eqn), diagnosis!(EVENT_LOST, "a {event} event is lost: {lost}"));
    }

    pub fn ring_eq_doorbell(&mut self, eqn: u32, doorbell: ConsumerIndex) {
        let Some(eq) = self.eqs.by_number.get_mut(eqn) else {
            let diagnosis =
                diagnosis!(STRAY_DOORBELL, "the doorbell of an EQ that does not exist was rung");
            return self.outbox.report_on(Object::Eq(eqn), diagnosis);
        };
        eq.ring.consumed_up_to(doorbell.index());
        if doorbell.rearm() && eq.context.state() != ArmState::ALWAYS_ARMED {
            eq.context.set_state(ArmState::ARMED);
        }
        self.serve_eq(eqn);
    }

    /// Writes the events that fit, and interrupts if the EQ is armed and holds any.
    fn serve_eq(&mut self, eqn: u32) {
        let Some(eq) = self.eqs.by_number.get_mut(eqn) else { return };
        while (eq.context.ignore_overrun() || !eq.ring.is_full())
            && let Some(eqe) = eq.waiting.pop_front()
        {
            if let Err(diagnosis) = eq.ring.push(&mut self.memory, &eqe.0, false) {
                eq.context.set_status(QueueStatus::WRITE_FAILED);
                self.outbox.report_on(Object::Eq(eqn), diagnosis);
            }
        }
        let state = eq.context.state();
        if eq.ring.waiting() > 0 && matches!(state, ArmState::ARMED | ArmState::ALWAYS_ARMED) {
            if state == ArmState::ARMED {
                eq.context.set_state(ArmState::FIRED);
            }
            self.interrupts.raise(eq.context.vector(), &mut self.outbox);
        }
    }
}
