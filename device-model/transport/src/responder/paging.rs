//! A reliable responder that misses a page answers as if it had no receive: with an RNR NAK.

use ib_protocol::packet::View;

use super::{Arriving, Outcome, Rejection, Responder, Verdict, sge};
use crate::common::Common;
use crate::{Adapter, PageFault, Sge, codes};

impl Responder {
    #[cold]
    pub(super) fn refuse_or_await_pages<A: Adapter>(
        &mut self,
        qp: &Common<A>,
        card: &mut A,
        view: &View<'_>,
        rejection: Rejection,
    ) -> Outcome {
        let outcome = page_in(qp, card, rejection, self.fault_of(view));
        match &outcome {
            Ok(()) => self.queue_rnr_nak(qp, view.bth.psn()),
            Err(rejection) => self.queue_nak(view.bth.psn(), rejection.answer.nak),
        }
        outcome
    }

    /// The memory that a send, a write or an atomic needs. A read needs none until it is answered.
    fn fault_of(&self, view: &View<'_>) -> PageFault {
        let (operation, atomic) = (view.bth.operation(), view.atomic);
        let target = match self.arriving {
            _ if operation.is_send() => {
                return PageFault::Receive { srq: self.request.srq, index: self.request.index };
            }
            Arriving::Write(target) => target.skip(self.received),
            _ if operation.is_write() => sge(view.reth),
            _ => Sge { address: atomic.address(), length: 8, key: atomic.rkey() },
        };
        PageFault::Remote { target, writes: true }
    }
}

/// To the peer, memory that the host cannot map is memory that it has no right to.
pub(super) fn page_in<A: Adapter>(
    qp: &Common<A>,
    card: &mut A,
    mut rejection: Rejection,
    fault: PageFault,
) -> Outcome {
    if rejection.diagnosis.code == codes::PAGE_NOT_PRESENT
        && matches!(fault, PageFault::Remote { .. })
    {
        rejection.answer = Verdict::NO_ACCESS;
    }
    qp.page_in(card, rejection, fault)
}
