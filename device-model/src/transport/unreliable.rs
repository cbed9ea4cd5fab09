//! What UC and UD do with a message that they cannot take (IBA 9.9.3).
//!
//! Only a fault of the receiver's own fails the QP (class A). Whatever the sender got wrong costs
//! one message. Its receive WQE serves the next message (class D), unless it came from an SRQ,
//! which cannot take it back: then it completes in error (class E).

use ib_protocol::diagnosis;
use ib_protocol::diagnosis::Failure;
use ib_protocol::packet::{NakCode, View};

use super::qp::Qp;
use super::responder::{Arriving, Rejection, Verdict};
use crate::abi::entry::Syndrome;
use crate::counters::count;
use crate::hca::Hca;

impl Verdict {
    pub fn is_senders_doing(self) -> bool {
        self.nak != NakCode::REMOTE_OPERATION_ERROR
    }
}

impl Qp {
    #[inline(never)]
    pub fn take_unreliable_request(&mut self, hca: &mut Hca, view: &View<'_>) {
        let (psn, begins) = (view.bth.psn(), !view.bth.operation().continues_message());
        let in_sequence = psn == self.responder.expected;
        if !in_sequence {
            count!(hca.counters, self.port(), rq_out_of_sequence);
        }
        if (begins || !in_sequence) && !matches!(self.responder.arriving, Arriving::Nothing) {
            self.give_up_message(hca, Syndrome::REMOTE_INVALID_REQUEST);
        }
        self.responder.expected = psn;
        match self.execute(hca, view) {
            Ok(true) => return,
            Ok(false) => {
                self.responder.arriving = Arriving::Nothing;
                self.report(
                    hca,
                    diagnosis!(PACKET_DROPPED, "a UC message found no receive posted"),
                );
            }
            // What is left of a message that has lost a packet is nobody's mistake.
            Err(Failure { answer: answer @ Verdict::INVALID, diagnosis }) if !begins => {
                let diagnosis = diagnosis!(PACKET_DROPPED, "{}", diagnosis.message);
                self.drop_bad_message(hca, Failure { answer, diagnosis });
            }
            Err(rejection) if rejection.answer.is_senders_doing() => {
                self.drop_bad_message(hca, rejection);
            }
            Err(rejection) => return self.reject(hca, rejection),
        }
        self.responder.expected = psn.plus(1);
    }

    #[cold]
    pub fn drop_bad_message(
        &mut self,
        hca: &mut Hca,
        Rejection { answer, mut diagnosis }: Rejection,
    ) {
        diagnosis
            .message
            .insert_str(0, &format!("a {} message is dropped: ", self.context.service()));
        self.report(hca, diagnosis);
        self.give_up_message(hca, answer.syndrome);
    }

    fn give_up_message(&mut self, hca: &mut Hca, syndrome: Syndrome) {
        self.responder.arriving = Arriving::Nothing;
        if self.responder.wqe.held && self.context.has_srq() {
            self.post_receive_error(hca, syndrome);
        } else if syndrome == Syndrome::LOCAL_LENGTH {
            hca.counters.count_receive_error(self.port(), syndrome);
        }
    }
}
