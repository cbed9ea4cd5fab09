//! Completions that a fault holds back, or turns into errors.

use device_model::abi::entry::{Cqe, Syndrome, cqe_opcode};
use device_model::intercept::Completion;
use ib_protocol::Qpn;

use super::QueueId;
use crate::fault::Queue;
use crate::fault::plan::{Effect, Plan};
use crate::fault::triggers::Occasion;
use crate::{CardId, Lab};

/// Past this many completions held at one card, the oldest is let go.
const MAX_HELD: usize = 65_536;

fn queue_of(cqe: &Cqe) -> QueueId {
    (cqe.qpn(), if cqe.is_send() { Queue::Send } else { Queue::Receive })
}

impl Lab {
    pub(super) fn judge_completion(&mut self, card: CardId, mut completion: Completion) {
        let (cqe, now) = (completion.cqe, self.now());
        let (qpn, queue) = queue_of(&cqe);
        // Faults that name no QP spare QP0 and QP1, or the port would drop out of the subnet.
        let special = self.card(card).special_qp(qpn);
        let aims_at = |plan: &Plan, only: Option<Queue>| {
            only.is_none_or(|only| only == queue)
                && plan.qp.map(Qpn).map_or(special.is_none(), |qp| qp == qpn || Some(qp) == special)
        };
        let detail = || format!("QP {qpn} {} WQE {}", queue.name(), cqe.wqe_counter());
        let failed = |syndrome, vendor| {
            let cqe = cqe.with_opcode(cqe_opcode::ERROR).with_length(0).with_syndrome(syndrome);
            Completion { cqe: cqe.with_vendor_syndrome(vendor), solicited: true, ..completion }
        };
        if cqe.opcode() == cqe_opcode::ERROR {
        } else if self.state_of(card).failed.contains(&(qpn, queue)) {
            completion = failed(Syndrome::FLUSHED, 0);
        } else if let Some((_, Effect::FailCompletion(_, syndrome, vendor))) = self.first_match_at(
            card,
            Occasion::Completion,
            |plan| matches!(plan.effect, Effect::FailCompletion(only, ..) if aims_at(plan, only)),
            detail,
        ) {
            completion = failed(syndrome, vendor);
            self.state_of(card).failed.push((qpn, queue));
        }
        let holds = |plan: &Plan| matches!(plan.effect, Effect::HoldCompletion(only) if aims_at(plan, only));
        let matched =
            self.first_match_at(card, Occasion::Completion, holds, detail).map(|(id, _)| id);
        let state = self.state_of(card);
        if let Some(holder) = state.holders.get(&(qpn, queue)).copied().or(matched) {
            state.held.push_back((holder, completion));
            let oldest = (state.held.len() > MAX_HELD).then(|| state.held.pop_front()).flatten();
            if state.holders.insert((qpn, queue), holder).is_none() {
                self.set_hooks();
            }
            let Some((_, oldest)) = oldest else { return };
            completion = oldest;
        }
        self.slots[card.index()].card.write_completion(completion, now);
    }

    pub(super) fn forget_held(&mut self, card: CardId, is_void: impl Fn(&Completion) -> bool) {
        let state = self.state_of(card);
        if state.holds_completions() {
            state.held.retain(|(_, held)| !is_void(held));
            state.holders =
                state.held.iter().map(|(id, held)| (queue_of(&held.cqe), *id)).collect();
            self.set_hooks();
        }
    }

    /// The card has no more outputs, so flushes can no longer overtake a completion.
    #[inline]
    pub(crate) fn card_is_drained(&mut self, card: CardId) {
        if !self.state_of(card).failed.is_empty() {
            self.fail_qps(card);
        }
    }

    #[cold]
    fn fail_qps(&mut self, card: CardId) {
        for (qpn, queue) in std::mem::take(&mut self.state_of(card).failed) {
            self.with_card(card, |card, now| card.fail_qp(qpn, queue == Queue::Send, now));
        }
    }
}
