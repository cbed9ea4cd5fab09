//! Why a script stops early.

use qemu_glue::guest::GuestError;
use rhai::Position;

use crate::Verdict;

/// A stop, and where in the script it happened.
#[derive(Clone, Debug)]
pub(crate) struct Located {
    pub stop: Stop,
    pub position: Position,
}

impl From<Stop> for Located {
    fn from(stop: Stop) -> Self {
        Self { stop, position: Position::NONE }
    }
}

pub(crate) type Result<T, E = Stop> = std::result::Result<T, E>;

#[derive(Clone, Debug)]
pub(crate) struct Stop {
    pub verdict: Verdict,
    pub message: String,
}

impl Stop {
    /// The lab did not do what the script expects.
    pub fn failed(message: impl ToString) -> Self {
        Self { verdict: Verdict::Failed, message: message.to_string() }
    }

    /// The script, or a file that it names, is wrong.
    pub fn invalid(message: impl ToString) -> Self {
        Self { verdict: Verdict::Invalid, message: message.to_string() }
    }

    pub fn mismatch(headline: &str, expected: impl ToString, actual: impl ToString) -> Self {
        let indent = |text: String| text.trim_end().replace('\n', "\n          ");
        let (expected, actual) = (indent(expected.to_string()), indent(actual.to_string()));
        Self::failed(format!("{headline}\nexpected: {expected}\n  actual: {actual}"))
    }
}

impl From<lab::driver::Error> for Stop {
    fn from(error: lab::driver::Error) -> Self {
        use lab::driver::Error::{Invalid, NoSuch};
        match error {
            Invalid(_) | NoSuch(_) => Self::invalid(error),
            _ => Self::failed(error),
        }
    }
}

impl From<lab::args::ControlError> for Stop {
    fn from(error: lab::args::ControlError) -> Self {
        Self::invalid(error)
    }
}

impl From<runtime::Error> for Stop {
    fn from(error: runtime::Error) -> Self {
        Self::failed(error)
    }
}

impl From<GuestError> for Stop {
    fn from(error: GuestError) -> Self {
        let verdict = match error {
            GuestError::BadInput(_) | GuestError::File { .. } => Verdict::Invalid,
            GuestError::NeverBooted { .. } | GuestError::KernelOptions { .. } => {
                Verdict::NeverBooted
            }
            _ => Verdict::Failed,
        };
        Self { verdict, message: error.to_string() }
    }
}
