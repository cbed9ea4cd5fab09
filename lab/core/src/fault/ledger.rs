//! The faults that have been injected: their state, their counts, and which is to fire.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use fabric_sim::{NodeId, PortId};
use rand::RngExt;
use rand_chacha::ChaCha8Rng;

use super::plan::{Effect, Plan};
use super::triggers::{Occasion, Question, Triggers};
use super::{Context, FaultId, FaultState, FaultStatus, Injection, Timing};
use crate::args::ControlError;
use crate::args::error::refuse;
use crate::{CardId, Cluster, EventKind, Topic};

/// Past this many, the oldest fault that is over is forgotten.
const MAX_FAULTS: usize = 4096;

/// Something that a fault has put off.
pub(super) enum Task {
    Start,
    Repeat,
    End,
    /// The outage of a flap or a reboot is over.
    Recover,
    Reset(CardId),
    FinishReset(CardId),
    /// The end of a spurious pulse.
    SettleIntx(CardId),
    /// No packet has come to overtake the one that waits at this port.
    GiveUpReorder(PortId),
}

pub(super) struct Entry {
    pub status: FaultStatus,
    pub plan: Plan,
    /// Its own, so that one fault's choices do not depend on another's.
    pub rng: ChaCha8Rng,
    occasions: u64,
}

#[derive(Default)]
pub(super) struct Ledger {
    pub entries: BTreeMap<FaultId, Entry>,
    pub triggers: Triggers,
    pub tasks: crate::agenda::Agenda<Task>,
    /// Whether the cards and the fabric may intercept other things than are now needed.
    pub hooks_are_stale: bool,
    /// Those that are spent or ended.
    done: BTreeSet<FaultId>,
    last_id: u64,
}

impl Entry {
    /// Counts an occasion, and says whether the fault fires on it.
    pub fn takes_occasion(&mut self) -> bool {
        let Timing { nth, rate, .. } = self.status.injection.timing;
        self.occasions += 1;
        self.occasions >= nth.unwrap_or(1) && rate.is_none_or(|rate| self.rng.random_bool(rate))
    }
}

impl Ledger {
    /// Enters a fault that has yet to start.
    pub fn enter(
        &mut self,
        cx: &Context,
        (injection, plan): (Injection, Plan),
        rng: impl FnOnce() -> ChaCha8Rng,
    ) -> Result<FaultId, ControlError> {
        if self.entries.len() >= MAX_FAULTS {
            let is_over = |&id: &FaultId| {
                self.tasks.tickets(id).chain(cx.holds.agenda.tickets(id)).next().is_none()
            };
            let Some(id) = self.done.iter().copied().find(is_over) else {
                refuse!("a lab holds {MAX_FAULTS} faults at most; clear some");
            };
            self.done.remove(&id);
            self.entries.remove(&id);
        }
        self.last_id += 1;
        let id = FaultId(self.last_id);
        let status = FaultStatus { id, injection, state: FaultState::Waiting, fired: 0 };
        self.entries.insert(id, Entry { status, plan, rng: rng(), occasions: 0 });
        Ok(id)
    }

    /// Returns the first active trigger at these nodes that `aims_at` the occasion and is due.
    pub fn first_match(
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

    /// Fires the first trigger at a node that matches.
    pub fn fire_at(
        &mut self,
        cx: &mut Context,
        (occasion, node): (Occasion, NodeId),
        aims_at: impl FnMut(&mut Plan) -> bool,
        detail: impl FnOnce(Effect) -> String,
    ) -> Option<(FaultId, Effect)> {
        let (id, effect) = self.first_match(occasion, [Some(node), None], aims_at)?;
        self.fired(cx, id, Some(node), |_| detail(effect));
        Some((id, effect))
    }

    /// Counts and logs that a fault has fired.
    pub fn fired(
        &mut self,
        cx: &mut Context,
        id: FaultId,
        node: Option<NodeId>,
        detail: impl FnOnce(&Cluster) -> String,
    ) {
        let Some(Entry { status, .. }) = self.entries.get_mut(&id) else { return };
        status.fired += 1;
        let (Timing { nth, times, .. }, fault) =
            (&status.injection.timing, status.injection.fault.name());
        if times.or(nth.and(Some(1))) == Some(status.fired) {
            self.retire(cx, id, FaultState::Spent);
        }
        if cx.events.wants(Topic::Fault) {
            let detail = detail(&cx.cluster);
            cx.events.log_event(&cx.cluster, node, EventKind::Fault { id, fault, detail });
        }
    }

    pub fn later(&mut self, cx: &Context, id: FaultId, wait: Duration, task: Task) {
        self.tasks.add(Some(cx.cluster.now + wait), id, task);
    }

    /// Keeps a fault from firing again.
    pub fn retire(&mut self, cx: &mut Context, id: FaultId, state: FaultState) {
        let Some(entry) = self.entries.get_mut(&id) else { return };
        entry.status.state = state;
        self.done.insert(id);
        self.post_trigger(cx, id, false);
    }

    /// Sets a trigger, or takes it away.
    pub fn post_trigger(&mut self, cx: &mut Context, id: FaultId, is_set: bool) {
        self.hooks_are_stale = true;
        let Self { entries, triggers, .. } = self;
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
            plan.ports.iter().for_each(|&port| cx.cluster.fabric.watch_cable(port, is_set));
        }
    }
}
