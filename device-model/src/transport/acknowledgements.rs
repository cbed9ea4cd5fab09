//! What a requester does with responses, and with their absence (IBA 9.7).

use std::time::Duration;

use ib_protocol::Psn;
use ib_protocol::diagnosis::Answered;
use ib_protocol::fail;
use ib_protocol::packet::{AckKind, NakCode, Operation, View};

use super::qp::Qp;
use super::requester::{InFlight, Requester, Wait, reload};
use crate::abi::context::Migration;
use crate::abi::entry::Syndrome;
use crate::abi::wqe::{RemoteAddress, SendOpcode};
use crate::counters::count;
use crate::hca::Hca;
use crate::transport::WorkError;

/// An RNR retry count that never runs out.
const FOREVER: u8 = 7;

/// The wait that an RNR NAK asks for: 10 µs, then steps that double at every second code.
fn rnr_delay(code: u8) -> Duration {
    let tens_of_micros = match code {
        0 => 1 << 16,
        1 => 1,
        _ => (2 + u64::from(code % 2)) << (code / 2 - 1),
    };
    Duration::from_micros(10 * tens_of_micros)
}

impl Qp {
    #[inline(always)]
    pub fn take_response(&mut self, hca: &mut Hca, view: &View<'_>) {
        let Requester { unacked, sent_end, .. } = self.requester;
        let outstanding = view.bth.psn().since(unacked) < sent_end.since(unacked);
        // Anything else answers a duplicate, or is a ghost.
        if outstanding
            && self.is_reliable()
            && let Err(error) = self.follow_response(hca, view)
        {
            self.fail_oldest(hca, error);
        }
    }

    #[inline]
    fn follow_response(&mut self, hca: &mut Hca, view: &View<'_>) -> Result<(), WorkError> {
        let (psn, is_ack) = (view.bth.psn(), view.bth.operation() == Operation::ACKNOWLEDGE);
        let is_positive_ack = is_ack && view.aeth.kind() == AckKind::ACK;
        // Every response vouches for all that came before it, which exposes lost read responses.
        if !self.acknowledge_until(hca, psn.plus(is_positive_ack.into())) {
            return self.retry_for_gap(hca);
        }
        if is_positive_ack {
            return Ok(());
        }
        let Some(&work) = self.requester.in_flight.front() else { return Ok(()) };
        if !is_ack {
            return self.take_fetched_data(hca, &work, view);
        }
        match (view.aeth.kind(), NakCode(view.aeth.value())) {
            (AckKind::RNR_NAK, _) => self.wait_for_receiver(hca, view.aeth.value()),
            (AckKind::NAK, NakCode::SEQUENCE_ERROR) => self.retry_for_gap(hca),
            (AckKind::NAK, code) => self.refused(hca, &work, code),
            (kind, _) => fail!(
                Syndrome::BAD_RESPONSE,
                BAD_RESPONSE,
                "{kind} is not a kind of acknowledgement"
            ),
        }
    }

    /// Completes the sends and writes before `psn`. False if a read or atomic stands in the way.
    #[inline(always)]
    fn acknowledge_until(&mut self, hca: &mut Hca, psn: Psn) -> bool {
        while self.requester.unacked != psn {
            let unacked = self.requester.unacked;
            match self.requester.in_flight.front() {
                Some(work) if !work.opcode.fetches() => {
                    let packets = psn.since(unacked).min(work.end_psn().since(unacked));
                    self.advance(hca, packets);
                }
                _ => return false,
            }
        }
        true
    }

    /// Counts `packets` of the oldest WQE as answered.
    #[inline(always)]
    fn advance(&mut self, hca: &mut Hca, packets: u32) {
        let fresh_wait = self.ack_wait(hca.now);
        let requester = &mut self.requester;
        let unacked = requester.unacked.plus(packets);
        if requester.send_psn.since(requester.unacked) < packets {
            requester.send_psn = unacked;
        }
        requester.unacked = unacked;
        (requester.retries_used, requester.rnr_retries_used) = (0, 0);
        (requester.recovering, requester.stalled) = (false, false);
        if unacked.is_before(requester.awaited_end) {
            requester.wait = fresh_wait;
        } else {
            (requester.awaited_end, requester.wait) = (unacked, Wait::None);
        }
        if requester.in_flight.front().is_some_and(|work| work.end_psn() == unacked) {
            self.complete_oldest(hca);
        }
    }

    #[inline(never)]
    fn take_fetched_data(
        &mut self,
        hca: &mut Hca,
        work: &InFlight,
        view: &View<'_>,
    ) -> Result<(), WorkError> {
        let (operation, opcode) = (view.bth.operation(), work.opcode);
        let index = view.bth.psn().since(work.first_psn);
        let offset = index * self.mtu();
        let original = hca.in_host_order(view.atomic_ack.original());
        let data = match operation {
            Operation::ATOMIC_ACKNOWLEDGE if opcode.is_atomic() => &original,
            _ if operation.is_read_response() && opcode == SendOpcode::READ => view.payload,
            _ => fail!(
                Syndrome::BAD_RESPONSE,
                BAD_RESPONSE,
                "a {opcode} was answered with {operation}"
            ),
        };
        let expected = (work.length - offset).min(self.mtu()) as usize;
        if data.len() != expected || operation.has_more() == (index + 1 == work.packets) {
            fail!(
                Syndrome::BAD_RESPONSE,
                BAD_RESPONSE,
                "packet {} of {} should bring {expected} bytes, but is a {operation} with {}: do the path MTUs differ?",
                index + 1,
                work.packets,
                data.len()
            );
        }
        let who = self.principal(self.context.pd());
        let Requester { answered_wqe, ring, .. } = &mut self.requester;
        reload(answered_wqe, ring, hca, &self.context, work)?;
        answered_wqe
            .data()
            .scatter(&mut hca.memory, who, offset.into(), data)
            .answer(Syndrome::LOCAL_PROTECTION)?;
        // What waits behind a read is looked at again when the read ends, not at every packet.
        let stays_stalled = self.requester.stalled && operation.has_more();
        self.advance(hca, 1);
        self.requester.stalled |= stays_stalled;
        Ok(())
    }

    #[cold]
    fn refused(&mut self, hca: &Hca, work: &InFlight, code: NakCode) -> Result<(), WorkError> {
        let (syndrome, cause) = match code {
            NakCode::INVALID_REQUEST => (Syndrome::REMOTE_INVALID_REQUEST, "as an invalid request"),
            NakCode::REMOTE_ACCESS_ERROR => {
                (Syndrome::REMOTE_ACCESS, "for its key, bounds or rights")
            }
            NakCode::REMOTE_OPERATION_ERROR => {
                (Syndrome::REMOTE_OPERATION, "for a fault on its own side")
            }
            _ => fail!(
                Syndrome::BAD_RESPONSE,
                BAD_RESPONSE,
                "{code} is not a NAK code of this service"
            ),
        };
        let Requester { answered_wqe, ring, .. } = &mut self.requester;
        let mut target = String::new();
        if (work.opcode.is_write() || work.opcode.fetches())
            && reload(answered_wqe, ring, hca, &self.context, work).is_ok()
        {
            let remote: RemoteAddress = answered_wqe.second();
            target = format!(" at {:#x} with rkey {:#x}", remote.address(), remote.rkey());
        }
        fail!(
            syndrome,
            REFUSED_BY_PEER,
            "{} refused a {} of {} bytes{target} {cause}",
            self.peer(),
            work.opcode,
            work.length
        )
    }

    fn peer(&self) -> String {
        format!("QP {} at LID {}", self.context.remote_qpn(), self.context.path().route().dlid())
    }

    #[cold]
    fn wait_for_receiver(&mut self, hca: &mut Hca, timer: u8) -> Result<(), WorkError> {
        if matches!(self.requester.wait, Wait::ForReceiver(_)) {
            return Ok(());
        }
        count!(hca.counters, self.port(), sq_rnr_naks);
        let allowed = self.context.rnr_retries();
        if allowed != FOREVER {
            if self.requester.rnr_retries_used >= allowed {
                fail!(
                    Syndrome::RNR_RETRIES_EXCEEDED,
                    RNR_EXHAUSTED,
                    "{} had no receive posted, nor after {allowed} retries",
                    self.peer()
                );
            }
            self.requester.rnr_retries_used += 1;
        }
        // The peer is alive, so lost packets start their count again.
        self.requester.retries_used = 0;
        self.rewind();
        self.requester.wait = Wait::ForReceiver(hca.now + rnr_delay(timer));
        Ok(())
    }

    #[cold]
    fn retry_for_gap(&mut self, hca: &mut Hca) -> Result<(), WorkError> {
        if self.requester.recovering {
            return Ok(());
        }
        count!(hca.counters, self.port(), sq_out_of_sequence);
        self.retry(hca)
    }

    pub fn end_wait(&mut self, hca: &mut Hca) {
        if let Wait::ForAck(_) = std::mem::take(&mut self.requester.wait) {
            count!(hca.counters, self.port(), sq_timeouts);
            if let Err(error) = self.retry(hca) {
                self.fail_oldest(hca, error);
            }
        } else {
            self.requester.recovering = false;
        }
    }

    fn retry(&mut self, hca: &mut Hca) -> Result<(), WorkError> {
        let allowed = self.context.retries();
        if self.requester.retries_used < allowed {
            self.requester.retries_used += 1;
        } else if self.context.migration() == Migration::ARMED {
            self.migrate(hca, "the retries on the primary path ran out");
        } else {
            let psn = self.requester.unacked;
            fail!(
                Syndrome::RETRIES_EXCEEDED,
                RETRIES_EXHAUSTED,
                "{} did not acknowledge PSN {psn}, nor after {allowed} retries",
                self.peer()
            );
        }
        self.rewind();
        Ok(())
    }

    /// Goes back to the oldest packet that has no answer.
    fn rewind(&mut self) {
        let requester = &mut self.requester;
        (requester.send_psn, requester.awaited_end) = (requester.unacked, requester.unacked);
        (requester.cursor, requester.wait) = (0, Wait::None);
        (requester.recovering, requester.stalled) = (true, false);
    }
}

#[test]
fn rnr_delays_follow_the_specification() {
    let micros = [0, 1, 2, 3, 4, 5, 12, 13, 30, 31].map(|code| rnr_delay(code).as_micros());
    assert_eq!(micros, [655_360, 10, 20, 30, 40, 60, 640, 960, 327_680, 491_520]);
}
