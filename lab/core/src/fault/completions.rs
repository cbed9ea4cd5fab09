//! One card's completions that a fault holds back, or turns into errors.

use device_model::connectx::Syndrome;
use device_model::intercept::{Completion, Disturbance, Edit, Message};
use ib_protocol::Qpn;
use ib_protocol::diagnosis::Object;
use rustc_hash::FxHashMap;

use super::plan::{Effect, Plan};
use super::triggers::Occasion;
use super::{Context, FaultId, Queue, Ruling};
use crate::args::Word;
use crate::hold::{Held, Release, Verdict};
use crate::{CardId, Cluster};

/// One of a QP's two queues.
type QueueId = (Qpn, Queue);

pub(super) struct CompletionFaults {
    card: CardId,
    /// The queues with a completion held, behind which later ones wait.
    holders: FxHashMap<QueueId, FaultId>,
    /// Queues about to be failed. The successes that they have already reported become flushes.
    failed: Vec<QueueId>,
}

fn queue_of(completion: &Completion) -> QueueId {
    (completion.qpn, if completion.is_send { Queue::Send } else { Queue::Receive })
}

impl CompletionFaults {
    pub fn new(card: CardId) -> Self {
        Self { card, holders: FxHashMap::default(), failed: Vec::new() }
    }

    pub fn holds_any(&self) -> bool {
        !self.holders.is_empty()
    }

    pub fn judge(&mut self, cx: &mut Context, completion: &Completion) -> Ruling {
        let (id @ (qpn, queue), at) =
            (queue_of(completion), (Occasion::Completion, cx.cluster.node(self.card)));
        // Faults that name no QP spare QP0 and QP1, or the port would drop out of the subnet.
        let special = cx.cluster.card(self.card).inspect().special_qp(qpn);
        let filter = |plan: &Plan, only: Option<Queue>| {
            only.is_none_or(|only| only == queue)
                && plan.qp.map(Qpn).map_or(special.is_none(), |qp| qp == qpn || Some(qp) == special)
        };
        let detail = |_| format!("QP {qpn} {} WQE {}", queue.name(), completion.wqe);
        let fails = |plan: &mut Plan| matches!(plan.effect, Effect::FailCompletion(only, ..) if filter(plan, only));
        let mut verdict = Verdict::PASS;
        if completion.syndrome.is_some() {
        } else if self.failed.contains(&id) {
            verdict.edits.push(Edit::Fail(Syndrome::FLUSHED.0, 0));
        } else if let Some((_, Effect::FailCompletion(_, syndrome, vendor))) =
            cx.fire_at(at, fails, detail)
        {
            verdict.edits.push(Edit::Fail(syndrome.0, vendor));
            self.failed.push(id);
        }
        let holds = |plan: &mut Plan| matches!(plan.effect, Effect::HoldCompletion(only) if filter(plan, only));
        let matched = cx.fire_at(at, holds, detail).map(|(fault, _)| fault);
        let Some(holder) = self.holders.get(&id).copied().or(matched) else {
            return (verdict != Verdict::PASS).then_some((FaultId(0), verdict));
        };
        cx.ledger.hooks_are_stale |= self.holders.insert(id, holder).is_none();
        Some((holder, Verdict { release: Release::AtEnd, ..verdict }))
    }

    pub fn end(&mut self, id: FaultId) {
        self.holders.retain(|_, holder| *holder != id);
    }

    /// Forgets the completions that are held for a QP or a CQ, or all.
    pub fn forget(&mut self, cx: &mut Context, only: Option<Object>) {
        if !self.holds_any() {
            return;
        }
        self.holders.clear();
        let mut void = Vec::new();
        for (ticket, holder, (held, _)) in cx.holds.agenda.iter() {
            match held {
                Held::Message(card, Message::Completion(it)) if *card == self.card => {
                    match only
                        .is_none_or(|only| [Object::Qp(it.qpn), Object::Cq(it.cqn)].contains(&only))
                    {
                        true => void.push(ticket),
                        false => _ = self.holders.insert(queue_of(it), holder),
                    }
                }
                _ => {}
            }
        }
        void.into_iter().for_each(|ticket| _ = cx.holds.take(ticket));
        cx.ledger.hooks_are_stale = true;
    }

    pub fn fail_qps(&mut self, cluster: &mut Cluster) {
        for (qpn, queue) in self.failed.drain(..) {
            let failure = Disturbance::FailQp { qpn, in_send: queue == Queue::Send };
            cluster.change(self.card, |card, now| card.disturb(failure, now));
        }
    }
}
