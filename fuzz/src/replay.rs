//! Runs the trials of scenario scripts, such as findings.

use std::sync::{Arc, Mutex, PoisonError};

use qemu_glue::kit::{KitError, KitStore, UmlKernel};
use scenarios::{RunOptions, Trials, Verdict};
use serde::Serialize;
use serde_json::Value;

use crate::error::Error;
use crate::export::{Evidence, Export};
use crate::finding::Finding;
use crate::kernel_build::KernelBuild;
use crate::machine::Rig;
use crate::trial::Case;

/// What came of a trial. Scripts get these fields.
#[derive(Clone, Debug, Serialize)]
pub struct Replay {
    /// The title of the kernel's report, if it made one.
    pub finding: Option<String>,
    /// The kind of that report.
    pub kind: Option<String>,
    /// The report, symbolised.
    pub report: String,
    /// Whether each deviation was made, beginning with those of the history.
    pub fired: Vec<bool>,
    /// The workload's steps that gave an error.
    pub failed_steps: Vec<String>,
    /// The kernel's release, source and compiler.
    pub kernel: String,
    #[serde(skip)]
    evidence: Option<Arc<Evidence>>,
}

impl Replay {
    /// Its finding, if it has one. The report calls the other two files by these names.
    pub fn export(&self, config: &str, scenario: &str) -> Option<Result<Export, Error>> {
        Some(self.evidence.as_ref()?.export(config, scenario))
    }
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

    fn kernel(&self, options: &RunOptions) -> Result<KernelBuild, Error> {
        let mut kernel = self.kernel.lock().unwrap_or_else(PoisonError::into_inner);
        let (source, mut progress) = (options.guest.kernel.as_deref(), options.on_progress);
        let build = || KitStore::locate()?.uml_kernel(source, &mut progress);
        let built = kernel.take().map_or_else(build, Ok);
        let built = built.map_err(|error| match error {
            KitError::Build { .. } => Error::NeverBooted(error.to_string()),
            _ => Error::BadInput(error.to_string()),
        })?;
        KernelBuild::of(kernel.insert(built), source)
    }

    fn replay(&self, input: &Value, options: &RunOptions) -> Result<Replay, Error> {
        let mut case = Case::from_value(input).map_err(Error::BadInput)?;
        if !options.faults {
            case.trials_mut().for_each(|trial| trial.deviations.clear());
        }
        let kernel = self.kernel(options)?;
        let outcomes = Rig::new(kernel.image.clone()).run_afresh(&case)?;
        if let Some(complaint) = outcomes.iter().find_map(|it| it.abandoned.as_ref()) {
            return Err(Error::System(format!(
                "the trial shows nothing, because the fuzzer's agent panicked: {complaint}"
            )));
        }
        let mut finding = Finding::of(&case, &outcomes);
        finding.iter_mut().for_each(|finding| finding.report.symbolise(&kernel.image));
        let report = finding.as_ref().map(|finding| &finding.report);
        let mut fired: Vec<_> = outcomes.iter().flat_map(|it| it.fired.clone()).collect();
        fired.resize(case.trials().map(|trial| trial.deviations.len()).sum(), false);
        Ok(Replay {
            finding: report.map(|report| report.title.clone()),
            kind: report.map(|report| report.kind.to_string()),
            report: report.map(|report| report.text.clone()).unwrap_or_default(),
            fired,
            failed_steps: outcomes.iter().flat_map(|it| it.failed_steps.clone()).collect(),
            kernel: kernel.name.clone(),
            evidence: finding.map(|finding| Arc::new(Evidence { finding, outcomes, kernel })),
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
