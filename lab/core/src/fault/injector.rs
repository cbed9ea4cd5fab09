//! The course of each fault's life, and which faults judge what is held.

use device_model::Region;
use device_model::intercept::{Activity, Intercepts, Message};
use ib_protocol::Diagnosis;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::backpressure::Backpressure;
use super::cables::Cables;
use super::card::CardFaults;
use super::completions::CompletionFaults;
use super::guids::Duplicates;
use super::injection::Nature;
use super::ledger::{Entry, Task};
use super::plan::Effect;
use super::planner::Planner;
use super::power::PowerFaults;
use super::subnet::Subnet;
use super::triggers::Occasion;
use super::{Context, FaultId, FaultState, Injection, PacketFilter, mads};
use crate::args::ControlError;
use crate::args::error::refuse;
use crate::hold::{Held, Verdict};
use crate::{CardId, Cluster, Topic};

#[derive(Default)]
pub(crate) struct FaultInjector {
    cards: Vec<CardFaults>,
    completions: Vec<CompletionFaults>,
    cables: Cables,
    subnet: Subnet,
    backpressure: Backpressure,
    duplicates: Duplicates,
    pub power: PowerFaults,
    /// The card whose messages, interrupts and MADs the lab's owner judges after the faults.
    pub diverted: Option<CardId>,
    /// Whether MADs are held, or looked at for traps, as they reach a card.
    pub holds_mads: bool,
}

impl FaultInjector {
    pub fn new(cluster: &Cluster) -> Self {
        let cards = cluster.cards().map(|card| CardFaults::new(card, cluster.node(card))).collect();
        Self {
            cards,
            completions: cluster.cards().map(CompletionFaults::new).collect(),
            ..Self::default()
        }
    }

    pub fn inject(
        &mut self,
        cx: &mut Context,
        (injection, filter): (&Injection, Option<PacketFilter>),
        rng: &mut ChaCha8Rng,
    ) -> Result<FaultId, ControlError> {
        // Its fields are public, so it may have changed since it was parsed.
        let injection = Injection::from_json(injection.to_fields().into())?;
        let (name, after) = (injection.fault.name(), injection.timing.after);
        let planner = Planner { cluster: &cx.cluster, sm_home: self.subnet.sm_home(&cx.cluster) };
        let mut plan = planner.plan(&injection).map_err(|error| error.within(name))?;
        if filter.is_some() && !matches!(plan.effect, Effect::Packet(_)) {
            refuse!("{name} is not about packets");
        }
        plan.packets.filter = filter;
        let id = cx.enter((injection, plan), || ChaCha8Rng::seed_from_u64(rng.random()))?;
        match after.filter(|after| !after.is_zero()) {
            Some(after) => cx.later(id, after, Task::Start),
            None => self.start(cx, id),
        }
        Ok(id)
    }

    fn start(&mut self, cx: &mut Context, id: FaultId) {
        let Some(Entry { status, .. }) = cx.ledger.entries.get_mut(&id) else { return };
        status.state = FaultState::Active;
        let nature = status.injection.nature();
        if let Some(duration) = status.injection.timing.duration {
            cx.later(id, duration, Task::End);
        }
        match nature {
            Nature::Trigger => cx.post_trigger(id, true),
            Nature::Condition => self.bring_about(cx, id),
            Nature::Incident => self.repeat(cx, id),
        }
    }

    fn repeat(&mut self, cx: &mut Context, id: FaultId) {
        if cx.ledger.entries.get_mut(&id).is_some_and(Entry::takes_occasion) {
            self.bring_about(cx, id);
        }
        let period = cx.fault(id).filter(|it| it.state == FaultState::Active);
        match period.and_then(|status| status.injection.period()) {
            Some(period) => cx.later(id, period, Task::Repeat),
            None => cx.retire(id, FaultState::Spent),
        }
    }

    fn bring_about(&mut self, cx: &mut Context, id: FaultId) {
        let plan = &cx.ledger.entries[&id].plan;
        let (effect, node) = (plan.effect, plan.nodes.first().copied());
        match node.and_then(|node| cx.cluster.card_at(node)).filter(|_| effect.needs_card()) {
            Some(card) => self.cards[card.index()].disturb(cx, id, effect),
            None => self.subnet.disturb(cx, id),
        }
        self.backpressure.set(cx, id, true);
        if let Effect::Power(guest, outage) = effect {
            self.power.begin(id, guest, outage);
        }
        if let (Effect::CopyGuids(twin, port), Some(node)) = (effect, node) {
            self.duplicates.copy(&mut self.subnet, &mut cx.cluster, id, (twin, node, port));
        }
    }

    /// Ends a fault, and undoes what lasts of it.
    pub fn end(&mut self, cx: &mut Context, id: FaultId) {
        if cx.fault(id).is_none_or(|fault| fault.state == FaultState::Ended) {
            return;
        }
        // First, so that what is let go does not meet this fault again.
        cx.retire(id, FaultState::Ended);
        self.refresh_hooks(cx);
        for ticket in Vec::from_iter(cx.ledger.tasks.tickets(id)) {
            match cx.ledger.tasks.take(ticket) {
                None | Some((_, Task::Start | Task::Repeat | Task::End)) => {}
                Some((_, task)) => self.perform(cx, id, task),
            }
        }
        for ticket in Vec::from_iter(cx.holds.agenda.tickets(id)) {
            cx.holds.release(&mut cx.cluster, ticket);
        }
        self.completions.iter_mut().for_each(|card| card.end(id));
        self.cards.iter_mut().for_each(|card| card.end(cx, id));
        if let Some(&node) = cx.ledger.entries[&id].plan.nodes.first() {
            self.duplicates.restore(&mut self.subnet, &mut cx.cluster, id, node);
        }
        self.subnet.mend(cx, id);
        if cx.ledger.entries[&id].status.fired != 0 {
            self.backpressure.set(cx, id, false);
        }
        self.power.end(id);
        cx.ledger.hooks_are_stale = true;
    }

    /// Does the earliest thing that is due, a fault's own task before what it holds. Says whether
    /// there was one.
    pub fn handle_due(&mut self, cx: &mut Context) -> bool {
        let (task, held) =
            (cx.ledger.tasks.due(cx.cluster.now), cx.holds.agenda.due(cx.cluster.now));
        let first = task.filter(|task| held.is_none_or(|held| task.0 <= held.0));
        match (first.and_then(|ticket| cx.ledger.tasks.take(ticket)), held) {
            (Some((id, task)), _) => self.perform(cx, id, task),
            (None, Some(ticket)) => cx.holds.release(&mut cx.cluster, ticket),
            (None, None) => return false,
        }
        true
    }

    fn perform(&mut self, cx: &mut Context, id: FaultId, task: Task) {
        match task {
            Task::Start => self.start(cx, id),
            Task::Repeat => self.repeat(cx, id),
            Task::End => self.end(cx, id),
            Task::Recover => self.subnet.mend(cx, id),
            Task::Reset(card) => self.cards[card.index()].begin_reset(cx),
            Task::FinishReset(card) => self.cards[card.index()].is_resetting = false,
            Task::SettleIntx(card) => self.cards[card.index()].settle_intx(&mut cx.cluster),
            Task::GiveUpReorder(port) => self.cables.let_go(cx, port),
        }
    }

    /// Has the faults judge what is held, and carries their verdict out. What is the diverted card's
    /// comes back, unless a fault has struck it.
    pub fn judge(&mut self, cx: &mut Context, mut held: Held) -> Option<Held> {
        let (card, ruling) = match held {
            Held::Message(card, Message::Command(command)) => {
                (Some(card), self.cards[card.index()].judge_command(cx, &command))
            }
            Held::Message(card, Message::Completion(completion)) => {
                (Some(card), self.completions[card.index()].judge(cx, &completion))
            }
            Held::Message(card, Message::Event { about, .. }) => {
                (Some(card), self.cards[card.index()].judge_event(cx, &about))
            }
            Held::Interrupt(card, interrupt) => {
                (Some(card), self.cards[card.index()].judge_interrupt(cx, interrupt))
            }
            Held::Mad(card, _, ref packet) => (Some(card), mads::judge_delivery(cx, card, packet)),
            Held::SaMad(ref it) => {
                (None, mads::judge_sa_mad(cx, it.at.node, &it.mad, it.from.slid))
            }
            Held::Smp(ref it) => (None, mads::judge_smp(cx, it.at.node, &it.mad)),
            Held::Crossing(ref mut crossing) => (None, self.cables.judge(cx, crossing)),
        };
        if ruling.is_none() && card.is_some() && card == self.diverted {
            return Some(held);
        }
        self.refresh_hooks(cx);
        let cable_end = if let Held::Crossing(crossing) = &held { Some(crossing.to) } else { None };
        let (id, verdict) = ruling.unwrap_or((FaultId(0), Verdict::PASS));
        let ticket = cx.holds.dispose(&mut cx.cluster, (held, id), verdict);
        if let Some(port) = cable_end {
            self.cables.follow(cx, port, ticket.map(|ticket| (id, ticket)));
        }
        None
    }

    /// Follows what a card reports, apart from messages that wait.
    pub fn follow_card(&mut self, cx: &mut Context, card: CardId, activity: &Activity) {
        let state = &mut self.cards[card.index()];
        match *activity {
            // A driver crashes on a CQE for a QP that it has destroyed.
            Activity::Destroyed(queue) => self.completions[card.index()].forget(cx, queue),
            Activity::WantsReset => state.ask_for_reset(cx),
            Activity::Reset => {
                state.forget_commands(cx);
                self.duplicates.keep(&mut cx.cluster, card);
            }
            _ => {}
        }
    }

    /// Counts a failed DMA for the fault that caused it.
    pub fn follow_diagnosis(&mut self, cx: &mut Context, card: CardId, diagnosis: &Diagnosis) {
        if diagnosis.code == device_model::codes::DMA_BLOCKED
            && let Some(&id) = self.cards[card.index()].dma_blockers.first()
        {
            let node = cx.cluster.node(card);
            cx.fired(id, Some(node), |_| diagnosis.message.clone());
        }
    }

    /// The card has no more outputs, so flushes can no longer overtake a completion.
    pub fn follow_drained(&mut self, cx: &mut Context, card: CardId) {
        self.completions[card.index()].fail_qps(&mut cx.cluster);
    }

    /// Whether the card ignores writes.
    pub fn is_off_bus(&self, card: CardId) -> bool {
        self.cards[card.index()].is_resetting
    }

    /// Whether a read of the card's registers is to give all ones.
    pub fn hides_read(&mut self, cx: &mut Context, card: CardId, at: (Region, u64)) -> bool {
        self.cards[card.index()].hides_read(cx, at)
    }

    pub fn refresh_hooks(&mut self, cx: &mut Context) {
        if cx.ledger.hooks_are_stale {
            self.set_hooks(cx);
        }
    }

    /// Has the cards and the fabric intercept and report just what is needed now.
    pub fn set_hooks(&mut self, Context { cluster, events, ledger, .. }: &mut Context) {
        ledger.hooks_are_stale = false;
        let triggers = &ledger.triggers;
        for ((card, state), completions) in cluster.cards().zip(&self.cards).zip(&self.completions)
        {
            let (slot, is_diverted) =
                (&mut cluster.slots[card.index()], self.diverted == Some(card));
            let has_trigger = |occasion| triggers.any_at(occasion, Some(slot.node));
            let intercepts = Intercepts {
                events: is_diverted || has_trigger(Occasion::Event),
                commands: is_diverted || state.loses_commands() || has_trigger(Occasion::Command),
                completions: is_diverted
                    || completions.holds_any()
                    || has_trigger(Occasion::Completion),
                resets: has_trigger(Occasion::Register),
                block_dma: !state.dma_blockers.is_empty(),
                stop_health: state.health_stops.values().next_back().copied(),
                corrupt_block: state.corrupt_blocks.values().next_back().copied(),
                report_commands: events.needs(Topic::Command),
                report_completions: events.needs(Topic::Completion),
                report_events: events.needs(Topic::AsyncEvent),
            };
            slot.card.intercept(intercepts);
        }
        let (administration, smps) =
            (triggers.any(Occasion::SaRequest), triggers.any(Occasion::Smp));
        self.holds_mads =
            administration || smps || self.diverted.is_some() || events.needs(Topic::Trap);
        cluster.fabric.intercept(fabric_sim::intercept::Intercepts {
            all_cables: triggers.any_at(Occasion::Packet, None),
            administration,
            smps,
            report_traps: events.needs(Topic::Trap),
            report_links: events.needs(Topic::Link),
        });
    }
}
