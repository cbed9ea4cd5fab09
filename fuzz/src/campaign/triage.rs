//! Turns a report into a finding: once for each title, confirmed and minimised on new kernels.

use std::collections::HashMap;

use super::Plan;
use super::store::Store;
use crate::error::Result;
use crate::machine::Rig;
use crate::report::Report;
use crate::trial::{Mode, Trial};

/// A report that needs the damage of earlier trials does not come back on a new kernel.
const MAX_ATTEMPTS: u32 = 4;

#[derive(Default)]
pub(super) struct Triage {
    attempts: HashMap<(String, Mode), u32>,
    waiting: HashMap<Trial, Report>,
}

impl Triage {
    /// Says whether the report is worth [confirming](Self::confirm). A known one is, if it now
    /// needs less: `mode` is that of the deviations that were made.
    pub fn admit(&mut self, store: &Store, trial: &Trial, mode: Mode, report: Report) -> bool {
        let attempts = self.attempts.entry((report.title.clone(), mode)).or_default();
        *attempts = attempts.saturating_add(1);
        // It gets further chances, ever more seldom.
        let is_due = *attempts <= MAX_ATTEMPTS || attempts.is_power_of_two();
        let is_admitted = is_due && !store.has_finding(&report, mode);
        if is_admitted {
            self.waiting.insert(trial.clone(), report);
        }
        is_admitted
    }

    /// Saves what came of an admitted trial, and says whether it gives a report on a new kernel.
    pub fn confirm(&mut self, plan: &Plan, rig: &mut Rig, trial: &Trial) -> Result<bool> {
        let is_confirmed = minimise_and_save(plan, rig, trial)?;
        if let Some(mut report) = self.waiting.remove(trial).filter(|_| !is_confirmed) {
            report.symbolise(&rig.image);
            plan.store.keep_unconfirmed(trial, &report)?;
        }
        Ok(is_confirmed)
    }
}

fn minimise_and_save(plan: &Plan, rig: &mut Rig, trial: &Trial) -> Result<bool> {
    let outcome = rig.run_afresh(trial)?;
    let Some(first) = outcome.report else { return Ok(false) };
    let mut least = trial.keeping(&outcome.fired);
    if plan.store.has_finding(&first, least.mode()) {
        return Ok(true);
    }
    let mut repeats = |trial: &Trial| -> Result<Option<Report>> {
        Ok(rig.run_afresh(trial)?.report.filter(|report| report.title == first.title))
    };
    for index in (0..least.deviations.len()).rev() {
        let mut shorter = least.clone();
        shorter.deviations.remove(index);
        if repeats(&shorter)?.is_some() {
            least = shorter;
        }
    }
    let Some(mut report) = repeats(&least)? else { return Ok(false) };
    report.symbolise(&rig.image);
    plan.store.keep_finding(&least, &report).map(|()| true)
}
