//! The receive side of a QP: acts on each request once, and in order.

mod atomic;
mod bursts;
mod disorder;
mod errors;
mod frames;
mod paging;
mod replies;
mod unreliable;

use ib_protocol::diagnosis::Answered;
use ib_protocol::ethernet::RoceHeaders;
use ib_protocol::packet::{NakCode, Operation, Reth, View};
use ib_protocol::{Packet, Psn, Time, fail};

use self::errors::FlushPoll;
pub(crate) use self::errors::{Rejection, Verdict};
use self::replies::Replies;
use crate::attributes::path_mask;
use crate::common::Common;
use crate::{
    Access, Adapter, Arrival, Counter, Origin, Received, RecvRequest, Service, Sge, WorkCompletion,
};

/// An error is one that fails the QP.
type Outcome<T = ()> = Result<T, Rejection>;

/// The message that has begun to arrive.
#[derive(Clone, Copy, Default)]
enum Arriving {
    #[default]
    Nothing,
    Send,
    Write(Sge),
}

#[derive(Default)]
pub(crate) struct Responder {
    request: RecvRequest,
    /// Whether `request` has been taken and not yet completed.
    holds_request: bool,
    pub expected: Psn,
    /// Messages completed.
    pub msn: u32,
    arriving: Arriving,
    /// How many bytes of that message have been placed.
    received: u32,
    /// The requester has been told where to go on from, and is not told again.
    nak_sent: bool,
    pub established: bool,
    pub replies: Replies,
    /// A message's last packet, of which only the end has been placed.
    held_packet: Option<(Time, Packet)>,
    flush_poll: Option<FlushPoll>,
}

impl Responder {
    pub fn deadline(&self) -> Option<Time> {
        let held = self.held_packet.as_ref().map(|&(at, _)| at);
        Time::earliest(self.flush_poll.map(|poll| poll.at), held)
    }

    /// Takes a request of a connected service.
    #[inline(always)]
    pub fn handle_request<A: Adapter>(
        &mut self,
        qp: &mut Common<A>,
        card: &mut A,
        view: &View<'_>,
    ) -> Outcome {
        if !qp.is_reliable() {
            return self.handle_unreliable_request(qp, card, view);
        }
        let psn = view.bth.psn();
        if psn != self.expected {
            self.handle_unexpected(qp, card, view);
            return Ok(());
        }
        match self.execute(qp, card, view) {
            Ok(true) => self.nak_sent = false,
            Ok(false) => {
                card.count(&qp.queues, qp.path.port, Counter::RqRnrNak);
                self.queue_rnr_nak(qp, psn);
            }
            Err(rejection) => return self.refuse_or_await_pages(qp, card, view, rejection),
        }
        Ok(())
    }

    #[cold]
    fn handle_unexpected<A: Adapter>(&mut self, qp: &Common<A>, card: &mut A, view: &View<'_>) {
        if view.bth.psn().is_before(self.expected) {
            card.count(&qp.queues, qp.path.port, Counter::RqDuplicate);
            self.answer_duplicate(qp, card, view);
        } else if !self.nak_sent {
            card.count(&qp.queues, qp.path.port, Counter::RqOutOfSequence);
            self.queue_nak(self.expected, NakCode::SEQUENCE_ERROR);
        }
    }

    /// Acts on the expected packet. Returns false, with nothing done, if it finds no receive WQE.
    #[inline(always)]
    fn execute<A: Adapter>(
        &mut self,
        qp: &mut Common<A>,
        card: &mut A,
        view: &View<'_>,
    ) -> Outcome<bool> {
        let (operation, psn) = (view.bth.operation(), view.bth.psn());
        self.check_sequence(qp.mtu, view)?;
        let takes_wqe = operation.is_send() || operation.has_immediate();
        if takes_wqe && !self.claim_request(qp, card, view)? {
            return Ok(false);
        }
        let (mut packets, mut may_want_ack) = (1, qp.is_reliable());
        if operation.is_send() && (qp.is_reliable() || !operation.has_invalidate()) {
            self.place_send(qp, card, view)?;
        } else if operation.is_write() {
            if !operation.continues_message() {
                card.count(&qp.queues, qp.path.port, Counter::RqWrite);
            }
            self.place_write(qp, card, view)?;
        } else if operation == Operation::READ_REQUEST && qp.is_reliable() {
            card.count(&qp.queues, qp.path.port, Counter::RqRead);
            (packets, may_want_ack) = (self.accept_read(qp, card, view)?, false);
        } else if operation.is_atomic() && qp.is_reliable() {
            card.count(&qp.queues, qp.path.port, Counter::RqAtomic);
            self.accept_atomic(qp, card, view)?;
            may_want_ack = false;
        } else {
            fail!(
                Verdict::INVALID,
                INVALID_REQUEST,
                "{operation} is not a request of this service"
            );
        }
        self.expected = psn.plus(packets);
        if !operation.has_more() {
            self.end_message();
            self.msn = self.msn.wrapping_add(1);
        }
        if may_want_ack && view.bth.ack_request() {
            self.queue_ack(psn);
        }
        Ok(true)
    }

    fn end_message(&mut self) {
        (self.arriving, self.received) = (Arriving::Nothing, 0);
    }

    #[inline(always)]
    fn check_sequence(&self, mtu: u32, view: &View<'_>) -> Outcome {
        let (operation, length) = (view.bth.operation(), payload_len(view));
        let fits = match self.arriving {
            Arriving::Nothing => !operation.continues_message(),
            Arriving::Send => operation.continues_message() && operation.is_send(),
            Arriving::Write(_) => operation.continues_message() && operation.is_write(),
        };
        if !fits {
            fail!(
                Verdict::INVALID,
                INVALID_REQUEST,
                "{operation} does not follow from the packet before it"
            );
        }
        if length > mtu || (operation.has_more() && length != mtu) {
            fail!(
                Verdict::INVALID,
                INVALID_REQUEST,
                "a {operation} has {length} bytes, but this QP's path MTU is {mtu}"
            );
        }
        Ok(())
    }

    /// Makes sure that a receive WQE is in hand, if one is posted.
    #[inline(always)]
    fn claim_request<A: Adapter>(
        &mut self,
        qp: &mut Common<A>,
        card: &mut A,
        view: &View<'_>,
    ) -> Outcome<bool> {
        if !self.holds_request {
            let srq = match qp.service {
                Service::Xrc => pd_for(qp, card, view).map(|_| Some(view.xrc.srq()))?,
                _ => qp.srq,
            };
            let taken = match qp.matches_tags {
                true => card.take_tagged(&mut qp.queues, view, &mut self.request),
                false => card.take_recv(&mut qp.queues, srq, &mut self.request),
            };
            self.holds_request = taken.answer(Verdict::BAD_QUEUE)?;
        }
        Ok(self.holds_request)
    }

    /// Copies into the receive WQE in hand.
    #[inline(always)]
    fn scatter<A: Adapter>(
        &self,
        qp: &Common<A>,
        card: &mut A,
        offset: u32,
        data: &[u8],
    ) -> Outcome {
        let (room, needed) = (self.request.data.total(), u64::from(offset) + data.len() as u64);
        if needed > room.min(card.features().max_message.into()) {
            fail!(
                Verdict::TOO_LONG,
                BAD_LENGTH,
                "the receive WQE holds {room} bytes, and the message needs at least {needed}"
            );
        }
        let owner = (qp.owner(self.request.pd), Access::Scatter);
        self.request.data.scatter(card, owner, offset, data).answer(Verdict::BAD_BUFFER)
    }

    #[inline(always)]
    fn place_send<A: Adapter>(
        &mut self,
        qp: &mut Common<A>,
        card: &mut A,
        view: &View<'_>,
    ) -> Outcome {
        let (operation, value) = (view.bth.operation(), view.immediate.value());
        let data = match &self.request.tagged {
            Some(tagged) if !operation.continues_message() => {
                view.payload.get(tagged.kept.clone()).unwrap_or_default()
            }
            _ => view.payload,
        };
        self.scatter(qp, card, self.received, data)?;
        (self.arriving, self.received) = (Arriving::Send, self.received + length_of(data));
        let arrival = if operation.has_more() {
            return Ok(());
        } else if operation.has_invalidate() {
            card.invalidate(&qp.queues, self.request.pd, value).answer(Verdict::NO_ACCESS)?;
            Arrival::SendInvalidate(value)
        } else if operation.has_immediate() {
            Arrival::SendImmediate(value)
        } else {
            Arrival::Send
        };
        self.complete(qp, card, received(qp, card, view, arrival, self.received));
        Ok(())
    }

    fn place_write<A: Adapter>(
        &mut self,
        qp: &mut Common<A>,
        card: &mut A,
        view: &View<'_>,
    ) -> Outcome {
        let target = self.write_through_key(qp, card, view, 0)?;
        (self.arriving, self.received) =
            (Arriving::Write(target), self.received + payload_len(view));
        if view.bth.operation().has_immediate() {
            let arrival = Arrival::WriteImmediate(view.immediate.value());
            self.complete(qp, card, received(qp, card, view, arrival, target.length));
        }
        Ok(())
    }

    /// Checks a write packet, and places its payload from `skip` bytes in. Returns the whole target.
    fn write_through_key<A: Adapter>(
        &self,
        qp: &Common<A>,
        card: &mut A,
        view: &View<'_>,
        skip: u32,
    ) -> Outcome<Sge> {
        let target =
            if let Arriving::Write(target) = self.arriving { target } else { sge(view.reth) };
        let (rest, length, operation) =
            (target.skip(self.received), payload_len(view), view.bth.operation());
        if !qp.remote_write {
            fail!(
                Verdict::INVALID,
                ACCESS_DENIED,
                "the QP's access flags do not allow remote writes"
            );
        }
        if target.length > card.features().max_message
            || if operation.has_more() { length >= rest.length } else { length != rest.length }
        {
            fail!(
                Verdict::INVALID,
                INVALID_REQUEST,
                "a write of {} bytes has {} to go, and a {operation} brings {length}",
                target.length,
                rest.length
            );
        }
        let pd = pd_for(qp, card, view)?;
        // An empty write needs no key.
        if rest.length > 0 {
            let mut translate = |sge| {
                card.translate(&qp.queues, pd, sge, Access::RemoteWrite).answer(Verdict::NO_ACCESS)
            };
            // A write that is refused places nothing, even where its end lies within the key.
            if skip > 0 {
                translate(rest)?;
            }
            let place = translate(rest.skip(skip))?;
            card.write(place, &view.payload[skip as usize..]).answer(Verdict::BAD_BUFFER)?;
        }
        Ok(target)
    }

    /// Completes the receive WQE in hand.
    #[inline(always)]
    fn complete<A: Adapter>(&mut self, qp: &mut Common<A>, card: &mut A, received: Received) {
        self.holds_request = false;
        qp.complete(card, &WorkCompletion::Received(&self.request, received));
    }
}

/// The completion of a message from the QP's peer, whose last packet is `view`.
#[inline(always)]
fn received<A: Adapter>(
    qp: &Common<A>,
    card: &A,
    view: &View<'_>,
    arrival: Arrival,
    length: u32,
) -> Received {
    Received {
        arrival,
        length,
        solicited: view.bth.solicited(),
        source_qp: qp.remote_qpn,
        slid: view.lrh.slid(),
        sl: view.lrh.sl(),
        path_bits: (view.lrh.dlid().0 & path_mask(qp.port(card))).to_be_bytes()[1],
        has_grh: view.grh.is_some(),
        pkey_index: qp.path.pkey_index,
        checksums: None,
        origin: view.roce.as_ref().map(|roce| {
            let RoceHeaders { source, tag, format, .. } = roce.headers;
            Origin { source, tag, format }
        }),
    }
}

/// The PD that a request acts in. An XRC request takes that of the SRQ that it names.
fn pd_for<A: Adapter>(qp: &Common<A>, card: &A, view: &View<'_>) -> Outcome<u32> {
    match qp.service {
        Service::Xrc => card.xrc_pd(&qp.queues, view.xrc.srq()).answer(Verdict::INVALID),
        _ => Ok(qp.pd),
    }
}

fn sge(reth: Reth) -> Sge {
    Sge { address: reth.address(), length: reth.length(), key: reth.rkey() }
}

fn payload_len(view: &View<'_>) -> u32 {
    length_of(view.payload)
}

fn length_of(bytes: &[u8]) -> u32 {
    u32::try_from(bytes.len()).unwrap_or(u32::MAX)
}
