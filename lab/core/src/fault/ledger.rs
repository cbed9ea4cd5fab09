//! The faults that have been injected: their state, their counts, and which is to fire.

use ib_protocol::Time;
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
    /// Returns the first active trigger at these nodes whose `filter` and schedule match.
    pub fn first_match(
        &mut self,
        occasion: Occasion,
        nodes: [Option<NodeId>; 2],
        mut filter: impl FnMut(&mut Plan) -> bool,
    ) -> Option<(FaultId, Effect)> {
        if !self.triggers.any(occasion) {
            return None;
        }
        let id = self.triggers.offer(occasion, nodes, |id, question| {
            self.entries.get_mut(&id).is_some_and(|entry| match question {
                Question::IsAimedAtIt => filter(&mut entry.plan),
                Question::Fires => entry.takes_occasion(),
            })
        })?;
        Some((id, self.entries[&id].plan.effect))
    }
}

impl Context {
    pub fn faults(&self) -> impl Iterator<Item = &FaultStatus> {
        self.ledger.entries.values().map(|entry| &entry.status)
    }

    pub fn fault(&self, id: FaultId) -> Option<&FaultStatus> {
        self.ledger.entries.get(&id).map(|entry| &entry.status)
    }

    pub fn is_aimed_at(&self, id: FaultId, node: NodeId, port: Option<u8>) -> bool {
        self.ledger.entries.get(&id).is_some_and(|Entry { plan, status, .. }| {
            plan.nodes.contains(&node) && (port.is_none() || status.injection.aim.port == port)
        })
    }

    pub fn next_task(&self) -> Option<Time> {
        self.ledger.tasks.next()
    }

    /// Enters a fault that has yet to start.
    pub(super) fn enter(
        &mut self,
        (injection, plan): (Injection, Plan),
        rng: impl FnOnce() -> ChaCha8Rng,
    ) -> Result<FaultId, ControlError> {
        if self.ledger.entries.len() >= MAX_FAULTS {
            let is_over = |&id: &FaultId| {
                self.ledger.tasks.tickets(id).chain(self.holds.agenda.tickets(id)).next().is_none()
            };
            let Some(id) = self.ledger.done.iter().copied().find(is_over) else {
                refuse!("a lab holds {MAX_FAULTS} faults at most; clear some");
            };
            self.ledger.done.remove(&id);
            self.ledger.entries.remove(&id);
        }
        self.ledger.last_id += 1;
        let id = FaultId(self.ledger.last_id);
        let status = FaultStatus { id, injection, state: FaultState::Waiting, fired: 0 };
        self.ledger.entries.insert(id, Entry { status, plan, rng: rng(), occasions: 0 });
        Ok(id)
    }

    /// Fires the first trigger at a node that matches.
    pub(super) fn fire_at(
        &mut self,
        (occasion, node): (Occasion, NodeId),
        filter: impl FnMut(&mut Plan) -> bool,
        detail: impl FnOnce(Effect) -> String,
    ) -> Option<(FaultId, Effect)> {
        let (id, effect) = self.ledger.first_match(occasion, [Some(node), None], filter)?;
        self.fired(id, Some(node), |_| detail(effect));
        Some((id, effect))
    }

    /// Counts and logs that a fault has fired.
    pub(super) fn fired(
        &mut self,
        id: FaultId,
        node: Option<NodeId>,
        detail: impl FnOnce(&Cluster) -> String,
    ) {
        let Some(Entry { status, plan, .. }) = self.ledger.entries.get_mut(&id) else { return };
        status.fired += 1;
        self.lasting_changes += u64::from(plan.effect.outlasts_its_fault());
        let (Timing { nth, times, .. }, fault) =
            (&status.injection.timing, status.injection.fault.name());
        if times.or(nth.and(Some(1))) == Some(status.fired) {
            self.retire(id, FaultState::Spent);
        }
        if self.events.wants(Topic::Fault) {
            let detail = detail(&self.cluster);
            self.events.log_event(&self.cluster, node, EventKind::Fault { id, fault, detail });
        }
    }

    pub(super) fn later(&mut self, id: FaultId, wait: Duration, task: Task) {
        self.ledger.tasks.add(Some(self.cluster.now + wait), id, task);
    }

    /// Keeps a fault from firing again.
    pub(super) fn retire(&mut self, id: FaultId, state: FaultState) {
        let Some(entry) = self.ledger.entries.get_mut(&id) else { return };
        entry.status.state = state;
        self.ledger.done.insert(id);
        self.post_trigger(id, false);
    }

    /// Sets a trigger, or takes it away.
    pub(super) fn post_trigger(&mut self, id: FaultId, is_set: bool) {
        self.ledger.hooks_are_stale = true;
        let Ledger { entries, triggers, .. } = &mut self.ledger;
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
            plan.ports.iter().for_each(|&port| self.cluster.fabric.watch_cable(port, is_set));
        }
    }
}
