//! What a kernel has been through lately, since a report may need more than its last trial.

use std::collections::VecDeque;

use crate::trial::Trial;

const LATEST: usize = 24;
/// Of earlier trials, those in which the driver started the card again leave the most behind.
const RESTARTS: usize = 8;

#[derive(Default)]
pub(super) struct History {
    restarts: VecDeque<Trial>,
    latest: VecDeque<(Trial, bool)>,
}

impl History {
    pub fn push(&mut self, trial: Trial, has_restarted: bool) {
        self.latest.push_back((trial, has_restarted));
        if self.latest.len() > LATEST
            && let Some((trial, true)) = self.latest.pop_front()
        {
            self.restarts.push_back(trial);
            self.restarts.drain(..self.restarts.len().saturating_sub(RESTARTS));
        }
    }

    /// The oldest comes first.
    pub fn into_trials(self) -> Vec<Trial> {
        self.restarts.into_iter().chain(self.latest.into_iter().map(|(trial, _)| trial)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::trial::Workload;

    #[test]
    fn a_restart_is_remembered_for_longer_than_other_trials() {
        let mut history = History::default();
        for number in 0..1000 {
            history.push(Trial::clean(&number.to_string(), Workload::Ipoib), number % 100 == 0);
        }
        let kept = history.into_trials().into_iter().map(|trial| trial.profile.parse().unwrap());
        let expected = (200..1000).step_by(100).chain(976..1000);
        assert_eq!(kept.collect::<Vec<u32>>(), expected.collect::<Vec<_>>());
    }
}
