//! Trials that run one after another on one kernel.

use super::{Mode, Trial, Workload};

/// Past this, a history is refused. The fuzzer's own are half as long at most.
const MAX_HISTORY: usize = 64;

/// What a finding holds: a trial, and those that must come before it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Case {
    pub history: Vec<Trial>,
    pub last: Trial,
}

impl Case {
    pub fn trials(&self) -> impl Iterator<Item = &Trial> {
        self.history.iter().chain([&self.last])
    }

    pub fn trials_mut(&mut self) -> impl Iterator<Item = &mut Trial> {
        self.history.iter_mut().chain([&mut self.last])
    }

    /// The strictest mode that allows it.
    pub fn mode(&self) -> Mode {
        self.trials().map(Trial::mode).max().unwrap_or(Mode::Clean)
    }

    pub fn check(&self) -> Result<(), String> {
        self.last.check()?;
        if self.history.len() > MAX_HISTORY {
            return Err(format!("the history has more than {MAX_HISTORY} trials"));
        }
        let is_probe = |trial: &Trial| trial.workload == Workload::Probe;
        self.history.iter().zip(1..).try_for_each(|(trial, number)| {
            let checked = match is_probe(trial) == is_probe(&self.last) {
                true => trial.check(),
                false => Err("`probe` cannot share a kernel with another workload".into()),
            };
            checked.map_err(|cause| format!("trial {number} of the history: {cause}"))
        })
    }
}

impl From<Trial> for Case {
    fn from(last: Trial) -> Self {
        Self { history: Vec::new(), last }
    }
}
