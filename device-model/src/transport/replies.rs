//! What a reliable responder owes its requester, in PSN order.

use std::collections::VecDeque;

use ib_protocol::Psn;
use ib_protocol::diagnosis::Answered;
use ib_protocol::fail;
use ib_protocol::packet::{AckKind, Aeth, AtomicAckEth, NakCode, Operation, Reth, View};

use super::qp::{Outgoing, Qp};
use super::responder::{Rejection, Verdict};
use super::stream::Next;
use crate::hca::Hca;
use crate::memory::{Principal, Use};

#[derive(Clone, Copy)]
enum Body {
    /// An ACK or a NAK.
    Nothing,
    Atomic {
        original: u64,
    },
    Read {
        rest: Reth,
        pd: u32,
        begun: bool,
    },
}

#[derive(Clone, Copy)]
struct Reply {
    psn: Psn,
    aeth: Aeth,
    body: Body,
    /// It answers a duplicate, so the requester may no longer count it against the depth.
    repeated: bool,
}

impl Reply {
    fn is_bare(&self) -> bool {
        matches!(self.body, Body::Nothing)
    }
}

#[derive(Default)]
pub(super) struct Replies {
    waiting: VecDeque<Reply>,
    /// The latest atomics' results, so that a duplicate is answered and not executed.
    atomic_results: VecDeque<(Psn, u64)>,
}

impl Replies {
    #[inline]
    pub fn any(&self) -> bool {
        !self.waiting.is_empty()
    }

    #[inline]
    pub fn is_urgent(&self) -> bool {
        self.waiting.front().is_some_and(|reply| !matches!(reply.body, Body::Read { .. }))
    }

    pub fn clear(&mut self) {
        self.waiting.clear();
    }

    /// A later acknowledgement says all that an earlier one did.
    #[inline(always)]
    fn push(&mut self, reply: Reply) {
        self.waiting.pop_back_if(|last| last.is_bare());
        self.waiting.push_back(reply);
    }
}

impl Qp {
    #[inline]
    fn reply(&self, psn: Psn, msn: u32, body: Body) -> Reply {
        let aeth =
            Aeth::default().with_kind(AckKind::ACK).with_value(Aeth::NO_CREDITS).with_msn(msn);
        Reply { psn, aeth, body, repeated: false }
    }

    #[inline(always)]
    pub fn queue_ack(&mut self, psn: Psn) {
        self.responder.replies.push(self.reply(psn, self.responder.msn, Body::Nothing));
    }

    pub fn queue_nak(&mut self, psn: Psn, code: NakCode) {
        self.queue_refusal(psn, AckKind::NAK, code.0);
    }

    pub fn queue_rnr_nak(&mut self, psn: Psn) {
        self.queue_refusal(psn, AckKind::RNR_NAK, self.context.rnr_timer());
    }

    fn queue_refusal(&mut self, psn: Psn, kind: AckKind, value: u8) {
        let mut reply = self.reply(psn, self.responder.msn, Body::Nothing);
        reply.aeth = reply.aeth.with_kind(kind).with_value(value);
        self.responder.replies.push(reply);
        self.responder.nak_sent = true;
    }

    fn depth(&self) -> usize {
        1 << self.context.log_responder_reads()
    }

    fn check_depth(&self) -> Result<(), Rejection> {
        let waiting = self.responder.replies.waiting.iter();
        if waiting.filter(|reply| !reply.is_bare() && !reply.repeated).count() >= self.depth() {
            let depth = self.depth();
            fail!(
                Verdict::INVALID,
                INVALID_REQUEST,
                "the requester has more reads and atomics in flight than the {depth} that this QP takes"
            );
        }
        Ok(())
    }

    fn check_read(&self, hca: &mut Hca, view: &View<'_>) -> Result<Body, Rejection> {
        let (rest, most) = (view.reth, hca.profile.limits.message_bytes);
        if !self.context.remote_read() {
            fail!(
                Verdict::INVALID,
                ACCESS_DENIED,
                "the QP's access flags do not allow remote reads"
            );
        }
        if rest.length() > most {
            fail!(
                Verdict::INVALID,
                BAD_LENGTH,
                "a read may have {most} bytes, and this has {}",
                rest.length()
            );
        }
        let who = self.principal_for(hca, view)?;
        read_through_key(hca, who, rest, &mut [])?;
        Ok(Body::Read { rest, pd: who.pd, begun: false })
    }

    /// Returns how many PSNs the response takes.
    #[inline(never)]
    pub fn accept_read(&mut self, hca: &mut Hca, view: &View<'_>) -> Result<u32, Rejection> {
        self.check_depth()?;
        let body = self.check_read(hca, view)?;
        self.responder.replies.push(self.reply(
            view.bth.psn(),
            self.responder.msn.wrapping_add(1),
            body,
        ));
        Ok(self.packets_for(view.reth.length()))
    }

    #[inline(never)]
    pub fn accept_atomic(&mut self, hca: &mut Hca, view: &View<'_>) -> Result<(), Rejection> {
        self.check_depth()?;
        let (psn, original) = (view.bth.psn(), self.execute_atomic(hca, view)?);
        let reply = self.reply(psn, self.responder.msn.wrapping_add(1), Body::Atomic { original });
        let depth = self.depth();
        let replies = &mut self.responder.replies;
        replies.push(reply);
        replies.atomic_results.truncate(depth - 1);
        replies.atomic_results.push_front((psn, original));
        Ok(())
    }

    #[inline(never)]
    pub fn answer_duplicate(&mut self, hca: &mut Hca, view: &View<'_>) {
        let (operation, psn, expected) =
            (view.bth.operation(), view.bth.psn(), self.responder.expected);
        let replies = &self.responder.replies;
        let body = if operation == Operation::READ_REQUEST {
            let is_old = self.packets_for(view.reth.length()) <= expected.since(psn);
            // A read is simply done again. If its key has gone since, the requester has moved on.
            self.check_read(hca, view).ok().filter(|_| is_old)
        } else if operation.is_atomic() {
            let result = replies.atomic_results.iter().find(|&&(done, _)| done == psn);
            result.map(|&(_, original)| Body::Atomic { original })
        } else {
            if view.bth.ack_request() && !replies.waiting.back().is_some_and(Reply::is_bare) {
                self.queue_ack(expected.previous());
            }
            None
        };
        let Some(body) = body else { return };
        let reply = Reply { repeated: true, ..self.reply(psn, self.responder.msn, body) };
        let most = 2 * self.depth();
        // The requester has gone back to this PSN, and will ask again for all that follows.
        let waiting = &mut self.responder.replies.waiting;
        waiting.retain(|earlier| !earlier.is_bare() && earlier.psn.is_before(psn));
        if waiting.len() <= most {
            waiting.push_back(reply);
        }
    }

    #[inline(always)]
    pub fn next_reply(&mut self, hca: &mut Hca) -> Option<Outgoing> {
        let reply = self.responder.replies.waiting.pop_front()?;
        let writer = match reply.body {
            Body::Nothing => {
                let mut writer =
                    self.begin_packet(hca, self.bth(hca, Operation::ACKNOWLEDGE, reply.psn));
                writer.put(&reply.aeth.0);
                writer
            }
            Body::Atomic { original } => {
                let bth = self.bth(hca, Operation::ATOMIC_ACKNOWLEDGE, reply.psn);
                let mut writer = self.begin_packet(hca, bth);
                writer.put(&reply.aeth.0).put(&AtomicAckEth::default().with_original(original).0);
                writer
            }
            Body::Read { rest, pd, begun } => self.read_response(hca, reply, rest, pd, begun)?,
        };
        Some(self.outgoing(hca, writer.finish(), false))
    }

    #[inline(never)]
    fn read_response(
        &mut self,
        hca: &mut Hca,
        reply: Reply,
        rest: Reth,
        pd: u32,
        begun: bool,
    ) -> Option<ib_protocol::packet::Writer> {
        let length = rest.length().min(self.mtu());
        let operation = match (begun, length == rest.length()) {
            (false, true) => Operation::READ_RESPONSE_ONLY,
            (false, false) => Operation::READ_RESPONSE_FIRST,
            (true, false) => Operation::READ_RESPONSE_MIDDLE,
            (true, true) => Operation::READ_RESPONSE_LAST,
        };
        let mut writer = self.begin_packet(hca, self.bth(hca, operation, reply.psn));
        if operation.has_aeth() {
            writer.put(&reply.aeth.0);
        }
        self.read_part(hca, reply, rest, pd, writer.space(length as usize)).then_some(writer)
    }

    /// After a middle packet: the next turn's payload, if that is another.
    #[inline]
    pub fn continue_response(&mut self, hca: &mut Hca, payload: &mut [u8]) -> Next {
        let Some(&reply @ Reply { body: Body::Read { rest, pd, begun: true }, .. }) =
            self.responder.replies.waiting.front()
        else {
            return Next::Other;
        };
        if rest.length() <= self.mtu() || self.can_request() {
            return Next::Other;
        }
        self.responder.replies.waiting.pop_front();
        if self.read_part(hca, reply, rest, pd, payload) { Next::Middle } else { Next::Failed }
    }

    /// Reads one packet's worth, and puts what is left back in line. Says whether it could.
    #[inline(always)]
    fn read_part(
        &mut self,
        hca: &mut Hca,
        reply: Reply,
        rest: Reth,
        pd: u32,
        into: &mut [u8],
    ) -> bool {
        // The key is checked for every packet, as it may be revoked at any time.
        if let Err(rejection) = read_through_key(hca, self.principal(pd), rest, into) {
            if !reply.repeated {
                self.responder.replies.clear();
                self.queue_nak(reply.psn, rejection.answer.nak);
                self.reject(hca, rejection);
            }
            return false;
        }
        let mtu = self.mtu();
        if rest.length() > mtu {
            let address = rest.address().wrapping_add(mtu.into());
            let rest = rest.with_address(address).with_length(rest.length() - mtu);
            let (psn, body) = (reply.psn.plus(1), Body::Read { rest, pd, begun: true });
            self.responder.replies.waiting.push_front(Reply { psn, body, ..reply });
        }
        true
    }
}

/// Checks all of `source`, and reads its first bytes. An empty read needs no key.
fn read_through_key(
    hca: &mut Hca,
    who: Principal,
    source: Reth,
    into: &mut [u8],
) -> Result<(), Rejection> {
    if source.length() == 0 {
        return Ok(());
    }
    let place = hca.memory.resolve(
        source.rkey(),
        source.address(),
        source.length().into(),
        Use::RemoteRead,
        who,
    );
    hca.memory.read(place.answer(Verdict::NO_ACCESS)?, into).answer(Verdict::BAD_BUFFER)
}
