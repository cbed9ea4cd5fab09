//! Turns a report into a finding: once for each title, confirmed and minimised on new kernels.

use std::collections::HashMap;

use super::Plan;
use super::store::Store;
use crate::error::Result;
use crate::machine::Rig;
use crate::report::Report;
use crate::trial::Trial;

/// A report that needs the damage of earlier trials does not come back on a new kernel.
const MOST_ATTEMPTS: u32 = 4;

#[derive(Default)]
pub(super) struct Triage {
    attempts: HashMap<String, u32>,
}

impl Triage {
    /// Says whether the report is worth [`confirm`]ing.
    pub fn admit(&mut self, store: &Store, report: &Report) -> bool {
        let attempts = self.attempts.entry(report.title.clone()).or_default();
        *attempts = attempts.saturating_add(1);
        // It gets further chances, ever more seldom.
        (*attempts <= MOST_ATTEMPTS || attempts.is_power_of_two()) && !store.has_finding(report)
    }
}

/// Saves the finding unless it is known, and says whether the trial gives one on a new kernel.
pub(super) fn confirm(plan: &Plan, rig: &mut Rig, trial: &Trial) -> Result<bool> {
    let outcome = rig.run_afresh(trial)?;
    let Some(first) = outcome.report else { return Ok(false) };
    if plan.store.has_finding(&first) {
        return Ok(true);
    }
    let mut repeats = |trial: &Trial| -> Result<Option<Report>> {
        Ok(rig.run_afresh(trial)?.report.filter(|report| report.title == first.title))
    };
    let mut least = trial.keeping(&outcome.fired);
    for index in (0..least.deviations.len()).rev() {
        let mut shorter = least.clone();
        shorter.deviations.remove(index);
        if !plan.is_interrupted() && repeats(&shorter)?.is_some() {
            least = shorter;
        }
    }
    let Some(mut report) = repeats(&least)? else { return Ok(false) };
    report.symbolise(&rig.image);
    plan.store.keep_finding(&least, &report).map(|()| true)
}
