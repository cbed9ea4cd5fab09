//! The fields of commands and faults. Each can also be given as text, as a shell gives it.

use std::fmt;
use std::time::Duration;

use ib_protocol::text::{number, printable};
use serde_json::Value;

use super::{FromArgument, Word};

pub(crate) trait Setting: FromArgument {
    const REQUIRED: bool = true;

    /// Turns the text form into the value that [`FromArgument`] reads, and leaves all else alone.
    fn from_text(value: &Value) -> Option<Value>;
    fn to_value(&self) -> Value;
}

/// A value as the user wrote it.
pub(crate) fn text_of(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

pub(super) fn typed<T: Setting>(value: &Value) -> Value {
    T::from_text(value).filter(|_| !value.is_null()).unwrap_or_else(|| value.clone())
}

impl<T: Setting> Setting for Option<T> {
    const REQUIRED: bool = false;

    fn from_text(value: &Value) -> Option<Value> {
        T::from_text(value)
    }

    fn to_value(&self) -> Value {
        self.as_ref().map_or(Value::Null, T::to_value)
    }
}

/// An array, or text with commas.
impl<T: Setting> Setting for Vec<T> {
    fn from_text(value: &Value) -> Option<Value> {
        Some(match value {
            Value::Array(values) => values.iter().map(typed::<T>).collect(),
            _ => text_of(value).split(',').map(|word| typed::<T>(&word.trim().into())).collect(),
        })
    }

    fn to_value(&self) -> Value {
        self.iter().map(T::to_value).collect()
    }
}

impl<T: Word> Setting for T {
    fn from_text(value: &Value) -> Option<Value> {
        Some(text_of(value).into())
    }

    fn to_value(&self) -> Value {
        self.name().into()
    }
}

/// Gives types that JSON holds as they are their text form.
macro_rules! settings {
    ($($($type:ty),+ => $from_text:expr;)*) => {$($(
        impl Setting for $type {
            fn from_text(value: &Value) -> Option<Value> {
                let from_text: fn(&Value, String) -> Option<Value> = $from_text;
                from_text(value, text_of(value))
            }

            fn to_value(&self) -> Value {
                serde_json::json!(self)
            }
        }
    )+)*};
}
settings! {
    String => |value, text| value.is_number().then(|| text.into());
    // A negative number becomes text, which is refused.
    u8, u16, u32, u64 => |_, text| Some(number(&text).map_or(text.into(), Value::from));
    bool => |_, text| match text.to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" => Some(true.into()),
        "false" | "no" | "off" => Some(false.into()),
        _ => None,
    };
    f64 => |_, text| {
        let (digits, whole) = text.strip_suffix('%').map_or((&*text, 1.0), |rest| (rest, 100.0));
        let share = digits.trim().parse::<f64>().ok()? / whole;
        (0.0..=1.0).contains(&share).then(|| share.into())
    };
}

impl Setting for Duration {
    fn from_text(_: &Value) -> Option<Value> {
        None
    }

    fn to_value(&self) -> Value {
        let units = [("s", 1_000_000_000), ("ms", 1_000_000), ("us", 1_000)];
        let fits = units.into_iter().find(|&(_, unit)| self.as_nanos().is_multiple_of(unit));
        let (name, unit) = fits.unwrap_or(("ns", 1));
        format!("{}{name}", self.as_nanos() / unit).into()
    }
}

/// Writes fields as a shell would give them, each after a space.
pub(crate) fn write_words<'a>(
    f: &mut fmt::Formatter<'_>,
    fields: impl IntoIterator<Item = (&'a String, &'a Value)>,
) -> fmt::Result {
    fields.into_iter().try_for_each(|(name, value)| {
        let text = match value {
            Value::Array(values) => values.iter().map(text_of).collect::<Vec<_>>().join(","),
            _ => printable(&text_of(value)),
        };
        let quote = if text.contains(' ') { "\"" } else { "" };
        write!(f, " {name}={quote}{text}{quote}")
    })
}
