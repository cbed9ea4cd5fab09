//! The receive side of a connected QP: acts on each request once, and in order.

use ib_protocol::diagnosis::{Answered, Failure};
use ib_protocol::fail;
use ib_protocol::packet::{NakCode, Operation, Reth, View};
use ib_protocol::{Packet, Psn, Time};

use super::qp::{Qp, path_mask};
use super::replies::Replies;
use crate::abi::context::{QpContext, Service};
use crate::abi::entry::{Cqe, Syndrome, cqe_opcode};
use crate::counters::count;
use crate::hca::Hca;
use crate::memory::{Principal, Use};
use crate::queue::{ReceiveQueue, ReceiveWqe};

/// How a bad request is reported: to the requester, and in the receive WQE that it took.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Verdict {
    pub nak: NakCode,
    pub syndrome: Syndrome,
}

impl Verdict {
    pub const INVALID: Self =
        Self { nak: NakCode::INVALID_REQUEST, syndrome: Syndrome::REMOTE_INVALID_REQUEST };
    pub const NO_ACCESS: Self =
        Self { nak: NakCode::REMOTE_ACCESS_ERROR, syndrome: Syndrome::LOCAL_ACCESS };
    pub const TOO_LONG: Self =
        Self { nak: NakCode::INVALID_REQUEST, syndrome: Syndrome::LOCAL_LENGTH };
    pub const BAD_BUFFER: Self =
        Self { nak: NakCode::REMOTE_OPERATION_ERROR, syndrome: Syndrome::LOCAL_PROTECTION };
    pub const BAD_QUEUE: Self =
        Self { nak: NakCode::REMOTE_OPERATION_ERROR, syndrome: Syndrome::LOCAL_QP_OPERATION };
}

pub(super) type Rejection = Failure<Verdict>;

/// The message that has begun to arrive.
#[derive(Clone, Copy, Default)]
pub(super) enum Arriving {
    #[default]
    Nothing,
    Send {
        received: u32,
    },
    Write {
        target: Reth,
        received: u32,
    },
}

#[derive(Default)]
pub(super) struct Responder {
    /// None with an SRQ, and for XRC.
    pub queue: Option<ReceiveQueue>,
    pub wqe: ReceiveWqe,
    pub expected: Psn,
    /// Messages completed.
    pub msn: u32,
    pub arriving: Arriving,
    /// The requester has been told where to go on from, and is not told again.
    pub nak_sent: bool,
    pub established: bool,
    pub replies: Replies,
    /// Whether the next free turn is the responder's.
    pub has_turn: bool,
    /// A message's last packet, of which only the end has been placed.
    pub held_packet: Option<(Time, Packet)>,
}

impl Responder {
    pub fn show_in(&self, context: QpContext) -> QpContext {
        let counter = self.queue.as_ref().map_or(0, |queue| queue.consumed);
        context.with_receive_psn(self.expected).with_msn(self.msn).with_rq_counter(counter)
    }
}

impl Qp {
    #[inline]
    pub fn take_request(&mut self, hca: &mut Hca, view: &View<'_>) {
        if !self.is_reliable() {
            return self.take_unreliable_request(hca, view);
        }
        let (psn, expected) = (view.bth.psn(), self.responder.expected);
        if psn.is_before(expected) {
            count!(hca.counters, self.port(), rq_duplicates);
            return self.answer_duplicate(hca, view);
        }
        if psn != expected {
            if !self.responder.nak_sent {
                count!(hca.counters, self.port(), rq_out_of_sequence);
                self.queue_nak(expected, NakCode::SEQUENCE_ERROR);
            }
            return;
        }
        match self.execute(hca, view) {
            Ok(true) => self.responder.nak_sent = false,
            Ok(false) => {
                count!(hca.counters, self.port(), rq_rnr_naks);
                self.queue_rnr_nak(psn);
            }
            Err(rejection) => {
                self.queue_nak(psn, rejection.answer.nak);
                self.reject(hca, rejection);
            }
        }
    }

    /// Acts on the expected packet. Returns false, with nothing done, if it finds no receive WQE.
    #[inline(always)]
    pub fn execute(&mut self, hca: &mut Hca, view: &View<'_>) -> Result<bool, Rejection> {
        let (operation, psn) = (view.bth.operation(), view.bth.psn());
        self.check_sequence(view)?;
        let takes_wqe = operation.is_send() || operation.has_immediate();
        if takes_wqe && !self.claim_wqe(hca, view)? {
            return Ok(false);
        }
        let mut packets = 1;
        if operation.is_send() && (self.is_reliable() || !operation.has_invalidate()) {
            self.place_send(hca, view)?;
        } else if operation.is_write() {
            self.place_write(hca, view)?;
        } else if operation == Operation::READ_REQUEST && self.is_reliable() {
            packets = self.accept_read(hca, view)?;
        } else if operation.is_atomic() && self.is_reliable() {
            self.accept_atomic(hca, view)?;
        } else {
            fail!(
                Verdict::INVALID,
                INVALID_REQUEST,
                "{operation} is not a request of this service"
            );
        }
        self.responder.expected = psn.plus(packets);
        if !operation.has_more() {
            self.responder.arriving = Arriving::Nothing;
            self.responder.msn = self.responder.msn.wrapping_add(1);
        }
        if view.bth.ack_request()
            && self.is_reliable()
            && (operation.is_send() || operation.is_write())
        {
            self.queue_ack(psn);
        }
        Ok(true)
    }

    #[inline(always)]
    pub fn check_sequence(&self, view: &View<'_>) -> Result<(), Rejection> {
        let (operation, length) = (view.bth.operation(), view.payload.len());
        let fits = match self.responder.arriving {
            Arriving::Nothing => !operation.continues_message(),
            Arriving::Send { .. } => operation.continues_message() && operation.is_send(),
            Arriving::Write { .. } => operation.continues_message() && operation.is_write(),
        };
        if !fits {
            fail!(
                Verdict::INVALID,
                INVALID_REQUEST,
                "{operation} does not follow from the packet before it"
            );
        }
        let mtu = self.mtu() as usize;
        if length > mtu || (operation.has_more() && length != mtu) {
            fail!(
                Verdict::INVALID,
                INVALID_REQUEST,
                "a {operation} has {length} bytes, but this QP's path MTU is {mtu}"
            );
        }
        Ok(())
    }

    /// Who a request acts as. An XRC request takes the PD of the SRQ that it names.
    #[inline(always)]
    pub fn principal_for(&self, hca: &Hca, view: &View<'_>) -> Result<Principal, Rejection> {
        if self.context.service() != Service::XRC {
            return Ok(self.principal(self.context.pd()));
        }
        let (number, domain) = (view.xrc.srq(), self.context.xrcd());
        match hca.srqs.get(number) {
            Some(srq) if srq.context.xrcd() == domain => Ok(self.principal(srq.context.pd())),
            _ => {
                fail!(Verdict::INVALID, WRONG_DOMAIN, "XRC domain {domain} has no SRQ {number:#x}")
            }
        }
    }

    /// Makes sure that a receive WQE is in hand, if one is posted.
    #[inline(always)]
    pub fn claim_wqe(&mut self, hca: &mut Hca, view: &View<'_>) -> Result<bool, Rejection> {
        if self.responder.wqe.held {
            return Ok(true);
        }
        if self.context.service() == Service::XRC {
            self.principal_for(hca, view)?;
            return hca
                .take_shared(view.xrc.srq(), &mut self.responder.wqe)
                .answer(Verdict::BAD_QUEUE);
        }
        let Responder { queue, wqe, .. } = &mut self.responder;
        let taken = match queue {
            Some(queue) => {
                wqe.pd = self.context.pd();
                queue.take(&hca.memory, wqe)
            }
            None => hca.take_shared(self.context.srq(), wqe),
        };
        wqe.cq = self.context.receive_cq();
        taken.answer(Verdict::BAD_QUEUE)
    }

    /// Copies into the receive WQE in hand.
    #[inline(always)]
    pub fn scatter(&self, hca: &mut Hca, offset: u32, data: &[u8]) -> Result<(), Rejection> {
        let wqe = &self.responder.wqe;
        let (room, needed) = (wqe.buffers().total(), u64::from(offset) + data.len() as u64);
        if needed > room.min(hca.profile.limits.message_bytes.into()) {
            fail!(
                Verdict::TOO_LONG,
                BAD_LENGTH,
                "the receive WQE holds {room} bytes, and the message needs at least {needed}"
            );
        }
        let who = self.principal(wqe.pd);
        wqe.buffers().scatter(&mut hca.memory, who, offset.into(), data).answer(Verdict::BAD_BUFFER)
    }

    #[inline(always)]
    fn place_send(&mut self, hca: &mut Hca, view: &View<'_>) -> Result<(), Rejection> {
        let (operation, offset) = (view.bth.operation(), self.responder.arriving.received());
        self.scatter(hca, offset, view.payload)?;
        let received = offset + payload_len(view);
        self.responder.arriving = Arriving::Send { received };
        if operation.has_more() {
            return Ok(());
        }
        let opcode = if operation.has_invalidate() {
            let who = self.principal(self.responder.wqe.pd);
            hca.memory.invalidate(view.immediate.value(), who, true).answer(Verdict::NO_ACCESS)?;
            cqe_opcode::RECEIVED_SEND_INVALIDATE
        } else if operation.has_immediate() {
            cqe_opcode::RECEIVED_SEND_IMMEDIATE
        } else {
            cqe_opcode::RECEIVED_SEND
        };
        self.complete_message(hca, view, opcode, received);
        Ok(())
    }

    #[inline(always)]
    fn place_write(&mut self, hca: &mut Hca, view: &View<'_>) -> Result<(), Rejection> {
        let (target, offset) = self.write_target(view);
        self.write_through_key(hca, view, 0)?;
        self.responder.arriving = Arriving::Write { target, received: offset + payload_len(view) };
        if view.bth.operation().has_immediate() {
            self.complete_message(hca, view, cqe_opcode::RECEIVED_WRITE_IMMEDIATE, target.length());
        }
        Ok(())
    }

    #[inline]
    fn write_target(&self, view: &View<'_>) -> (Reth, u32) {
        match self.responder.arriving {
            Arriving::Write { target, received } => (target, received),
            _ => (view.reth, 0),
        }
    }

    /// Checks a write packet, and places its payload from `skip` bytes in.
    #[inline(always)]
    pub fn write_through_key(
        &self,
        hca: &mut Hca,
        view: &View<'_>,
        skip: u32,
    ) -> Result<(), Rejection> {
        let (target, offset) = self.write_target(view);
        let (left, length) = (target.length() - offset, payload_len(view));
        if !self.context.remote_write() {
            fail!(
                Verdict::INVALID,
                ACCESS_DENIED,
                "the QP's access flags do not allow remote writes"
            );
        }
        if target.length() > hca.profile.limits.message_bytes
            || if view.bth.operation().has_more() { length >= left } else { length != left }
        {
            fail!(
                Verdict::INVALID,
                INVALID_REQUEST,
                "a write of {} bytes has {left} to go, and a {} brings {length}",
                target.length(),
                view.bth.operation()
            );
        }
        let who = self.principal_for(hca, view)?;
        // An empty write needs no key.
        if left > 0 {
            let mut resolve = |skip: u32| {
                let address = target.address().wrapping_add((offset + skip).into());
                let length = (left - skip).into();
                let place =
                    hca.memory.resolve(target.rkey(), address, length, Use::RemoteWrite, who);
                place.answer(Verdict::NO_ACCESS)
            };
            // A write that is refused places nothing, even where its end lies within the key.
            if skip > 0 {
                resolve(0)?;
            }
            let place = resolve(skip)?;
            hca.memory.write(place, &view.payload[skip as usize..]).answer(Verdict::BAD_BUFFER)?;
        }
        Ok(())
    }

    #[inline]
    fn complete_message(&mut self, hca: &mut Hca, view: &View<'_>, opcode: u8, length: u32) {
        let source = match self.context.service() {
            Service::XRC => self.responder.wqe.srq,
            _ => self.context.remote_qpn().0,
        };
        let immediate = match opcode {
            cqe_opcode::RECEIVED_SEND => self.context.path().pkey_index().into(),
            _ => view.immediate.value(),
        };
        let cqe = Cqe::default().with_opcode(opcode).with_length(length).with_source(source);
        self.complete_receive(hca, view, cqe.with_immediate(immediate));
    }

    /// Completes the receive WQE in hand, adding where the packet came from.
    #[inline(always)]
    pub fn complete_receive(&mut self, hca: &mut Hca, view: &View<'_>, cqe: Cqe) {
        let path_bits = view.lrh.dlid().0 & path_mask(hca.agent.port(self.port()));
        let cqe = cqe
            .with_wqe_counter(self.responder.wqe.counter)
            .with_global(view.grh.is_some())
            .with_path_bits(path_bits.to_be_bytes()[1])
            .with_sl(view.lrh.sl())
            .with_slid(view.lrh.slid());
        self.responder.wqe.held = false;
        self.post(hca, self.responder.wqe.cq, cqe, view.bth.solicited());
    }
}

impl Arriving {
    #[inline]
    pub fn received(self) -> u32 {
        match self {
            Self::Nothing => 0,
            Self::Send { received } | Self::Write { received, .. } => received,
        }
    }
}

#[inline]
pub(super) fn payload_len(view: &View<'_>) -> u32 {
    u32::try_from(view.payload.len()).unwrap_or(u32::MAX)
}
