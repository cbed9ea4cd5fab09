//! The send side of a QP: which WQE goes next, and what is still unanswered.

use std::collections::VecDeque;
use std::time::Duration;

use ib_protocol::diagnosis::Answered;
use ib_protocol::fail;
use ib_protocol::packet::Transport;
use ib_protocol::{Psn, Time};

use super::qp::{Outgoing, Qp};
use super::stream::Next;
use crate::abi::context::{QpContext, QpState, Service};
use crate::abi::entry::{Cqe, Event, Syndrome};
use crate::abi::wqe::{Bind, Control, FastRegistration, LocalInvalidate, SendOpcode};
use crate::hca::Hca;
use crate::memory::Ring;
use crate::queue::SendWqe;
use crate::transport::WorkError;

/// As many as may be reads.
const MAX_IN_FLIGHT: usize = 128;
/// Unacknowledged packets of sends and writes. It is more than the longest gap between ACKs.
const PACKET_WINDOW: u32 = 1024;

/// A WQE that has been started and not yet completed.
#[derive(Clone, Copy)]
pub(super) struct InFlight {
    pub counter: u32,
    pub first_psn: Psn,
    /// For a read, those of the response.
    pub packets: u32,
    pub length: u32,
    pub opcode: SendOpcode,
    pub signaled: bool,
    pub silent_when_flushed: bool,
}

impl InFlight {
    #[inline]
    pub fn end_psn(&self) -> Psn {
        self.first_psn.plus(self.packets)
    }
}

#[derive(Clone, Copy, Default)]
pub(super) enum Wait {
    #[default]
    None,
    ForAck(Time),
    /// The responder was not ready, and nothing is sent until then.
    ForReceiver(Time),
}

impl Wait {
    #[inline]
    pub fn deadline(self) -> Option<Time> {
        match self {
            Self::None => None,
            Self::ForAck(at) | Self::ForReceiver(at) => Some(at),
        }
    }
}

#[derive(Default)]
pub(super) struct Requester {
    pub ring: Ring,
    /// Set by a doorbell, until the ring is found empty.
    pub rung: bool,
    /// The next WQE to start.
    pub next_counter: u32,
    /// The WQE being sent.
    pub wqe: SendWqe,
    /// The read or atomic being answered.
    pub answered_wqe: SendWqe,
    pub in_flight: VecDeque<InFlight>,
    /// The index in `in_flight` of the WQE that `send_psn` belongs to; its length if none.
    pub cursor: usize,
    /// Reads and atomics in flight.
    pub fetches: u32,

    /// The oldest PSN with no answer.
    pub unacked: Psn,
    /// The next PSN to send. A retry moves it back.
    pub send_psn: Psn,
    /// Just past the last packet that asked for an answer.
    pub awaited_end: Psn,
    /// Just past the furthest packet ever sent.
    pub sent_end: Psn,

    pub wait: Wait,
    pub retries_used: u8,
    pub rnr_retries_used: u8,
    /// A retry is under way, so more signs of the same loss call for no other.
    pub recovering: bool,
    /// Nothing can be sent until an answer comes or the state changes.
    pub stalled: bool,
    pub report_drained: bool,
}

impl Requester {
    pub fn start_at(&mut self, psn: Psn) {
        (self.unacked, self.send_psn, self.awaited_end, self.sent_end) = (psn, psn, psn, psn);
    }

    #[expect(clippy::cast_possible_truncation, reason = "the context keeps the low 16 bits")]
    pub fn show_in(&self, context: QpContext) -> QpContext {
        context
            .with_send_psn(self.sent_end)
            .with_last_acked_psn(self.unacked.previous())
            .with_sq_counter(self.next_counter as u16)
    }
}

impl Qp {
    #[inline]
    pub fn take_doorbell(&mut self, hca: &mut Hca) {
        self.requester.rung = self.has_queues;
        if matches!(self.state(), QpState::ERROR | QpState::SQ_ERROR) {
            self.flush_sends(hca);
        }
    }

    #[inline(always)]
    pub fn can_request(&self) -> bool {
        let requester = &self.requester;
        let resending = requester.cursor < requester.in_flight.len();
        (resending || requester.rung)
            && match self.state() {
                QpState::RTS => true,
                QpState::SQ_DRAINING => resending,
                _ => false,
            }
            && !requester.stalled
            && !matches!(requester.wait, Wait::ForReceiver(_))
    }

    #[inline]
    pub fn next_request(&mut self, hca: &mut Hca) -> Option<Outgoing> {
        if !self.can_request() {
            return None;
        }
        self.try_next_request(hca).unwrap_or_else(|error| {
            self.fail_request(hca, error);
            None
        })
    }

    /// Completions keep their order, so the error is met again once its WQE is the oldest.
    #[cold]
    fn fail_request(&mut self, hca: &mut Hca, error: WorkError) {
        if self.requester.cursor == 0 {
            self.fail_oldest(hca, error);
        } else {
            self.requester.stalled = true;
        }
    }

    /// After a middle packet: the next turn's payload, if that is another that wants no ACK.
    #[inline]
    pub fn continue_request(&mut self, hca: &mut Hca, payload: &mut [u8]) -> Next {
        let Requester { in_flight, cursor, send_psn: psn, .. } = &self.requester;
        let (Some(work), psn) = (in_flight.get(*cursor), *psn) else { return Next::Other };
        let index = psn.since(work.first_psn);
        if index == 0
            || index + 1 == work.packets
            || self.transport() == Transport::UD
            || self.responder.replies.any()
            || (self.is_reliable() && (self.is_ack_point(index) || self.is_window_full()))
        {
            return Next::Other;
        }
        if let Err(error) = self.gather(hca, index * self.mtu(), payload) {
            self.fail_request(hca, error);
            return Next::Failed;
        }
        self.note_sent(hca, psn.plus(1), false, false);
        Next::Middle
    }

    #[inline]
    fn is_window_full(&self) -> bool {
        self.requester.send_psn.since(self.requester.unacked) >= PACKET_WINDOW
    }

    #[inline]
    fn try_next_request(&mut self, hca: &mut Hca) -> Result<Option<Outgoing>, WorkError> {
        if self.requester.cursor == self.requester.in_flight.len() && !self.start_next_wqe(hca)? {
            return Ok(None);
        }
        let requester = &mut self.requester;
        let work = requester.in_flight[requester.cursor];
        let psn = requester.send_psn;
        if self.is_reliable() && !work.opcode.fetches() && self.is_window_full() {
            self.requester.stalled = true;
            return Ok(None);
        }
        let Requester { wqe, ring, .. } = &mut self.requester;
        reload(wqe, ring, hca, &self.context, &work)?;

        let index = psn.since(work.first_psn);
        let last = work.opcode.fetches() || index + 1 == work.packets;
        let wants_ack = self.is_reliable() && (last || self.is_ack_point(index));
        let (packet, force_loopback) = match self.context.service() {
            Service::UD => self.datagram_packet(hca, &work, index)?,
            Service::MLX => self.prebuilt_packet(hca, &work)?,
            _ => self.connected_packet(hca, &work, index, wants_ack)?,
        };
        let outgoing = self.outgoing(hca, packet, force_loopback);
        self.note_sent(hca, if last { work.end_psn() } else { psn.plus(1) }, last, wants_ack);
        Ok(Some(outgoing))
    }

    fn is_ack_point(&self, index: u32) -> bool {
        (index + 1).is_multiple_of(1 << self.context.log_ack_interval().min(8))
    }

    #[inline]
    fn note_sent(&mut self, hca: &mut Hca, end: Psn, ends_wqe: bool, wants_ack: bool) {
        let requester = &mut self.requester;
        requester.send_psn = end;
        requester.cursor += usize::from(ends_wqe);
        if requester.sent_end.is_before(end) {
            requester.sent_end = end;
        }
        if wants_ack {
            requester.awaited_end = end;
            if matches!(requester.wait, Wait::None) {
                self.requester.wait = self.ack_wait(hca.now);
            }
        } else if ends_wqe {
            requester.unacked = end;
            self.complete_oldest(hca);
        }
    }

    #[inline]
    pub fn ack_wait(&self, now: Time) -> Wait {
        match self.context.path().ack_timeout() {
            0 => Wait::None,
            exponent => Wait::ForAck(now + Duration::from_nanos(4096 << exponent)),
        }
    }

    /// Returns whether a new WQE is now in flight.
    #[inline]
    fn start_next_wqe(&mut self, hca: &mut Hca) -> Result<bool, WorkError> {
        let requester = &mut self.requester;
        let counter = requester.next_counter;
        match requester.wqe.fetch(&requester.ring, &hca.memory, counter) {
            Ok(true) => {}
            Ok(false) => {
                requester.rung = false;
                return Ok(false);
            }
            Err(diagnosis) => {
                requester.rung = false;
                self.fail_qp(hca, Event::QP_CATASTROPHIC, diagnosis);
                return Ok(false);
            }
        }
        let wqe = &mut requester.wqe;
        let decoded = wqe.decode(counter, &self.context, &hca.profile);
        tracing::trace!(qpn = %self.context.qpn(), counter, "{}", wqe.describe(self.context.service()));
        decoded?;

        let work = InFlight {
            counter,
            first_psn: self.requester.send_psn,
            packets: self.packets_of_new_wqe()?,
            length: self.requester.wqe.length,
            opcode: self.requester.wqe.opcode(),
            signaled: self.requester.wqe.control.completion() == Control::SIGNALED,
            silent_when_flushed: self.requester.wqe.control.no_error_completion(),
        };
        if self.must_wait(&work) {
            self.requester.stalled = true;
            return Ok(false);
        }
        let requester = &mut self.requester;
        requester.next_counter = counter.wrapping_add(requester.wqe.places(&requester.ring));
        requester.fetches += u32::from(work.opcode.fetches());
        requester.in_flight.push_back(work);
        if work.opcode.is_local() {
            self.change_keys(hca)?;
            self.complete_oldest(hca);
        }
        Ok(!work.opcode.is_local())
    }

    #[inline]
    fn packets_of_new_wqe(&self) -> Result<u32, WorkError> {
        let wqe = &self.requester.wqe;
        match self.context.service() {
            _ if wqe.opcode().is_local() => Ok(0),
            Service::UD => self.datagrams_of(wqe),
            Service::MLX => Ok(1),
            _ => Ok(self.packets_for(wqe.length)),
        }
    }

    #[inline]
    fn must_wait(&self, work: &InFlight) -> bool {
        let Requester { in_flight, fetches, wqe, unacked, .. } = &self.requester;
        !in_flight.is_empty()
            && (work.opcode.is_local()
                || wqe.control.strong_order()
                || (wqe.control.fence() && *fetches > 0)
                || (work.opcode.fetches() && *fetches >= 1 << self.context.log_requester_reads())
                || in_flight.len() >= MAX_IN_FLIGHT
                || work.first_psn.since(*unacked) + work.packets >= Psn::WINDOW)
    }

    #[inline(never)]
    fn change_keys(&mut self, hca: &mut Hca) -> Result<(), WorkError> {
        let (wqe, who) = (&self.requester.wqe, self.principal(self.context.pd()));
        match wqe.opcode() {
            SendOpcode::BIND => {
                hca.memory.bind_window(&wqe.second::<Bind>(), who, &hca.profile.limits)
            }
            SendOpcode::FAST_REGISTER => hca.memory.fast_register(
                &wqe.second::<FastRegistration>(),
                who,
                &hca.profile.limits,
            ),
            SendOpcode::LOCAL_INVALIDATE => {
                hca.memory.invalidate(wqe.second::<LocalInvalidate>().key(), who, false)
            }
            _ => Ok(()),
        }
        .answer(Syndrome::BIND)
    }

    #[inline]
    pub fn retire_oldest(&mut self) -> Option<InFlight> {
        let requester = &mut self.requester;
        let work = requester.in_flight.pop_front()?;
        requester.cursor = requester.cursor.saturating_sub(1);
        requester.fetches -= u32::from(work.opcode.fetches());
        Some(work)
    }

    #[inline(always)]
    pub fn complete_oldest(&mut self, hca: &mut Hca) {
        if let Some(work) = self.retire_oldest().filter(|work| work.signaled) {
            let cqe = send_cqe(work.counter).with_opcode(work.opcode.0).with_length(work.length);
            self.post(hca, self.context.send_cq(), cqe, false);
        }
        self.finish_draining(hca);
    }

    #[inline]
    pub fn finish_draining(&mut self, hca: &mut Hca) {
        if self.state() == QpState::SQ_DRAINING && self.requester.in_flight.is_empty() {
            self.context.set_state(QpState::SQ_DRAINED);
            if self.requester.report_drained {
                self.raise(hca, Event::SQ_DRAINED);
            }
        }
    }
}

#[inline]
#[expect(clippy::cast_possible_truncation, reason = "a CQE has the low 16 bits")]
pub(super) fn send_cqe(counter: u32) -> Cqe {
    Cqe::default().with_is_send(true).with_wqe_counter(counter as u16)
}

/// Makes `wqe` hold `work`'s WQE. Like the hardware, the card goes back to the ring for it.
#[inline(always)]
pub(super) fn reload(
    wqe: &mut SendWqe,
    ring: &Ring,
    hca: &Hca,
    context: &QpContext,
    work: &InFlight,
) -> Result<(), WorkError> {
    if wqe.counter == Some(work.counter) {
        return Ok(());
    }
    fetch_again(wqe, ring, hca, context, work)
}

#[inline(never)]
fn fetch_again(
    wqe: &mut SendWqe,
    ring: &Ring,
    hca: &Hca,
    context: &QpContext,
    work: &InFlight,
) -> Result<(), WorkError> {
    let present =
        wqe.fetch(ring, &hca.memory, work.counter).answer(Syndrome::LOCAL_QP_OPERATION)?;
    if present {
        wqe.decode(work.counter, context, &hca.profile)?;
    }
    if !present || wqe.opcode() != work.opcode || wqe.length != work.length {
        wqe.counter = None;
        fail!(
            Syndrome::LOCAL_QP_OPERATION,
            MALFORMED_WQE,
            "the WQE was overwritten before it completed"
        );
    }
    Ok(())
}
