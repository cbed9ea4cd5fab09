//! The counters behind DIAG_RPRT and QUERY_IF_STAT.

use crate::abi::entry::Syndrome;
use crate::abi::query::{Diagnostics, InterfaceCounters};

/// The last is the sink, for QPs that have no set.
pub(crate) const COUNTER_SETS: u32 = 128;

/// In place of a port's number.
pub(crate) const WHOLE_CARD: u8 = 0;

/// `count!(counters, port, field)` adds one to a transport counter of the port and of the card.
macro_rules! count {
    ($counters:expr, $port:expr, $field:ident) => {
        $counters.change($port, |set| {
            ib_protocol::layout::paste!(set.[<set_ $field>](set.$field().wrapping_add(1)))
        })
    };
}
pub(crate) use count;

#[derive(Clone, Copy, Default)]
pub(crate) struct Traffic {
    packets: u64,
    bytes: u64,
}

impl Traffic {
    #[inline]
    pub fn add(&mut self, bytes: usize) {
        self.packets = self.packets.wrapping_add(1);
        self.bytes = self.bytes.wrapping_add(bytes as u64);
    }
}

#[derive(Clone, Copy, Default)]
pub(crate) struct CounterSet {
    pub received: Traffic,
    pub sent: Traffic,
}

impl CounterSet {
    pub fn report(&self) -> InterfaceCounters {
        InterfaceCounters::default()
            .with_received_packets(self.received.packets)
            .with_received_bytes(self.received.bytes)
            .with_sent_packets(self.sent.packets)
            .with_sent_bytes(self.sent.bytes)
    }
}

pub(crate) struct Counters {
    /// The whole card's, then each port's.
    pub transport: Box<[Diagnostics; 3]>,
    sets: Box<[CounterSet; COUNTER_SETS as usize]>,
}

impl Default for Counters {
    fn default() -> Self {
        let sets = Box::new([CounterSet::default(); COUNTER_SETS as usize]);
        Self { transport: Box::default(), sets }
    }
}

impl Counters {
    #[inline]
    pub fn set(&mut self, index: u8) -> &mut CounterSet {
        &mut self.sets[u32::from(index).min(COUNTER_SETS - 1) as usize]
    }

    pub fn change(&mut self, port: u8, change: impl Fn(&mut Diagnostics)) {
        change(&mut self.transport[usize::from(WHOLE_CARD)]);
        if port != WHOLE_CARD {
            change(&mut self.transport[usize::from(port)]);
        }
    }

    pub fn count_send_error(&mut self, port: u8, syndrome: Syndrome) {
        match syndrome {
            Syndrome::LOCAL_LENGTH => count!(self, port, sq_length_errors),
            Syndrome::LOCAL_QP_OPERATION => count!(self, port, sq_operation_errors),
            Syndrome::LOCAL_PROTECTION => count!(self, port, sq_protection_errors),
            Syndrome::FLUSHED => count!(self, port, sq_flushes),
            Syndrome::BIND => count!(self, port, sq_bind_errors),
            Syndrome::BAD_RESPONSE => count!(self, port, sq_bad_responses),
            Syndrome::REMOTE_INVALID_REQUEST => count!(self, port, sq_invalid_requests),
            Syndrome::REMOTE_ACCESS => count!(self, port, sq_access_errors),
            Syndrome::REMOTE_OPERATION => count!(self, port, sq_remote_operation_errors),
            Syndrome::RETRIES_EXCEEDED => count!(self, port, sq_retries_exceeded),
            Syndrome::RNR_RETRIES_EXCEEDED => count!(self, port, sq_rnr_retries_exceeded),
            _ => {}
        }
    }

    pub fn count_receive_error(&mut self, port: u8, syndrome: Syndrome) {
        match syndrome {
            Syndrome::LOCAL_LENGTH => count!(self, port, rq_length_errors),
            Syndrome::LOCAL_QP_OPERATION => count!(self, port, rq_operation_errors),
            Syndrome::LOCAL_PROTECTION => count!(self, port, rq_protection_errors),
            Syndrome::FLUSHED => count!(self, port, rq_flushes),
            Syndrome::REMOTE_INVALID_REQUEST => count!(self, port, rq_invalid_requests),
            Syndrome::LOCAL_ACCESS => count!(self, port, rq_access_errors),
            _ => {}
        }
    }
}
