//! Expectations, the patterns that they take, and the run's random choices.

use rand::RngExt;
use serde_json::{Value, json};

use super::{Body, Call, Function, function};
use crate::stop::{Result, Stop};
use crate::value::{Pattern, integer};
use crate::world::World;

pub(super) const FUNCTIONS: &[Function] = &[
    Function { signature: "expect(actual, pattern?)", body: Body::Expect },
    function("fail(message)", |_, call| Err(Stop::failed(call.at("message").get::<String>()?))),
    Function { signature: "wait_until(condition, within?)", body: Body::WaitUntil },
    function("at_least(number)", test),
    function("at_most(number)", test),
    function("near(number, share)", test),
    function("containing(part)", test),
    function("matching(regex)", test),
    function("one_of(patterns)", test),
    function("other_than(pattern)", test),
    function("seed()", seed),
    function("random(least, most)", random),
    function("random_text(length)", random_text),
];

const MAX_TEXT: u32 = 16 << 20;

/// The test that has the function's name, with its operand checked.
fn test(_: &mut World, call: Call<'_>) -> Result<Value> {
    let operand = if let [only] = call.values { only.clone() } else { call.values.into() };
    let value = json!({ format!("${}", call.function.name()): operand });
    Pattern::new(&value).map(|_| value)
}

fn seed(world: &mut World, _: Call<'_>) -> Result<Value> {
    world.uses_seed = true;
    Ok(integer(world.options.seed))
}

fn random(world: &mut World, call: Call<'_>) -> Result<Value> {
    let (least, most): (u32, u32) = (call.at("least").get()?, call.at("most").get()?);
    if most < least {
        return Err(call.at("most").must_be(&format!("at least {least}")).into());
    }
    world.uses_seed = true;
    Ok(world.rng.random_range(least..=most).into())
}

fn random_text(world: &mut World, call: Call<'_>) -> Result<Value> {
    let length = call.at("length").between(0, MAX_TEXT)?.unwrap_or(0);
    world.uses_seed = true;
    let letters = (0..length).map(|_| char::from(world.rng.random_range(b'a'..=b'z')));
    Ok(letters.collect::<String>().into())
}
