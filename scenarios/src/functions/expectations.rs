//! Expectations, the patterns that they take, and the run's random choices.

use rand::RngExt;
use serde_json::Value;

use super::{Body, Call, Function, function};
use crate::stop::{Result, Stop};
use crate::value::{Test, integer};
use crate::world::World;

pub(super) const FUNCTIONS: &[Function] = &[
    Function { signature: "expect(actual, pattern?)", body: Body::Expect },
    function("fail(message)", |_, call| Err(Stop::failed(call.at("message").get::<String>()?))),
    Function { signature: "wait_until(condition, within?)", body: Body::WaitUntil },
    function("at_least(number)", |_, call| Test::AtLeast.with(call.at("number").value)),
    function("at_most(number)", |_, call| Test::AtMost.with(call.at("number").value)),
    function("containing(part)", |_, call| Test::Containing.with(call.at("part").value)),
    function("matching(regex)", |_, call| Test::Matching.with(call.at("regex").value)),
    function("one_of(patterns)", |_, call| Test::OneOf.with(call.at("patterns").value)),
    function("other_than(pattern)", |_, call| Test::OtherThan.with(call.at("pattern").value)),
    function("seed()", seed),
    function("random(least, most)", random),
    function("random_text(length)", random_text),
];

const MAX_TEXT: u32 = 16 << 20;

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
