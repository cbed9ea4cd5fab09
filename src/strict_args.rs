//! The options that make diagnoses fail a run.

use anyhow::bail;
use clap::Args;
use ib_protocol::diagnosis::Code;
use lab::args::{ControlError, choose};
use runtime::Strictness;

#[derive(Args, Clone, Debug)]
pub struct StrictArgs {
    /// Fail if a driver made a mistake, or part of the partitions file has no effect
    #[arg(long)]
    strict: bool,

    /// Let a diagnosis with this code pass under --strict; may be repeated
    #[arg(long, value_name = "CODE", value_parser = code, value_delimiter = ',')]
    allow: Vec<Code>,

    /// Fail on a diagnosis with this code, also without --strict; may be repeated
    #[arg(long, value_name = "CODE", value_parser = code, value_delimiter = ',')]
    fail_on: Vec<Code>,
}

fn code(word: &str) -> Result<Code, ControlError> {
    let codes: Vec<_> = scenarios::diagnosis_codes().collect();
    choose("diagnosis", word, codes.iter().map(|&code| (code.name, code)))
}

impl StrictArgs {
    /// Refuses options that contradict each other.
    pub fn check(&self) -> anyhow::Result<()> {
        if let Some(code) = self.allow.iter().find(|code| self.fail_on.contains(code)) {
            bail!("{} is given to both --allow and --fail-on", code.name);
        }
        Ok(())
    }

    pub fn strictness(&self) -> Strictness {
        Strictness { strict: self.strict, allowed: self.allow.clone(), fatal: self.fail_on.clone() }
    }

    /// These options, as words of a command line.
    pub fn words(&self) -> impl Iterator<Item = String> {
        let allowed = self.allow.iter().map(|code| format!("--allow={}", code.name));
        let fatal = self.fail_on.iter().map(|code| format!("--fail-on={}", code.name));
        self.strict.then(|| "--strict".to_owned()).into_iter().chain(allowed).chain(fatal)
    }
}
