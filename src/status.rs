//! Exit statuses, the same for every subcommand.

pub const HELP: &str = "Exit status: 0 success, 1 a command or expectation failed, \
    2 bad usage or bad input, 125 a guest never booted.";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Success = 0,
    Failed = 1,
    BadInput = 2,
    /// `git bisect run` skips a commit on this status.
    NeverBooted = 125,
}

impl Status {
    /// That of another hcasim, which has ended with `code`.
    pub fn of(code: i32) -> Self {
        let known = [Self::Success, Self::BadInput, Self::NeverBooted];
        known.into_iter().find(|&status| status as i32 == code).unwrap_or(Self::Failed)
    }
}
