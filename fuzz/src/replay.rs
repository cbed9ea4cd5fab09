//! Runs the trials of scenario scripts, such as findings.

use std::sync::{Mutex, PoisonError};

use qemu_glue::kit::{KitError, KitStore, UmlKernel};
use scenarios::{RunOptions, Trials, Verdict};
use serde::Serialize;
use serde_json::Value;

use crate::error::Error;
use crate::machine::Rig;
use crate::trial::Trial;

/// What came of a trial. Scripts get these fields.
#[derive(Clone, Debug, Serialize)]
pub struct Replay {
    /// The title of the kernel's report, if it made one.
    pub finding: Option<String>,
    /// The kind of that report.
    pub kind: Option<String>,
    /// The report, symbolised.
    pub report: String,
    /// Whether each deviation was made.
    pub fired: Vec<bool>,
    /// The workload's steps that gave an error.
    pub failed_steps: Vec<String>,
}

/// Runs each trial on a new kernel, which it builds when the first comes.
#[derive(Debug, Default)]
pub struct Replayer {
    kernel: Mutex<Option<UmlKernel>>,
    done: Mutex<Vec<Replay>>,
}

impl Replayer {
    /// What came of each trial since the last call.
    pub fn take(&self) -> Vec<Replay> {
        std::mem::take(&mut self.done.lock().unwrap_or_else(PoisonError::into_inner))
    }

    fn rig(&self, options: &RunOptions) -> Result<Rig, Error> {
        let mut kernel = self.kernel.lock().unwrap_or_else(PoisonError::into_inner);
        let (source, mut progress) = (options.guest.kernel.as_deref(), options.on_progress);
        let build = || KitStore::locate()?.uml_kernel(source, &mut progress);
        let built = kernel.take().map_or_else(build, Ok);
        let built = built.map_err(|error| match error {
            KitError::Build { .. } => Error::NeverBooted(error.to_string()),
            _ => Error::BadInput(error.to_string()),
        })?;
        Ok(Rig::new(kernel.insert(built).image()))
    }

    fn replay(&self, input: &Value, options: &RunOptions) -> Result<Replay, Error> {
        let mut trial = Trial::from_value(input).map_err(Error::BadInput)?;
        if !options.faults {
            trial.deviations.clear();
        }
        let mut rig = self.rig(options)?;
        let mut outcome = rig.run_afresh(&trial)?;
        if let Some(complaint) = outcome.abandoned {
            return Err(Error::System(format!(
                "the trial shows nothing, because the fuzzer's agent panicked: {complaint}"
            )));
        }
        outcome.report.iter_mut().for_each(|report| report.symbolise(&rig.image));
        Ok(Replay {
            finding: outcome.report.as_ref().map(|report| report.title.clone()),
            kind: outcome.report.as_ref().map(|report| report.kind.to_string()),
            report: outcome.report.map(|report| report.text).unwrap_or_default(),
            fired: outcome.fired,
            failed_steps: outcome.failed_steps,
        })
    }
}

impl Trials for Replayer {
    fn run(&self, input: &Value, options: &RunOptions) -> Result<Value, (Verdict, String)> {
        let replay = self.replay(input, options).map_err(|error| match error {
            Error::BadInput(_) => (Verdict::Invalid, error.to_string()),
            _ => (Verdict::NeverBooted, error.to_string()),
        })?;
        let value = serde_json::to_value(&replay).unwrap_or_default();
        self.done.lock().unwrap_or_else(PoisonError::into_inner).push(replay);
        Ok(value)
    }
}
