//! Faults of a card: what they hold there, how they start and end, and those of its commands.

mod completions;
mod pci;

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use device_model::Card;
use device_model::abi::command::{Opcode, Status};
use device_model::abi::entry::{Eqe, Event};
use device_model::abi::register::Hcr;
use device_model::intercept::{Activity, Completion, Verdict};
use ib_protocol::{Diagnosis, Qpn};
use rustc_hash::FxHashMap;

use super::agenda::Task;
use super::plan::{Effect, Plan};
use super::triggers::Occasion;
use super::{FaultId, FaultInjector, Queue, vocabulary};
use crate::{CardId, EventKind, Interrupt, Lab};

/// Long enough for a host to take a level-triggered interrupt.
const INTX_PULSE: Duration = Duration::from_millis(1);

/// One of a QP's two queues.
type QueueId = (Qpn, Queue);

#[derive(Default)]
pub(super) struct CardFaults {
    pub has_register_trigger: bool,
    /// The error buffer's first dword, while the firmware is dead.
    error: Option<u32>,
    /// The fault that puts off a reset that has been asked for.
    reset_put_off_by: Option<FaultId>,
    is_resetting: bool,
    dma_blockers: BTreeSet<FaultId>,
    /// The level that the card drives, whatever the host sees.
    intx: bool,
    /// The fault that kept the host from seeing that level.
    intx_lost_to: Option<FaultId>,
    held: VecDeque<(FaultId, Completion)>,
    /// The queues with a completion held, behind which later ones wait.
    holders: FxHashMap<QueueId, FaultId>,
    /// Queues about to be failed. The successes that they have already reported become flushes.
    failed: Vec<QueueId>,
}

impl CardFaults {
    pub fn is_halted(&self) -> bool {
        self.error.is_some()
    }

    pub fn answers_commands(&self) -> bool {
        !self.is_halted() && self.reset_put_off_by.is_none()
    }

    pub fn holds_completions(&self) -> bool {
        !self.holders.is_empty()
    }

    pub fn blocks_dma(&self) -> bool {
        !self.dma_blockers.is_empty()
    }
}

impl FaultInjector {
    #[inline]
    pub fn wraps_registers(&self, card: CardId) -> bool {
        let state = &self.cards[card.index()];
        state.has_register_trigger || state.is_resetting || state.is_halted()
    }

    pub(super) fn holds_for(&self, id: FaultId) -> bool {
        self.cards.iter().any(|card| card.holders.values().any(|&holder| holder == id))
    }
}

fn qp_of(command: &Hcr) -> Option<Qpn> {
    let opcode = command.opcode();
    let is_about_qp = opcode.name()?.ends_with("_QP") && opcode != Opcode::CONF_SPECIAL_QP;
    is_about_qp.then_some(Qpn(command.modifier() & Qpn::MULTICAST.0))
}

impl Lab {
    fn state_of(&mut self, card: CardId) -> &mut CardFaults {
        &mut self.faults.cards[card.index()]
    }

    /// Fires the first trigger at a card that matches, and logs it.
    fn first_match_at(
        &mut self,
        card: CardId,
        occasion: Occasion,
        aims_at: impl Fn(&Plan) -> bool,
        detail: impl FnOnce() -> String,
    ) -> Option<(FaultId, Effect)> {
        let node = self.node(card);
        let (id, effect) =
            self.faults.first_match(occasion, [Some(node), None], |plan| aims_at(plan))?;
        self.fired(id, Some(node), |_| detail());
        Some((id, effect))
    }

    /// Brings about an incident or a condition, and says whether it is one of a card.
    pub(super) fn disturb_card(&mut self, id: FaultId, card: CardId, effect: Effect) -> bool {
        let node = Some(self.node(card));
        match effect {
            Effect::BlockDma => _ = self.state_of(card).dma_blockers.insert(id),
            Effect::Catastrophe(error) => {
                self.fired(id, node, |_| format!("the error buffer reads {error:#010x}"));
                self.forget_work(card);
                self.state_of(card).error = Some(error);
                self.set_hooks();
                self.with_card(card, Card::halt);
            }
            Effect::Interrupt(interrupt) => {
                self.fired(id, node, |_| pci::describe_interrupt(interrupt));
                self.pass_interrupt(card, interrupt);
                if interrupt == Interrupt::Intx(true) {
                    self.later(id, INTX_PULSE, Task::SettleIntx(card));
                }
            }
            Effect::Raise(eqe) => {
                self.fired(id, node, |_| vocabulary::describe_event(&eqe).0);
                self.raise(card, eqe);
            }
            _ => return false,
        }
        true
    }

    fn raise(&mut self, card: CardId, eqe: Eqe) {
        let is_fatal = [Event::QP_CATASTROPHIC, Event::QP_INVALID_REQUEST, Event::QP_ACCESS_ERROR]
            .contains(&eqe.event());
        self.with_card(card, |card, now| {
            card.raise_event(eqe, now);
            if is_fatal && card.has_qp(Qpn(eqe.object())) {
                card.fail_qp(Qpn(eqe.object()), false, now);
            }
        });
    }

    /// Lets go of what a fault holds at the cards.
    pub(super) fn release_cards(&mut self, id: FaultId) {
        for card in self.cards() {
            let state = self.state_of(card);
            state.dma_blockers.remove(&id);
            let mut freed = VecDeque::new();
            if state.holders.extract_if(|_, holder| *holder == id).count() != 0 {
                (freed, state.held) = state.held.drain(..).partition(|it| it.0 == id);
            }
            if state.intx_lost_to.take_if(|loser| *loser == id).is_some() {
                self.interrupt(card, Interrupt::Intx(true));
            }
            if !freed.is_empty() {
                self.with_card(card, |card, now| {
                    freed.into_iter().for_each(|(_, held)| card.write_completion(held, now));
                });
            }
        }
    }

    fn forget_work(&mut self, card: CardId) {
        self.faults.agenda.forget_command(card);
        self.forget_held(card, |_| true);
    }

    /// Counts a failed DMA for the fault that caused it.
    pub(crate) fn credit_blocked_dma(&mut self, card: CardId, diagnosis: &Diagnosis) {
        if diagnosis.code == device_model::codes::DMA_BLOCKED
            && let Some(&id) = self.state_of(card).dma_blockers.first()
        {
            self.fired(id, Some(self.node(card)), |_| diagnosis.message.clone());
        }
    }

    /// Acts on one of a card's outputs. The caller goes on to take those that follow.
    pub(crate) fn follow_card(&mut self, card: CardId, activity: Activity) {
        self.log_card_activity(card, &activity);
        if self.state_of(card).answers_commands() && self.divert_activity(card, activity) {
            return;
        }
        match activity {
            Activity::CommandWaits(command) => self.judge_command(card, &command),
            Activity::CompletionWaits(completion) => self.judge_completion(card, completion),
            Activity::EventWaits(eqn, eqe) => self.judge_event(card, eqn, eqe),
            // A driver crashes on a CQE for a QP that it has destroyed.
            Activity::CommandDone(command) if command.status() == Status::OK => {
                match command.opcode() {
                    Opcode::TO_RST_QP => {
                        self.forget_held(card, |held| Some(held.cqe.qpn()) == qp_of(&command));
                    }
                    Opcode::HW2SW_CQ => self.forget_held(card, |it| it.cqn == command.modifier()),
                    Opcode::CLOSE_HCA => self.forget_held(card, |_| true),
                    _ => {}
                }
            }
            Activity::Reset => {
                self.forget_work(card);
                self.keep_duplicate_guids(card);
                if self.state_of(card).error.take().is_some() {
                    self.set_hooks();
                }
            }
            _ => {}
        }
    }

    fn judge_event(&mut self, card: CardId, eqn: u32, eqe: Eqe) {
        let aims_at =
            |plan: &Plan| matches!(plan.effect, Effect::LoseEvent(only) if only.matches(&eqe));
        let detail = || vocabulary::describe_event(&eqe).0;
        if self.first_match_at(card, Occasion::Event, aims_at, detail).is_none() {
            self.slots[card.index()].card.write_event(eqn, eqe, self.now);
        }
    }

    fn judge_command(&mut self, card: CardId, command: &Hcr) {
        if let Some(id) = self.state_of(card).reset_put_off_by {
            let detail = format!("{} is lost to the reset", command.opcode());
            let lost = EventKind::Fault { id, fault: "reset-late", detail };
            self.log_event(Some(self.node(card)), lost);
        }
        if !self.state_of(card).answers_commands() {
            return;
        }
        let aims_at = |plan: &Plan| {
            plan.command.is_none_or(|opcode| opcode == command.opcode())
                && plan.qp.is_none_or(|qp| Some(Qpn(qp)) == qp_of(command))
        };
        let now = self.now();
        let verdict = match self
            .first_match_at(card, Occasion::Command, aims_at, || command.opcode().to_string())
        {
            Some((id, Effect::HoldCommand(delay))) => {
                self.faults.agenda.add(delay.map(|delay| now + delay), id, Task::RunCommand(card));
                return;
            }
            Some((_, Effect::Command(verdict))) => verdict,
            _ => Verdict::Run,
        };
        self.slots[card.index()].card.finish_command(verdict, now);
    }

    pub(super) fn run_held_command(&mut self, card: CardId) {
        self.with_card(card, |card, now| card.finish_command(Verdict::Run, now));
    }
}
