//! LibAFL's view of a trial, and of the rig that runs one.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Instant;

use libafl::executors::{Executor, ExitKind, HasObservers};
use libafl::observers::StdMapObserver;
use libafl::state::HasExecutions;
use libafl_bolts::tuples::RefIndexable;

use super::Plan;
use super::scheduler::{Candidate, Notes};
use super::summary::Tally;
use super::triage::Triage;
use crate::error::Error;
use crate::finding::Finding;
use crate::machine::Rig;
use crate::trial::{Case, Workload};

pub(super) type Observers = (StdMapObserver<'static, u8, false>, ());

pub(super) struct KernelExecutor<'a> {
    pub plan: &'a Plan,
    pub rig: Rig,
    pub observers: Observers,
    pub notes: Rc<RefCell<Notes>>,
    pub triage: Triage,
    pub tally: Tally,
    /// What stopped the rig, as LibAFL's errors cannot carry it.
    pub error: Option<Error>,
}

impl<EM, S: HasExecutions, Z> Executor<EM, Candidate, S, Z> for KernelExecutor<'_> {
    /// Only a report of a new sort is a crash. A known one ends the run with no coverage.
    fn run_target(
        &mut self,
        _: &mut Z,
        state: &mut S,
        _: &mut EM,
        Candidate(trial): &Candidate,
    ) -> Result<ExitKind, libafl::Error> {
        let campaign = &self.plan.campaign;
        if self.plan.is_over() {
            return Err(libafl::Error::shutting_down());
        } else if trial.mode() > campaign.mode || trial.profile != campaign.profile {
            return Ok(ExitKind::Ok);
        }
        let began = Instant::now();
        // A driver that cannot recover can still be fuzzed.
        let must_work = trial.workload != Workload::Recovery
            && !self.tally.workloads.contains_key(&trial.workload);
        let mut stop = |error| {
            self.error = Some(error);
            libafl::Error::shutting_down()
        };
        let mut outcome = self.rig.run(trial, &mut self.observers.0).map_err(&mut stop)?;
        if let (true, None, [step, ..]) = (must_work, &outcome.report, &outcome.failed_steps[..]) {
            return Err(stop(Error::NeverBooted(format!(
                "with nothing spoiled, the driver fails the step {step} of {}",
                trial.to_json()
            ))));
        }
        *state.executions_mut() += 1;
        let took = began.elapsed();
        let is_costly = self.notes.borrow_mut().follow(trial, &mut outcome, took);
        let effort = self.tally.workloads.entry(trial.workload).or_default();
        effort.executions += 1;
        effort.seconds += took.as_secs_f64();
        effort.restarts += u64::from(outcome.has_restarted);
        effort.costly += u64::from(is_costly);
        effort.costly_seconds += if is_costly { took.as_secs_f64() } else { 0.0 };
        self.tally.failed_clean_runs +=
            u64::from(trial.deviations.is_empty() && !outcome.failed_steps.is_empty());

        let Some(report) = outcome.report else { return Ok(ExitKind::Ok) };
        if report.is_artefact {
            self.tally.artefacts += 1;
            return Ok(ExitKind::Ok);
        }
        self.tally.reports += 1;
        let case = Case { history: outcome.history, last: trial.keeping(&outcome.fired) };
        let is_new = self.triage.admit(&self.plan.store, trial, Finding { case, report });
        Ok(if is_new { ExitKind::Crash } else { ExitKind::Ok })
    }
}

impl HasObservers for KernelExecutor<'_> {
    type Observers = Observers;

    fn observers(&self) -> RefIndexable<&Observers, Observers> {
        RefIndexable::from(&self.observers)
    }

    fn observers_mut(&mut self) -> RefIndexable<&mut Observers, Observers> {
        RefIndexable::from(&mut self.observers)
    }
}
