//! Completion queues: writing CQEs, arming, moderation and resizing.

use std::time::Duration;

use ib_protocol::diagnosis::{Object, Result};
use ib_protocol::{Diagnosis, Time, bail, diagnosis, fail};

use super::distance;
use super::entry_ring::EntryRing;
use crate::mlx4::abi::command::Status;
use crate::mlx4::abi::context::{ArmState, CqContext, QueueStatus};
use crate::mlx4::abi::entry::{Cqe, Eqe, Event, cq_syndrome, cqe_opcode};
use crate::mlx4::abi::register::{ArmCommand, ConsumerIndex, CqArm};
use crate::mlx4::counters::{WHOLE_CARD, count};
use crate::mlx4::hca::Hca;
use crate::mlx4::inspect::CqeView;
use crate::mlx4::memory::{BusAddr, Memory};
use crate::mlx4::refusal::Refusal;

pub(crate) struct Cq {
    pub context: CqContext,
    ring: EntryRing,
    /// The producer index just after the last solicited or failed completion.
    solicited_end: Option<u32>,
    arm_sequence: u8,
    /// The sequence number of the arming that last fired. The driver has a new one once it has
    /// seen that event.
    fired_sequence: Option<u8>,
    /// Completions that moderation is holding an event back for.
    held_back: u16,
    pub moderation_end: Option<Time>,
    /// The QPs that complete here.
    pub users: u32,
}

fn ring_of(context: &CqContext, wide: bool) -> Result<EntryRing> {
    let (log_page, log_size) = (context.log_page(), context.log_size());
    EntryRing::new(context.mtt_offset(), log_page, context.page_offset32(), log_size, wide)
}

impl Cq {
    pub fn new(
        context: CqContext,
        wide: bool,
        ring_is_ready: bool,
        memory: &mut Memory,
    ) -> Result<Self> {
        let ring = ring_of(&context, wide)?;
        if !ring_is_ready {
            ring.take_ownership(memory)?;
        }
        let state = match context.state() {
            armed @ (ArmState::ARMED | ArmState::ARMED_SOLICITED) => armed,
            _ => ArmState::FIRED,
        };
        Ok(Self {
            context: context.with_status(QueueStatus::OK).with_state(state),
            ring,
            solicited_end: None,
            arm_sequence: 0,
            fired_sequence: None,
            held_back: 0,
            moderation_end: None,
            users: 0,
        })
    }

    pub fn current_context(&self) -> CqContext {
        self.context.with_producer(self.ring.producer).with_consumer(self.ring.consumer)
    }

    fn recorded_consumer(&self, memory: &Memory) -> Result<u32> {
        Ok(memory.bus.load::<ConsumerIndex>(BusAddr(self.context.doorbell_record() & !7))?.index())
    }

    fn read_consumer(&mut self, memory: &Memory) -> Result<()> {
        self.ring.consumed_up_to(self.recorded_consumer(memory)?);
        Ok(())
    }

    fn push(&mut self, memory: &mut Memory, cqe: &Cqe) -> Result<()> {
        let collapsed = self.context.collapsed();
        if self.ring.is_full() && !self.context.ignore_overrun() && !collapsed {
            self.read_consumer(memory)?;
            if self.ring.is_full() {
                let entries = self.ring.entries();
                bail!(CQ_OVERRUN, "all {entries} entries are still waiting to be polled");
            }
        }
        self.ring.push(memory, &cqe.0, collapsed)
    }

    /// Ends the old ring with a marker, and goes on in the new one. The driver moves what it has
    /// not polled, one place up, and steps over the marker.
    pub fn resize(
        &mut self,
        new: &CqContext,
        wide: bool,
        memory: &mut Memory,
    ) -> Result<(), Refusal> {
        let mut ring = ring_of(new, wide)?;
        self.read_consumer(memory)?;
        let waiting = self.ring.waiting();
        if waiting >= ring.entries().min(self.ring.entries()) {
            let entries = ring.entries();
            fail!(
                Status::BAD_SIZE,
                LIMIT_EXCEEDED,
                "{waiting} completions are waiting: too many to move to a ring of {entries}"
            );
        }
        ring.producer = self.ring.producer.wrapping_add(1);
        ring.consumer = self.ring.consumer.wrapping_add(1);
        ring.take_ownership(memory)?;
        self.ring.push(memory, &Cqe::default().with_opcode(cqe_opcode::RESIZE).0, false)?;
        self.ring = ring;
        self.solicited_end = self.solicited_end.map(|end| end.wrapping_add(1));
        self.context = self
            .context
            .with_log_size(new.log_size())
            .with_log_page(new.log_page())
            .with_page_offset32(new.page_offset32())
            .with_mtt_offset(new.mtt_offset());
        Ok(())
    }
}

impl Hca {
    /// Returns false if the CQ cannot take it.
    pub fn write_cqe(&mut self, cqn: u32, mut cqe: Cqe, solicited: bool) -> bool {
        tracing::trace!(cqn, ?cqe);
        let (now, mhz) = (self.now, self.profile.identity.clock_mhz);
        let Some(cq) = self.cqs.get_mut(cqn).filter(|cq| cq.context.status() == QueueStatus::OK)
        else {
            return false;
        };
        if cq.context.timestamps() {
            stamp(&mut cqe, Self::clock_at(now, mhz));
        }
        if let Err(diagnosis) = cq.push(&mut self.memory, &cqe) {
            self.break_cq(cqn, diagnosis);
            return false;
        }
        if solicited {
            cq.solicited_end = Some(cq.ring.producer);
        }
        let state = cq.context.state();
        if state == ArmState::ARMED || (solicited && state == ArmState::ARMED_SOLICITED) {
            self.notify_moderately(cqn, 1);
        }
        true
    }

    #[cold]
    fn break_cq(&mut self, cqn: u32, diagnosis: Box<Diagnosis>) {
        let (status, syndrome) = if diagnosis.code == crate::codes::CQ_OVERRUN {
            count!(self.counters, WHOLE_CARD, cq_overruns);
            (QueueStatus::OVERRUN, cq_syndrome::OVERRUN)
        } else {
            (QueueStatus::WRITE_FAILED, cq_syndrome::ACCESS_VIOLATION)
        };
        if let Some(cq) = self.cqs.get_mut(cqn) {
            cq.context.set_status(status);
        }
        self.outbox.report_on(Object::Cq(cqn), diagnosis);
        self.raise(
            Eqe::default().with_event(Event::CQ_ERROR).with_object(cqn).with_cq_syndrome(syndrome),
        );
    }

    /// Arms a CQ. It fires at once for completions past `consumer`, as drivers do not look again.
    pub fn arm_cq(&mut self, uar: u32, arm: CqArm, consumer: u32) -> Result<()> {
        let cq = self.cqs.get_mut(arm.cqn());
        let cq =
            cq.ok_or_else(|| diagnosis!(STRAY_DOORBELL, "a CQ that does not exist was armed"))?;
        if uar != cq.context.uar() {
            let owner = cq.context.uar();
            bail!(
                WRONG_UAR,
                "the CQ belongs to UAR {owner}, so arming it on UAR {uar} does nothing"
            );
        }
        let unpolled = distance(consumer, cq.ring.producer);
        let (state, due) = match arm.command() {
            ArmCommand::ANY => (ArmState::ARMED, unpolled),
            ArmCommand::SOLICITED => {
                let ahead = cq.solicited_end.map_or(0, |end| distance(consumer, end));
                (ArmState::ARMED_SOLICITED, u32::from((1..=unpolled).contains(&ahead)))
            }
            other => bail!(BAD_PARAMETER, "{other} is not a way to arm a CQ"),
        };
        if cq.fired_sequence == Some(arm.sequence()) {
            return Ok(());
        }
        cq.arm_sequence = arm.sequence();
        if cq.context.state() != ArmState::ARMED {
            cq.context.set_state(state);
        }
        if due > 0 {
            cq.held_back = 0;
            self.notify_moderately(arm.cqn(), u16::try_from(due).unwrap_or(u16::MAX));
        }
        Ok(())
    }

    /// The event waits for a count of completions or for a period, whichever ends first.
    #[inline(never)]
    fn notify_moderately(&mut self, cqn: u32, completions: u16) {
        let Some(cq) = self.cqs.get_mut(cqn) else { return };
        cq.held_back = cq.held_back.saturating_add(completions);
        let (count, period) = (cq.context.max_count(), cq.context.period_micros());
        if period == 0 || (count != 0 && cq.held_back >= count) {
            self.end_moderation(cqn);
        } else if cq.moderation_end.is_none() {
            let end = self.now + Duration::from_micros(period.into());
            self.timers.set(cqn, &mut cq.moderation_end, Some(end));
        }
    }

    /// Sends the completion event.
    pub fn end_moderation(&mut self, cqn: u32) {
        let Some(cq) = self.cqs.get_mut(cqn) else { return };
        if cq.moderation_end.is_some() {
            self.timers.set(cqn, &mut cq.moderation_end, None);
        }
        cq.held_back = 0;
        cq.fired_sequence = Some(cq.arm_sequence);
        cq.context.set_state(ArmState::FIRED);
        let eqn = cq.context.eq();
        self.post_event(eqn, Eqe::default().with_event(Event::COMPLETION).with_object(cqn));
    }
}

#[expect(clippy::cast_possible_truncation, reason = "a timestamp is 48 bits, in two fields")]
fn stamp(cqe: &mut Cqe, clock: u64) {
    let low = clock as u16;
    cqe.set_timestamp_low(low);
    cqe.set_timestamp_high(((clock >> 16) as u32).wrapping_sub((low == 0).into()));
}

/// For inspection.
impl Cq {
    /// The context, with the consumer index that the driver's record has now.
    pub fn peek_context(&self, memory: &Memory) -> CqContext {
        let consumer = self.recorded_consumer(memory).unwrap_or(self.ring.consumer);
        self.current_context().with_consumer(consumer)
    }

    pub fn peek_entries(&self, memory: &Memory, most: u16) -> Vec<CqeView> {
        let (producer, consumer) = (self.ring.producer, self.peek_context(memory).consumer());
        let kept = if self.context.collapsed() { 1 } else { self.ring.entries() };
        let view = |back| {
            let index = producer - back;
            let slot = if self.context.collapsed() { 0 } else { index };
            let cqe = Cqe(self.ring.peek(memory, slot).ok()?);
            Some(CqeView { index, polled: back > distance(consumer, producer), cqe })
        };
        (1..=producer.min(kept).min(most.into())).rev().filter_map(view).collect()
    }
}
