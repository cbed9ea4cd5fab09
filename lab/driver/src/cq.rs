//! Completion queues.

use std::collections::VecDeque;

use device_model::Region::Bar2;
use device_model::mlx4::abi::PAGE;
use device_model::mlx4::abi::command::{Opcode, opmod};
use device_model::mlx4::abi::context::CqContext;
use device_model::mlx4::abi::entry::{Cqe, cqe_opcode};
use device_model::mlx4::abi::register::{ArmCommand, ConsumerIndex, CqArm, uar};
use ib_protocol::Qpn;
use lab_core::CardId;

use crate::icm::{Kind, Mapped};
use crate::ring::{EntryRing, log_size, ring_bytes};
use crate::settings::settings;
use crate::{Command, Completion, Error, Host, Result, UAR};

const LOG_MAX_ENTRIES: u8 = 24;

/// A completion queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Cq {
    /// The host's card.
    pub card: CardId,
    /// Its number, as events and diagnoses give it.
    pub number: u32,
}

settings! {
    /// What a new CQ is like.
    pub struct CqSettings {
        /// How many entries its ring has; rounded up to a power of two.
        entries: u32 = 256,
        /// Whether its completions carry the card's clock.
        timestamps: bool = false,
    }
}

#[derive(Debug)]
pub(crate) struct CqState {
    ring: EntryRing,
    record: u64,
    timestamps: bool,
    pub arm_sequence: u8,
    /// Completions taken from the ring early, for a resize or to be rid of a QP's.
    backlog: VecDeque<Completion>,
}

fn ring_context(memory: Mapped, log_size: u8) -> CqContext {
    CqContext::default()
        .with_log_size(log_size)
        .with_page_offset32(memory.page_offset(32))
        .with_mtt_offset(memory.mtt_offset())
}

impl Host<'_> {
    /// Creates a CQ.
    pub fn create_cq(&mut self, settings: CqSettings) -> Result<Cq> {
        let log_size = log_size(settings.entries, LOG_MAX_ENTRIES)?;
        let bytes = ring_bytes(log_size, self.driver.state.large_cqes);
        let eq = self.completion_eq()?;
        self.with_entry(Kind::Cq, |host, number| {
            host.with_queue(bytes, |host, memory, record| {
                let context = ring_context(memory, log_size)
                    .with_timestamps(settings.timestamps)
                    .with_uar(UAR)
                    .with_eq(eq)
                    .with_doorbell_record(record);
                host.run_with(Opcode::SW2HW_CQ, number, &context.0)?;
                let state = CqState {
                    ring: EntryRing { memory, log_size, consumer: 0 },
                    record,
                    timestamps: settings.timestamps,
                    arm_sequence: 1,
                    backlog: VecDeque::new(),
                };
                host.driver.state.cqs.insert(number, state);
                Ok(Cq { card: host.driver.card, number })
            })
        })
    }

    /// Destroys a CQ. Destroy its QPs first.
    pub fn destroy_cq(&mut self, cq: Cq) -> Result<()> {
        let &mut CqState { ring, record, .. } = self.cq_state(cq)?;
        self.command(Command::new(Opcode::HW2SW_CQ, cq.number).opmod(opmod::NO_OUTPUT))?;
        self.driver.state.cqs.remove(&cq.number);
        self.free_queue(ring.memory, record);
        self.free_entry(Kind::Cq, cq.number);
        Ok(())
    }

    /// Takes the oldest completion, if there is one.
    pub fn poll(&mut self, cq: Cq) -> Result<Option<Completion>> {
        match self.cq_state(cq)?.backlog.pop_front() {
            Some(completion) => Ok(Some(completion)),
            None => self.take_cqe(cq)?.map(|cqe| self.complete(cq, cqe)).transpose(),
        }
    }

    /// Asks for one [`Event::Completion`](super::Event::Completion): at the next completion, or
    /// only at a solicited or failed one. Those still in the ring count as next.
    pub fn arm(&mut self, cq: Cq, solicited_only: bool) -> Result<()> {
        let &mut CqState { ring, record, arm_sequence, .. } = self.cq_state(cq)?;
        let command = if solicited_only { ArmCommand::SOLICITED } else { ArmCommand::ANY };
        let arm = CqArm::default().with_sequence(arm_sequence).with_command(command);
        // The record's second dword is the same request, with the index in place of the number.
        self.driver.ram.store(record + 4, &arm.with_cqn(ring.consumer).0);
        let index = ConsumerIndex::default().with_index(ring.consumer);
        let doorbell = [arm.with_cqn(cq.number).0, index.0];
        let at = u64::from(UAR) * PAGE + uar::CQ_ARM_COMMAND;
        self.write_register(Bar2, at, doorbell.as_flattened());
        Ok(())
    }

    /// Holds a CQ's event back until `count` completions have come, or for `micros` after the
    /// first. Zeros turn this off.
    pub fn moderate_cq(&mut self, cq: Cq, count: u16, micros: u16) -> Result<()> {
        self.cq_state(cq)?;
        let context = CqContext::default().with_max_count(count).with_period_micros(micros);
        let command = Command::new(Opcode::MODIFY_CQ, cq.number).opmod(opmod::MODERATE_CQ);
        self.command(command.mailbox(&context.0)).map(drop)
    }

    /// Moves a CQ to a ring of another size. Its completions stay.
    pub fn resize_cq(&mut self, cq: Cq, entries: u32) -> Result<()> {
        let old = self.cq_state(cq)?.ring;
        let log_size = log_size(entries, LOG_MAX_ENTRIES)?;
        let bytes = ring_bytes(log_size, self.driver.state.large_cqes);
        let memory = self.with_ring(bytes, |host, memory| {
            let context = ring_context(memory, log_size);
            let command = Command::new(Opcode::MODIFY_CQ, cq.number).opmod(opmod::RESIZE_CQ);
            host.command(command.mailbox(&context.0)).map(|_| memory)
        })?;
        if !self.fill_backlog(cq)? {
            return Err(Error::Card("it did not mark the end of a resized CQ's old ring".into()));
        }
        let ring = &mut self.cq_state(cq)?.ring;
        *ring = EntryRing { memory, log_size, consumer: ring.consumer };
        self.free_ring(old.memory);
        Ok(())
    }

    /// Drops the completions of a QP that has been reset.
    pub(crate) fn purge(&mut self, cq: Cq, qpn: Qpn) -> Result<()> {
        if self.cq_state(cq).is_ok() {
            self.fill_backlog(cq)?;
            self.cq_state(cq)?.backlog.retain(|completion| completion.qp != qpn);
        }
        Ok(())
    }

    pub(crate) fn cq_state(&mut self, cq: Cq) -> Result<&mut CqState> {
        let ours = cq.card == self.driver.card;
        self.driver.state.cqs.get_mut(&cq.number).filter(|_| ours).ok_or(Error::NoSuch("CQ"))
    }

    /// Empties the ring, and says whether it ended in the mark of a resize.
    fn fill_backlog(&mut self, cq: Cq) -> Result<bool> {
        while let Some(cqe) = self.take_cqe(cq)? {
            if cqe.opcode() == cqe_opcode::RESIZE {
                return Ok(true);
            }
            let completion = self.complete(cq, cqe)?;
            self.cq_state(cq)?.backlog.push_back(completion);
        }
        Ok(false)
    }

    fn take_cqe(&mut self, cq: Cq) -> Result<Option<Cqe>> {
        let &mut CqState { mut ring, record, .. } = self.cq_state(cq)?;
        let Some(entry) = ring.take(self.driver) else { return Ok(None) };
        self.cq_state(cq)?.ring = ring;
        self.driver.ram.store(record, &ConsumerIndex::default().with_index(ring.consumer).0);
        Ok(Some(Cqe(entry)))
    }

    fn complete(&mut self, cq: Cq, cqe: Cqe) -> Result<Completion> {
        let id = self.retire(&cqe).ok_or_else(|| {
            Error::Card(format!("it completed work that was not posted, with {cqe:?}"))
        })?;
        Completion::decode(cqe, id, self.cq_state(cq)?.timestamps)
    }
}
