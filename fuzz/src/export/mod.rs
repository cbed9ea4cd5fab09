//! A finding for someone who maintains the driver: a report in plain text, and a scenario for a
//! stock kernel.

mod faults;
mod stock;
#[cfg(test)]
mod tests;

use std::fmt::Write;

use crate::error::Error;
use crate::finding::Finding;
use crate::kernel_build::KernelBuild;
use crate::machine::{self, Outcome, Step};
use crate::trial::Mode;

/// A finding that has just been reproduced, with what each of its trials did.
#[derive(Debug)]
pub(crate) struct Evidence {
    pub finding: Finding,
    pub outcomes: Vec<Outcome>,
    pub kernel: KernelBuild,
}

/// The texts that a finding is exported as.
#[derive(Clone, Debug)]
pub struct Export {
    /// What happens and on which kernel, with that kernel's own report.
    pub report: String,
    /// The kernel's `.config`.
    pub config: String,
    /// A scenario with a `linux()` guest, or why there can be none.
    pub scenario: Result<String, String>,
}

impl Evidence {
    /// The report calls the other two files by these names.
    pub fn export(&self, config: &str, scenario: &str) -> Result<Export, Error> {
        if self.finding.report.is_artefact {
            let title = &self.finding.report.title;
            return Err(Error::BadInput(format!(
                "`{title}` comes from User-Mode Linux itself, and says nothing about the driver"
            )));
        }
        let script = stock::scenario(&self.finding, &self.outcomes);
        let reproducer = match &script {
            Ok(_) => format!(
                "This does the same to an unmodified x86-64 kernel under QEMU. It was\n\
                 generated, and not run, together with this report:\n\n    \
                 hcasim run {scenario} [--kernel BUILD_DIR]"
            ),
            Err(why) => format!("There is no scenario for a stock kernel, because\n{why}."),
        };
        let report = self.report(config, &reproducer);
        Ok(Export { report, config: self.kernel.config.clone(), scenario: script })
    }

    fn report(&self, config: &str, reproducer: &str) -> String {
        let Finding { case, report } = &self.finding;
        let needs = match case.mode() {
            Mode::Clean | Mode::Plausible => {
                "only what failing hardware and an administrator can do"
            }
            Mode::AnyValue => "a device that makes values up, as a hostile one could",
        };
        let replay = format!("expect(trial({}).finding, ());", case.to_script());
        let replay = replay.lines().map(|line| format!("    {line}\n")).collect::<String>();
        format!(
            "{}\n\n\
             This was found by fuzzing the {} driver against hcasim's model of a {}\n\
             card. It has not been confirmed on hardware.\n\n\
             Kernel:        {}\n\
             Configuration: {config}\n\
             Command line:  {}\n\
             Needs:         {needs}\n\
             Cause:         {}\n\n\
             What happens\n------------\n\n{}\n\
             To reproduce it\n---------------\n\n{reproducer}\n\n\
             To get the report below, save this as finding.rhai, and run\n\
             `hcasim fuzz replay finding.rhai [--kernel SOURCE_TREE]`:\n\n{replay}\n\
             The kernel's report\n-------------------\n\n{}",
            report.title,
            case.last.family(),
            case.last.profile,
            self.kernel.name,
            machine::command_line(),
            self.finding.cause(),
            self.story(),
            report.text,
        )
    }

    fn story(&self) -> String {
        let mut text = String::new();
        for ((trial, outcome), number) in self.finding.case.trials().zip(&self.outcomes).zip(1..) {
            let _ = writeln!(text, "{number}. {}.", trial.workload.in_words());
            for made in &outcome.made {
                let _ = writeln!(text, "   {}.", made.deviation.in_words(trial.family()));
            }
            if !trial.workload.binds() && outcome.steps.contains(&Step::Unbind) {
                text += "   The card does not work after that, so the driver is unbound and bound again.\n";
            }
        }
        text
    }
}
