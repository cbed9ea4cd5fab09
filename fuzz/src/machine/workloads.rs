//! The steps of each workload, and what is done afterwards to get a working driver back.

use lab::fault::{FaultState, FaultStatus};

use super::link::{Step, Verbs};
use super::{Halt, Machine};
use crate::trial::{Trial, Workload};

/// Long enough for a link to train and for IPoIB to join its group, in milliseconds.
pub(super) const LINK_WAIT: u32 = 20_000;
/// mlx4 looks at the error buffer every 5 s, and mlx5 more often.
const NOTICE_WAIT: u32 = 6000;
/// Also long enough to reset the card and to start it again.
const RECOVERY_WAIT: u32 = 12_000;
/// mlx5 refuses to recover twice in a minute.
const BETWEEN_RECOVERIES: u32 = 61_000;
const HEALTH_CHECK: &[Step] = &[Step::Open(0), Step::Verbs(Verbs::Datagrams), Step::Ping(64)];

fn steps_of(workload: Workload) -> &'static [Step] {
    match workload {
        Workload::Probe => &[Step::Bind, Step::Unbind],
        Workload::Ports => &[
            Step::Sleep(200),
            Step::Open(LINK_WAIT),
            Step::Query,
            Step::Close,
            Step::Open(LINK_WAIT),
            Step::Ping(64),
        ],
        Workload::VerbsRc => &[Step::Verbs(Verbs::Reliable)],
        Workload::VerbsSrq => &[Step::Verbs(Verbs::SharedReceives)],
        Workload::VerbsUc => &[Step::Verbs(Verbs::Unreliable)],
        Workload::VerbsUd => &[Step::Verbs(Verbs::Datagrams)],
        Workload::Ipoib => &[Step::Ping(64), Step::Ping(2000)],
        Workload::Recovery => &[Step::Sleep(RECOVERY_WAIT), Step::Open(LINK_WAIT), Step::Ping(64)],
    }
}

/// Says whether the machine is fit for another trial.
pub(super) fn perform(
    machine: &mut Machine,
    trial: &Trial,
    failed: &mut Vec<String>,
) -> Result<bool, Halt> {
    let workload = trial.workload;
    if workload == Workload::Recovery {
        machine.step(Step::Sleep(BETWEEN_RECOVERIES))?;
    }
    if let Some(change) = workload.opening() {
        machine.saboteur.cause(&mut machine.lab, change);
    }
    machine.steps.clear();
    machine.saboteur.arm(trial.family(), &trial.deviations);
    for &step in steps_of(workload) {
        if !machine.step(step)? {
            failed.push(format!("{step:?}"));
        }
    }
    machine.saboteur.is_armed = false;
    if machine.saboteur.made.is_empty() {
        // If it failed with nothing spoiled, an earlier trial has left damage behind.
        return Ok(failed.is_empty());
    }
    // A driver may reset the card with no error from any step, as when a QP cannot be destroyed.
    let has_reset = machine.saboteur.resets > 0 && !workload.restarts_the_card();
    let lasts = machine.saboteur.has_lasting_effect || has_reset;
    match workload {
        Workload::Probe if lasts => wait_for_quiet(machine),
        Workload::Probe => Ok(true),
        _ if !lasts && (failed.is_empty() || all_succeed(machine, HEALTH_CHECK)?) => Ok(true),
        _ => recover(machine),
    }
}

/// Lets what the saboteur holds arrive, and timed faults end.
fn wait_for_quiet(machine: &mut Machine) -> Result<bool, Halt> {
    let is_timed = |fault: &FaultStatus| {
        fault.state == FaultState::Active && fault.injection.timing.duration.is_some()
    };
    for _ in 0..20 {
        machine.step(Step::Sleep(NOTICE_WAIT))?;
        if !machine.lab.holds_any() && !machine.lab.faults().any(is_timed) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// The driver's own recovery gets its chance first. It is as much under test as the workload.
fn recover(machine: &mut Machine) -> Result<bool, Halt> {
    let works = |machine: &mut Machine| -> Result<bool, Halt> {
        Ok(machine.step(Step::Open(NOTICE_WAIT))? && all_succeed(machine, HEALTH_CHECK)?)
    };
    Ok(wait_for_quiet(machine)?
        && (works(machine)?
            || all_succeed(machine, &[Step::Unbind, Step::Bind])? && works(machine)?))
}

pub(super) fn all_succeed(machine: &mut Machine, steps: &[Step]) -> Result<bool, Halt> {
    for &step in steps {
        if !machine.step(step)? {
            return Ok(false);
        }
    }
    Ok(true)
}
