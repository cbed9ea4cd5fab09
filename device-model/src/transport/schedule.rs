//! The table of QPs, and whose turn it is to send.

use std::collections::VecDeque;
use std::ops::Range;

use ib_protocol::Qpn;
use ib_protocol::diagnosis;
use ib_protocol::diagnosis::Object;

use super::qp::{Outgoing, Qp};
use super::refused::RefusedQp;
use crate::Card;
use crate::hca::Hca;
use crate::numbered::Numbered;
use crate::timers::Timer;

#[derive(Default)]
struct Lines {
    /// QPs with an acknowledgement to send. It goes first, so that a busy card causes no retry.
    urgent: VecDeque<u32>,
    ready: VecDeque<u32>,
}

#[derive(Default)]
pub(crate) struct Qps {
    /// By table index. A QP in RESET has no entry.
    pub(super) by_index: Numbered<Qp>,
    lines: Lines,
    /// The QP that had the latest turn.
    latest: u32,
    /// The first of the numbers that stand for QP0 and QP1; zero before CONF_SPECIAL_QP.
    pub special_base: u32,
    /// Set while the latest RST2INIT was for an RD QP.
    pub(super) refused: Option<RefusedQp>,
}

impl Qps {
    #[inline]
    pub fn any_ready(&self) -> bool {
        !self.lines.urgent.is_empty() || !self.lines.ready.is_empty()
    }

    /// If only the QP that had the latest turn wants another, takes it out of the line.
    pub(super) fn pop_lone_sender(&mut self) -> Option<u32> {
        if !self.lines.urgent.is_empty() || self.lines.ready != [self.latest] {
            return None;
        }
        self.by_index.get_mut(self.latest)?.in_ready_line = false;
        self.lines.ready.pop_front()
    }

    pub fn count(&self) -> usize {
        self.by_index.len()
    }

    /// One live QP with its context among these entries.
    pub fn any_within(&self, indexes: Range<u32>) -> Option<u32> {
        self.by_index.first_within(indexes)
    }

    /// Takes a QP out of the table, and out of the lines, where its successor would gain a turn.
    pub(super) fn remove(&mut self, index: u32) -> Option<Box<Qp>> {
        let qp = self.by_index.remove(index)?;
        if qp.in_urgent_line {
            self.lines.urgent.retain(|&waiting| waiting != index);
        }
        if qp.in_ready_line {
            self.lines.ready.retain(|&waiting| waiting != index);
        }
        Some(qp)
    }

    /// The card's own number for QP0 or QP1 of a port.
    pub(super) fn special(&self, wire_number: Qpn, port: u8) -> Option<Qpn> {
        let number = self.special_base + wire_number.0 * 2 + u32::from(port - 1);
        (self.special_base != 0).then_some(Qpn(number))
    }

    pub(super) fn is_qp0(&self, qpn: Qpn) -> bool {
        self.special_base != 0 && qpn.0 & !1 == self.special_base
    }

    /// Runs `act` on a QP, and then gives it whatever turn and timer it now needs.
    #[inline(always)]
    pub(super) fn with<T>(
        &mut self,
        hca: &mut Hca,
        index: u32,
        act: impl FnOnce(&mut Qp, &mut Hca) -> T,
    ) -> Option<T> {
        let qp = self.by_index.get_mut(index)?;
        let result = act(qp, hca);
        self.lines.settle(hca, index, qp);
        Some(result)
    }

    #[inline(always)]
    pub fn next_packet(&mut self, hca: &mut Hca) -> Option<Outgoing> {
        let urgent = self.lines.urgent.pop_front();
        let index = urgent.or_else(|| self.lines.ready.pop_front())?;
        let qp = self.by_index.get_mut(index)?;
        self.latest = index;
        let outgoing = qp.take_turn(hca, urgent.is_some());
        self.lines.settle(hca, index, qp);
        outgoing
    }

    pub fn fire_timer(&mut self, hca: &mut Hca, index: u32) {
        self.with(hca, index, |qp, hca| {
            qp.timer = None;
            qp.handle_timeout(hca);
        });
    }
}

impl Qp {
    #[inline(always)]
    fn take_turn(&mut self, hca: &mut Hca, is_urgent: bool) -> Option<Outgoing> {
        let replies = if is_urgent {
            self.in_urgent_line = false;
            true
        } else {
            self.in_ready_line = false;
            // Long read responses and the QP's own requests take turns.
            self.responder.has_turn ^= true;
            self.responder.replies.any() && (self.responder.has_turn || !self.can_request())
        };
        if replies { self.next_reply(hca) } else { self.next_request(hca) }
    }
}

impl Lines {
    #[inline(always)]
    fn settle(&mut self, hca: &mut Hca, index: u32, qp: &mut Qp) {
        if qp.lost_completion {
            qp.fail_for_lost_completion(hca);
        }
        let (has_reply, is_urgent) = (qp.responder.replies.any(), qp.responder.replies.is_urgent());
        if is_urgent && !qp.in_urgent_line {
            qp.in_urgent_line = true;
            self.urgent.push_back(index);
        }
        if !qp.in_ready_line && (qp.can_request() || (has_reply && !is_urgent)) {
            qp.in_ready_line = true;
            self.ready.push_back(index);
        }
        // A deadline that moved later leaves its entry be, so steady traffic touches no timer.
        if let Some(deadline) = qp.deadline()
            && qp.timer.is_none_or(|set| deadline < set)
        {
            hca.timers.set(Timer::Qp(index), &mut qp.timer, Some(deadline));
        }
    }
}

impl Card {
    #[inline(always)]
    pub(crate) fn ring_send_doorbell(&mut self, uar: u32, qpn: Qpn) {
        let index = self.hca.setup.qps.index_of(qpn.0);
        let rung = self.qps.with(&mut self.hca, index, |qp, hca| {
            let owner = qp.context.uar();
            if uar == owner || !qp.has_queues {
                return qp.take_doorbell(hca);
            }
            qp.report(
                hca,
                diagnosis!(
                    WRONG_UAR,
                    "the QP belongs to UAR {owner}, so its doorbell on UAR {uar} does nothing"
                ),
            );
        });
        if rung.is_none() {
            let refused = self.qps.refused.as_ref().filter(|refused| refused.qpn == qpn);
            let diagnosis =
                refused.and_then(|qp| qp.explain_doorbell(&self.hca)).unwrap_or_else(|| {
                    diagnosis!(POST_TO_RESET_QP, "the QP is in RESET, so its doorbell does nothing")
                });
            self.hca.outbox.report_on(Object::Qp(qpn), diagnosis);
        }
    }
}
