//! How a failure travels inside the card: a diagnosis, with the answer that hardware gives for it.

use ib_protocol::Diagnosis;

use crate::abi::command::Status;
use crate::abi::entry::Syndrome;
use crate::codes;

/// Boxed, so that results on the data path stay small.
pub(crate) type Fault = Box<Diagnosis>;

/// `fault!(CODE, "format", arguments…)`
macro_rules! fault {
    ($code:ident, $($message:tt)+) => {
        $crate::fault::new($crate::codes::$code, format_args!($($message)+))
    };
}
pub(crate) use fault;

#[cold]
#[inline(never)]
pub(crate) fn new(code: ib_protocol::diagnosis::Code, message: std::fmt::Arguments<'_>) -> Fault {
    Box::new(Diagnosis::new(code, message.to_string()))
}

/// Refuses a request for a feature that the profile leaves out.
pub(crate) fn require(present: bool, feature: &str) -> Result<(), Fault> {
    if present { Ok(()) } else { Err(fault!(UNSUPPORTED, "this card's profile has no {feature}")) }
}

/// A fault, and the status, syndrome or NAK code that reports it.
pub(crate) struct Failure<Answer> {
    pub answer: Answer,
    pub fault: Fault,
}

/// A failed firmware command.
pub(crate) type Refusal = Failure<Status>;
/// A failed work request.
pub(crate) type WorkError = Failure<Syndrome>;

/// Chooses the hardware's answer to a fault.
pub(crate) trait Answered<T> {
    fn answer<A>(self, answer: A) -> Result<T, Failure<A>>;
}

impl<T> Answered<T> for Result<T, Fault> {
    #[inline]
    fn answer<A>(self, answer: A) -> Result<T, Failure<A>> {
        self.map_err(|fault| Failure { answer, fault })
    }
}

/// `fail!(answer, CODE, "format", arguments…)` returns a [`Failure`].
macro_rules! fail {
    ($answer:expr, $code:ident, $($message:tt)+) => {
        return Err($crate::fault::Failure {
            answer: $answer,
            fault: $crate::fault::fault!($code, $($message)+),
        })
    };
}
pub(crate) use fail;

impl From<Fault> for Refusal {
    fn from(fault: Fault) -> Self {
        let answer = match fault.code {
            codes::UNKNOWN_COMMAND => Status::BAD_OPCODE,
            codes::COMMAND_OUT_OF_ORDER => Status::BAD_SYSTEM_STATE,
            codes::UNMAPPED_ICM => Status::ICM_ERROR,
            codes::LIMIT_EXCEEDED => Status::EXCEEDS_LIMIT,
            codes::ILLEGAL_TRANSITION => Status::BAD_QP_STATE,
            codes::REGION_BOUND => Status::REGION_BOUND,
            codes::BAD_OBJECT => Status::BAD_RESOURCE_STATE,
            codes::BAD_DMA | codes::BUS_MASTER_OFF | codes::DMA_CUT_OFF | codes::DMA_BLOCKED => {
                Status::INTERNAL_ERROR
            }
            _ => Status::BAD_PARAMETER,
        };
        Self { answer, fault }
    }
}
