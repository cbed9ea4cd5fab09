//! The QPs as the card's owner reaches them: to look at, and to make fail.

use ib_protocol::{Qpn, Time};

use super::Qps;
use super::qp::Qp;
use super::requester::Wait;
use crate::Card;
use crate::abi::context::QpState;
use crate::hca::Hca;
use crate::inspect::{QpView, WqeView};
use crate::queue::SendWqe;

impl Qps {
    pub fn lose_completion(&mut self, hca: &mut Hca, qpn: Qpn) {
        self.with(hca, hca.setup.qps.index_of(qpn.0), |qp, _| qp.lost_completion = true);
    }
}

#[doc(hidden)]
impl Card {
    fn find_qp(&self, qpn: Qpn) -> Option<&Qp> {
        let qp = self.qps.by_index.get(self.hca.setup.qps.index_of(qpn.0))?;
        (qp.qpn() == qpn).then_some(qp)
    }

    /// Whether the QP has left RESET.
    pub fn has_qp(&self, qpn: Qpn) -> bool {
        self.find_qp(qpn).is_some()
    }

    /// For QP0 and QP1, the number that the wire knows them by.
    pub fn special_qp(&self, qpn: Qpn) -> Option<Qpn> {
        self.find_qp(qpn)?.special
    }

    /// Puts a QP in the state that an error leaves it in. An error in a send spares the receives
    /// of an unreliable QP.
    pub fn fail_qp(&mut self, qpn: Qpn, in_send: bool, now: Time) {
        self.hca.now = now;
        let index = self.hca.setup.qps.index_of(qpn.0);
        self.qps.with(&mut self.hca, index, |qp, hca| {
            if in_send && !qp.is_reliable() && qp.state() != QpState::ERROR {
                qp.context.set_state(QpState::SQ_ERROR);
                qp.flush_sends(hca);
            } else {
                qp.abort(hca);
            }
        });
    }

    /// By number.
    pub fn qp_views(&self) -> Vec<QpView> {
        let mut views: Vec<_> =
            self.qps.by_index.iter().map(|(_, qp)| qp.view(&self.hca)).collect();
        views.sort_unstable_by_key(|view| view.context.qpn());
        views
    }

    /// The oldest WQEs of each queue that are not complete, if the QP exists.
    pub fn wqe_views(&self, qpn: Qpn, most: u16) -> Option<Vec<WqeView>> {
        let qp = self.find_qp(qpn)?;
        let mut views = qp.send_views(&self.hca, most);
        views.extend(qp.responder.queue.iter().flat_map(|rq| rq.peek(&self.hca.memory, most)));
        Some(views)
    }
}

impl Qp {
    fn view(&self, hca: &Hca) -> QpView {
        let (requester, queue) = (&self.requester, self.responder.queue.as_ref());
        QpView {
            context: self.current_context(),
            special: self.special,
            sends_in_flight: requester.in_flight.len(),
            receives_posted: queue.map_or(0, |queue| queue.peek_waiting(&hca.memory)),
            retries_used: requester.retries_used,
            rnr_retries_used: requester.rnr_retries_used,
            waits_for: match requester.wait {
                Wait::None => None,
                Wait::ForAck(_) => Some("ack"),
                Wait::ForReceiver(_) => Some("receiver"),
            },
        }
    }

    fn send_views(&self, hca: &Hca, most: u16) -> Vec<WqeView> {
        let (requester, mut wqe, mut views) = (&self.requester, SendWqe::default(), Vec::new());
        let mut counter = requester.in_flight.front().map_or(requester.next_counter, |w| w.counter);
        while self.has_queues
            && views.len() < usize::from(most).min(requester.ring.entries() as usize)
            && matches!(wqe.fetch(&requester.ring, &hca.memory, counter), Ok(true))
        {
            let decoded = wqe.decode(counter, &self.context, &hca.profile);
            views.push(WqeView {
                is_send: true,
                counter,
                started: views.len() < requester.in_flight.len(),
                opcode: wqe.opcode().to_string(),
                length: if decoded.is_ok() { wqe.length.into() } else { 0 },
                segments: match decoded {
                    Ok(()) => wqe.describe(self.context.service()).to_string(),
                    Err(error) => error.diagnosis.message,
                },
            });
            counter = counter.wrapping_add(wqe.places(&requester.ring));
        }
        views
    }
}
