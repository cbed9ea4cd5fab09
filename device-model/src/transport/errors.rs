//! Error completions, the two error states, and flushing.

use std::time::Duration;

use ib_protocol::Time;
use ib_protocol::diagnosis::Result;
use ib_protocol::packet::NakCode;
use ib_protocol::{Diagnosis, diagnosis};

use super::qp::Qp;
use super::requester::{Wait, send_cqe};
use super::responder::Rejection;
use crate::abi::context::{QpState, Service};
use crate::abi::entry::{Cqe, Event, Syndrome, cqe_opcode};
use crate::codes;
use crate::hca::Hca;
use crate::transport::WorkError;

const FIRST_POLL: Duration = Duration::from_micros(200);
const SLOWEST_POLL: Duration = Duration::from_millis(100);

/// Receives are posted with no doorbell, and drivers wait for them to be flushed. So a failed
/// QP's record is read again and again, less often while nothing comes.
#[derive(Clone, Copy)]
pub(super) struct FlushPoll {
    pub at: Time,
    interval: Duration,
}

fn failed(cqe: Cqe, syndrome: Syndrome, vendor: u8) -> Cqe {
    cqe.with_opcode(cqe_opcode::ERROR).with_syndrome(syndrome).with_vendor_syndrome(vendor)
}

/// Cards tell a send WQE's protection errors apart by where they were met.
fn vendor_syndrome(error: &WorkError, fetches: bool) -> u8 {
    match error.answer {
        Syndrome::LOCAL_PROTECTION if fetches => error.answer.vendor_syndrome_on_arrival(),
        Syndrome::LOCAL_PROTECTION if error.diagnosis.code != codes::BAD_KEY => {
            Syndrome::VENDOR_GATHER
        }
        other => other.vendor_syndrome(),
    }
}

impl Qp {
    /// Fails the oldest send WQE, started or not. Only a reliable QP takes its receives with it.
    #[cold]
    pub fn fail_oldest(&mut self, hca: &mut Hca, mut error: WorkError) {
        let oldest = self.retire_oldest();
        let vendor = vendor_syndrome(&error, oldest.is_some_and(|work| work.opcode.fetches()));
        let counter = oldest.map(|work| work.counter).unwrap_or_else(|| {
            let requester = &mut self.requester;
            let next = requester.next_counter.wrapping_add(requester.wqe.places(&requester.ring));
            std::mem::replace(&mut requester.next_counter, next)
        });
        error
            .diagnosis
            .message
            .insert_str(0, &format!("send WQE {counter} fails with {}: ", error.answer));
        self.report(hca, error.diagnosis);
        self.post_send_error(hca, counter, error.answer, vendor);
        if self.is_reliable() {
            self.abort(hca);
        } else {
            self.context.set_state(QpState::SQ_ERROR);
            self.flush_sends(hca);
        }
    }

    /// Fails the QP for a bad request: through its receive WQE if it took one, or else by an event.
    #[cold]
    pub fn reject(&mut self, hca: &mut Hca, Rejection { answer, mut diagnosis }: Rejection) {
        if self.responder.wqe.held {
            let counter = self.responder.wqe.counter;
            diagnosis
                .message
                .insert_str(0, &format!("receive WQE {counter} fails with {}: ", answer.syndrome));
            self.report(hca, diagnosis);
            self.post_receive_error(hca, answer.syndrome);
            return self.enter_error(hca);
        }
        hca.counters.count_receive_error(self.port(), answer.syndrome);
        let event = match answer.nak {
            NakCode::INVALID_REQUEST => Event::QP_INVALID_REQUEST,
            NakCode::REMOTE_ACCESS_ERROR => Event::QP_ACCESS_ERROR,
            _ => Event::QP_CATASTROPHIC,
        };
        self.fail_qp(hca, event, diagnosis);
    }

    #[cold]
    pub fn fail_qp(&mut self, hca: &mut Hca, event: Event, diagnosis: Box<Diagnosis>) {
        self.report(hca, diagnosis);
        self.raise(hca, event);
        self.enter_error(hca);
    }

    /// The CQ has had its own diagnosis.
    #[cold]
    pub fn fail_for_lost_completion(&mut self, hca: &mut Hca) {
        if self.state() != QpState::ERROR {
            self.raise(hca, Event::QP_CATASTROPHIC);
            self.abort(hca);
        }
        self.lost_completion = false;
    }

    /// Enters ERROR, and sends none of the replies that are queued.
    pub fn abort(&mut self, hca: &mut Hca) {
        self.responder.replies.clear();
        self.enter_error(hca);
    }

    /// Replies already queued still go out, since the last may be the NAK that explains it all.
    fn enter_error(&mut self, hca: &mut Hca) {
        let entering = self.state() != QpState::ERROR;
        self.context.set_state(QpState::ERROR);
        self.responder.held_packet = None;
        self.flush_sends(hca);
        self.flush_poll = None;
        self.poll_for_flush(hca);
        if entering && self.has_queues && self.context.has_srq() {
            self.raise(hca, Event::LAST_WQE);
        }
    }

    fn post_send_error(&mut self, hca: &mut Hca, counter: u32, syndrome: Syndrome, vendor: u8) {
        hca.counters.count_send_error(self.port(), syndrome);
        self.post(hca, self.context.send_cq(), failed(send_cqe(counter), syndrome, vendor), true);
    }

    pub fn post_receive_error(&mut self, hca: &mut Hca, syndrome: Syndrome) {
        hca.counters.count_receive_error(self.port(), syndrome);
        let wqe = &mut self.responder.wqe;
        wqe.held = false;
        let srq = if self.context.service() == Service::XRC { wqe.srq } else { 0 };
        let (cq, cqe) = (wqe.cq, Cqe::default().with_wqe_counter(wqe.counter).with_source(srq));
        self.post(hca, cq, failed(cqe, syndrome, syndrome.vendor_syndrome_on_arrival()), true);
    }

    pub fn flush_sends(&mut self, hca: &mut Hca) {
        let requester = &mut self.requester;
        (requester.wait, requester.stalled) = (Wait::None, false);
        requester.start_at(requester.sent_end);
        let mut flushed = 0;
        // One lap at most, even if the driver keeps posting.
        for _ in 0..self.requester.ring.entries() as usize + self.requester.in_flight.len() {
            let Some((counter, silent)) = self.next_to_flush(hca) else { break };
            if !silent {
                let flushed = Syndrome::FLUSHED;
                self.post_send_error(hca, counter, flushed, flushed.vendor_syndrome());
            }
            flushed += 1;
        }
        self.note_flushed(hca, flushed, "send");
    }

    fn next_to_flush(&mut self, hca: &mut Hca) -> Option<(u32, bool)> {
        if let Some(work) = self.retire_oldest() {
            return Some((work.counter, work.silent_when_flushed));
        }
        let requester = &mut self.requester;
        let counter = requester.next_counter;
        if requester.rung {
            let fetched = requester.wqe.fetch(&requester.ring, &hca.memory, counter);
            requester.rung = matches!(fetched, Ok(true));
            if let Err(diagnosis) = fetched {
                self.report(hca, diagnosis);
            }
        }
        let requester = &mut self.requester;
        requester.rung.then(|| {
            requester.next_counter = counter.wrapping_add(requester.wqe.places(&requester.ring));
            (counter, requester.wqe.control.no_error_completion())
        })
    }

    pub fn poll_for_flush(&mut self, hca: &mut Hca) {
        let last = self.flush_poll.take();
        match self.flush_receives(hca) {
            Ok(_) if self.responder.queue.is_none() => {}
            Ok(flushed) => {
                let slower =
                    last.filter(|_| flushed == 0).map(|last| SLOWEST_POLL.min(last.interval * 2));
                let interval = slower.unwrap_or(FIRST_POLL);
                self.flush_poll = Some(FlushPoll { at: hca.now + interval, interval });
            }
            Err(diagnosis) => self.report(hca, diagnosis),
        }
    }

    fn flush_receives(&mut self, hca: &mut Hca) -> Result<u32> {
        let mut flushed = 0;
        if self.responder.wqe.held {
            self.post_receive_error(hca, Syndrome::FLUSHED);
            flushed += 1;
        }
        let waiting =
            self.responder.queue.as_mut().map_or(Ok(0), |queue| queue.refresh(&hca.memory))?;
        for _ in 0..waiting {
            if let Some(queue) = &mut self.responder.queue {
                self.responder.wqe.counter = queue.consumed;
                queue.consumed = queue.consumed.wrapping_add(1);
            }
            self.responder.wqe.cq = self.context.receive_cq();
            self.post_receive_error(hca, Syndrome::FLUSHED);
            flushed += 1;
        }
        self.note_flushed(hca, flushed, "receive");
        Ok(flushed)
    }

    fn note_flushed(&self, hca: &mut Hca, count: u32, kind: &str) {
        if count > 0 {
            self.report(
                hca,
                diagnosis!(
                    FLUSHED,
                    "{count} {kind} WQEs are flushed, as the QP is in {}",
                    self.state()
                ),
            );
        }
    }
}
