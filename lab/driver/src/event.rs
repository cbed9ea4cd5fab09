//! Interrupts, the two event queues, and the events that users see.

use std::collections::VecDeque;

use device_model::Region::{Bar0, Bar2};
use device_model::mlx4::abi::PAGE;
use device_model::mlx4::abi::command::{MODIFIER_FLAG, Opcode, opmod};
use device_model::mlx4::abi::context::{ArmState, EqContext};
use device_model::mlx4::abi::entry::{self, Eqe, cq_syndrome, subtype};
use device_model::mlx4::abi::register::{ConsumerIndex, uar};
use ib_protocol::Qpn;
use lab_core::Interrupt;

use crate::icm::Kind;
use crate::ring::{EntryRing, ring_bytes};
use crate::{Command, Error, Host, Result};

const LOG_EQ_SIZE: u8 = 8;
/// How many events or MADs wait to be taken, before the oldest are dropped.
const MAX_WAITING: usize = 4096;
/// After so many interrupts with no event, the queues are not armed again, which ends the storm.
const MAX_IDLE_INTERRUPTS: u32 = 1000;

/// The event queues, by MSI-X vector.
const ASYNC: usize = 0;
const COMPLETIONS: usize = 1;

/// Something that the card announced. CQs and SRQs go by their numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// An armed CQ got a completion.
    Completion(u32),
    /// A CQ had no room for a completion.
    CqOverrun(u32),
    /// The card could not write to a CQ.
    CqAccessError(u32),
    /// A QP moved to its alternate path.
    PathMigrated(Qpn),
    /// A peer asked for a migration to a path that is not the alternate one.
    PathMigrationFailed(Qpn),
    /// A QP that is only ready to receive got its first packet.
    CommunicationEstablished(Qpn),
    /// A draining send queue has finished its work.
    SqDrained(Qpn),
    /// A QP failed in a way that no completion reports.
    QpFatal(Qpn),
    /// A QP failed on an invalid request from its peer.
    QpInvalidRequest(Qpn),
    /// A QP failed on a request that its keys or rights forbid.
    QpAccessError(Qpn),
    /// A failed QP will take no more from its SRQ.
    LastWqe(Qpn),
    /// An SRQ holds fewer receives than its limit.
    SrqLimit(u32),
    /// An SRQ failed.
    SrqFatal(u32),
    /// A port became active.
    PortActive(u8),
    /// A port went down.
    PortDown(u8),
    /// The SM changed a port's LID, prefix or master, or asked its clients to register again.
    PortInfoChanged(u8),
    /// The SM changed a port's P_Keys.
    PKeysChanged(u8),
    /// The SM changed a port's GUIDs.
    GuidsChanged(u8),
    /// An event of a type that the driver does not know.
    Unknown(u8),
}

impl Event {
    fn decode(eqe: &Eqe) -> Self {
        use entry::Event as Type;
        let (number, qpn) = (eqe.object(), Qpn(eqe.object()));
        match (eqe.event(), eqe.subtype()) {
            (Type::COMPLETION, _) => Self::Completion(number),
            (Type::CQ_ERROR, _) if eqe.cq_syndrome() == cq_syndrome::OVERRUN => {
                Self::CqOverrun(number)
            }
            (Type::CQ_ERROR, _) => Self::CqAccessError(number),
            (Type::PATH_MIGRATED, _) => Self::PathMigrated(qpn),
            (Type::PATH_MIGRATION_FAILED, _) => Self::PathMigrationFailed(qpn),
            (Type::COMMUNICATION_ESTABLISHED, _) => Self::CommunicationEstablished(qpn),
            (Type::SQ_DRAINED, _) => Self::SqDrained(qpn),
            (Type::QP_CATASTROPHIC, _) => Self::QpFatal(qpn),
            (Type::QP_INVALID_REQUEST, _) => Self::QpInvalidRequest(qpn),
            (Type::QP_ACCESS_ERROR, _) => Self::QpAccessError(qpn),
            (Type::LAST_WQE, _) => Self::LastWqe(qpn),
            (Type::SRQ_LIMIT, _) => Self::SrqLimit(number),
            (Type::SRQ_CATASTROPHIC, _) => Self::SrqFatal(number),
            (Type::PORT_CHANGE, subtype::PORT_ACTIVE) => Self::PortActive(eqe.changed_port()),
            (Type::PORT_CHANGE, subtype::PORT_DOWN) => Self::PortDown(eqe.changed_port()),
            (Type::PORT_MANAGEMENT, subtype::PORT_INFO) => {
                Self::PortInfoChanged(eqe.managed_port())
            }
            (Type::PORT_MANAGEMENT, subtype::PKEY_TABLE) => Self::PKeysChanged(eqe.managed_port()),
            (Type::PORT_MANAGEMENT, subtype::GUID_TABLE) => Self::GuidsChanged(eqe.managed_port()),
            (unknown, _) => Self::Unknown(unknown.0),
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Events {
    /// Each queue's number and ring.
    queues: Vec<(u32, EntryRing)>,
    inta_pin: u8,
    waiting: VecDeque<Event>,
    interrupts: u64,
    /// Interrupts since an event queue last held an entry.
    idle_interrupts: u32,
}

pub(crate) fn push_bounded<T>(queue: &mut VecDeque<T>, item: T) {
    if queue.len() == MAX_WAITING {
        queue.pop_front();
    }
    queue.push_back(item);
}

impl Host<'_> {
    /// Handles the card's interrupts, and answers the management requests among them.
    pub fn service(&mut self) -> Result<()> {
        // A bit for each queue.
        let mut interrupted = 0;
        while let Some(interrupt) = self.lab.poll_interrupt(self.driver.card) {
            interrupted |= match interrupt {
                Interrupt::Msix(vector) => 1_u8.checked_shl(vector.into()).unwrap_or(0),
                Interrupt::Intx(true) => u8::MAX,
                _ => continue,
            };
            self.driver.state.events.interrupts += 1;
        }
        if interrupted == 0 || self.driver.state.events.queues.is_empty() {
            return Ok(());
        }
        if !self.driver.options.msix {
            self.clear_intx();
        }
        let idle = &mut self.driver.state.events.idle_interrupts;
        *idle = idle.saturating_add(1);
        if *idle > MAX_IDLE_INTERRUPTS {
            return Err(Error::Card("it keeps interrupting with no event to show".into()));
        }
        for queue in [ASYNC, COMPLETIONS] {
            if interrupted >> queue & 1 != 0 {
                self.take_entries(queue, true);
            }
        }
        self.serve_mads()
    }

    /// Takes the events that have come, oldest first. The latest 4,096 are kept.
    pub fn take_events(&mut self) -> Vec<Event> {
        self.driver.state.events.waiting.drain(..).collect()
    }

    /// How many interrupts the card has raised since its reset.
    pub fn interrupts(&self) -> u64 {
        self.driver.state.events.interrupts
    }

    pub(crate) fn open_event_queues(&mut self, inta_pin: u8) -> Result<()> {
        self.driver.state.events.inta_pin = inta_pin % 64;
        if self.driver.options.msix {
            self.enable_msix(2)?;
        }
        let bytes = ring_bytes(LOG_EQ_SIZE, self.driver.state.large_eqes);
        for vector in [0, 1] {
            let queue = self.with_entry(Kind::Eq, |host, number| {
                host.with_ring(bytes, |host, memory| {
                    let context = EqContext::default()
                        .with_state(ArmState::ARMED)
                        .with_log_size(LOG_EQ_SIZE)
                        .with_vector(vector)
                        .with_page_offset32(memory.page_offset(32))
                        .with_mtt_offset(memory.mtt_offset());
                    host.run_with(Opcode::SW2HW_EQ, number, &context.0)?;
                    Ok((number, EntryRing { memory, log_size: LOG_EQ_SIZE, consumer: 0 }))
                })
            })?;
            self.driver.state.events.queues.push(queue);
        }
        self.map_async_events(0)
    }

    pub(crate) fn close_event_queues(&mut self) -> Result<()> {
        self.map_async_events(MODIFIER_FLAG)?;
        while let Some((number, _)) = self.driver.state.events.queues.pop() {
            self.command(Command::new(Opcode::HW2SW_EQ, number).opmod(opmod::NO_OUTPUT))?;
        }
        self.clear_intx();
        Ok(())
    }

    /// The number of the EQ that takes completion events.
    pub fn completion_eq(&self) -> Result<u32> {
        self.eq_number(COMPLETIONS)
    }

    /// Looks for a command's event without waiting for its interrupt.
    pub(crate) fn take_async_entries(&mut self) {
        self.take_entries(ASYNC, false);
    }

    fn eq_number(&self, queue: usize) -> Result<u32> {
        let queue = self.driver.state.events.queues.get(queue);
        queue.map(|&(number, _)| number).ok_or(Error::Invalid("the driver is not loaded"))
    }

    fn map_async_events(&mut self, flag: u32) -> Result<()> {
        let all_but_completions = !(1 << entry::Event::COMPLETION.0);
        let command = Command::new(Opcode::MAP_EQ, flag | self.eq_number(ASYNC)?);
        self.command(command.input(all_but_completions)).map(drop)
    }

    fn clear_intx(&mut self) {
        let pin = self.driver.state.events.inta_pin;
        let at = self.driver.state.firmware.clear_interrupt();
        let at = at.wrapping_add(if pin < 32 { 4 } else { 0 });
        self.write_register(Bar0, at, &(1_u32 << (pin % 32)).to_be_bytes());
    }

    fn take_entries(&mut self, queue: usize, rearm: bool) {
        let Some(&(number, mut ring)) = self.driver.state.events.queues.get(queue) else { return };
        for _ in 0..1 << LOG_EQ_SIZE {
            let Some(entry) = ring.take(self.driver) else { break };
            self.driver.state.events.idle_interrupts = 0;
            self.dispatch(&Eqe(entry));
        }
        self.driver.state.events.queues[queue].1 = ring;
        let page = u64::from(number / uar::EQS_PER_PAGE) * PAGE;
        let slot = u64::from(number % uar::EQS_PER_PAGE) * uar::EQ_DOORBELL_STRIDE;
        let doorbell = ConsumerIndex::default().with_index(ring.consumer).with_rearm(rearm);
        self.write_register(Bar2, page + uar::EQ_DOORBELL + slot, &doorbell.0);
    }

    fn dispatch(&mut self, eqe: &Eqe) {
        let state = &mut self.driver.state;
        if eqe.event() == entry::Event::COMMAND {
            state.commands.finished = Some((eqe.token(), eqe.status(), eqe.output()));
            return;
        }
        let event = Event::decode(eqe);
        if let Event::Completion(number) = event {
            if let Some(cq) = state.cqs.get_mut(&number) {
                cq.arm_sequence = cq.arm_sequence.wrapping_add(1);
            }
            if state.management.cq.is_some_and(|cq| cq.number == number) {
                state.management.has_news = true;
                return;
            }
        }
        push_bounded(&mut state.events.waiting, event);
    }
}
