//! Interrupts, the two event queues, and the events that users see.

use std::collections::VecDeque;

use device_model::connectx::{Event as Type, cq_syndrome};
use ib_protocol::Qpn;
use lab_core::Interrupt;

use crate::ring::EntryRing;
use crate::{Error, Host, PageFault, Result, by_family, mlx5};

pub(crate) const LOG_EQ_SIZE: u8 = 8;
/// How many events or MADs wait to be taken, before the oldest are dropped.
const MAX_WAITING: usize = 4096;
/// After so many interrupts with no event, the queues are not armed again, which ends the storm.
const MAX_IDLE_INTERRUPTS: u32 = 1000;

/// The event queues, by MSI-X vector.
pub(crate) const ASYNC: usize = 0;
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
    /// A DC target has ended its connections.
    TargetDrained(Qpn),
    /// A QP waits for the pages of an on-demand region.
    PageFault(PageFault),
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
    /// Any event but a port's.
    pub(crate) fn about(kind: Type, number: u32, cq_syndrome: u8) -> Self {
        let qpn = Qpn(number);
        match kind {
            Type::COMPLETION => Self::Completion(number),
            Type::CQ_ERROR if cq_syndrome == cq_syndrome::OVERRUN => Self::CqOverrun(number),
            Type::CQ_ERROR => Self::CqAccessError(number),
            Type::PATH_MIGRATED => Self::PathMigrated(qpn),
            Type::PATH_MIGRATION_FAILED => Self::PathMigrationFailed(qpn),
            Type::COMMUNICATION_ESTABLISHED => Self::CommunicationEstablished(qpn),
            Type::SQ_DRAINED => Self::SqDrained(qpn),
            Type::QP_CATASTROPHIC => Self::QpFatal(qpn),
            Type::QP_INVALID_REQUEST => Self::QpInvalidRequest(qpn),
            Type::QP_ACCESS_ERROR => Self::QpAccessError(qpn),
            Type::LAST_WQE => Self::LastWqe(qpn),
            Type::SRQ_LIMIT => Self::SrqLimit(number),
            Type::SRQ_CATASTROPHIC => Self::SrqFatal(number),
            Type::DCT_DRAINED => Self::TargetDrained(qpn),
            unknown => Self::Unknown(unknown.0),
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Events {
    /// Each queue's number and ring.
    queues: Vec<(u32, EntryRing)>,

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
            by_family!(self, eq::clear_intx());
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
        mlx5::probe::serve_pages(self).and(self.serve_mads())
    }

    /// Takes the events that have come, oldest first. The latest 4,096 are kept.
    pub fn take_events(&mut self) -> Vec<Event> {
        self.driver.state.events.waiting.drain(..).collect()
    }

    /// How many interrupts the card has raised since its reset.
    pub fn interrupts(&self) -> u64 {
        self.driver.state.events.interrupts
    }

    /// The number of the EQ that takes completion events.
    pub fn completion_eq(&self) -> Result<u32> {
        self.eq_number(COMPLETIONS)
    }

    /// Looks for a command's event without waiting for its interrupt.
    pub(crate) fn take_async_entries(&mut self) {
        self.take_entries(ASYNC, false);
    }

    pub(crate) fn open_event_queues(&mut self) -> Result<()> {
        if self.driver.options.msix {
            self.enable_msix(2)?;
        }
        for vector in [0, 1] {
            let queue = by_family!(self, eq::create(vector))?;
            self.driver.state.events.queues.push(queue);
        }
        by_family!(self, eq::route_events(true))?;
        self.driver.state.command_events = self.driver.options.command_events;
        Ok(())
    }

    pub(crate) fn close_event_queues(&mut self) -> Result<()> {
        self.driver.state.command_events = false;
        by_family!(self, eq::route_events(false))?;
        while let Some((number, _)) = self.driver.state.events.queues.pop() {
            by_family!(self, eq::destroy(number))?;
        }
        by_family!(self, eq::clear_intx());
        Ok(())
    }

    fn take_entries(&mut self, queue: usize, rearm: bool) {
        let Some(&(number, mut ring)) = self.driver.state.events.queues.get(queue) else { return };
        for _ in 0..1 << LOG_EQ_SIZE {
            let Some(event) = by_family!(self, eq::take(&mut ring)) else { break };
            self.driver.state.events.idle_interrupts = 0;
            event.into_iter().for_each(|event| self.dispatch(event));
        }
        self.driver.state.events.queues[queue].1 = ring;
        by_family!(self, eq::ring_doorbell(number, ring.consumer, rearm));
    }

    fn dispatch(&mut self, event: Event) {
        let state = &mut self.driver.state;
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

    pub(crate) fn eq_number(&self, queue: usize) -> Result<u32> {
        let queue = self.driver.state.events.queues.get(queue);
        queue.map(|&(number, _)| number).ok_or(Error::Invalid("the driver is not loaded"))
    }
}
