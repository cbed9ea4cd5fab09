//! The counters behind DIAG_RPRT and QUERY_IF_STAT.

use crate::abi::entry::Syndrome;
use crate::abi::query::{Diagnostics, InterfaceCounters};

/// The last is the sink, for QPs that have no set.
pub(crate) const COUNTER_SETS: u32 = 128;

/// `count!(counters, field)` adds one to a transport counter.
macro_rules! count {
    ($counters:expr, $field:ident) => {{
        let transport = &mut $counters.transport;
        ib_protocol::layout::paste!(transport.[<set_ $field>](transport.$field().wrapping_add(1)))
    }};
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
    pub transport: Diagnostics,
    sets: Box<[CounterSet; COUNTER_SETS as usize]>,
}

impl Default for Counters {
    fn default() -> Self {
        let sets = Box::new([CounterSet::default(); COUNTER_SETS as usize]);
        Self { transport: Diagnostics::default(), sets }
    }
}

impl Counters {
    #[inline]
    pub fn set(&mut self, index: u8) -> &mut CounterSet {
        &mut self.sets[u32::from(index).min(COUNTER_SETS - 1) as usize]
    }

    pub fn count_send_error(&mut self, syndrome: Syndrome) {
        match syndrome {
            Syndrome::LOCAL_LENGTH => count!(self, sq_length_errors),
            Syndrome::LOCAL_QP_OPERATION => count!(self, sq_operation_errors),
            Syndrome::LOCAL_PROTECTION => count!(self, sq_protection_errors),
            Syndrome::FLUSHED => count!(self, sq_flushes),
            Syndrome::BIND => count!(self, sq_bind_errors),
            Syndrome::BAD_RESPONSE => count!(self, sq_bad_responses),
            Syndrome::REMOTE_INVALID_REQUEST => count!(self, sq_invalid_requests),
            Syndrome::REMOTE_ACCESS => count!(self, sq_access_errors),
            Syndrome::REMOTE_OPERATION => count!(self, sq_remote_operation_errors),
            Syndrome::RETRIES_EXCEEDED => count!(self, sq_retries_exceeded),
            Syndrome::RNR_RETRIES_EXCEEDED => count!(self, sq_rnr_retries_exceeded),
            _ => {}
        }
    }

    pub fn count_receive_error(&mut self, syndrome: Syndrome) {
        match syndrome {
            Syndrome::LOCAL_LENGTH => count!(self, rq_length_errors),
            Syndrome::LOCAL_QP_OPERATION => count!(self, rq_operation_errors),
            Syndrome::LOCAL_PROTECTION => count!(self, rq_protection_errors),
            Syndrome::FLUSHED => count!(self, rq_flushes),
            Syndrome::REMOTE_INVALID_REQUEST => count!(self, rq_invalid_requests),
            Syndrome::LOCAL_ACCESS => count!(self, rq_access_errors),
            _ => {}
        }
    }
}
