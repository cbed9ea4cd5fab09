//! The faults that have been injected, and the course of each one's life.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use device_model::intercept::Intercepts;
use fabric_sim::NodeId;
use ib_protocol::Time;
use ib_protocol::packet::View;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::agenda::{Agenda, Task};
use super::cables::Cables;
use super::card::CardFaults;
use super::guids::Duplicates;
use super::injection::Nature;
use super::plan::{Effect, Plan};
use super::subnet::Subnet;
use super::triggers::{Occasion, Question, Triggers};
use super::{FaultId, FaultState, FaultStatus, Injection, Timing};
use crate::control::ControlError;
use crate::control::error::refuse;
use crate::{EventKind, Lab, Topic};

/// Past this many, the oldest fault that is over is forgotten.
const MAX_FAULTS: usize = 4096;

pub(super) struct Entry {
    pub status: FaultStatus,
    pub plan: Plan,
    /// Its own, so that one fault's choices do not depend on another's.
    pub rng: ChaCha8Rng,
    occasions: u64,
}

#[derive(Default)]
pub(crate) struct FaultInjector {
    pub(super) entries: BTreeMap<FaultId, Entry>,
    triggers: Triggers,
    /// Those that are spent or ended.
    done: BTreeSet<FaultId>,
    /// Whether a trap waits for SMPs or for the SA's requests.
    has_mad_trigger: bool,
    pub(super) agenda: Agenda,
    pub(super) cards: Vec<CardFaults>,
    pub(super) cables: Cables,
    pub(super) subnet: Subnet,
    pub(super) duplicates: Duplicates,
    last_id: u64,
}

impl Entry {
    /// Counts an occasion, and says whether the fault fires on it.
    fn takes_occasion(&mut self) -> bool {
        let Timing { nth, rate, .. } = self.status.injection.timing;
        self.occasions += 1;
        self.occasions >= nth.unwrap_or(1) && rate.is_none_or(|rate| self.rng.random_bool(rate))
    }
}

impl FaultInjector {
    pub fn new(cards: usize) -> Self {
        Self { cards: (0..cards).map(|_| CardFaults::default()).collect(), ..Self::default() }
    }

    #[inline]
    pub fn next_deadline(&self) -> Option<Time> {
        self.agenda.next()
    }

    #[inline]
    pub fn wraps_mads(&self) -> bool {
        self.has_mad_trigger
    }

    /// Returns the first active trigger at these nodes that `aims_at` the occasion and is due.
    #[inline]
    pub(super) fn first_match(
        &mut self,
        occasion: Occasion,
        nodes: [Option<NodeId>; 2],
        mut aims_at: impl FnMut(&mut Plan) -> bool,
    ) -> Option<(FaultId, Effect)> {
        if !self.triggers.any(occasion) {
            return None;
        }
        let id = self.triggers.offer(occasion, nodes, |id, question| {
            self.entries.get_mut(&id).is_some_and(|entry| match question {
                Question::IsAimedAtIt => aims_at(&mut entry.plan),
                Question::Fires => entry.takes_occasion(),
            })
        })?;
        Some((id, self.entries[&id].plan.effect))
    }

    fn make_room(&mut self) -> Result<(), ControlError> {
        if self.entries.len() >= MAX_FAULTS {
            let is_over = |&id: &FaultId| !self.agenda.has(id) && !self.holds_for(id);
            let Some(id) = self.done.iter().copied().find(is_over) else {
                refuse!("a lab holds {MAX_FAULTS} faults at most; clear some");
            };
            self.done.remove(&id);
            self.entries.remove(&id);
        }
        Ok(())
    }
}

impl Lab {
    /// Injects a fault. One that starts now has taken effect when this returns.
    pub fn inject(&mut self, injection: Injection) -> Result<FaultId, ControlError> {
        let (injection, plan) = self.check_and_plan(&injection)?;
        self.enter(injection, plan)
    }

    /// Injects a packet fault that spares the packets for which `filter` says false.
    pub fn inject_where(
        &mut self,
        injection: Injection,
        filter: impl FnMut(&View<'_>) -> bool + Send + 'static,
    ) -> Result<FaultId, ControlError> {
        let (injection, mut plan) = self.check_and_plan(&injection)?;
        if !matches!(plan.effect, Effect::Packet(_)) {
            refuse!("{} is not about packets", injection.fault.name());
        }
        plan.packets.filter = Some(Box::new(filter));
        self.enter(injection, plan)
    }

    fn check_and_plan(&self, injection: &Injection) -> Result<(Injection, Plan), ControlError> {
        // Its fields are public, so it may have changed since it was parsed.
        let injection = Injection::from_json(injection.to_fields().into())?;
        let plan = self.plan(&injection).map_err(|error| error.within(injection.fault.name()))?;
        Ok((injection, plan))
    }

    fn enter(&mut self, injection: Injection, plan: Plan) -> Result<FaultId, ControlError> {
        self.faults.make_room()?;
        self.faults.last_id += 1;
        let (id, after) = (FaultId(self.faults.last_id), injection.timing.after);
        let status = FaultStatus { id, injection, state: FaultState::Waiting, fired: 0 };
        let rng = ChaCha8Rng::seed_from_u64(self.rng.random());
        self.faults.entries.insert(id, Entry { status, plan, rng, occasions: 0 });
        match after.filter(|after| !after.is_zero()) {
            Some(after) => self.later(id, after, Task::Start),
            None => self.start_fault(id),
        }
        Ok(id)
    }

    /// Ends a fault, and undoes what lasts of it. It stays listed.
    pub fn clear(&mut self, id: FaultId) -> Result<(), ControlError> {
        if !self.faults.entries.contains_key(&id) {
            refuse!("there is no fault {}", id.0);
        }
        self.end_fault(id);
        Ok(())
    }

    /// The faults that have been injected, ended ones too, oldest first.
    pub fn faults(&self) -> impl Iterator<Item = &FaultStatus> {
        self.faults.entries.values().map(|entry| &entry.status)
    }

    /// One of [`Self::faults`].
    pub fn fault(&self, id: FaultId) -> Option<&FaultStatus> {
        self.faults.entries.get(&id).map(|entry| &entry.status)
    }

    pub(crate) fn is_aimed_at(&self, id: FaultId, node: NodeId, port: Option<u8>) -> bool {
        self.faults.entries.get(&id).is_some_and(|Entry { plan, status, .. }| {
            plan.nodes.contains(&node) && (port.is_none() || status.injection.aim.port == port)
        })
    }

    pub(super) fn later(&mut self, id: FaultId, wait: Duration, task: Task) {
        self.faults.agenda.add(Some(self.now() + wait), id, task);
    }

    pub(super) fn start_fault(&mut self, id: FaultId) {
        let Some(Entry { status, plan, .. }) = self.faults.entries.get_mut(&id) else { return };
        status.state = FaultState::Active;
        let (nature, effect) = (status.injection.nature(), plan.effect);
        if let Some(duration) = status.injection.timing.duration {
            self.later(id, duration, Task::End);
        }
        match nature {
            Nature::Trigger => self.post_trigger(id, true),
            Nature::Condition => self.bring_about(id, effect),
            Nature::Incident => self.repeat_incident(id),
        }
        self.set_hooks();
    }

    pub(super) fn repeat_incident(&mut self, id: FaultId) {
        let Some(entry) = self.faults.entries.get_mut(&id) else { return };
        let (effect, period) = (entry.plan.effect, entry.status.injection.period());
        if entry.takes_occasion() {
            self.bring_about(id, effect);
        }
        let Some(Entry { status, .. }) = self.faults.entries.get_mut(&id) else { return };
        match period.filter(|_| status.state == FaultState::Active) {
            Some(period) => self.later(id, period, Task::Repeat),
            None => self.retire(id, FaultState::Spent),
        }
    }

    /// Sets a trigger, or takes it away.
    fn post_trigger(&mut self, id: FaultId, is_set: bool) {
        let FaultInjector { entries, triggers, .. } = &mut self.faults;
        let Some(Entry { plan, status, occasions, .. }) = entries.get_mut(&id) else { return };
        let Some(occasion) = plan.effect.occasion() else { return };
        let mut aim = DefaultHasher::new();
        if plan.nodes.len() > 1 || plan.packets.filter.is_some() {
            id.hash(&mut aim);
        } else if is_set {
            format!("{:?}", (plan.effect, &plan.ports, &status.injection.aim)).hash(&mut aim);
            // `triggers` counts these in its stead.
            *occasions = status.injection.timing.nth.unwrap_or(1).saturating_sub(1);
        }
        let mut has_changed = is_set;
        for node in
            plan.nodes.iter().copied().map(Some).chain(plan.nodes.is_empty().then_some(None))
        {
            match is_set {
                true => triggers.set((occasion, node), id, aim.finish(), *occasions),
                false => has_changed = triggers.remove((occasion, node), id),
            }
        }
        if has_changed && occasion == Occasion::Packet {
            plan.ports.iter().for_each(|&port| self.fabric.watch_cable(port, is_set));
        }
    }

    /// Keeps a fault from firing again.
    fn retire(&mut self, id: FaultId, state: FaultState) {
        let Some(entry) = self.faults.entries.get_mut(&id) else { return };
        entry.status.state = state;
        self.faults.done.insert(id);
        self.post_trigger(id, false);
        self.set_hooks();
    }

    fn bring_about(&mut self, id: FaultId, effect: Effect) {
        let node = self.faults.entries[&id].plan.nodes.first().copied();
        match node.and_then(|node| self.card_at(node)) {
            Some(card) if self.disturb_card(id, card, effect) => {}
            _ => self.disturb_subnet(id, effect),
        }
    }

    pub(super) fn end_fault(&mut self, id: FaultId) {
        if self.fault(id).is_none_or(|fault| fault.state == FaultState::Ended) {
            return;
        }
        // First, so that what is let go does not meet this fault again.
        self.retire(id, FaultState::Ended);
        for task in self.faults.agenda.take_all(id) {
            if !matches!(task, Task::Start | Task::Repeat | Task::End) {
                self.perform(id, task);
            }
        }
        self.release_cards(id);
        self.restore_guids(id);
        self.mend_subnet(id);
        self.set_hooks();
    }

    /// Counts and logs that a fault has fired.
    pub(super) fn fired(
        &mut self,
        id: FaultId,
        node: Option<NodeId>,
        detail: impl FnOnce(&mut Self) -> String,
    ) {
        let Some(Entry { status, .. }) = self.faults.entries.get_mut(&id) else { return };
        status.fired += 1;
        let (Timing { nth, times, .. }, fault) =
            (&status.injection.timing, status.injection.fault.name());
        if times.or(nth.and(Some(1))) == Some(status.fired) {
            self.retire(id, FaultState::Spent);
        }
        if self.events.wants(Topic::Fault) {
            let detail = detail(self);
            self.log_event(node, EventKind::Fault { id, fault, detail });
        }
    }

    /// Has the cards and the fabric intercept and report just what is needed now.
    pub(crate) fn set_hooks(&mut self) {
        let diverted = self.diversion.as_ref().map(|diversion| self.node(diversion.card));
        let FaultInjector { triggers, cards, has_mad_trigger, .. } = &mut self.faults;
        for (slot, state) in self.slots.iter_mut().zip(cards) {
            let has_trigger = |occasion| triggers.any_at(occasion, Some(slot.node));
            state.has_register_trigger = has_trigger(Occasion::Register);
            let diverted = diverted == Some(slot.node);
            let intercepts = Intercepts {
                events: diverted || has_trigger(Occasion::Event),
                commands: diverted || !state.answers_commands() || has_trigger(Occasion::Command),
                completions: diverted
                    || state.holds_completions()
                    || has_trigger(Occasion::Completion),
                block_dma: state.blocks_dma(),
                report_commands: self.events.wants(Topic::Command) || state.holds_completions(),
                report_completions: self.events.wants(Topic::Completion),
                report_events: self.events.wants(Topic::AsyncEvent),
            };
            slot.card.intercept(intercepts);
        }
        let (administration, smps) =
            (triggers.any(Occasion::SaRequest), triggers.any(Occasion::Smp));
        *has_mad_trigger = administration || smps;
        self.fabric.intercept(fabric_sim::intercept::Intercepts {
            all_cables: triggers.any_at(Occasion::Packet, None),
            administration,
            smps,
            report_traps: self.events.wants(Topic::Trap),
            report_links: self.events.wants(Topic::Link),
        });
    }
}
