//! UC and UD, and what they do with a message that they cannot take (IBA 9.9.3).
//!
//! Only an error of the receiver's own fails the QP (class A). Whatever the sender got wrong costs
//! one message. Its receive WQE serves the next message (class D), unless it came from an SRQ,
//! which cannot take it back: then it completes in error (class E).

use ib_protocol::layout::Layout;
use ib_protocol::mad::{self, Mad};
use ib_protocol::packet::{NakCode, Operation, View};
use ib_protocol::{Qpn, diagnosis};

use super::{Arriving, Outcome, Rejection, Responder, Verdict, payload_len, received};
use crate::common::Common;
use crate::offload::{Carried, verify_checksums};
use crate::{Adapter, Arrival, Counter, Received, Status, codes};

/// Every datagram's buffer starts with room for a GRH.
const GRH_ROOM: u32 = 40;

impl Responder {
    #[inline(never)]
    pub(super) fn handle_unreliable_request<A: Adapter>(
        &mut self,
        qp: &mut Common<A>,
        card: &mut A,
        view: &View<'_>,
    ) -> Outcome {
        let (psn, begins) = (view.bth.psn(), !view.bth.operation().continues_message());
        let in_sequence = psn == self.expected;
        if !in_sequence {
            card.count(&qp.queues, qp.path.port, Counter::RqOutOfSequence);
        }
        if (begins || !in_sequence) && !matches!(self.arriving, Arriving::Nothing) {
            self.give_up_message(qp, card, Status::RemoteInvalidRequest);
        }
        self.expected = psn;
        match self.execute(qp, card, view) {
            Ok(true) => return Ok(()),
            Ok(false) => {
                self.end_message();
                qp.report(card, diagnosis!(PACKET_DROPPED, "a UC message found no receive posted"));
            }
            Err(mut rejection) => {
                // What is left of a message that has lost a packet is nobody's mistake.
                if rejection.answer == Verdict::INVALID && !begins {
                    rejection.diagnosis.code = codes::PACKET_DROPPED;
                }
                self.drop_bad_message(qp, card, rejection)?;
            }
        }
        self.expected = psn.plus(1);
        Ok(())
    }

    #[inline(never)]
    pub fn handle_datagram<A: Adapter>(
        &mut self,
        qp: &mut Common<A>,
        card: &mut A,
        view: &View<'_>,
        pkey_index: u16,
    ) -> Outcome {
        let (operation, port) = (view.bth.operation(), qp.path.port);
        let (qkey, own, now) = (view.deth.qkey(), qp.qkey, card.now());
        if qkey != own && qp.special != Some(Qpn::SMI) {
            let wrong = diagnosis!(
                BAD_QKEY,
                "a datagram from {} has Q_Key {qkey:#x}, and the QP has {own:#x}",
                view.sender()
            );
            qp.report(card, wrong);
            card.agent_mut().bad_qkey(port, view, now);
            return Ok(());
        }
        let cause = if !matches!(operation, Operation::SEND_ONLY | Operation::SEND_ONLY_IMMEDIATE) {
            "UD has no such operation"
        } else if qp.special.is_some() && view.payload.len() > Mad::SIZE {
            // Or any node could break this one's management QPs.
            "it is longer than a MAD"
        } else {
            match self.place_datagram(qp, card, view, pkey_index) {
                Ok(true) => return Ok(()),
                Ok(false) => "no receive is posted",
                Err(rejection) => {
                    self.drop_bad_message(qp, card, rejection)?;
                    card.count(&qp.queues, port, Counter::RqDatagramDropped);
                    return Ok(());
                }
            }
        };
        card.count(&qp.queues, port, Counter::RqDatagramDropped);
        if qp.special == Some(Qpn::SMI) {
            card.agent_mut().port_mut(port).count(mad::Counter::VL15Dropped);
        }
        qp.report(
            card,
            diagnosis!(PACKET_DROPPED, "a {operation} from {} is dropped: {cause}", view.sender()),
        );
        Ok(())
    }

    fn place_datagram<A: Adapter>(
        &mut self,
        qp: &mut Common<A>,
        card: &mut A,
        view: &View<'_>,
        pkey_index: u16,
    ) -> Outcome<bool> {
        if !self.claim_request(qp, card, view)? {
            return Ok(false);
        }
        self.scatter(qp, card, GRH_ROOM, view.payload)?;
        if let Some(grh) = view.roce.map(|roce| roce.as_grh()).or(view.grh) {
            self.scatter(qp, card, 0, &grh.0)?;
        }
        let arrival = match view.bth.operation().has_immediate() {
            true => Arrival::SendImmediate(view.immediate.value()),
            false => Arrival::Send,
        };
        let verifies =
            card.features().verifies_checksums && qp.special.is_none() && view.roce.is_none();
        let checksums = verifies
            .then(|| verify_checksums(view.payload, Carried::by_ipoib(view.payload)))
            .flatten();
        let rest = received(qp, card, view, arrival, GRH_ROOM + payload_len(view));
        self.complete(
            qp,
            card,
            Received { source_qp: view.deth.source_qp(), pkey_index, checksums, ..rest },
        );
        Ok(true)
    }

    /// Passes the rejection on if it is the receiver's own doing.
    #[cold]
    fn drop_bad_message<A: Adapter>(
        &mut self,
        qp: &mut Common<A>,
        card: &mut A,
        mut rejection: Rejection,
    ) -> Outcome {
        if rejection.answer.nak == NakCode::REMOTE_OPERATION_ERROR {
            return Err(rejection);
        }
        rejection
            .diagnosis
            .message
            .insert_str(0, &format!("a {} message is dropped: ", qp.service));
        qp.report(card, rejection.diagnosis);
        self.give_up_message(qp, card, rejection.answer.status);
        Ok(())
    }

    fn give_up_message<A: Adapter>(&mut self, qp: &mut Common<A>, card: &mut A, status: Status) {
        self.end_message();
        if self.holds_request && qp.srq.is_some() {
            self.fail_request(qp, card, status);
        } else if status == Status::LocalLength {
            card.count(&qp.queues, qp.path.port, Counter::RqError(status));
        }
    }
}
