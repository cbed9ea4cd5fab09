//! The function through which a finding of the driver fuzzer runs as a scenario.

use serde_json::Value;

use super::{Call, Function, function};
use crate::stop::{Result, Stop};
use crate::world::World;

pub(super) const FUNCTIONS: &[Function] = &[function("trial(input)", trial)];

fn trial(world: &mut World, call: Call<'_>) -> Result<Value> {
    let Some(trials) = &world.options.trials else {
        return Err(Stop::invalid("`trial` works only in the hcasim command"));
    };
    let outcome = trials.run(call.at("input").value, &world.options);
    outcome.map_err(|(verdict, message)| Stop::new(verdict, message))
}
