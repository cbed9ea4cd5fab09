//! The course of each fault's life, and which faults judge what is held.

use device_model::Region;
use device_model::intercept::{Activity, Intercepts, Message};
use fabric_sim::NodeId;
use ib_protocol::{Diagnosis, Time};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::cables::Cables;
use super::card::CardFaults;
use super::completions::CompletionFaults;
use super::guids::Duplicates;
use super::injection::Nature;
use super::ledger::{Entry, Ledger, Task};
use super::plan::Effect;
use super::planner::Planner;
use super::subnet::Subnet;
use super::triggers::Occasion;
use super::{Context, FaultId, FaultState, FaultStatus, Injection, PacketFilter, mads};
use crate::args::ControlError;
use crate::args::error::refuse;
use crate::hold::{Held, Verdict};
use crate::{CardId, Cluster, Topic};

/// Bounds one call's work when faults repeat faster than the lab is given time.
const MAX_TASKS_AT_ONCE: usize = 1024;

#[derive(Default)]
pub(crate) struct FaultInjector {
    ledger: Ledger,
    cards: Vec<CardFaults>,
    completions: Vec<CompletionFaults>,
    cables: Cables,
    subnet: Subnet,
    duplicates: Duplicates,
    /// The card whose messages, interrupts and MADs the lab's owner judges after the faults.
    pub diverted: Option<CardId>,
    /// Whether MADs are held as they reach a card.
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
        let id =
            self.ledger.enter(cx, (injection, plan), || ChaCha8Rng::seed_from_u64(rng.random()))?;
        match after.filter(|after| !after.is_zero()) {
            Some(after) => self.ledger.later(cx, id, after, Task::Start),
            None => self.start(cx, id),
        }
        Ok(id)
    }

    pub fn all(&self) -> impl Iterator<Item = &FaultStatus> {
        self.ledger.entries.values().map(|entry| &entry.status)
    }

    pub fn get(&self, id: FaultId) -> Option<&FaultStatus> {
        self.ledger.entries.get(&id).map(|entry| &entry.status)
    }

    pub fn is_aimed_at(&self, id: FaultId, node: NodeId, port: Option<u8>) -> bool {
        self.ledger.entries.get(&id).is_some_and(|Entry { plan, status, .. }| {
            plan.nodes.contains(&node) && (port.is_none() || status.injection.aim.port == port)
        })
    }

    fn start(&mut self, cx: &mut Context, id: FaultId) {
        let Some(Entry { status, .. }) = self.ledger.entries.get_mut(&id) else { return };
        status.state = FaultState::Active;
        let nature = status.injection.nature();
        if let Some(duration) = status.injection.timing.duration {
            self.ledger.later(cx, id, duration, Task::End);
        }
        match nature {
            Nature::Trigger => self.ledger.post_trigger(cx, id, true),
            Nature::Condition => self.bring_about(cx, id),
            Nature::Incident => self.repeat(cx, id),
        }
    }

    fn repeat(&mut self, cx: &mut Context, id: FaultId) {
        if self.ledger.entries.get_mut(&id).is_some_and(Entry::takes_occasion) {
            self.bring_about(cx, id);
        }
        let period = self.get(id).filter(|it| it.state == FaultState::Active);
        match period.and_then(|status| status.injection.period()) {
            Some(period) => self.ledger.later(cx, id, period, Task::Repeat),
            None => self.ledger.retire(cx, id, FaultState::Spent),
        }
    }

    fn bring_about(&mut self, cx: &mut Context, id: FaultId) {
        let ledger = &mut self.ledger;
        let plan = &ledger.entries[&id].plan;
        let (effect, node) = (plan.effect, plan.nodes.first().copied());
        match node.and_then(|node| cx.cluster.card_at(node)).filter(|_| effect.needs_card()) {
            Some(card) => self.cards[card.index()].disturb(ledger, cx, id, effect),
            None => self.subnet.disturb(ledger, cx, id),
        }
        if let (Effect::CopyGuids(twin, port), Some(node)) = (effect, node) {
            self.duplicates.copy(&mut self.subnet, &mut cx.cluster, id, (twin, node, port));
        }
    }

    /// Ends a fault, and undoes what lasts of it.
    pub fn end(&mut self, cx: &mut Context, id: FaultId) {
        if self.get(id).is_none_or(|fault| fault.state == FaultState::Ended) {
            return;
        }
        // First, so that what is let go does not meet this fault again.
        self.ledger.retire(cx, id, FaultState::Ended);
        self.refresh_hooks(cx);
        for ticket in Vec::from_iter(self.ledger.tasks.tickets(id)) {
            match self.ledger.tasks.take(ticket) {
                None | Some((_, Task::Start | Task::Repeat | Task::End)) => {}
                Some((_, task)) => self.perform(cx, id, task),
            }
        }
        for ticket in Vec::from_iter(cx.holds.agenda.tickets(id)) {
            cx.holds.release(&mut cx.cluster, ticket);
        }
        self.completions.iter_mut().for_each(|card| card.end(id));
        self.cards.iter_mut().for_each(|card| card.end(&mut self.ledger, cx, id));
        if let Some(&node) = self.ledger.entries[&id].plan.nodes.first() {
            self.duplicates.restore(&mut self.subnet, &mut cx.cluster, id, node);
        }
        self.subnet.mend(&self.ledger, &mut cx.cluster, id);
        self.ledger.hooks_are_stale = true;
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.ledger.tasks.next()
    }

    pub fn handle_timeout(&mut self, cx: &mut Context) {
        for _ in 0..MAX_TASKS_AT_ONCE {
            let due = self.ledger.tasks.due(cx.cluster.now);
            let Some((id, task)) = due.and_then(|it| self.ledger.tasks.take(it)) else { break };
            self.perform(cx, id, task);
        }
    }

    fn perform(&mut self, cx: &mut Context, id: FaultId, task: Task) {
        match task {
            Task::Start => self.start(cx, id),
            Task::Repeat => self.repeat(cx, id),
            Task::End => self.end(cx, id),
            Task::Recover => self.subnet.mend(&self.ledger, &mut cx.cluster, id),
            Task::Reset(card) => self.cards[card.index()].begin_reset(&mut self.ledger, cx),
            Task::FinishReset(card) => self.cards[card.index()].is_resetting = false,
            Task::SettleIntx(card) => self.cards[card.index()].settle_intx(&mut cx.cluster),
            Task::GiveUpReorder(port) => self.cables.let_go(&mut self.ledger, cx, port),
        }
    }

    /// Has the faults judge what is held, and carries their verdict out. What is the diverted card's
    /// comes back, unless a fault has struck it.
    pub fn judge(&mut self, cx: &mut Context, mut held: Held) -> Option<Held> {
        let ledger = &mut self.ledger;
        let (card, ruling) = match held {
            Held::Message(card, Message::Command(command)) => {
                (Some(card), self.cards[card.index()].judge_command(ledger, cx, &command))
            }
            Held::Message(card, Message::Completion(completion)) => {
                (Some(card), self.completions[card.index()].judge(ledger, cx, &completion))
            }
            Held::Message(card, Message::Event { about, .. }) => {
                (Some(card), self.cards[card.index()].judge_event(ledger, cx, &about))
            }
            Held::Interrupt(card, interrupt) => {
                (Some(card), self.cards[card.index()].judge_interrupt(ledger, cx, interrupt))
            }
            Held::Mad(card, _, ref packet) => {
                (Some(card), mads::judge_delivery(ledger, cx, card, packet))
            }
            Held::SaMad(ref it) => {
                (None, mads::judge_sa_mad(ledger, cx, it.at.node, &it.mad, it.from.slid))
            }
            Held::Smp(ref it) => (None, mads::judge_smp(ledger, cx, it.at.node, &it.mad)),
            Held::Crossing(ref mut crossing) => (None, self.cables.judge(ledger, cx, crossing)),
        };
        if ruling.is_none() && card.is_some() && card == self.diverted {
            return Some(held);
        }
        self.refresh_hooks(cx);
        let cable_end = if let Held::Crossing(crossing) = &held { Some(crossing.to) } else { None };
        let (id, verdict) = ruling.unwrap_or((FaultId(0), Verdict::PASS));
        let ticket = cx.holds.dispose(&mut cx.cluster, (held, id), verdict);
        if let Some(port) = cable_end {
            self.cables.follow(&mut self.ledger, cx, port, ticket.map(|ticket| (id, ticket)));
        }
        None
    }

    /// Follows what a card reports, apart from messages that wait.
    pub fn follow_card(&mut self, cx: &mut Context, card: CardId, activity: &Activity) {
        let (ledger, state) = (&mut self.ledger, &mut self.cards[card.index()]);
        match *activity {
            // A driver crashes on a CQE for a QP that it has destroyed.
            Activity::Destroyed(queue) => self.completions[card.index()].forget(ledger, cx, queue),
            Activity::WantsReset => state.ask_for_reset(ledger, cx),
            Activity::Reset => {
                state.forget_command(cx);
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
            self.ledger.fired(cx, id, Some(node), |_| diagnosis.message.clone());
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
        self.cards[card.index()].hides_read(&mut self.ledger, cx, at)
    }

    pub fn refresh_hooks(&mut self, cx: &mut Context) {
        if self.ledger.hooks_are_stale {
            self.set_hooks(cx);
        }
    }

    /// Has the cards and the fabric intercept and report just what is needed now.
    pub fn set_hooks(&mut self, Context { cluster, events, .. }: &mut Context) {
        self.ledger.hooks_are_stale = false;
        let triggers = &self.ledger.triggers;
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
                report_commands: events.wants(Topic::Command),
                report_completions: events.wants(Topic::Completion),
                report_events: events.wants(Topic::AsyncEvent),
            };
            slot.card.intercept(intercepts);
        }
        let (administration, smps) =
            (triggers.any(Occasion::SaRequest), triggers.any(Occasion::Smp));
        self.holds_mads = administration || smps || self.diverted.is_some();
        cluster.fabric.intercept(fabric_sim::intercept::Intercepts {
            all_cables: triggers.any_at(Occasion::Packet, None),
            administration,
            smps,
            report_traps: events.wants(Topic::Trap),
            report_links: events.wants(Topic::Link),
        });
    }
}
