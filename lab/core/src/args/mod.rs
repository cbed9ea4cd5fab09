//! The one reader of arguments, for commands, faults and scripts.

mod argument;
pub(crate) mod catalogue;
pub(crate) mod error;
pub(crate) mod setting;

pub use argument::{Argument, FromArgument, Options, Word, choose, duration};
pub use catalogue::{Entry, Field};
pub use error::ControlError;
