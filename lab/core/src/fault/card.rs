//! Faults of one card's commands, events, interrupts, registers and reset.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use device_model::connectx::Event;
use device_model::intercept::{AsyncEvent, Command, Disturbance, Edit, Message};
use device_model::{Card, Region};
use fabric_sim::NodeId;
use ib_protocol::Qpn;
use ib_protocol::diagnosis::Object;

use super::ledger::Task;
use super::plan::{Effect, Plan};
use super::triggers::Occasion;
use super::{Context, FaultId, InterruptKind, Ruling};
use crate::hold::{Held, Release, Verdict};
use crate::vocabulary::describe_event;
use crate::{CardId, Cluster, EventKind, Interrupt};

/// Long enough for a host to take a level-triggered interrupt.
const INTX_PULSE: Duration = Duration::from_millis(1);

pub(super) struct CardFaults {
    card: CardId,
    node: NodeId,
    /// The fault that puts off a reset that has been asked for.
    reset_put_off_by: Option<FaultId>,
    pub is_resetting: bool,
    pub dma_blockers: BTreeSet<FaultId>,
    /// Each with the end of the health buffer.
    pub health_stops: BTreeMap<FaultId, u32>,
    pub corrupt_blocks: BTreeMap<FaultId, u32>,
    /// The level that the card drives, whatever the host sees.
    intx: bool,
    /// The fault that kept the host from seeing that level.
    intx_lost_to: Option<FaultId>,
}

impl CardFaults {
    pub fn new(card: CardId, node: NodeId) -> Self {
        let (reset_put_off_by, is_resetting, dma_blockers, intx, intx_lost_to) = Default::default();
        let (health_stops, corrupt_blocks) = Default::default();
        Self {
            card,
            node,
            reset_put_off_by,
            is_resetting,
            dma_blockers,
            health_stops,
            corrupt_blocks,
            intx,
            intx_lost_to,
        }
    }

    pub fn loses_commands(&self) -> bool {
        self.reset_put_off_by.is_some()
    }

    fn cause(&self, cx: &mut Context, disturbance: Disturbance) {
        cx.cluster.change(self.card, |card, now| card.disturb(disturbance, now));
    }

    /// Brings about an incident or a condition.
    pub fn disturb(&mut self, cx: &mut Context, id: FaultId, effect: Effect) {
        let node = Some(self.node);
        match effect {
            Effect::Catastrophe(error) => {
                cx.fired(id, node, |_| format!("the error buffer reads {error:#010x}"));
                self.forget_commands(cx);
                self.cause(cx, Disturbance::Halt(error));
            }
            Effect::Interrupt(interrupt) => {
                cx.fired(id, node, |_| interrupt.to_string());
                cx.cluster.interrupt(self.card, interrupt);
                if interrupt == Interrupt::Intx(true) {
                    cx.later(id, INTX_PULSE, Task::SettleIntx(self.card));
                }
            }
            Effect::Raise(about) => {
                cx.fired(id, node, |_| describe_event(&about));
                self.cause(cx, Disturbance::Raise(about));
                let fatal =
                    [Event::QP_CATASTROPHIC, Event::QP_INVALID_REQUEST, Event::QP_ACCESS_ERROR];
                if fatal.contains(&about.event) {
                    self.cause(cx, Disturbance::FailQp { qpn: Qpn(about.object), in_send: false });
                }
            }
            Effect::StopHealth(cause) => {
                cx.fired(id, node, |_| format!("the health buffer ends in {cause:#010x}"));
                cx.ledger.hooks_are_stale |= self.health_stops.insert(id, cause).is_none();
            }
            Effect::CorruptBlock(block) => {
                cx.fired(id, node, |_| {
                    format!("a bit flips in block {block} of each key with a signature")
                });
                cx.ledger.hooks_are_stale |= self.corrupt_blocks.insert(id, block).is_none();
            }
            Effect::BlockDma => cx.ledger.hooks_are_stale |= self.dma_blockers.insert(id),
            _ => {}
        }
    }

    pub fn end(&mut self, cx: &mut Context, id: FaultId) {
        self.dma_blockers.remove(&id);
        self.health_stops.remove(&id);
        self.corrupt_blocks.remove(&id);
        if self.intx_lost_to.take_if(|loser| *loser == id).is_some()
            && self.judge_interrupt(cx, Interrupt::Intx(true)).is_none()
        {
            cx.cluster.interrupt(self.card, Interrupt::Intx(true));
        }
    }

    /// Forgets the commands that faults hold, which would otherwise let the card's next ones go.
    pub fn forget_commands(&self, cx: &mut Context) {
        let is_own = |held: &Held| matches!(held, Held::Message(card, Message::Command(_)) if *card == self.card);
        let found = cx.holds.agenda.iter().filter(|(.., (held, _))| is_own(held)).map(|it| it.0);
        Vec::from_iter(found).into_iter().for_each(|ticket| _ = cx.holds.take(ticket));
    }

    pub fn judge_command(&self, cx: &mut Context, command: &Command) -> Ruling {
        if let Some(id) = self.reset_put_off_by {
            let detail = format!("{} is lost to the reset", command.opcode);
            let lost = EventKind::Fault { id, fault: "reset-late", detail };
            cx.events.log_event(&cx.cluster, Some(self.node), lost);
            return Some((id, Verdict::times(0)));
        }
        let filter = |plan: &mut Plan| {
            plan.command.is_none_or(|wanted| wanted.matches(command.opcode))
                && plan.qp.is_none_or(|qp| Some(Object::Qp(Qpn(qp))) == command.subject)
        };
        let at = (Occasion::Command, self.node);
        match cx.fire_at(at, filter, |_| command.opcode.to_string())? {
            (id, Effect::HoldCommand(release)) => Some((id, Verdict::late(release))),
            (id, Effect::Command(edit)) => Some((id, Verdict::edit(edit))),
            _ => None,
        }
    }

    pub fn judge_event(&self, cx: &mut Context, about: &AsyncEvent) -> Ruling {
        let filter = |plan: &mut Plan| match plan.effect {
            Effect::LoseEvent(only) => only.matches(about),
            _ => about.event == Event::PAGE_FAULT && plan.qp.is_none_or(|qp| qp == about.object),
        };
        let (id, effect) =
            cx.fire_at((Occasion::Event, self.node), filter, |_| describe_event(about))?;
        let verdict = match effect {
            Effect::DelayPageFault(delay) => Verdict::late(Release::After(delay)),
            Effect::FailPageFault => Verdict::edit(Edit::Fail(0, 0)),
            _ => Verdict::times(0),
        };
        Some((id, verdict))
    }

    pub fn judge_interrupt(&mut self, cx: &mut Context, interrupt: Interrupt) -> Ruling {
        let filter = |plan: &mut Plan| match (plan.effect, interrupt) {
            (Effect::LoseInterrupt(kind, only), Interrupt::Msix(vector)) => {
                kind != Some(InterruptKind::Intx) && only.is_none_or(|only| only == vector)
            }
            (Effect::LoseInterrupt(kind, None), Interrupt::Intx(true)) => {
                kind != Some(InterruptKind::Msix)
            }
            _ => false,
        };
        let at = (Occasion::Interrupt, self.node);
        let lost_to = cx.fire_at(at, filter, |_| interrupt.to_string()).map(|(id, _)| id);
        if let Interrupt::Intx(level) = interrupt {
            (self.intx, self.intx_lost_to) = (level, lost_to);
        }
        Some((lost_to?, Verdict::times(0)))
    }

    pub fn settle_intx(&self, cluster: &mut Cluster) {
        cluster.interrupt(self.card, Interrupt::Intx(self.intx && self.intx_lost_to.is_none()));
    }

    pub fn hides_read(&self, cx: &mut Context, (region, offset): (Region, u64)) -> bool {
        let filter = |plan: &mut Plan| matches!(plan.effect, Effect::AllOnes(only) if only.is_none_or(|it| it == region));
        let detail = |_| format!("{region:?} + {offset:#x}");
        let is_hidden = self.is_resetting
            || cx.fire_at((Occasion::Register, self.node), filter, detail).is_some();
        if is_hidden && (region, offset) == (Region::Config, 0) {
            self.cause(cx, Disturbance::SeemGone);
        }
        is_hidden
    }

    pub fn ask_for_reset(&mut self, cx: &mut Context) {
        let is_late = |plan: &mut Plan| matches!(plan.effect, Effect::ResetLate(_));
        match cx.fire_at((Occasion::Register, self.node), is_late, |_| "the reset waits".into()) {
            Some((id, Effect::ResetLate(delay))) => {
                (self.reset_put_off_by, cx.ledger.hooks_are_stale) = (Some(id), true);
                cx.later(id, delay, Task::Reset(self.card));
            }
            _ => self.begin_reset(cx),
        }
    }

    pub fn begin_reset(&mut self, cx: &mut Context) {
        cx.ledger.hooks_are_stale |= self.reset_put_off_by.take().is_some();
        let is_slow = |plan: &mut Plan| matches!(plan.effect, Effect::ResetSlow(_));
        let detail = |_| "the card is off the bus".into();
        if let Some((id, Effect::ResetSlow(delay))) =
            cx.fire_at((Occasion::Register, self.node), is_slow, detail)
        {
            self.is_resetting = true;
            cx.later(id, delay, Task::FinishReset(self.card));
        }
        cx.cluster.change(self.card, Card::reset_as_asked);
    }
}
