//! Memory as a script gives it.

use lab::args::{Argument, ControlError, FromArgument};
use serde_json::Value;

/// Text with one character for each byte, or a list of bytes.
pub(crate) struct Bytes(pub Vec<u8>);

impl FromArgument for Bytes {
    fn read(argument: Argument<'_>) -> Result<Self, ControlError> {
        let bytes = match argument.value {
            Value::String(text) => text.chars().map(|letter| letter.try_into().ok()).collect(),
            _ => argument.get().ok(),
        };
        let wanted = "a list of bytes, or text with no character above \\xff";
        bytes.map(Self).ok_or_else(|| argument.must_be(wanted))
    }
}
