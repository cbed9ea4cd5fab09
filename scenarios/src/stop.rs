//! Why a script stops early.

use qemu_glue::guest::GuestError;
use rhai::Position;

use crate::Verdict;

pub(crate) type Result<T, E = Stop> = std::result::Result<T, E>;

#[derive(Clone, Debug)]
pub(crate) struct Stop {
    pub verdict: Verdict,
    pub message: String,
    /// Where in the script it happened, if that is known.
    pub position: Position,
}

impl Stop {
    pub fn new(verdict: Verdict, message: impl ToString) -> Self {
        Self { verdict, message: message.to_string(), position: Position::NONE }
    }

    pub fn at(self, position: Position) -> Self {
        Self { position, ..self }
    }

    /// The lab did not do what the script expects.
    pub fn failed(message: impl ToString) -> Self {
        Self::new(Verdict::Failed, message)
    }

    /// The script, or a file that it names, is wrong.
    pub fn invalid(message: impl ToString) -> Self {
        Self::new(Verdict::Invalid, message)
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
        use GuestError::{BadInput, File, KernelOptions, NeverBooted};
        match error {
            BadInput(_) | File { .. } => Self::invalid(error),
            NeverBooted { .. } | KernelOptions { .. } => Self::new(Verdict::NeverBooted, error),
            _ => Self::failed(error),
        }
    }
}
