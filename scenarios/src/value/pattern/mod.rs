//! What expectations and waits compare values with.

pub mod shape;

use std::cmp::Ordering;

use regex_lite::Regex;
use serde_json::Value;

use self::shape::Shape;
use super::{Argument, last_lines, show, show_as, unknown};
use crate::stop::{Result, Stop};

/// The comparisons other than equality. Scripts hold each as a map with one field, `$NAME`.
const TESTS: [&str; 7] =
    ["at_least", "at_most", "near", "containing", "matching", "one_of", "other_than"];

/// The name and the operand of the test that a value holds, if it holds one.
pub(crate) fn as_test(value: &Value) -> Option<(&str, &Value)> {
    let (key, operand) = value.as_object().filter(|map| map.len() == 1)?.iter().next()?;
    Some((key.strip_prefix('$').filter(|name| TESTS.contains(name))?, operand))
}

pub(crate) enum Pattern {
    Equal(Value),
    /// A map that has at least these fields.
    Fields(Vec<(String, Pattern)>),
    Items(Vec<Pattern>),
    /// A number that is not on this side of the bound.
    Bound(Value, Ordering),
    /// A number that differs from the first by at most the second.
    Near(f64, f64),
    Containing(Box<Pattern>),
    Matching(Regex),
    OneOf(Vec<Pattern>),
    OtherThan(Box<Pattern>),
}

impl Pattern {
    pub fn new(value: &Value) -> Result<Self> {
        let each = |items: &[Value]| items.iter().map(Self::new).collect::<Result<_>>();
        let Some((test, operand)) = as_test(value) else {
            return Ok(match value {
                Value::Array(items) => Self::Items(each(items)?),
                Value::Object(map) => {
                    let field = |(name, value): (&String, _)| Ok((name.clone(), Self::new(value)?));
                    Self::Fields(map.iter().map(field).collect::<Result<_>>()?)
                }
                _ => Self::Equal(value.clone()),
            });
        };
        let argument = Argument { name: test, value: operand };
        Ok(match (test, operand) {
            ("at_least", Value::Number(_)) => Self::Bound(operand.clone(), Ordering::Less),
            ("at_most", Value::Number(_)) => Self::Bound(operand.clone(), Ordering::Greater),
            ("at_least" | "at_most", _) => return Err(argument.must_be("given a number").into()),
            ("near", _) => match (operand[0].as_f64(), operand[1].as_f64()) {
                (Some(number), Some(share @ 0.0..1.0)) => Self::Near(number, number.abs() * share),
                _ => return Err(argument.must_be("given a number, and a share below 1").into()),
            },
            ("containing", _) => Self::Containing(Box::new(Self::new(operand)?)),
            ("matching", Value::String(text)) => {
                Self::Matching(Regex::new(text).map_err(|error| {
                    Stop::invalid(format!("{} is no regular expression: {error}", show(operand)))
                })?)
            }
            ("matching", _) => return Err(argument.must_be("given text").into()),
            ("one_of", Value::Array(items)) => Self::OneOf(each(items)?),
            ("one_of", _) => return Err(argument.must_be("given a list").into()),
            _ => Self::OtherThan(Box::new(Self::new(operand)?)),
        })
    }

    /// A pattern for lines, in which plain text stands for any line that contains it.
    pub fn for_lines(argument: Argument<'_>) -> Result<Self> {
        fn loosen(pattern: Pattern) -> Pattern {
            match pattern {
                Pattern::Equal(_) => Pattern::Containing(Box::new(pattern)),
                Pattern::OneOf(choices) => {
                    Pattern::OneOf(choices.into_iter().map(loosen).collect())
                }
                Pattern::OtherThan(other) => Pattern::OtherThan(Box::new(loosen(*other))),
                other => other,
            }
        }
        match Self::new(argument.value)? {
            Self::Equal(Value::Null) => Ok(loosen(Self::Equal("".into()))),
            Self::Equal(Value::Bool(_) | Value::Number(_))
            | Self::Fields(_)
            | Self::Items(_)
            | Self::Near(..)
            | Self::Bound(..) => Err(argument.must_be("text, or matching(…)").into()),
            pattern => {
                Shape::Text.check("a line", &pattern)?;
                let has_break = |choice: &&Self| {
                    let text = if let Self::Containing(part) = choice { &**part } else { *choice };
                    matches!(text, Self::Equal(Value::String(text)) if text.contains('\n'))
                };
                if pattern.choices().iter().any(has_break) {
                    return Err(argument.must_be("one line").into());
                }
                Ok(loosen(pattern))
            }
        }
    }

    /// A pattern for maps with the `known` fields. If it is left out, any map fits.
    pub fn for_maps(argument: Argument<'_>, known: &[&str]) -> Result<Self> {
        if argument.value.is_null() {
            return Ok(Self::Fields(Vec::new()));
        }
        let pattern = Self::new(argument.value)?;
        for choice in pattern.choices() {
            let Self::Fields(fields) = choice else {
                return Err(argument.must_be("a map, such as #{ … }").into());
            };
            if let Some((name, _)) = fields.iter().find(|field| !known.contains(&&*field.0)) {
                return Err(unknown("field", name, known));
            }
        }
        Ok(pattern)
    }

    /// Lets `change` alter each of [`Self::choices`].
    pub fn change_choices(
        &mut self,
        change: &mut dyn FnMut(&mut Self) -> Result<()>,
    ) -> Result<()> {
        match self {
            Self::OneOf(choices) => choices.iter_mut().try_for_each(|it| it.change_choices(change)),
            Self::OtherThan(other) => other.change_choices(change),
            _ => change(self),
        }
    }

    /// Whether it says what a map's `field` is, rather than what it is not.
    pub fn asks_for(&self, field: &str) -> bool {
        match self {
            Self::OneOf(choices) => choices.iter().any(|choice| choice.asks_for(field)),
            Self::Fields(fields) => {
                fields.iter().any(|(name, p)| name == field && !matches!(p, Self::OtherThan(_)))
            }
            _ => false,
        }
    }

    /// The patterns within any `one_of` and `other_than`.
    pub fn choices(&self) -> Vec<&Self> {
        match self {
            Self::OneOf(choices) => choices.iter().flat_map(Self::choices).collect(),
            Self::OtherThan(other) => other.choices(),
            _ => vec![self],
        }
    }

    /// Refuses a field that `actual` does not have.
    pub fn check_fields(&self, actual: &Value) -> Result<()> {
        for choice in self.choices() {
            match (choice, actual) {
                (Self::Fields(fields), Value::Object(map)) => {
                    for (name, pattern) in fields {
                        let value = map.get(name).ok_or_else(|| unknown("field", name, map.keys()));
                        pattern.check_fields(value?)?;
                    }
                }
                (Self::Items(patterns), Value::Array(items)) => {
                    patterns.iter().zip(items).try_for_each(|(p, item)| p.check_fields(item))?;
                }
                // The items of one list may be of several kinds.
                (Self::Containing(pattern), Value::Array(items))
                    if items.iter().all(|item| pattern.check_fields(item).is_err()) =>
                {
                    items.iter().try_for_each(|item| pattern.check_fields(item))?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    pub fn fits(&self, actual: &Value) -> bool {
        match (self, actual) {
            (Self::Equal(wanted), _) => {
                compare(actual, wanted).map_or(wanted == actual, Ordering::is_eq)
            }
            (Self::Fields(fields), Value::Object(_)) => {
                fields.iter().all(|(name, pattern)| pattern.fits(&actual[name]))
            }
            (Self::Items(patterns), Value::Array(items)) => {
                patterns.len() == items.len() && patterns.iter().zip(items).all(|(p, i)| p.fits(i))
            }
            (Self::Bound(bound, wrong), _) => compare(actual, bound).is_some_and(|o| o != *wrong),
            (Self::Near(number, room), _) => {
                actual.as_f64().is_some_and(|it| (it - number).abs() <= *room)
            }
            (Self::Containing(pattern), Value::Array(items)) => {
                items.iter().any(|i| pattern.fits(i))
            }
            (Self::Containing(pattern), Value::String(text)) => {
                matches!(&**pattern, Self::Equal(Value::String(part)) if text.contains(part))
            }
            (Self::Matching(regex), Value::String(text)) => regex.is_match(text),
            (Self::OneOf(choices), _) => choices.iter().any(|choice| choice.fits(actual)),
            (Self::OtherThan(other), _) => !other.fits(actual),
            _ => false,
        }
    }

    /// Fails, showing both sides, unless `actual` fits the pattern `expected`. `name` is what the
    /// script calls the value, if anything.
    pub fn require(headline: &str, name: &str, expected: &Value, actual: &Value) -> Result<()> {
        let pattern = Self::new(expected)?;
        pattern.check_fields(actual)?;
        if pattern.fits(actual) {
            return Ok(());
        }
        let mut shown = match actual {
            Value::String(text) if text.contains('\n') => last_lines(text),
            _ => show_as(name, &without_blanks(actual.clone())),
        };
        if let Some(difference) = pattern.difference(name, actual).filter(|text| !text.is_empty()) {
            shown = format!("{difference}, in\n{shown}");
        }
        Err(Stop::mismatch(headline, show_as(name, expected), shown))
    }

    /// The first place within `actual` that does not fit, and what is there.
    fn difference(&self, name: &str, actual: &Value) -> Option<String> {
        let within = |place: String, name: &str, pattern: &Self, value: &Value| {
            (!pattern.fits(value)).then(|| match pattern.difference(name, value) {
                Some(deeper) => format!("{place}{deeper}"),
                None => format!("{place} is {}", show_as(name, value)),
            })
        };
        match (self, actual) {
            (Self::Fields(fields), Value::Object(_)) => fields
                .iter()
                .find_map(|(name, p)| within(format!(".{name}"), name, p, &actual[name])),
            (Self::Items(patterns), Value::Array(items)) if patterns.len() == items.len() => (0
                ..items.len())
                .find_map(|i| within(format!("[{i}]"), name, &patterns[i], &items[i])),
            (Self::Equal(Value::String(wanted)), Value::String(text)) if wanted.len() > 64 => {
                let same = wanted.chars().zip(text.chars()).take_while(|(a, b)| a == b).count();
                Some(format!("[{same}] is the first character to differ"))
            }
            _ => None,
        }
    }
}

fn compare(a: &Value, b: &Value) -> Option<Ordering> {
    match (a.as_i64(), b.as_i64()) {
        (Some(a), Some(b)) => Some(a.cmp(&b)),
        _ => a.as_f64()?.partial_cmp(&b.as_f64()?),
    }
}

/// The value without the fields that do not apply.
fn without_blanks(value: Value) -> Value {
    match value {
        Value::Array(items) => items.into_iter().map(without_blanks).collect(),
        Value::Object(map) => map.into_iter().filter(|(_, field)| !field.is_null()).collect(),
        other => other,
    }
}
