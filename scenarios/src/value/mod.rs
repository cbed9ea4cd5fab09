//! What passes between a script and the lab. It is all plain data, held as JSON values.

mod bytes;
mod fields;
mod names;
mod pattern;

use std::fmt::Write;

pub(crate) use bytes::Bytes;
pub(crate) use fields::{Fields, read_fields, write_fields};
pub(crate) use lab::args::{Argument, Options};
pub(crate) use names::{capitals, choose, named_numbers, unknown};
pub(crate) use pattern::shape::{Shape, Vocabulary};
pub(crate) use pattern::{Pattern, as_test};
use serde_json::Value;

/// Longer text and lists are cut short in messages.
const SHOWN_CHARS: usize = 600;
const SHOWN_ITEMS: usize = 16;

/// A script's integers are signed, so a key or GUID with its top bit set reads as negative.
pub(crate) fn integer(value: u64) -> Value {
    value.cast_signed().into()
}

/// Memory as text, with one character for each byte.
pub(crate) fn memory_text(bytes: &[u8]) -> String {
    bytes.iter().copied().map(char::from).collect()
}

/// A value as a script would write it.
pub(crate) fn show(value: &Value) -> String {
    show_as("", value)
}

/// As [`show`], for the value of a field or variable. Keys and GUIDs are in hexadecimal.
pub(crate) fn show_as(name: &str, value: &Value) -> String {
    let (name, show) = (name.trim_end_matches('s'), |value| show_as(name, value));
    let is_hexadecimal = ["key", "guid", "gid_prefix"].iter().any(|end| name.ends_with(end));
    match value {
        Value::Null => "()".to_owned(),
        Value::String(text) => match text.char_indices().nth(SHOWN_CHARS) {
            Some((cut, _)) => format!("{:?}… ({} characters)", &text[..cut], text.chars().count()),
            None => format!("{text:?}"),
        },
        Value::Array(items) => {
            let mut text = items.iter().take(SHOWN_ITEMS).map(show).collect::<Vec<_>>().join(", ");
            if items.len() > SHOWN_ITEMS {
                let _ = write!(text, ", … ({} items)", items.len());
            }
            format!("[{text}]")
        }
        Value::Object(map) => match as_test(value) {
            Some(("near", both)) => format!("near({}, {})", show(&both[0]), show(&both[1])),
            Some((test, operand)) => format!("{test}({})", show(operand)),
            None if map.is_empty() => "#{}".to_owned(),
            None => {
                let fields =
                    map.iter().map(|(name, value)| format!("{name}: {}", show_as(name, value)));
                format!("#{{ {} }}", fields.collect::<Vec<_>>().join(", "))
            }
        },
        Value::Number(number) => match number.as_i64() {
            Some(number) if is_hexadecimal => format!("{number:#x}"),
            Some(large) if !(-0xffff..=0xffff).contains(&large) => format!("{large:#x}"),
            _ => number.to_string(),
        },
        Value::Bool(flag) => flag.to_string(),
    }
}

/// The end of a program's output.
pub(crate) fn last_lines(text: &str) -> String {
    const LINES: usize = 30;
    let cut = |line: &str| line.chars().take(300).collect::<String>();
    let mut lines: Vec<_> = text.lines().rev().take(LINES + 1).map(cut).collect();
    if let Some(earliest) = lines.get_mut(LINES) {
        "…".clone_into(earliest);
    }
    lines.reverse();
    lines.join("\n")
}
