//! What a requester does with responses, and with their absence (IBA 9.7).

use std::time::Duration;

use ib_protocol::diagnosis::Answered;
use ib_protocol::packet::{AckKind, NakCode, Operation, View};
use ib_protocol::{Psn, Time, diagnosis, fail};

use super::{Credits, InFlight, Requester, Wait, ack_wait, reload};
use crate::common::Common;
use crate::transfer::operand_bytes;
use crate::{
    Access, Adapter, Counter, Migration, Opcode, Operands, PageFault, QpAttributes, Status,
    WorkError,
};

/// An RNR retry count that never runs out.
const FOREVER: u8 = 7;

/// A receiver that is later than this is reported. On a busy host, a guest can be a second or two late.
const PATIENCE: Duration = Duration::from_secs(5);

/// How long one packet has been meeting RNR NAKs.
pub(super) struct RnrWait {
    /// The packet's WQE and PSN.
    packet: (u32, Psn),
    since: Time,
    report_after: Duration,
}

/// An error is that of the oldest request.
type Outcome = Result<(), WorkError>;

/// The wait that an RNR NAK asks for: 10 µs, then steps that double at every second code.
fn rnr_delay(code: u8) -> Duration {
    let tens_of_micros = match code {
        0 => 1 << 16,
        1 => 1,
        _ => (2 + u64::from(code % 2)) << (code / 2 - 1),
    };
    Duration::from_micros(10 * tens_of_micros)
}

fn peer(qp: &QpAttributes) -> String {
    format!("QP {} at {}", qp.remote_qpn.in_full(), qp.path.route.destination())
}

impl Requester {
    pub fn handle_response<A: Adapter>(
        &mut self,
        qp: &mut Common<A>,
        card: &mut A,
        view: &View<'_>,
    ) -> Outcome {
        let (psn, is_ack) = (view.bth.psn(), view.bth.operation() == Operation::ACKNOWLEDGE);
        // Anything else answers a duplicate, or is a ghost.
        if psn.since(self.unacked) >= self.sent_end.since(self.unacked) || !qp.is_reliable() {
            return Ok(());
        }
        let is_positive_ack = is_ack && view.aeth.kind() == AckKind::ACK;
        if self.credits.0.is_some() && is_positive_ack {
            self.credits = Credits::of_code(view.aeth.value());
        }
        // Every response vouches for all that came before it, which exposes lost read responses.
        if !self.acknowledge_until(qp, card, psn.plus(is_positive_ack.into())) {
            return self.retry_for_gap(qp, card);
        }
        let Some(&work) = self.in_flight.front().filter(|_| !is_positive_ack) else {
            return Ok(());
        };
        if !is_ack {
            return self.take_fetched_data(qp, card, &work, view);
        }
        match (view.aeth.kind(), NakCode(view.aeth.value())) {
            (AckKind::RNR_NAK, _) => self.wait_for_receiver(qp, card, &work, view.aeth.value()),
            (AckKind::NAK, NakCode::SEQUENCE_ERROR) => self.retry_for_gap(qp, card),
            (AckKind::NAK, code) => self.refused(qp, card, &work, code),
            (kind, _) => {
                fail!(Status::BadResponse, BAD_RESPONSE, "{kind} is not a kind of acknowledgement")
            }
        }
    }

    /// Completes the sends and writes before `psn`. False if a read or atomic stands in the way.
    fn acknowledge_until<A: Adapter>(
        &mut self,
        qp: &mut Common<A>,
        card: &mut A,
        psn: Psn,
    ) -> bool {
        while self.unacked != psn {
            match self.in_flight.front() {
                Some(work) if !work.opcode.fetches() => {
                    let packets = psn.since(self.unacked).min(work.end_psn().since(self.unacked));
                    self.advance(qp, card, packets);
                }
                _ => return false,
            }
        }
        true
    }

    /// Counts `packets` of the oldest WQE as answered.
    #[inline(always)]
    pub(super) fn advance<A: Adapter>(&mut self, qp: &mut Common<A>, card: &mut A, packets: u32) {
        let unacked = self.unacked.plus(packets);
        if self.send_psn.since(self.unacked) < packets {
            self.send_psn = unacked;
        }
        self.unacked = unacked;
        (self.retries_used, self.rnr_retries_used) = (0, 0);
        (self.recovering, self.stalled) = (false, false);
        if unacked.is_before(self.awaited_end) {
            self.wait = ack_wait(qp, card.now());
        } else {
            (self.awaited_end, self.wait) = (unacked, Wait::None);
        }
        if self.in_flight.front().is_some_and(|work| work.end_psn() == unacked) {
            self.complete_oldest(qp, card);
        }
    }

    #[inline(never)]
    fn take_fetched_data<A: Adapter>(
        &mut self,
        qp: &mut Common<A>,
        card: &mut A,
        work: &InFlight,
        view: &View<'_>,
    ) -> Outcome {
        let (operation, opcode) = (view.bth.operation(), work.opcode);
        let number = view.bth.psn().since(work.first_psn);
        let offset = number * qp.mtu;
        let original = operand_bytes(card, view.atomic_ack.original());
        let data = match operation {
            Operation::ATOMIC_ACKNOWLEDGE if opcode.is_atomic() => &original,
            _ if operation.is_read_response() && opcode == Opcode::Read => view.payload,
            _ => {
                fail!(Status::BadResponse, BAD_RESPONSE, "a {opcode} was answered with {operation}")
            }
        };
        let expected = (work.length - offset).min(qp.mtu) as usize;
        if data.len() != expected || operation.has_more() == (number + 1 == work.packets) {
            fail!(
                Status::BadResponse,
                BAD_RESPONSE,
                "packet {} of {} should bring {expected} bytes, but is a {operation} with {}: do the path MTUs differ?",
                number + 1,
                work.packets,
                data.len()
            );
        }
        let request = self.answered.get_or_insert_default();
        reload(request, qp, card, work)?;
        let placed = request.data.scatter(card, (qp.owner(qp.pd), Access::Fetch), offset, data);
        if let Err(error) = placed.answer(Status::LocalProtection) {
            qp.page_in(card, error, PageFault::Send { index: work.index, fetches: true })?;
            // The response is dropped, and asked for again when its pages are there.
            self.rewind();
            self.stalled = true;
            return Ok(());
        }
        // What waits behind a read is looked at again when the read ends, not at every packet.
        let stays_stalled = self.stalled && operation.has_more();
        self.advance(qp, card, 1);
        self.stalled |= stays_stalled;
        Ok(())
    }

    #[cold]
    fn refused<A: Adapter>(
        &mut self,
        qp: &Common<A>,
        card: &A,
        work: &InFlight,
        code: NakCode,
    ) -> Outcome {
        let (status, cause) = match code {
            NakCode::INVALID_REQUEST => (Status::RemoteInvalidRequest, "as an invalid request"),
            NakCode::REMOTE_ACCESS_ERROR => (Status::RemoteAccess, "for its key, bounds or rights"),
            NakCode::REMOTE_OPERATION_ERROR => {
                (Status::RemoteOperation, "for a fault on its own side")
            }
            _ => {
                fail!(Status::BadResponse, BAD_RESPONSE, "{code} is not a NAK code of this service")
            }
        };
        let request = self.answered.get_or_insert_default();
        let at = |address: u64, rkey: u32| format!(" at {address:#x} with rkey {rkey:#x}");
        let target = match reload(request, qp, card, work).map(|()| &request.operands) {
            Ok(&Operands::Rdma { address, rkey }) => at(address, rkey),
            Ok(Operands::Atomic(header, _)) => at(header.address(), header.rkey()),
            _ => String::new(),
        };
        let (peer, InFlight { opcode, length, .. }) = (peer(qp), work);
        fail!(
            status,
            REFUSED_BY_PEER,
            "{peer} refused a {opcode} of {length} bytes{target} {cause}"
        )
    }

    #[cold]
    fn wait_for_receiver<A: Adapter>(
        &mut self,
        qp: &Common<A>,
        card: &mut A,
        work: &InFlight,
        timer: u8,
    ) -> Outcome {
        if matches!(self.wait, Wait::ForReceiver(_)) {
            return Ok(());
        }
        card.count(&qp.queues, qp.path.port, Counter::SqRnrNak);
        let allowed = qp.rnr_retries;
        if allowed != FOREVER {
            if self.rnr_retries_used >= allowed {
                fail!(
                    Status::RnrRetriesExceeded,
                    RNR_EXHAUSTED,
                    "{} had no receive posted, nor after {allowed} retries",
                    peer(qp)
                );
            }
            self.rnr_retries_used += 1;
        } else {
            self.report_long_wait(qp, card, work);
        }
        // The peer is alive, so lost packets start their count again.
        self.retries_used = 0;
        self.credits.0 = self.credits.0.map(|_| 0);
        self.rewind();
        self.wait = Wait::ForReceiver(card.now() + rnr_delay(timer));
        Ok(())
    }

    /// With endless retries nothing fails, so only this tells of a receive that never comes.
    fn report_long_wait<A: Adapter>(&mut self, qp: &Common<A>, card: &mut A, work: &InFlight) {
        let (packet, now) = ((work.index, self.unacked), card.now());
        let new = || RnrWait { packet, since: now, report_after: PATIENCE };
        let wait = self.rnr_wait.get_or_insert_with(|| Box::new(new()));
        if wait.packet != packet {
            **wait = new();
        }
        let waited = now - wait.since;
        if waited >= wait.report_after {
            wait.report_after = waited * 4;
            let InFlight { index, opcode, length, .. } = work;
            let mut diagnosis = diagnosis!(
                RECEIVE_MISSING,
                "send WQE {index}, a {opcode} of {length} bytes, has waited {} s for {} to post a receive, and with rnr_retry 7 it never gives up",
                waited.as_secs(),
                peer(qp)
            );
            diagnosis.peer = qp.peer();
            qp.report(card, diagnosis);
        }
    }

    #[cold]
    fn retry_for_gap<A: Adapter>(&mut self, qp: &mut Common<A>, card: &mut A) -> Outcome {
        if self.recovering {
            return Ok(());
        }
        card.count(&qp.queues, qp.path.port, Counter::SqOutOfSequence);
        self.retry(qp, card)
    }

    /// Call once the deadline has come.
    pub fn handle_timeout<A: Adapter>(&mut self, qp: &mut Common<A>, card: &mut A) -> Outcome {
        if let Wait::ForAck(_) = std::mem::take(&mut self.wait) {
            card.count(&qp.queues, qp.path.port, Counter::SqTimeout);
            return self.retry(qp, card);
        }
        self.recovering = false;
        Ok(())
    }

    fn retry<A: Adapter>(&mut self, qp: &mut Common<A>, card: &mut A) -> Outcome {
        let (allowed, psn) = (qp.retries, self.unacked);
        if self.retries_used < allowed {
            self.retries_used += 1;
        } else if qp.migration == Migration::Armed {
            qp.migrate(card, "the retries on the primary path ran out");
            self.retries_used = 0;
        } else {
            fail!(
                Status::RetriesExceeded,
                RETRIES_EXHAUSTED,
                "{} did not acknowledge PSN {psn}, nor after {allowed} retries",
                peer(qp)
            );
        }
        self.rewind();
        // A lane that never opens must use the retries up too.
        if card.pacing().is_some() {
            self.wait = ack_wait(qp, card.now());
        }
        Ok(())
    }

    /// Goes back to the oldest packet that has no answer.
    fn rewind(&mut self) {
        (self.send_psn, self.awaited_end) = (self.unacked, self.unacked);
        (self.cursor, self.wait) = (0, Wait::None);
        (self.recovering, self.stalled) = (true, false);
    }
}

#[test]
fn rnr_delays_follow_the_specification() {
    let micros = [0, 1, 2, 3, 4, 5, 12, 13, 30, 31].map(|code| rnr_delay(code).as_micros());
    assert_eq!(micros, [655_360, 10, 20, 30, 40, 60, 640, 960, 327_680, 491_520]);
}
