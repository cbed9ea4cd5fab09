//! A report with the trials that give it, and its text as a scenario.

use std::fmt::Write;

use crate::kernel_build::KernelBuild;
use crate::machine::{self, Outcome};
use crate::report::Report;
use crate::trial::{Case, Trial};

/// The lines at the top of a finding that say what it is.
pub(crate) const KIND: &str = "// Kind: ";
pub(crate) const MODE: &str = "// Needs: ";
pub(crate) const CAUSE: &str = "// Cause: ";

#[derive(Clone, Debug)]
pub(crate) struct Finding {
    pub case: Case,
    pub report: Report,
}

impl Finding {
    /// If a run of `case` ended in a report: that, with the trials and deviations that it came to.
    pub fn of(case: &Case, outcomes: &[Outcome]) -> Option<Self> {
        let report = outcomes.last()?.report.clone()?;
        let reached = case.trials().zip(outcomes).map(|(trial, it)| trial.keeping(&it.fired));
        let mut history: Vec<Trial> = reached.collect();
        let last = history.pop()?;
        Some(Self { case: Case { history, last }, report })
    }

    /// The same for findings that one fix is likely to end, whatever their titles.
    pub fn cause(&self) -> String {
        let Report { locks, function, title, .. } = &self.report;
        if !locks.is_empty() {
            return format!("the order of the locks {}", locks.join(", "));
        }
        let deviations: Vec<_> = self.case.trials().flat_map(|it| &it.deviations).collect();
        let narrow = match deviations[..] {
            [only] => only.cause(self.case.last.family()),
            _ => None,
        };
        let place = function.as_ref().map(|function| format!("a fault in {function}"));
        narrow.or(place).unwrap_or_else(|| title.clone())
    }

    /// `config` is the path of the kernel's options, from the finding's folder.
    pub fn to_script(&self, kernel: &KernelBuild, config: &str) -> String {
        let (Report { title, kind, text, .. }, case) = (&self.report, &self.case);
        let mut script = format!(
            "// {title}\n//\n{KIND}{kind}\n{MODE}{}\n{CAUSE}{}\n\
             // Kernel: {}\n// Configuration: {config}\n// Command line: {}\n\n\
             let run = trial({});\nprint(run.report);\nexpect(run.finding, ());\n",
            case.mode(),
            self.cause(),
            kernel.name,
            machine::command_line(),
            case.to_script(),
        );
        // A driver that never comes to the deviations has not been shown to survive them.
        if case.trials().any(|trial| !trial.deviations.is_empty()) {
            script += "expect(run.fired, containing(true));\n";
        }
        script += "\n";
        for line in text.lines() {
            let _ = writeln!(script, "{}", format!("// {line}").trim_end());
        }
        script
    }
}
