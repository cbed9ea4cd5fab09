//! A raw packet QP's receives.

use ib_protocol::diagnosis::Answered;
use ib_protocol::ethernet::{Frame, PortEvent, Tag, ether_type, ones_complement_sum};
use ib_protocol::layout::Layout;

use super::{Outcome, Responder, Verdict};
use crate::common::Common;
use crate::offload::{Carried, verify_checksums};
use crate::{Adapter, Counter, ReceivedFrame, Recipient, WorkCompletion};

impl Responder {
    /// A frame that finds no receive is only counted: an interface under load loses many.
    #[expect(clippy::cast_possible_truncation, reason = "a frame is short")]
    pub fn handle_frame<A: Adapter>(
        &mut self,
        qp: &mut Common<A>,
        card: &mut A,
        frame: &Frame<'_>,
        recipient: Recipient,
    ) -> Outcome {
        let (srq, port) = (qp.srq, qp.path.port);
        self.holds_request =
            card.take_recv(&mut qp.queues, srq, &mut self.request).answer(Verdict::BAD_QUEUE)?;
        if !self.holds_request {
            card.count(&qp.queues, port, Counter::RqDatagramDropped);
            card.agent_mut().port_mut(port).count_event(PortEvent::OutOfBuffer);
            return Ok(());
        }
        let tag = frame.tag.filter(|tag| qp.strips_tag && tag.ether_type() == ether_type::VLAN);
        let (macs, rest) = frame.bytes.split_at(tag.map_or(0, |_| Frame::TAG_AT));
        let rest = &rest[tag.map_or(0, |_| Tag::SIZE)..];
        self.scatter(qp, card, macs.len() as u32, rest)?;
        self.scatter(qp, card, 0, macs)?;
        let received = ReceivedFrame {
            recipient,
            length: (macs.len() + rest.len()) as u32,
            tag,
            checksums: verify_checksums(frame.bytes, Carried::by_ethernet(frame.bytes)),
            sum: ones_complement_sum(&[&rest[Frame::HEADER_LEN - macs.len()..]]),
        };
        self.holds_request = false;
        qp.complete(card, &WorkCompletion::ReceivedFrame(&self.request, &received));
        Ok(())
    }
}
