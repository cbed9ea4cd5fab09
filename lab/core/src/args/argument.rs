//! Arguments, checked as they are read.

use std::net::Ipv6Addr;
use std::time::Duration;

use ib_protocol::Gid;
use serde_json::{Map, Value};

use super::ControlError;
use super::error::{is_same_name, shown};

type Result<T> = std::result::Result<T, ControlError>;

/// Far beyond any test, and far from the end of the clock.
const MAX_DURATION: Duration = Duration::from_secs(365 * 24 * 3600);

/// A time of up to a year, such as `1.5ms`.
pub fn duration(text: &str) -> Option<Duration> {
    let (digits, unit) = text.split_at(text.find(char::is_alphabetic)?);
    let units = [
        ("h", 36e11),
        ("min", 6e10),
        ("s", 1e9),
        ("ms", 1e6),
        ("us", 1e3),
        ("µs", 1e3),
        ("ns", 1.0),
    ];
    let (_, nanos) = units.into_iter().find(|&(name, _)| name == unit)?;
    let seconds = digits.trim().parse::<f64>().ok()? * nanos / 1e9;
    Duration::try_from_secs_f64(seconds).ok().filter(|&duration| duration <= MAX_DURATION)
}

/// The choice whose name is `word`.
pub fn choose<T, S: AsRef<str>>(
    what: &str,
    word: &str,
    choices: impl Iterator<Item = (S, T)> + Clone,
) -> Result<T> {
    let found = choices.clone().find(|(name, _)| is_same_name(name.as_ref(), word));
    let unknown = || ControlError::unknown(what, word, choices.map(|(name, _)| name));
    found.map(|(_, choice)| choice).ok_or_else(unknown)
}

/// One of a few words.
pub trait Word: Copy + strum::VariantArray + Into<&'static str> {
    /// What messages call such a word.
    const WHAT: &str;
    /// Every one.
    const ALL: &[Self] = Self::VARIANTS;

    /// The word itself.
    fn name(self) -> &'static str {
        self.into()
    }

    /// The one that `word` is. A misspelt word gets a suggestion.
    fn named(word: &str) -> Result<Self> {
        choose(Self::WHAT, word, Self::ALL.iter().map(|&one| (one.name(), one)))
    }
}

/// A value, and its name for messages. One that was left out is null.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub struct Argument<'a> {
    pub name: &'a str,
    pub value: &'a Value,
}

/// What an argument can be read as.
pub trait FromArgument: Sized {
    /// An error says what the argument must be.
    fn read(argument: Argument<'_>) -> Result<Self>;
}

#[allow(missing_docs)]
impl<'a> Argument<'a> {
    pub fn get<T: FromArgument>(self) -> Result<T> {
        T::read(self)
    }

    pub fn or<T: FromArgument>(self, default: T) -> Result<T> {
        Ok(self.get::<Option<T>>()?.unwrap_or(default))
    }

    pub fn given(self) -> Option<Self> {
        (!self.value.is_null()).then_some(self)
    }

    /// A number from `least` to `most`, if there is one.
    pub fn between<T: FromArgument + PartialOrd + std::fmt::Display>(
        self,
        least: T,
        most: T,
    ) -> Result<Option<T>> {
        match self.get::<Option<T>>() {
            Ok(None) => Ok(None),
            Ok(Some(number)) if least <= number && number <= most => Ok(Some(number)),
            _ => Err(self.must_be(&format!("a number from {least} to {most}"))),
        }
    }

    /// One of `choices`, if there is an argument.
    pub fn choice<S: AsRef<str>, T: Copy>(self, choices: &[(S, T)]) -> Result<Option<T>> {
        let choices = choices.iter().map(|(name, choice)| (name, *choice));
        self.get::<Option<String>>()?.map(|name| choose(self.name, &name, choices)).transpose()
    }

    /// One of `choices`, or a bare number.
    pub fn code<T: Copy + FromArgument>(self, choices: &[(String, T)]) -> Result<T> {
        match self.value {
            Value::String(name) => choose(self.name, name, choices.iter().map(|it| (&it.0, it.1))),
            Value::Number(_) => self.get(),
            _ => Err(self.must_be("a name or a number")),
        }
    }

    /// A map with no fields but the `known` ones. It may be left out.
    pub fn options(self, known: &[&str]) -> Result<Options<'a>> {
        let map = self.map()?;
        match map.into_iter().flat_map(Map::keys).find(|name| !known.contains(&name.as_str())) {
            Some(name) => Err(ControlError::unknown("field", name, known)),
            None => Ok(Options(map)),
        }
    }

    pub fn map(self) -> Result<Option<&'a Map<String, Value>>> {
        match self.value {
            Value::Null => Ok(None),
            Value::Object(map) => Ok(Some(map)),
            _ => Err(self.must_be("a map, such as #{ … }")),
        }
    }

    /// A field of a map that a function returned.
    pub fn field(self, name: &str) -> Self {
        Self { name: self.name, value: &self.value[name] }
    }

    pub fn must_be(self, what: &str) -> ControlError {
        ControlError::new(match self.value {
            Value::Null => format!("`{}` is missing: it must be {what}", self.name),
            value => format!("`{}` must be {what}, not {}", self.name, shown(&value.to_string())),
        })
    }
}

/// A map of named arguments.
#[derive(Clone, Copy)]
pub struct Options<'a>(Option<&'a Map<String, Value>>);

impl<'a> Options<'a> {
    /// One of them, which is null if it was left out.
    pub fn at(self, name: &'a str) -> Argument<'a> {
        Argument { name, value: self.0.and_then(|map| map.get(name)).unwrap_or(&Value::Null) }
    }
}

impl<T: FromArgument> FromArgument for Option<T> {
    fn read(argument: Argument<'_>) -> Result<Self> {
        argument.given().map(T::read).transpose()
    }
}

impl<T: FromArgument> FromArgument for Vec<T> {
    fn read(argument: Argument<'_>) -> Result<Self> {
        let items = argument.value.as_array().ok_or_else(|| argument.must_be("a list"))?;
        items.iter().map(|value| T::read(Argument { value, ..argument })).collect()
    }
}

impl FromArgument for String {
    fn read(argument: Argument<'_>) -> Result<Self> {
        argument.value.as_str().map(str::to_owned).ok_or_else(|| argument.must_be("text"))
    }
}

impl FromArgument for bool {
    fn read(argument: Argument<'_>) -> Result<Self> {
        argument.value.as_bool().ok_or_else(|| argument.must_be("true or false"))
    }
}

impl FromArgument for u64 {
    fn read(argument: Argument<'_>) -> Result<Self> {
        // A script's integers are signed.
        let number = argument.value.as_u64().or(argument.value.as_i64().map(i64::cast_unsigned));
        number.ok_or_else(|| argument.must_be("a whole number"))
    }
}

macro_rules! small_integers {
    ($($int:ty),*) => {$(
        impl FromArgument for $int {
            fn read(argument: Argument<'_>) -> Result<Self> {
                let number = argument.value.as_i64().and_then(|number| number.try_into().ok());
                number.ok_or_else(|| argument.must_be(&format!("a number from 0 to {}", Self::MAX)))
            }
        }
    )*};
}
small_integers!(u8, u16, u32);

impl FromArgument for Duration {
    fn read(argument: Argument<'_>) -> Result<Self> {
        let time = argument.value.as_str().and_then(duration);
        time.ok_or_else(|| argument.must_be("a time such as \"10ms\" or \"2s\", a year at most"))
    }
}

/// A probability.
impl FromArgument for f64 {
    fn read(argument: Argument<'_>) -> Result<Self> {
        let share = argument.value.as_f64().filter(|share| (0.0..=1.0).contains(share));
        share.ok_or_else(|| argument.must_be("a share from 0 to 1, or from 0% to 100%"))
    }
}

impl<T: Word> FromArgument for T {
    fn read(argument: Argument<'_>) -> Result<Self> {
        Self::named(&argument.get::<String>()?)
    }
}

impl FromArgument for Gid {
    fn read(argument: Argument<'_>) -> Result<Self> {
        let address = argument.value.as_str().and_then(|text| text.parse::<Ipv6Addr>().ok());
        let gid = address.map(|address| Self(address.octets()));
        gid.ok_or_else(|| argument.must_be("a GID such as \"ff12:401b:ffff::1\""))
    }
}

#[test]
fn a_time_is_any_number_with_one_of_a_few_units() {
    let cases = [("1.5ms", 1_500_000), (".5s", 500_000_000), ("3.3333333333333335ms", 3_333_333)];
    for (text, nanos) in cases.into_iter().chain([("0.001h", 3_600_000_000)]) {
        assert_eq!(duration(text), Some(Duration::from_nanos(nanos)), "{text}");
    }
    assert_eq!(["1m", "1M", "2", "-1s", "9000h"].map(duration), [None; 5]);
}
