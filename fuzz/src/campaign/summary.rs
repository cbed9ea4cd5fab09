//! What workers count, and what a campaign reports.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::Plan;
use crate::trial::{Mode, Workload};

/// One worker's counts so far.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Tally {
    pub workloads: BTreeMap<Workload, Effort>,
    pub edges: usize,
    pub corpus: usize,
    pub boots: u64,
    pub reports: u64,
    pub artefacts: u64,
    pub unconfirmed: u64,
    pub confirming_seconds: f64,
    pub failed_clean_runs: u64,
    pub is_last: bool,
}

/// The time includes recovery, and booting a kernel where one was needed.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct Effort {
    pub executions: u64,
    pub seconds: f64,
    /// The trials in which the driver reset the card, or was bound anew.
    pub restarts: u64,
    /// Those that took far more work than with no deviation, and their part of the time.
    pub costly: u64,
    pub costly_seconds: f64,
}

/// A saved finding.
#[derive(Clone, Debug, Serialize)]
pub struct FindingSummary {
    /// What the kernel reported, and where.
    pub title: String,
    /// `kasan`, `ubsan`, `lockdep`, `warning`, `oops` or `hang`.
    pub kind: String,
    /// The strictest mode that allows its deviations.
    pub mode: Mode,
    /// The same for findings that one fix is likely to end.
    pub cause: String,
    /// Its scenario.
    pub file: PathBuf,
}

/// A campaign's counts. docs/fuzzing.md describes them.
#[derive(Clone, Debug, Serialize)]
#[allow(missing_docs)]
pub struct Summary {
    pub executions: u64,
    pub edges: usize,
    pub findings: usize,
    pub causes: usize,
    pub kernel: String,
    pub seconds: f64,
    pub mode: Mode,
    pub corpus: usize,
    pub resumed: usize,
    pub boots: u64,
    pub reports: u64,
    pub artefacts: u64,
    pub unconfirmed: u64,
    pub confirming_seconds: f64,
    pub failed_clean_runs: u64,
    workloads: BTreeMap<Workload, Effort>,
    pub saved: Vec<FindingSummary>,
    #[serde(skip)]
    pub listening_on: Option<SocketAddr>,
}

impl Summary {
    pub(super) fn of<'a>(
        plan: &Plan,
        listening_on: Option<SocketAddr>,
        tallies: impl Iterator<Item = &'a Tally> + Clone,
    ) -> Self {
        let mut workloads = BTreeMap::<_, Effort>::new();
        for (&workload, effort) in tallies.clone().flat_map(|tally| &tally.workloads) {
            let total = workloads.entry(workload).or_default();
            total.executions += effort.executions;
            total.seconds += effort.seconds;
            total.restarts += effort.restarts;
            total.costly += effort.costly;
            total.costly_seconds += effort.costly_seconds;
        }
        let sum = |count: fn(&Tally) -> u64| tallies.clone().map(count).sum();
        // Workers share their inputs, so each has nearly all of the corpus and its edges.
        let most = |count: fn(&Tally) -> usize| tallies.clone().map(count).max().unwrap_or(0);
        let saved = plan.store.findings();
        Self {
            executions: workloads.values().map(|effort| effort.executions).sum(),
            edges: most(|tally| tally.edges),
            findings: saved.len(),
            causes: BTreeSet::from_iter(saved.iter().map(|finding| &finding.cause)).len(),
            kernel: plan.kernel.name.clone(),
            seconds: plan.started.elapsed().as_secs_f64(),
            mode: plan.campaign.mode,
            corpus: most(|tally| tally.corpus),
            resumed: plan.corpus.len(),
            boots: sum(|tally| tally.boots),
            reports: sum(|tally| tally.reports),
            artefacts: sum(|tally| tally.artefacts),
            unconfirmed: sum(|tally| tally.unconfirmed),
            confirming_seconds: tallies.clone().map(|tally| tally.confirming_seconds).sum(),
            failed_clean_runs: sum(|tally| tally.failed_clean_runs),
            workloads,
            saved,
            listening_on,
        }
    }

    /// Executions in a second of one job: of the probe cycle, and with a driver that stays bound.
    pub fn rates(&self) -> [f64; 2] {
        [true, false].map(|probe| {
            let chosen = self.workloads.iter().filter(|(it, _)| it.binds() == probe);
            let (executions, seconds) =
                chosen.fold((0, 0.0), |sum, (_, it)| (sum.0 + it.executions, sum.1 + it.seconds));
            if executions == 0 { 0.0 } else { executions as f64 / seconds }
        })
    }
}
