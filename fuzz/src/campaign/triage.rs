//! Turns a report into a finding: once for each title, confirmed and minimised on new kernels.

use std::collections::HashMap;

use super::Plan;
use super::store::Store;
use crate::error::Result;
use crate::finding::Finding;
use crate::machine::{Rig, Step};
use crate::trial::{Case, Change, Deviation, Mode, Site, Trial, Workload};

/// A report may need more of its kernel's past than the history has.
const MAX_ATTEMPTS: u32 = 4;

#[derive(Default)]
pub(super) struct Triage {
    attempts: HashMap<(String, Mode), u32>,
    waiting: HashMap<Trial, Finding>,
}

impl Triage {
    /// Says whether what `trial` gave is worth [confirming](Self::confirm). A known report is, if
    /// it now needs less.
    pub fn admit(&mut self, store: &Store, trial: &Trial, seen: Finding) -> bool {
        let mode = seen.case.last.mode();
        let attempts = self.attempts.entry((seen.report.title.clone(), mode)).or_default();
        *attempts = attempts.saturating_add(1);
        // It gets further chances, ever more seldom.
        let is_due = *attempts <= MAX_ATTEMPTS || attempts.is_power_of_two();
        let is_admitted = is_due && !store.has_finding(&seen.report, mode);
        if is_admitted {
            self.waiting.insert(trial.clone(), seen);
        }
        is_admitted
    }

    /// Saves what came of an admitted trial, and says whether its report came back on a new kernel.
    pub fn confirm(&mut self, plan: &Plan, rig: &mut Rig, trial: &Trial) -> Result<bool> {
        let Some(mut seen) = self.waiting.remove(trial) else { return Ok(true) };
        let Case { history, last } = &seen.case;
        // A finding is worth more without the made-up values of earlier trials.
        let plausible = history.iter().filter(|it| it.mode() <= Mode::Plausible).cloned().collect();
        let mut histories = vec![Vec::new(), plausible, history.clone()];
        histories.dedup();
        for history in histories {
            let Some(found) = reproduce(rig, &Case { history, last: last.clone() })? else {
                continue;
            };
            let is_same = found.report.title == seen.report.title;
            if minimise_and_save(plan, rig, found)? && is_same {
                return Ok(true);
            }
        }
        if !plan.store.has_finding(&seen.report, Mode::AnyValue) {
            seen.report.symbolise(&rig.image);
            plan.store.keep_unconfirmed(&seen, &plan.kernel)?;
        }
        Ok(false)
    }
}

fn reproduce(rig: &mut Rig, case: &Case) -> Result<Option<Finding>> {
    Ok(Finding::of(case, &rig.run_afresh(case)?).filter(|it| !it.report.is_artefact))
}

/// Says whether the folder then holds a finding with that title.
fn minimise_and_save(plan: &Plan, rig: &mut Rig, first: Finding) -> Result<bool> {
    if plan.store.has_finding(&first.report, first.case.mode()) {
        return Ok(true);
    }
    let is_unbind = |it: &Deviation| it.change == Change::Unbind;
    let was_unbound = !first.case.last.workload.binds()
        && (first.case.last.deviations.iter().any(is_unbind)
            || rig.run_afresh(&first.case)?.iter().any(|it| it.steps.contains(&Step::Unbind)));
    let mut repeat = |case: &Case| -> Result<Option<Finding>> {
        Ok(reproduce(rig, case)?.filter(|it| it.report.title == first.report.title))
    };
    let mut least = first.case.clone();
    for case in unbinds_at_a_reset(&first.case).into_iter().filter(|_| was_unbound) {
        if case.last.check().is_ok() && repeat(&case)?.is_some() {
            least = case;
            break;
        }
    }
    let least = minimise(least, |case| Ok(repeat(case)?.is_some()))?;
    // A replay will not have this boot's random numbers either.
    rig.forget(&least.last);
    let again = reproduce(rig, &least)?.filter(|it| it.report.title == first.report.title);
    let Some(mut finding) = again else { return Ok(false) };
    finding.report.symbolise(&rig.image);
    plan.store.keep_finding(&finding, &plan.kernel).map(|()| true)
}

/// Cases that may give the same report as one in which the driver is unbound, the simplest first.
/// Another kernel counts its commands and passes its time otherwise, but logs its resets.
fn unbinds_at_a_reset(case: &Case) -> [Case; 2] {
    let unbind = Deviation { at: Site::Reset, nth: 1, change: Change::Unbind };
    let plain = Trial::clean(&case.last.profile, Workload::Recovery);
    [Case { history: Vec::new(), last: plain }, case.clone()].map(|mut case| {
        case.last.deviations.retain(|it| it.change != Change::Unbind);
        case.last.deviations.insert(0, unbind);
        case
    })
}

/// Takes out ever shorter runs of earlier trials, and then single deviations.
fn minimise(mut least: Case, mut repeats: impl FnMut(&Case) -> Result<bool>) -> Result<Case> {
    let mut run = least.history.len();
    while run > 1 {
        run = run.div_ceil(2);
        let mut start = 0;
        while start < least.history.len() {
            let mut shorter = least.clone();
            shorter.history.drain(start..least.history.len().min(start + run));
            match repeats(&shorter)? {
                true => least = shorter,
                false => start += run,
            }
        }
    }
    let counts: Vec<_> = least.trials().map(|trial| trial.deviations.len()).collect();
    for (place, count) in counts.into_iter().enumerate() {
        for index in (0..count).rev() {
            let mut shorter = least.clone();
            shorter.trials_mut().nth(place).map(|trial| trial.deviations.remove(index));
            if repeats(&shorter)? {
                least = shorter;
            }
        }
    }
    Ok(least)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn trial(occasions: &[u32]) -> Trial {
        let deviation = |&nth| Deviation { at: Site::Step, nth, change: Change::Catastrophe };
        let deviations = occasions.iter().map(deviation).collect();
        Trial { deviations, ..Trial::clean("connectx3", Workload::Ipoib) }
    }

    #[test]
    fn only_the_trials_and_deviations_that_matter_are_left() {
        let history = (1..=32).map(|number| trial(&[100, number])).collect();
        let mut runs = 0;
        let least = minimise(Case { history, last: trial(&[40, 100]) }, |case| {
            runs += 1;
            let all: Vec<_> =
                case.trials().flat_map(|it| &it.deviations).map(|it| it.nth).collect();
            Ok([3, 21, 40].iter().all(|needed| all.contains(needed)))
        });
        let history = vec![trial(&[3]), trial(&[21])];
        assert_eq!(least.unwrap(), Case { history, last: trial(&[40]) });
        assert!(runs < 32, "{runs}");
    }
}
