//! Faults, and the control commands that look into the lab.

use std::time::Duration;

use lab::control::{Command, Pending};
use lab::fault::{FaultId, Injection};
use serde_json::{Map, Value, json};

use super::{Call, Function, function};
use crate::Happening;
use crate::script::read_file;
use crate::stop::{Result, Stop};
use crate::value::Argument;
use crate::world::{Injected, World};

pub(super) const FUNCTIONS: &[Function] = &[
    function("fault(name, fields?)", fault),
    function("clear_fault(fault)", clear_fault),
    function("fired(fault)", |world, call| fired(world, injected(world, call)?).map(Value::from)),
    function("wait_fired(fault, within?)", wait_fired),
    function("faults_on()", faults_on),
    function("ctl(command, fields?)", ctl),
];

const MAX_FAULTS: usize = 4096;
/// How often a check that waits for the SA is asked whether it is done.
const CHECK_INTERVAL: Duration = Duration::from_millis(10);

/// The call's fields, after one that holds its name.
pub(super) fn tagged(
    tag: &str,
    name: Argument<'_>,
    fields: Argument<'_>,
) -> Result<Map<String, Value>> {
    let mut map = Map::from_iter([(tag.to_owned(), name.get::<String>()?.into())]);
    for (field, value) in fields.map()?.into_iter().flatten() {
        // A script's integers are signed: one with its top bit set stands for a large one.
        let large = value.as_i64().filter(|&number| number < i32::MIN.into());
        let value = large.map_or_else(|| value.clone(), |number| number.cast_unsigned().into());
        if map.insert(field.clone(), value).is_some() {
            return Err(Stop::invalid(format!("the {tag} is named by the first argument alone")));
        }
    }
    Ok(map)
}

fn fault(world: &mut World, call: Call<'_>) -> Result<Value> {
    if world.faults.len() >= MAX_FAULTS {
        return Err(Stop::invalid(format!("a script can inject at most {MAX_FAULTS} faults")));
    }
    let mut fields = tagged("fault", call.at("name"), call.at("fields"))?;
    let optional = fields.remove("optional").unwrap_or_default();
    let must_fire = !Argument { name: "optional", value: &optional }.or(false)?;
    world.uses_seed |= fields.contains_key("rate");
    let injection = Injection::from_json(fields.into()).map_err(Stop::invalid)?;
    let is_on = world.options.faults;
    let id = world.bench()?.with(move |lab, _| {
        is_on.then(|| lab.inject(injection)).transpose().map_err(Stop::invalid)
    })?;
    world.faults.push(Injected { id, position: world.position, must_fire });
    Ok(world.faults.len().into())
}

fn faults_on(world: &mut World, _: Call<'_>) -> Result<Value> {
    world.asks_about_faults = true;
    Ok(world.options.faults.into())
}

/// The lab's name for the call's fault, unless faults are switched off.
fn injected(world: &World, call: Call<'_>) -> Result<Option<FaultId>> {
    let index = call.at("fault").get::<u16>().ok().and_then(|id| id.checked_sub(1));
    let injected = index.and_then(|index| world.faults.get(usize::from(index)));
    Ok(injected.ok_or_else(|| call.at("fault").must_be("a fault, from fault()"))?.id)
}

fn clear_fault(world: &mut World, call: Call<'_>) -> Result<Value> {
    if let Some(id) = injected(world, call)? {
        world.mark("fabric", Happening::FaultCleared { id })?;
        world.bench()?.with(move |lab, _| lab.clear(id).map_err(Stop::invalid))?;
    }
    Ok(Value::Null)
}

fn fired(world: &mut World, id: Option<FaultId>) -> Result<u64> {
    world.bench()?.with(move |lab, _| {
        Ok(lab.faults().find(|fault| Some(fault.id) == id).map_or(0, |fault| fault.fired))
    })
}

fn wait_fired(world: &mut World, call: Call<'_>) -> Result<Value> {
    let (id, within) = (injected(world, call)?, call.within()?);
    world.expectations += 1;
    let found = world
        .wait(within, |world| Ok((id.is_none() || fired(world, id)? > 0).then_some(Value::Null)))?;
    found.ok_or_else(|| Stop::failed(format!("the fault did not fire within {within:?}")))
}

fn ctl(world: &mut World, call: Call<'_>) -> Result<Value> {
    let fields = tagged("command", call.at("command"), call.at("fields"))?;
    let mut command = Command::from_json(fields.into()).map_err(Stop::invalid)?;
    command.read_file(|name| {
        let path = world.folder.join(name);
        read_file(&path, Command::MAX_TEXT)
            .map_err(|error| Stop::invalid(format!("{}: {error}", path.display())))
    })?;
    match command {
        Command::Inject(_) => Err(Stop::invalid("a script injects faults with fault()")),
        Command::Record { .. } => Err(Stop::invalid("a script's lab records every kind of event")),
        Command::StartTraffic { .. } | Command::StopTraffic { .. } => {
            Err(Stop::invalid("a script has traffic() and stop_traffic() for that"))
        }
        Command::Check { .. } => check(world, command),
        _ => execute(world, command),
    }
}

fn execute(world: &mut World, command: Command) -> Result<Value> {
    world.bench()?.with(|lab, _| match lab.execute(command) {
        Ok(answer) => Ok(answer.into()),
        Err(error) if error.is_about_state() => Ok(json!({ "error": error.to_string() })),
        Err(error) => Err(Stop::invalid(error)),
    })
}

fn check(world: &mut World, command: Command) -> Result<Value> {
    let mut answer = execute(world, command)?;
    while let Some(pending) = Pending::of(&answer) {
        world.limits.check()?;
        if pending.waits_for_sa {
            world.sleep(CHECK_INTERVAL)?;
        }
        answer = execute(world, pending.command())?;
    }
    Ok(answer)
}
