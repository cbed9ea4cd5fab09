//! Runs trials on kernels that it keeps from one to the next, and replaces when they are spoilt.

use std::path::PathBuf;

use device_model::connectx::Status;
use device_model::{Family, Profile};

use super::history::History;
use super::link::Step;
use super::workloads::{LINK_WAIT, all_succeed, perform};
use super::{Halt, Machine, Made};
use crate::error::{Error, Result};
use crate::report::Report;
use crate::trial::{Case, Change, Deviation, Opcode, Site, Sites, Trial};

/// Leaks on error paths add up.
const MAX_TRIALS_ON_A_KERNEL: u32 = 5000;
const PANIC: &str = "Kernel panic - not syncing: ";
const CONSOLE_LINES_SHOWN: usize = 30;

#[derive(Debug, Default)]
pub(crate) struct Outcome {
    pub report: Option<Report>,
    /// With a report, what its kernel had been through.
    pub history: Vec<Trial>,
    pub fired: Vec<bool>,
    pub made: Vec<Made>,
    pub sites: Sites,
    /// Those of the workload, and those that were taken to get a working driver back.
    pub steps: Vec<Step>,
    pub failed_steps: Vec<String>,
    /// Why the agent panicked, and so left the rest of the trial undone.
    pub abandoned: Option<String>,
    /// How often the kernel stopped for the card.
    pub stops: u64,
    /// Whether the driver reset the card or was bound anew.
    pub has_restarted: bool,
    /// Whether the kernel can run another trial.
    pub is_fit: bool,
}

struct Kept {
    machine: Machine,
    profile: String,
    trials: u32,
    history: History,
}

pub(crate) struct Rig {
    pub image: PathBuf,
    /// One whose driver is bound between trials, and one whose driver is not.
    kept: [Option<Kept>; 2],
    pub boots: u64,
}

impl Rig {
    pub fn new(image: PathBuf) -> Self {
        Self { image, kept: [None, None], boots: 0 }
    }

    /// Runs the trials on one new kernel, where they do the same every time, until one ends it.
    pub fn run_afresh(&mut self, case: &Case) -> Result<Vec<Outcome>> {
        let (mut kept, mut outcomes) = (self.take(&case.last, 0)?, Vec::new());
        for trial in case.trials() {
            let outcome = run_on(&mut kept.machine, trial)?;
            let is_last = outcome.report.is_some() || outcome.abandoned.is_some();
            outcomes.push(outcome);
            if is_last {
                break;
            }
        }
        self.kept[place_of(&case.last)] = Some(Kept { trials: u32::MAX, ..kept });
        Ok(outcomes)
    }

    /// The next kernel for such a trial is booted, and so has other random numbers than the copies
    /// so far.
    pub fn forget(&mut self, trial: &Trial) {
        self.kept[place_of(trial)] = None;
    }

    /// Unless there is a report, `coverage` gets the edges that the trial took.
    ///
    /// A kernel that it spoils is replaced at once, so that this counts as part of its time.
    pub fn run(&mut self, trial: &Trial, coverage: &mut [u8]) -> Result<Outcome> {
        let mut kept = self.take(trial, MAX_TRIALS_ON_A_KERNEL)?;
        kept.machine.clear_coverage();
        let mut outcome = run_on(&mut kept.machine, trial)?;
        if outcome.report.is_some() {
            outcome.history = std::mem::take(&mut kept.history).into_trials();
        } else if outcome.abandoned.is_none() {
            kept.machine.read_coverage(coverage)?;
        }
        if outcome.is_fit {
            kept.trials += 1;
            kept.history.push(trial.keeping(&outcome.fired), outcome.has_restarted);
        } else {
            kept = self.renew(kept.machine, trial)?;
        }
        self.kept[place_of(trial)] = Some(kept);
        Ok(outcome)
    }

    /// A kernel for this trial, which has run at most so many others.
    fn take(&mut self, trial: &Trial, most_trials: u32) -> Result<Kept> {
        trial.check().map_err(Error::BadInput)?;
        let machine =
            match self.kept[place_of(trial)].take().filter(|it| it.profile == trial.profile) {
                Some(kept) if kept.trials <= most_trials => return Ok(kept),
                Some(kept) => kept.machine,
                None => self.boot(trial)?,
            };
        self.renew(machine, trial)
    }

    fn renew(&mut self, mut machine: Machine, trial: &Trial) -> Result<Kept> {
        let rewind = |machine: &mut Machine| machine.rewind(|machine| get_ready(machine, trial));
        match rewind(&mut machine) {
            Err(_) if machine.kernel.has_gone => {
                machine = self.boot(trial)?;
                rewind(&mut machine)?;
            }
            other => other?,
        }
        self.boots += 1;
        Ok(Kept { machine, profile: trial.profile.clone(), trials: 0, history: History::default() })
    }

    fn boot(&self, trial: &Trial) -> Result<Machine> {
        let profile = Profile::named(&trial.profile).unwrap_or_default();
        let mut machine = Machine::start(&self.image, profile)?;
        let is_ready = get_ready(&mut machine, trial);
        let console = machine.kernel.take_console()?;
        match (is_ready, Report::find(&console)) {
            (Ok(true), None) => Ok(machine),
            (Err(Halt::Failed(error)), _) => Err(error),
            (Err(Halt::Dropped(error)), _) => Err(error.into()),
            (_, Some(mut report)) => {
                report.symbolise(&self.image);
                let Report { title, text, .. } = report;
                Err(Error::NeverBooted(format!("the kernel fails as it boots: {title}\n{text}")))
            }
            (_, None) => {
                let lines: Vec<_> = console.lines().map(ib_protocol::text::printable).collect();
                let last = lines[lines.len().saturating_sub(CONSOLE_LINES_SHOWN)..].join("\n");
                Err(Error::NeverBooted(format!("the driver did not bring the card up:\n{last}")))
            }
        }
    }
}

/// Takes a kernel through its boot, to where trials like this one begin.
fn get_ready(machine: &mut Machine, trial: &Trial) -> Result<bool, Halt> {
    let mut first = &[Step::Open(LINK_WAIT), Step::Ping(64)][..];
    if trial.workload.binds() {
        // The quickest way to a driver that is not bound.
        let opcode = if trial.family() == Family::Mlx4 { "QUERY_FW" } else { "ENABLE_HCA" };
        let (at, change) =
            (Site::Command(Opcode::Named(opcode)), Change::Fail(Status::BAD_OPCODE.0));
        machine.saboteur.arm(trial.family(), &[Deviation { at, nth: 1, change }]);
        first = &[];
    }
    machine.finish_step()?;
    all_succeed(machine, first)
}

fn run_on(machine: &mut Machine, trial: &Trial) -> Result<Outcome> {
    let (stops, mut failed_steps) = (machine.kernel.stops, Vec::new());
    let ended = perform(machine, trial, &mut failed_steps);
    let console = machine.kernel.take_console()?;
    tracing::debug!("{}\n{console}", trial.to_json());
    let has_ended_well = matches!(ended, Ok(true));
    let mut report = report_of(ended.err(), &console)?;
    let is_fit = has_ended_well && report.is_none();
    let abandoned = report.as_ref().and_then(Report::agents_complaint).map(str::to_owned);
    if let Some(complaint) = &abandoned {
        failed_steps.push(complaint.clone());
        report = None;
    }
    let (saboteur, steps) = (&mut machine.saboteur, std::mem::take(&mut machine.steps));
    let mut fired = std::mem::take(&mut saboteur.fired);
    // The kernel may have died before the first step.
    fired.resize(trial.deviations.len(), false);
    Ok(Outcome {
        report,
        history: Vec::new(),
        fired,
        made: std::mem::take(&mut saboteur.made),
        sites: std::mem::take(&mut saboteur.sites),
        has_restarted: saboteur.resets > 0 || steps.contains(&Step::Bind),
        steps,
        failed_steps,
        abandoned,
        stops: machine.kernel.stops - stops,
        is_fit,
    })
}

/// A kernel that halts with no word, as when its stack overflows, still gives a report.
fn report_of(halt: Option<Halt>, console: &str) -> Result<Option<Report>> {
    let cause = match halt {
        None => return Ok(Report::find(console)),
        Some(Halt::Failed(error)) => return Err(error),
        Some(Halt::Died) => "the process ended".to_owned(),
        Some(Halt::Dropped(error)) => format!("the link to the card is broken: {error}"),
    };
    let has_last_words = console.lines().any(|line| line.starts_with(PANIC));
    let last_words = if has_last_words { String::new() } else { format!("\n{PANIC}{cause}") };
    Ok(Report::find(&format!("{console}{last_words}")))
}

fn place_of(trial: &Trial) -> usize {
    usize::from(trial.workload.binds())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kernel_that_halts_gives_a_report_and_only_our_own_failure_ends_the_campaign() {
        let title = |halt, console| report_of(halt, console).unwrap().map(|report| report.title);
        let dropped = || Some(Halt::Dropped(std::io::Error::other("a loop")));
        assert_eq!(title(None, "fine\n"), None);
        assert_eq!(title(Some(Halt::Died), "fine\n").unwrap(), "oops: the process ended");
        assert_eq!(title(dropped(), "fine\n").unwrap(), "oops: the link to the card is broken");
        assert_eq!(title(dropped(), "HANG: first\n").unwrap(), "hang: first");
        assert!(report_of(Some(Halt::Failed(Error::System(String::new()))), "").is_err());
    }
}
