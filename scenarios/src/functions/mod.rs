//! The functions that scripts call. Stored scripts depend on every name and field here.

mod attributes;
mod card;
mod commands;
mod control;
mod expectations;
mod lab;
mod management;
mod observing;
mod queue_pairs;
#[cfg(test)]
mod tests;
mod traffic;
mod trial;
mod vocabulary;
mod work;

use std::ops::RangeInclusive;
use std::time::Duration;

use serde_json::Value;

pub(crate) use self::vocabulary::Names;
pub use self::vocabulary::diagnosis_codes;
use crate::stop::Result;
use crate::value::Argument;
use crate::world::{PATIENCE, World};

pub(crate) struct Function {
    /// As the reference gives it, such as `port(node, number?)`.
    pub signature: &'static str,
    pub body: Body,
}

pub(crate) enum Body {
    Plain(fn(&mut World, Call<'_>) -> Result<Value>),
    /// It hands over a list row by row, so that a long one is never held in two forms. The list is
    /// its value, or the `records` of the map that it gives.
    Rows(fn(&mut World, Call<'_>, Rows<'_>) -> Result<Value>),
    /// It needs the interpreter's own values.
    Expect,
    /// It calls back into the script, so the interpreter has it.
    WaitUntil,
}

pub(crate) type Rows<'a> = &'a mut dyn FnMut(Value);

const fn function(
    signature: &'static str,
    body: fn(&mut World, Call<'_>) -> Result<Value>,
) -> Function {
    Function { signature, body: Body::Plain(body) }
}

impl Function {
    pub fn name(&self) -> &'static str {
        self.signature.split('(').next().unwrap_or_default()
    }

    /// Whether it is there to fail a run.
    pub fn is_check(&self) -> bool {
        self.name().starts_with("wait_") || ["expect", "fail", "run"].contains(&self.name())
    }

    fn parameters(&self) -> impl Iterator<Item = &'static str> {
        self.signature.split(['(', ',', ' ', ')']).skip(1).filter(|word| !word.is_empty())
    }

    /// How many arguments it takes.
    pub fn counts(&self) -> RangeInclusive<usize> {
        self.parameters().filter(|name| !name.ends_with('?')).count()..=self.parameters().count()
    }
}

/// The arguments of one call.
#[derive(Clone, Copy)]
pub(crate) struct Call<'a> {
    pub function: &'static Function,
    pub values: &'a [Value],
}

impl<'a> Call<'a> {
    /// The argument for a parameter in the function's signature.
    pub fn at(self, name: &'static str) -> Argument<'a> {
        let index = self.function.parameters().position(|p| p.trim_end_matches('?') == name);
        debug_assert!(index.is_some(), "{} has no {name}", self.function.signature);
        Argument { name, value: index.and_then(|i| self.values.get(i)).unwrap_or(&Value::Null) }
    }

    /// A wait's deadline.
    pub fn within(self) -> Result<Duration> {
        Ok(self.at("within").or(PATIENCE)?)
    }
}

pub(crate) fn all() -> impl Iterator<Item = &'static Function> {
    [
        lab::FUNCTIONS,
        expectations::FUNCTIONS,
        control::FUNCTIONS,
        observing::FUNCTIONS,
        queue_pairs::FUNCTIONS,
        work::FUNCTIONS,
        management::FUNCTIONS,
        card::FUNCTIONS,
        commands::FUNCTIONS,
        traffic::FUNCTIONS,
        trial::FUNCTIONS,
    ]
    .into_iter()
    .flatten()
}
