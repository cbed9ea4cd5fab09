//! CQEs and EQEs, as the shared queues handle them.

use super::abi::context::CqContext;
use super::abi::entry::{Cqe, CqeKind, Eqe, Event, Syndrome, port_change};
use super::abi::paging::FaultEvent;
use crate::connectx::subtype;
use crate::hca::{CompletionEntry, Entry, EventEntry};
use crate::intercept::{AsyncEvent, Completion};

/// A port's events that mlx4 has under a number of their own, and by which users name them.
const MANAGEMENT: [(u8, u8); 4] = [
    (port_change::LID, subtype::PORT_INFO),
    (port_change::REREGISTER, subtype::PORT_INFO),
    (port_change::PKEY, subtype::PKEY_TABLE),
    (port_change::GUID, subtype::GUID_TABLE),
];

impl Entry for Cqe {
    const OWNER_BIT: u8 = 1;
}

impl Entry for Eqe {
    const OWNER_BIT: u8 = 1;
}

impl Cqe {
    /// Whether it is a send queue's.
    pub fn is_send(&self) -> bool {
        matches!(self.kind(), CqeKind::SENT | CqeKind::SEND_ERROR)
    }

    /// Whether it has a syndrome.
    pub fn is_error(&self) -> bool {
        matches!(self.kind(), CqeKind::SEND_ERROR | CqeKind::RECEIVE_ERROR)
    }
}

impl CompletionEntry for Cqe {
    fn resize_marker() -> Self {
        Self::default().with_kind(CqeKind::RESIZE)
    }

    #[inline(always)]
    fn stamp(&mut self, _: &CqContext, clock: impl FnOnce() -> u64) {
        if !self.is_error() {
            self.set_timestamp(clock());
        }
    }

    fn failed(self, syndrome: Syndrome, vendor: u8) -> Self {
        Self::default()
            .with_kind(if self.is_send() { CqeKind::SEND_ERROR } else { CqeKind::RECEIVE_ERROR })
            .with_user_index(self.user_index())
            .with_send_opcode(self.send_opcode())
            .with_qpn(self.qpn())
            .with_wqe_counter(self.wqe_counter())
            .with_solicited(true)
            .with_syndrome(syndrome)
            .with_vendor_syndrome(vendor)
    }

    fn summarize(&self, cqn: u32, solicited: bool) -> Completion {
        let opcode = match self.kind() {
            _ if self.is_error() => Some("ERROR"),
            CqeKind::SENT => self.send_opcode().name(),
            kind => kind.name(),
        };
        Completion {
            cqn,
            qpn: self.qpn(),
            is_send: self.is_send(),
            wqe: self.wqe_counter(),
            opcode: opcode.unwrap_or("UNKNOWN"),
            length: self.length(),
            syndrome: self.is_error().then(|| self.syndrome()),
            vendor_syndrome: self.vendor_syndrome(),
            solicited,
            bytes: self.0,
        }
    }
}

impl EventEntry for Eqe {
    fn of(AsyncEvent { event, subtype, object }: AsyncEvent) -> Self {
        let (eqe, port) =
            (Self::default().with_event(event).with_subtype(subtype), object.to_le_bytes()[0]);
        match (event, MANAGEMENT.iter().find(|pair| pair.1 == subtype)) {
            (Event::PORT_MANAGEMENT, Some(&(own, _))) => {
                eqe.with_event(Event::PORT_CHANGE).with_subtype(own).with_port(port)
            }
            (Event::PORT_CHANGE, _) => eqe.with_port(port),
            (Event::CQ_ERROR, _) => eqe.with_failed_cq(object),
            (Event::PAGE_REQUEST, _) => eqe.with_pages(object),
            (Event::SRQ_LIMIT | Event::SRQ_CATASTROPHIC, _) => {
                eqe.with_queue_type(1).with_object(object)
            }
            _ => eqe.with_object(object),
        }
    }

    fn cq_error(cqn: u32, syndrome: u8) -> Self {
        Self::of(AsyncEvent::about(Event::CQ_ERROR, cqn)).with_cq_syndrome(syndrome)
    }

    fn kind(&self) -> Event {
        self.event()
    }

    fn summarize(&self) -> AsyncEvent {
        let (event, subtype, port) = (self.event(), self.subtype(), self.port().into());
        match (event, MANAGEMENT.iter().find(|pair| pair.0 == subtype)) {
            (Event::PORT_CHANGE, Some(&(_, subtype))) => {
                AsyncEvent { event: Event::PORT_MANAGEMENT, subtype, object: port }
            }
            (Event::PORT_CHANGE, None) => AsyncEvent { event, subtype, object: port },
            (Event::CQ_ERROR, _) => AsyncEvent { event, subtype, object: self.failed_cq() },
            (Event::PAGE_REQUEST, _) => AsyncEvent { event, subtype, object: self.pages() },
            (Event::PAGE_FAULT, _) => AsyncEvent::about(event, FaultEvent(self.0).qpn().0),
            _ => AsyncEvent { event, subtype, object: self.object() },
        }
    }
}
