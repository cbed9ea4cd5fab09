//! What a reliable responder owes its requester, in PSN order.

use std::collections::VecDeque;

use ib_protocol::diagnosis::Answered;
use ib_protocol::packet::{AckKind, Aeth, AtomicAckEth, NakCode, Operation, View};
use ib_protocol::{Packet, Psn, fail};

use super::{Outcome, Rejection, Responder, Verdict, atomic, paging, pd_for, sge};
use crate::common::Common;
use crate::requester::Credits;
use crate::{Access, Adapter, PageFault, QpAttributes, Service, Sge, codes};

#[derive(Clone, Copy)]
pub(super) enum Body {
    Atomic { original: u64 },
    Read { rest: Sge, pd: u32, begun: bool },
}

#[derive(Clone, Copy)]
pub(super) struct Reply {
    pub psn: Psn,
    aeth: Aeth,
    pub body: Body,
    /// It answers a duplicate, so the requester may no longer count it against the depth.
    repeated: bool,
}

fn ack(msn: u32) -> Aeth {
    Aeth::default().with_kind(AckKind::ACK).with_value(Aeth::NO_CREDITS).with_msn(msn)
}

impl Reply {
    fn new(psn: Psn, msn: u32, body: Body) -> Self {
        Self { psn, aeth: ack(msn), body, repeated: false }
    }
}

#[derive(Default)]
pub(crate) struct Replies {
    /// Those of reads and atomics.
    pub(super) waiting: VecDeque<Reply>,
    /// The ACK or NAK that follows them. A later reply says all that it does, and takes its place.
    last: Option<(Psn, Aeth)>,
    /// The latest atomics' results, so that a duplicate is answered and not executed.
    atomic_results: VecDeque<(Psn, u64)>,
}

impl Replies {
    pub fn any(&self) -> bool {
        self.last.is_some() || !self.waiting.is_empty()
    }

    /// Whether the next reply is one packet long.
    pub fn is_urgent(&self) -> bool {
        match self.waiting.front() {
            Some(reply) => !matches!(reply.body, Body::Read { .. }),
            None => self.last.is_some(),
        }
    }

    pub fn clear(&mut self) {
        self.last = None;
        self.waiting.clear();
    }

    fn push(&mut self, reply: Reply) {
        self.last = None;
        self.waiting.push_back(reply);
    }
}

impl Responder {
    pub(super) fn queue_ack(&mut self, psn: Psn) {
        self.replies.last = Some((psn, ack(self.msn)));
    }

    pub fn queue_nak(&mut self, psn: Psn, code: NakCode) {
        self.queue_refusal(psn, AckKind::NAK, code.0);
    }

    pub(super) fn queue_rnr_nak(&mut self, qp: &QpAttributes, psn: Psn) {
        self.queue_refusal(psn, AckKind::RNR_NAK, qp.rnr_timer);
    }

    fn queue_refusal(&mut self, psn: Psn, kind: AckKind, value: u8) {
        let aeth = Aeth::default().with_kind(kind).with_value(value).with_msn(self.msn);
        (self.replies.last, self.nak_sent) = (Some((psn, aeth)), true);
    }

    fn check_depth(&self, depth: u8) -> Outcome {
        if self.replies.waiting.iter().filter(|reply| !reply.repeated).count() >= depth.into() {
            fail!(
                Verdict::INVALID,
                INVALID_REQUEST,
                "the requester has more reads and atomics in flight than the {depth} that this QP takes"
            );
        }
        Ok(())
    }

    /// Returns how many PSNs the response takes.
    #[inline(never)]
    pub(super) fn accept_read<A: Adapter>(
        &mut self,
        qp: &Common<A>,
        card: &mut A,
        view: &View<'_>,
    ) -> Outcome<u32> {
        self.check_depth(qp.responder_reads)?;
        let body = check_read(qp, card, view)?;
        self.replies.push(Reply::new(view.bth.psn(), self.msn.wrapping_add(1), body));
        Ok(qp.packets_for(view.reth.length()))
    }

    #[inline(never)]
    pub(super) fn accept_atomic<A: Adapter>(
        &mut self,
        qp: &Common<A>,
        card: &mut A,
        view: &View<'_>,
    ) -> Outcome {
        self.check_depth(qp.responder_reads)?;
        let (psn, original) = (view.bth.psn(), atomic::execute(qp, card, view)?);
        self.replies.push(Reply::new(psn, self.msn.wrapping_add(1), Body::Atomic { original }));
        self.replies.atomic_results.truncate(usize::from(qp.responder_reads) - 1);
        self.replies.atomic_results.push_front((psn, original));
        Ok(())
    }

    pub(super) fn answer_duplicate<A: Adapter>(
        &mut self,
        qp: &Common<A>,
        card: &mut A,
        view: &View<'_>,
    ) {
        let (operation, psn) = (view.bth.operation(), view.bth.psn());
        let body = if operation == Operation::READ_REQUEST {
            let is_old = qp.packets_for(view.reth.length()) <= self.expected.since(psn);
            // A read is simply done again. If its key has gone since, the requester has moved on.
            check_read(qp, card, view).ok().filter(|_| is_old)
        } else if operation.is_atomic() {
            let result = self.replies.atomic_results.iter().find(|&&(done, _)| done == psn);
            result.map(|&(_, original)| Body::Atomic { original })
        } else {
            if view.bth.ack_request() && self.replies.last.is_none() {
                self.queue_ack(self.expected.previous());
            }
            None
        };
        let Some(body) = body else { return };
        // The requester has gone back to this PSN, and will ask again for all that follows.
        self.replies.last = None;
        self.replies.waiting.retain(|earlier| earlier.psn.is_before(psn));
        if self.replies.waiting.len() <= 2 * usize::from(qp.responder_reads) {
            self.replies.push(Reply { repeated: true, ..Reply::new(psn, self.msn, body) });
        }
    }

    /// Returns the next packet of the oldest reply.
    pub fn poll_transmit<A: Adapter>(
        &mut self,
        qp: &Common<A>,
        card: &mut A,
    ) -> Outcome<Option<Packet>> {
        if let Some(reply) = self.replies.waiting.pop_front() {
            return self.fetched_data(qp, card, reply);
        }
        let Some((psn, mut aeth)) = self.replies.last.take() else { return Ok(None) };
        if card.pacing().is_some() && aeth.kind() == AckKind::ACK {
            aeth.set_value(self.credits(qp, card).code());
        }
        let mut writer = qp.begin_packet(card, qp.bth(card, Operation::ACKNOWLEDGE, psn));
        writer.put(&aeth.0);
        Ok(Some(writer.finish()))
    }

    /// A shared queue promises nothing to any one QP.
    #[inline(never)]
    fn credits<A: Adapter>(&self, qp: &Common<A>, card: &A) -> Credits {
        let has_own = qp.service == Service::Rc && qp.srq.is_none();
        let posted = has_own.then(|| card.receives_posted(&qp.queues)).flatten();
        Credits(posted.map(|count| count.saturating_add(self.holds_request.into())))
    }

    /// Answers an atomic, or one packet's worth of a read, whose rest goes back in line.
    #[inline(never)]
    fn fetched_data<A: Adapter>(
        &mut self,
        qp: &Common<A>,
        card: &mut A,
        reply: Reply,
    ) -> Outcome<Option<Packet>> {
        let operation = match reply.body {
            Body::Atomic { .. } => Operation::ATOMIC_ACKNOWLEDGE,
            Body::Read { rest, begun, .. } => match (begun, rest.length <= qp.mtu) {
                (false, true) => Operation::READ_RESPONSE_ONLY,
                (false, false) => Operation::READ_RESPONSE_FIRST,
                (true, false) => Operation::READ_RESPONSE_MIDDLE,
                (true, true) => Operation::READ_RESPONSE_LAST,
            },
        };
        let mut writer = qp.begin_packet(card, qp.bth(card, operation, reply.psn));
        if operation.has_aeth() {
            writer.put(&reply.aeth.0);
        }
        let (rest, pd) = match reply.body {
            Body::Read { rest, pd, .. } => (rest, pd),
            Body::Atomic { original } => {
                writer.put(&AtomicAckEth::default().with_original(original).0);
                return Ok(Some(writer.finish()));
            }
        };
        // The key is checked for every packet, as it may be revoked at any time.
        match read_through_key(qp, card, pd, rest, writer.space(rest.length.min(qp.mtu) as usize)) {
            Ok(()) if operation.has_more() => {
                let body = Body::Read { rest: rest.skip(qp.mtu), pd, begun: true };
                self.replies.waiting.push_front(Reply { psn: reply.psn.plus(1), body, ..reply });
            }
            Ok(()) => {}
            Err(rejection) => return self.break_off(qp, card, (reply, rest), rejection),
        }
        Ok(Some(writer.finish()))
    }

    /// Ends a response whose data cannot be read. For a missing page, the requester is told to
    /// ask again from here.
    #[cold]
    fn break_off<A: Adapter>(
        &mut self,
        qp: &Common<A>,
        card: &mut A,
        (reply, target): (Reply, Sge),
        rejection: Rejection,
    ) -> Outcome<Option<Packet>> {
        if reply.repeated && rejection.diagnosis.code != codes::PAGE_NOT_PRESENT {
            return Ok(None);
        }
        self.replies.clear();
        paging::page_in(qp, card, rejection, PageFault::Remote { target, writes: false })
            .inspect_err(|rejection| self.queue_nak(reply.psn, rejection.answer.nak))?;
        // It goes at once, or the answer to a later request would take its place.
        let mut writer = qp.begin_packet(card, qp.bth(card, Operation::ACKNOWLEDGE, reply.psn));
        writer.put(&reply.aeth.with_kind(AckKind::RNR_NAK).with_value(qp.rnr_timer).0);
        Ok(Some(writer.finish()))
    }
}

fn check_read<A: Adapter>(qp: &Common<A>, card: &mut A, view: &View<'_>) -> Outcome<Body> {
    let (rest, max) = (sge(view.reth), card.features().max_message);
    if !qp.remote_read {
        fail!(Verdict::INVALID, ACCESS_DENIED, "the QP's access flags do not allow remote reads");
    }
    if rest.length > max {
        let length = rest.length;
        fail!(Verdict::INVALID, BAD_LENGTH, "a read may have {max} bytes, and this has {length}");
    }
    let pd = pd_for(qp, card, view)?;
    read_through_key(qp, card, pd, rest, &mut [])?;
    Ok(Body::Read { rest, pd, begun: false })
}

/// Checks all of `source`, and reads its first bytes. An empty read needs no key.
fn read_through_key<A: Adapter>(
    qp: &Common<A>,
    card: &mut A,
    pd: u32,
    source: Sge,
    into: &mut [u8],
) -> Outcome {
    if source.length == 0 {
        return Ok(());
    }
    let place = card.translate(&qp.queues, pd, source, Access::RemoteRead);
    card.read_payload(place.answer(Verdict::NO_ACCESS)?, into).answer(Verdict::BAD_BUFFER)
}
