//! The values of fields. Each can also be written as text, as a shell gives it.

use std::fmt;
use std::time::Duration;

use serde_json::Value;

use super::ControlError;
use super::error::{is_same_name, refuse, shown};

/// Far beyond any test, and far from the end of the clock.
const LONGEST_DURATION: Duration = Duration::from_secs(365 * 24 * 3600);
const UNITS: [(&str, u64); 7] = [
    ("h", 3_600_000_000_000),
    ("min", 60_000_000_000),
    ("s", 1_000_000_000),
    ("ms", 1_000_000),
    ("us", 1_000),
    ("µs", 1_000),
    ("ns", 1),
];

pub(crate) trait Setting: Sized {
    const REQUIRED: bool = true;

    /// A field that is left out comes as null.
    fn parse(value: &Value) -> Result<Self, ControlError>;
    fn to_value(&self) -> Value;
}

/// A value as the user wrote it.
pub(crate) fn text_of(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

pub(crate) fn expected(what: &str, value: &Value) -> ControlError {
    ControlError::new(format!("expected {what}, not `{}`", shown(&text_of(value))))
}

/// Decimal, or hexadecimal after `0x`.
pub(crate) fn number(text: &str) -> Option<u64> {
    match text.strip_prefix("0x").or_else(|| text.strip_prefix("0X")) {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => text.parse().ok(),
    }
}

/// A time of up to a year, such as `1.5ms`.
pub fn duration(text: &str) -> Option<Duration> {
    let (digits, unit) = text.split_at(text.find(char::is_alphabetic)?);
    let &(_, nanos) = UNITS.iter().find(|(name, _)| *name == unit)?;
    let seconds = digits.trim().parse::<f64>().ok()? * nanos as f64 / 1e9;
    Duration::try_from_secs_f64(seconds).ok().filter(|&duration| duration <= LONGEST_DURATION)
}

/// The choice whose name is `word`.
pub fn choose<T, S: AsRef<str>>(
    what: &str,
    word: &str,
    choices: impl Iterator<Item = (S, T)> + Clone,
) -> Result<T, ControlError> {
    let found = choices.clone().find(|(name, _)| is_same_name(name.as_ref(), word));
    let unknown = || ControlError::unknown(what, word, choices.map(|(name, _)| name));
    found.map(|(_, choice)| choice).ok_or_else(unknown)
}

/// The number in `0..=last` that `word` is, or whose name it is.
pub(crate) fn name_or_number(
    what: &str,
    word: &str,
    last: u16,
    name: impl Fn(u16) -> Option<&'static str> + Copy,
) -> Result<u16, ControlError> {
    match number(word).map(u16::try_from) {
        Some(Ok(number)) if number <= last => Ok(number),
        Some(_) => refuse!("{what} {} is past the last, {last:#x}", shown(word)),
        None => choose(what, word, (0..=last).filter_map(move |at| Some((name(at)?, at)))),
    }
}

impl<T: Setting> Setting for Option<T> {
    const REQUIRED: bool = false;

    fn parse(value: &Value) -> Result<Self, ControlError> {
        (!value.is_null()).then(|| T::parse(value)).transpose()
    }

    fn to_value(&self) -> Value {
        self.as_ref().map_or(Value::Null, T::to_value)
    }
}

/// An array, or text with commas.
impl<T: Setting> Setting for Vec<T> {
    fn parse(value: &Value) -> Result<Self, ControlError> {
        match value {
            Value::Array(values) => values.iter().map(T::parse).collect(),
            _ => text_of(value).split(',').map(|word| T::parse(&word.trim().into())).collect(),
        }
    }

    fn to_value(&self) -> Value {
        self.iter().map(T::to_value).collect()
    }
}

impl Setting for String {
    fn parse(value: &Value) -> Result<Self, ControlError> {
        match value {
            Value::String(_) | Value::Number(_) => Ok(text_of(value)),
            _ => Err(expected("a name", value)),
        }
    }

    fn to_value(&self) -> Value {
        self.as_str().into()
    }
}

impl Setting for bool {
    fn parse(value: &Value) -> Result<Self, ControlError> {
        match text_of(value).to_ascii_lowercase().as_str() {
            "true" | "yes" | "on" => Ok(true),
            "false" | "no" | "off" => Ok(false),
            _ => Err(expected("true or false", value)),
        }
    }

    fn to_value(&self) -> Value {
        (*self).into()
    }
}

macro_rules! integer_settings {
    ($($int:ty),*) => {$(
        impl Setting for $int {
            fn parse(value: &Value) -> Result<Self, ControlError> {
                let number = number(&text_of(value)).and_then(|number| number.try_into().ok());
                let what = || format!("a whole number from 0 to {}", Self::MAX);
                number.ok_or_else(|| expected(&what(), value))
            }

            fn to_value(&self) -> Value {
                (*self).into()
            }
        }
    )*};
}
integer_settings!(u8, u16, u32, u64);

/// A probability.
impl Setting for f64 {
    fn parse(value: &Value) -> Result<Self, ControlError> {
        let text = text_of(value);
        let (digits, whole) = text.strip_suffix('%').map_or((&*text, 1.0), |rest| (rest, 100.0));
        let share = digits.trim().parse::<f64>().ok().map(|number| number / whole);
        share
            .filter(|share| (0.0..=1.0).contains(share))
            .ok_or_else(|| expected("a share from 0 to 1, or from 0% to 100%", value))
    }

    fn to_value(&self) -> Value {
        (*self).into()
    }
}

impl Setting for Duration {
    fn parse(value: &Value) -> Result<Self, ControlError> {
        duration(&text_of(value))
            .ok_or_else(|| expected("a time of up to a year, such as 2s, 150ms or 10us", value))
    }

    fn to_value(&self) -> Value {
        let nanos = self.as_nanos();
        let fits = UNITS[2..].iter().find(|&&(_, unit)| nanos.is_multiple_of(unit.into()));
        let &(name, unit) = fits.unwrap_or(&("ns", 1));
        format!("{}{name}", nanos / u128::from(unit)).into()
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
            _ => ib_protocol::text::printable(&text_of(value)),
        };
        let quote = if text.contains(' ') { "\"" } else { "" };
        write!(f, " {name}={quote}{text}{quote}")
    })
}

/// Declares a setting that is one of a few words.
macro_rules! words {
    ($(
        $(#[$meta:meta])*
        pub enum $name:ident($what:literal) {
            $($(#[$word_meta:meta])* $variant:ident = $word:literal,)*
        }
    )*) => {$(
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        #[allow(missing_docs)]
        pub enum $name {
            $($(#[$word_meta])* $variant,)*
        }

        impl $name {
            /// Every one.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The word for it.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $word,)* }
            }
        }

        impl std::str::FromStr for $name {
            type Err = $crate::control::ControlError;

            fn from_str(word: &str) -> Result<Self, Self::Err> {
                let choices = Self::ALL.iter().map(|&one| (one.name(), one));
                $crate::control::setting::choose($what, word, choices)
            }
        }

        impl $crate::control::setting::Setting for $name {
            fn parse(value: &serde_json::Value) -> Result<Self, $crate::control::ControlError> {
                $crate::control::setting::text_of(value).parse()
            }

            fn to_value(&self) -> serde_json::Value {
                self.name().into()
            }
        }
    )*};
}
pub(crate) use words;
