//! The send side of a QP: which request goes next, and what is still unanswered.

mod acknowledgements;
mod buffer_check;
mod bursts;
mod credits;
mod errors;
mod frames;
mod packets;

use std::collections::VecDeque;
use std::time::Duration;

use ib_protocol::diagnosis::Answered;
use ib_protocol::packet::DcEth;
use ib_protocol::{Diagnosis, Packet, Psn, Time, bail};

use self::acknowledgements::RnrWait;
use self::buffer_check::BufferCheck;
use self::credits::Allowance;
pub(crate) use self::credits::Credits;
use crate::common::Common;
use crate::{
    Adapter, Event, Opcode, Operands, PageFault, QpAttributes, QpState, SendRequest, Service,
    Status, Target, WorkCompletion, WorkError,
};

/// The maximum number of WQEs started but not completed. It covers the largest read depth.
const MAX_IN_FLIGHT_WQES: usize = 128;
/// Unacknowledged packets of sends and writes. It is more than the longest gap between ACKs.
const PACKET_WINDOW: u32 = 1024;

/// A WQE that has been started and not yet completed.
#[derive(Clone, Copy)]
struct InFlight {
    index: u32,
    first_psn: Psn,
    /// For a read, those of the response.
    packets: u32,
    length: u32,
    opcode: Opcode,
    signaled: bool,
    silent_when_flushed: bool,
}

impl InFlight {
    fn end_psn(&self) -> Psn {
        self.first_psn.plus(self.packets)
    }
}

#[derive(Clone, Copy, Default)]
pub(crate) enum Wait {
    #[default]
    None,
    ForAck(Time),
    /// The responder was not ready, and nothing is sent until then.
    ForReceiver(Time),
    /// Nothing is sent until then, so that a program has time to spoil a buffer that is checked.
    ForCheck(Time),
}

/// Why no packet was made.
pub(crate) enum SendError {
    /// The oldest request has failed.
    Work(WorkError),
    /// The send queue cannot be read.
    Queue(Box<Diagnosis>),
}

impl From<WorkError> for SendError {
    fn from(error: WorkError) -> Self {
        Self::Work(error)
    }
}

#[derive(Default)]
pub(crate) struct Requester {
    /// Set by a doorbell, until the queue is found empty.
    pub doorbell_pending: bool,
    /// The next WQE to start.
    pub next_index: u32,
    /// The WQE being sent.
    pub request: SendRequest,
    /// The read or atomic being answered. Many QPs never have one.
    answered: Option<Box<SendRequest>>,
    /// What the packets of a DC initiator carry, while it is turned to one target.
    connection: Option<Box<DcEth>>,
    in_flight: VecDeque<InFlight>,
    /// The index in `in_flight` of the WQE that `send_psn` belongs to; its length if none.
    cursor: usize,
    /// Reads and atomics in flight.
    fetches: u32,

    /// The oldest PSN with no answer.
    pub unacked: Psn,
    /// The next PSN to send. A retry moves it back.
    send_psn: Psn,
    /// Just past the last packet that asked for an answer.
    awaited_end: Psn,
    /// Just past the furthest packet ever sent.
    pub sent_end: Psn,

    pub credits: Credits,
    pub wait: Wait,
    pub retries_used: u8,
    pub rnr_retries_used: u8,
    rnr_wait: Option<Box<RnrWait>>,
    /// A retry is under way, so more signs of the same loss call for no other.
    recovering: bool,
    /// Nothing can be sent until an answer or a page comes, or the state changes.
    pub stalled: bool,
    pub report_drained: bool,
    /// Only a card that checks send buffers has it.
    buffer_check: Option<Box<BufferCheck>>,
}

impl Requester {
    pub fn start_at(&mut self, psn: Psn) {
        (self.unacked, self.send_psn, self.awaited_end, self.sent_end) = (psn, psn, psn, psn);
    }

    /// How many WQEs are in flight, and the index of the oldest that has not completed.
    pub fn outstanding(&self) -> (usize, u32) {
        (self.in_flight.len(), self.in_flight.front().map_or(self.next_index, |work| work.index))
    }

    pub fn deadline(&self) -> Option<Time> {
        match self.wait {
            Wait::None => None,
            Wait::ForAck(at) | Wait::ForReceiver(at) | Wait::ForCheck(at) => Some(at),
        }
    }

    pub fn can_send(&self, state: QpState) -> bool {
        let resending = self.cursor < self.in_flight.len();
        (resending || self.doorbell_pending)
            && (state == QpState::Rts || (state == QpState::SqDraining && resending))
            && !self.stalled
            && !matches!(self.wait, Wait::ForReceiver(_) | Wait::ForCheck(_))
    }

    /// Returns the next packet, and whether it must loop back.
    pub fn poll_transmit<A: Adapter>(
        &mut self,
        qp: &mut Common<A>,
        card: &mut A,
    ) -> Result<Option<(Packet, bool)>, SendError> {
        match self.next_packet(qp, card) {
            Err(SendError::Work(error)) => Ok(self.put_off(qp, card, error).map(|()| None)?),
            outcome => outcome,
        }
    }

    /// Completions keep their order, so an error is met again once its WQE is the oldest. If it is
    /// then a missing page, the queue stalls.
    #[cold]
    fn put_off<A: Adapter>(
        &mut self,
        qp: &Common<A>,
        card: &mut A,
        error: WorkError,
    ) -> Result<(), WorkError> {
        let outcome = match self.in_flight.front() {
            _ if self.cursor != 0 => Ok(()),
            Some(&InFlight { index, packets: 1.., .. }) => {
                qp.page_in(card, error, PageFault::Send { index, fetches: false })
            }
            _ => Err(error),
        };
        self.stalled = outcome.is_ok();
        outcome
    }

    fn next_packet<A: Adapter>(
        &mut self,
        qp: &mut Common<A>,
        card: &mut A,
    ) -> Result<Option<(Packet, bool)>, SendError> {
        if self.cursor == self.in_flight.len() && !self.start_next_wqe(qp, card)? {
            return Ok(None);
        }
        let (work, psn) = (self.in_flight[self.cursor], self.send_psn);
        if qp.is_reliable() && !work.opcode.fetches() && self.window_left() == 0 {
            self.stalled = true;
            return Ok(None);
        }
        reload(&mut self.request, qp, card, &work)?;
        let number = psn.since(work.first_psn);
        let last = work.opcode.fetches() || number + 1 == work.packets;
        let mut wants_ack = qp.is_reliable() && (last || (number + 1) & (qp.ack_interval - 1) == 0);
        if let Credits(Some(credits)) = self.credits {
            match self.allowance(credits, &work, number) {
                Allowance::Free => {}
                Allowance::Probe => wants_ack = true,
                Allowance::Wait => {
                    self.stalled = true;
                    return Ok(None);
                }
            }
        }
        let packet = match &self.request.operands {
            Operands::Datagram(to) => {
                packets::datagram(&self.request, qp, card, (&work, number), to)
            }
            Operands::Frame(options) => {
                frames::frame(&self.request, qp, card, (&work, number), options)
            }
            &Operands::Prebuilt { keeps_slid, uses_vl15 } => {
                packets::prebuilt(&self.request, qp, card, keeps_slid, uses_vl15)
            }
            _ => {
                if let Some(header) = &mut self.connection {
                    header.set_first_psn(self.in_flight[0].first_psn);
                }
                let extras = (wants_ack, self.connection.as_deref());
                packets::connected(&self.request, qp, card, (&work, number), extras)
            }
        }?;
        let (end, force_loopback) =
            (if last { work.end_psn() } else { psn.plus(1) }, self.request.force_loopback);
        self.note_sent(end);
        self.cursor += usize::from(last);
        if wants_ack {
            self.awaited_end = end;
            if matches!(self.wait, Wait::None) {
                self.wait = ack_wait(qp, card.now());
            }
        } else if last {
            self.unacked = end;
            self.complete_oldest(qp, card);
        }
        // Looking now saves a turn that would only find the queue empty.
        if self.doorbell_pending && self.cursor == self.in_flight.len() {
            self.doorbell_pending = card.has_send(&qp.queues, self.next_index);
        }
        Ok(Some((packet, force_loopback)))
    }

    fn window_left(&self) -> u32 {
        PACKET_WINDOW.saturating_sub(self.send_psn.since(self.unacked))
    }

    fn note_sent(&mut self, end: Psn) {
        self.send_psn = end;
        if self.sent_end.is_before(end) {
            self.sent_end = end;
        }
    }

    /// Returns whether a new WQE is now in flight.
    fn start_next_wqe<A: Adapter>(
        &mut self,
        qp: &mut Common<A>,
        card: &mut A,
    ) -> Result<bool, SendError> {
        let (index, request) = (self.next_index, &mut self.request);
        let fetched = card.fetch_send(&qp.queues, index, request);
        if !matches!(fetched, Ok(true)) {
            self.doorbell_pending = false;
            return fetched.map_err(SendError::Queue);
        }
        request.index = None;
        card.decode_send(&qp.queues, request)?;
        request.index = Some(index);

        let (opcode, length) = (request.opcode, request.length());
        let is_local = matches!(opcode, Opcode::Local(_));
        let packets = match &request.operands {
            _ if is_local => 0,
            Operands::Datagram(to) => packets::datagram_count(qp, opcode, length, to)?,
            Operands::Frame(options) => frames::count(opcode, length, options)?,
            Operands::Prebuilt { .. } => 1,
            _ => qp.packets_for(length),
        };
        let SendRequest { signaled, silent_when_flushed, .. } = *request;
        let first_psn = self.send_psn;
        let work =
            InFlight { index, first_psn, packets, length, opcode, signaled, silent_when_flushed };
        let turns = qp.service == Service::Dci && !is_local && !self.faces_target(qp);
        if !self.in_flight.is_empty() && (is_local || turns || self.must_wait(qp, &work)) {
            self.stalled = true;
            return Ok(false);
        } else if turns {
            self.turn_to_target(qp, card.now());
        }
        self.next_index = index.wrapping_add(self.request.places);
        self.fetches += u32::from(opcode.fetches());
        self.in_flight.push_back(work);
        if is_local {
            card.run_local(&qp.queues, &self.request).answer(Status::Bind)?;
            self.complete_oldest(qp, card);
        }
        Ok(!is_local)
    }

    /// Whether a DC initiator is connected to the target of the request in hand.
    fn faces_target(&self, qp: &QpAttributes) -> bool {
        let (route, number) = (qp.path.route, qp.remote_qpn);
        let current = self.connection.as_ref().map(|it| Target { route, number, key: it.key() });
        current.as_ref() == self.request.target.as_deref()
    }

    /// Connections are numbered by the time, so that they grow across resets too.
    fn turn_to_target<A: Adapter>(&mut self, qp: &mut Common<A>, now: Time) {
        let Target { route, number, key } =
            self.request.target.as_deref().copied().unwrap_or_default();
        (qp.attributes.path.route, qp.attributes.remote_qpn) = (route, number);
        let header = self.connection.get_or_insert_default();
        let connection = now.as_nanos().max(header.connection() + 1);
        **header = header.with_key(key).with_connection(connection).with_source_qp(qp.qpn);
    }

    fn must_wait(&self, qp: &QpAttributes, work: &InFlight) -> bool {
        self.request.strong_order
            || (self.request.fence && self.fetches > 0)
            || (work.opcode.fetches() && self.fetches >= qp.requester_reads.into())
            || self.in_flight.len() >= MAX_IN_FLIGHT_WQES
            || work.first_psn.since(self.unacked) + work.packets >= Psn::WINDOW
    }

    fn retire_oldest(&mut self) -> Option<InFlight> {
        let work = self.in_flight.pop_front()?;
        self.cursor = self.cursor.saturating_sub(1);
        self.fetches -= u32::from(work.opcode.fetches());
        Some(work)
    }

    fn complete_oldest<A: Adapter>(&mut self, qp: &mut Common<A>, card: &mut A) {
        if self.buffer_check.is_some() {
            self.compare_buffers(qp, card);
        }
        if let Some(InFlight { index, opcode, length, signaled: true, .. }) = self.retire_oldest() {
            qp.complete(card, &WorkCompletion::Sent { index, opcode, length });
        }
        self.finish_draining(qp, card);
    }

    pub fn finish_draining<A: Adapter>(&self, qp: &mut Common<A>, card: &mut A) {
        if qp.state == QpState::SqDraining && self.in_flight.is_empty() {
            qp.attributes.state = QpState::SqDrained;
            if self.report_drained {
                card.raise(&mut qp.queues, Event::SqDrained);
            }
        }
    }
}

impl SendRequest {
    fn length(&self) -> u32 {
        u32::try_from(self.data.total()).unwrap_or(u32::MAX)
    }
}

fn ack_wait(qp: &QpAttributes, now: Time) -> Wait {
    match qp.path.ack_timeout {
        0 => Wait::None,
        exponent => Wait::ForAck(now + Duration::from_nanos(4096 << exponent)),
    }
}

/// Makes `request` hold `work`'s WQE. Like the hardware, the card goes back to the ring for it.
fn reload<A: Adapter>(
    request: &mut SendRequest,
    qp: &Common<A>,
    card: &A,
    work: &InFlight,
) -> Result<(), WorkError> {
    if request.index == Some(work.index) { Ok(()) } else { fetch_again(request, qp, card, work) }
}

#[inline(never)]
fn fetch_again<A: Adapter>(
    request: &mut SendRequest,
    qp: &Common<A>,
    card: &A,
    work: &InFlight,
) -> Result<(), WorkError> {
    request.index = None;
    let is_there =
        card.fetch_send(&qp.queues, work.index, request).answer(Status::LocalQpOperation)?;
    if is_there {
        card.decode_send(&qp.queues, request)?;
    }
    if !is_there || request.opcode != work.opcode || request.length() != work.length {
        bail!(MALFORMED_WQE, "the WQE was overwritten before it completed");
    }
    request.index = Some(work.index);
    Ok(())
}
