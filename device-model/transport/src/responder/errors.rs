//! Refusing requests, and failing and flushing receives.

use std::time::Duration;

use ib_protocol::Time;
use ib_protocol::diagnosis::Failure;
use ib_protocol::packet::NakCode;

use super::Responder;
use crate::common::Common;
use crate::{Adapter, Counter, Event, Status, WorkCompletion};

const FIRST_POLL: Duration = Duration::from_micros(200);
const SLOWEST_POLL: Duration = Duration::from_millis(100);

/// How a bad request is reported: to the requester, and in the receive WQE that it took.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Verdict {
    pub nak: NakCode,
    pub status: Status,
}

impl Verdict {
    pub const INVALID: Self =
        Self { nak: NakCode::INVALID_REQUEST, status: Status::RemoteInvalidRequest };
    pub const NO_ACCESS: Self =
        Self { nak: NakCode::REMOTE_ACCESS_ERROR, status: Status::LocalAccess };
    pub const TOO_LONG: Self = Self { nak: NakCode::INVALID_REQUEST, status: Status::LocalLength };
    pub const BAD_BUFFER: Self =
        Self { nak: NakCode::REMOTE_OPERATION_ERROR, status: Status::LocalProtection };
    pub const BAD_QUEUE: Self =
        Self { nak: NakCode::REMOTE_OPERATION_ERROR, status: Status::LocalQpOperation };
}

pub(crate) type Rejection = Failure<Verdict>;

/// Receives are posted with no doorbell, and drivers wait for them to be flushed. So a failed
/// QP's queue is read again and again, less often while nothing comes.
#[derive(Clone, Copy)]
pub(super) struct FlushPoll {
    pub at: Time,
    interval: Duration,
}

impl Responder {
    /// Tells the driver of a bad request: through its receive WQE if it took one, or else by an event.
    pub fn report_rejection<A: Adapter>(
        &mut self,
        qp: &mut Common<A>,
        card: &mut A,
        Rejection { answer: Verdict { nak, status }, mut diagnosis }: Rejection,
    ) {
        diagnosis.peer = qp.peer();
        if self.holds_request {
            let index = self.request.index;
            diagnosis.message.insert_str(0, &format!("receive WQE {index} fails with {status}: "));
            qp.report(card, diagnosis);
            return self.fail_request(qp, card, status);
        }
        card.count(&qp.queues, qp.path.port, Counter::RqError(status));
        qp.report(card, diagnosis);
        let event = match nak {
            NakCode::INVALID_REQUEST => Event::InvalidRequest,
            NakCode::REMOTE_ACCESS_ERROR => Event::AccessError,
            _ => Event::Catastrophic,
        };
        card.raise(&mut qp.queues, event);
    }

    /// Completes the receive WQE in hand in error.
    pub(super) fn fail_request<A: Adapter>(
        &mut self,
        qp: &mut Common<A>,
        card: &mut A,
        status: Status,
    ) {
        card.count(&qp.queues, qp.path.port, Counter::RqError(status));
        self.holds_request = false;
        let (request, index) = (Some(&self.request), self.request.index);
        qp.complete(card, &WorkCompletion::ReceiveFailed { request, index, status });
    }

    /// Flushes the receives, now and whenever more are posted.
    pub fn start_flushing<A: Adapter>(&mut self, qp: &mut Common<A>, card: &mut A) {
        (self.held_packet, self.flush_poll) = (None, None);
        self.flush(qp, card);
    }

    pub fn flush_if_due<A: Adapter>(&mut self, qp: &mut Common<A>, card: &mut A) {
        if self.flush_poll.is_some_and(|poll| poll.at <= card.now()) {
            self.flush(qp, card);
        }
    }

    fn flush<A: Adapter>(&mut self, qp: &mut Common<A>, card: &mut A) {
        let (last, status, mut flushed) = (self.flush_poll.take(), Status::Flushed, 0);
        if self.holds_request {
            self.fail_request(qp, card, status);
            flushed += 1;
        }
        let waiting = match card.drain_recv(&mut qp.queues) {
            Ok(waiting) => waiting,
            Err(broken) => return qp.report(card, broken),
        };
        for index in waiting {
            card.count(&qp.queues, qp.path.port, Counter::RqError(status));
            qp.complete(card, &WorkCompletion::ReceiveFailed { request: None, index, status });
            flushed += 1;
        }
        qp.note_flushed(card, flushed, "receive");
        let slower = last.filter(|_| flushed == 0).map(|last| SLOWEST_POLL.min(last.interval * 2));
        let interval = slower.unwrap_or(FIRST_POLL);
        self.flush_poll =
            qp.has_receive_queue.then(|| FlushPoll { at: card.now() + interval, interval });
    }
}
