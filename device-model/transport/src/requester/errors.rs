//! Failing and flushing send requests.

use ib_protocol::diagnosis::Code;

use super::{Requester, Wait};
use crate::common::Common;
use crate::{Adapter, Counter, Opcode, Status, WorkCompletion, WorkError, codes};

/// The failures in which the other end has a part.
const OF_THE_PEER: [Code; 4] =
    [codes::REFUSED_BY_PEER, codes::BAD_RESPONSE, codes::RNR_EXHAUSTED, codes::RETRIES_EXHAUSTED];

impl Requester {
    /// Completes the oldest WQE in error, whether or not it has been started.
    pub fn fail_oldest<A: Adapter>(&mut self, qp: &mut Common<A>, card: &mut A, error: WorkError) {
        let WorkError { answer: status, mut diagnosis } = error;
        let (index, opcode) = match self.retire_oldest() {
            Some(work) => (work.index, Some(work.opcode)),
            None => (self.pass_over_fetched(), None),
        };
        let cause = diagnosis.code;
        diagnosis.peer = qp.peer().filter(|_| OF_THE_PEER.contains(&cause));
        diagnosis.message.insert_str(0, &format!("send WQE {index} fails with {status}: "));
        qp.report(card, diagnosis);
        complete_in_error(qp, card, (index, opcode), status, cause);
    }

    pub fn flush<A: Adapter>(&mut self, qp: &mut Common<A>, card: &mut A) {
        (self.wait, self.stalled, self.buffer_check) = (Wait::None, false, None);
        self.start_at(self.sent_end);
        let mut flushed = 0;
        // One lap at most, even if the driver keeps posting.
        for _ in 0..qp.send_depth as usize + self.in_flight.len() {
            let Some((index, is_silent)) = self.next_to_flush(qp, card) else { break };
            if !is_silent {
                complete_in_error(qp, card, (index, None), Status::Flushed, codes::FLUSHED);
            }
            flushed += 1;
        }
        qp.note_flushed(card, flushed, "send");
    }

    fn next_to_flush<A: Adapter>(&mut self, qp: &Common<A>, card: &mut A) -> Option<(u32, bool)> {
        if let Some(work) = self.retire_oldest() {
            return Some((work.index, work.silent_when_flushed));
        }
        if self.doorbell_pending {
            self.request.index = None;
            let fetched = card.fetch_send(&qp.queues, self.next_index, &mut self.request);
            self.doorbell_pending = fetched.map_err(|broken| qp.report(card, broken)) == Ok(true);
        }
        self.doorbell_pending.then(|| (self.pass_over_fetched(), self.request.silent_when_flushed))
    }

    /// Returns the index of the WQE that was fetched last.
    fn pass_over_fetched(&mut self) -> u32 {
        let next = self.next_index.wrapping_add(self.request.places);
        std::mem::replace(&mut self.next_index, next)
    }
}

fn complete_in_error<A: Adapter>(
    qp: &mut Common<A>,
    card: &mut A,
    (index, opcode): (u32, Option<Opcode>),
    status: Status,
    cause: Code,
) {
    card.count(&qp.queues, qp.path.port, Counter::SqError(status));
    qp.complete(card, &WorkCompletion::SendFailed { index, status, cause, opcode });
}
