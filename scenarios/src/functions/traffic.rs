//! Flows on timed links.

use std::time::Duration;

use fabric_sim::FlowId;
use ib_protocol::Time;
use lab::control::Command;
use lab::{Lab, TrafficId};
use serde_json::{Value, json};

use super::control::tagged;
use super::{Body, Call, Function, Rows, function};
use crate::stop::{Result, Stop};
use crate::value::{Argument, show};
use crate::world::World;

pub(super) const FUNCTIONS: &[Function] = &[
    function("traffic(pattern, fields?)", start),
    function("wait_traffic(traffic, within?)", wait_traffic),
    function("stop_traffic(traffic)", stop_traffic),
    function("rates(traffic, time)", rates),
    Function { signature: "flows(traffic)", body: Body::Rows(flows) },
];

/// So many flows cross from the lab's thread at a time.
const BATCH: usize = 1024;

fn execute(world: &mut World, command: Command) -> Result<Value> {
    world.bench()?.with(|lab, _| match lab.execute(command) {
        Ok(answer) => Ok(answer.into()),
        Err(error) if error.is_about_state() => Err(Stop::failed(error)),
        Err(error) => Err(Stop::invalid(error)),
    })
}

fn start(world: &mut World, call: Call<'_>) -> Result<Value> {
    let mut fields = tagged("pattern", call.at("pattern"), call.at("fields"))?;
    if fields.insert("command".into(), "start-traffic".into()).is_some() {
        return Err(Stop::invalid("traffic has no field `command`"));
    }
    let command = Command::from_json(fields.into()).map_err(Stop::invalid)?;
    world.uses_seed |=
        matches!(command, Command::StartTraffic { pattern, .. } if pattern.is_random());
    Ok(execute(world, command)?["id"].clone())
}

fn id_of(given: Argument<'_>) -> Result<TrafficId> {
    Ok(TrafficId(given.get().map_err(|_| given.must_be("traffic, from traffic()"))?))
}

fn flows_of(world: &mut World, id: TrafficId) -> Result<Vec<FlowId>> {
    world.bench()?.with(move |lab, _| Ok(lab.flows_of(Some(id)).map_err(Stop::invalid)?.collect()))
}

fn summary(world: &mut World, id: TrafficId) -> Result<Value> {
    world.bench()?.with(move |lab, _| Ok(json!(lab.traffic(id).map_err(Stop::invalid)?)))
}

fn wait_traffic(world: &mut World, call: Call<'_>) -> Result<Value> {
    let (id, within) = (id_of(call.at("traffic"))?, call.within()?);
    let flows = flows_of(world, id)?;
    let (mut next, end) =
        (flows.first().map_or(0, |it| it.0), flows.last().map_or(0, |it| it.0 + 1));
    let is_endless = move |lab: &Lab, flow| {
        lab.fabric().flow(FlowId(flow)).is_some_and(|it| it.bytes == u64::MAX && it.ended.is_none())
    };
    if world.bench()?.with(move |lab, _| Ok(is_endless(lab, next)))?
        && !world.stopped.contains(&id.0)
    {
        return Err(Stop::invalid(
            "this traffic has no end: give it `bytes`, or call stop_traffic()",
        ));
    }
    world.expectations += 1;
    let found = world.wait(within, |world| {
        let has_ended =
            |lab: &Lab, flow| lab.fabric().flow(FlowId(flow)).and_then(|it| it.ended).is_some();
        next = world
            .bench()?
            .with(move |lab, _| Ok((next..end).find(|&it| !has_ended(lab, it)).unwrap_or(end)))?;
        Ok((next == end).then_some(()))
    })?;
    let summary = summary(world, id)?;
    if found.is_none() {
        let headline = format!("the traffic did not end within {within:?}");
        return Err(Stop::mismatch(&headline, format!("{} ended", flows.len()), show(&summary)));
    }
    Ok(summary)
}

fn stop_traffic(world: &mut World, call: Call<'_>) -> Result<Value> {
    let id = id_of(call.at("traffic"))?;
    execute(world, Command::StopTraffic { id: Some(id.0) })?;
    world.stopped.insert(id.0);
    Ok(Value::Null)
}

fn rates(world: &mut World, call: Call<'_>) -> Result<Value> {
    let (given, time) = (call.at("traffic"), call.at("time").get::<Duration>()?);
    if time.is_zero() {
        return Err(call.at("time").must_be("longer than zero").into());
    }
    let mut flows = Vec::new();
    for value in given.value.as_array().map_or(std::slice::from_ref(given.value), Vec::as_slice) {
        flows.extend(flows_of(world, id_of(Argument { value, ..given })?)?);
    }
    let look = |world: &mut World| {
        let flows = flows.clone();
        world.bench()?.with(move |lab, _| {
            let each = flows.iter().filter_map(|&id| lab.fabric().flow(id)).map(|it| it.delivered);
            Ok((lab.modelled_seconds(lab.now() - Time::ZERO), Vec::from_iter(each)))
        })
    };
    let (start, before) = look(world)?;
    world.sleep(time)?;
    let (end, after) = look(world)?;
    Ok(before
        .iter()
        .zip(after)
        .map(|(old, new)| (new - old) as f64 * 8e-9 / (end - start))
        .collect())
}

fn flows(world: &mut World, call: Call<'_>, rows: Rows<'_>) -> Result<Value> {
    for batch in flows_of(world, id_of(call.at("traffic"))?)?.chunks(BATCH) {
        let batch = batch.to_vec();
        let reports = world.bench()?.with(move |lab, _| {
            let flows = batch.iter().filter_map(|&id| lab.fabric().flow(id));
            Ok(Vec::from_iter(flows.map(|flow| lab.flow_report(&flow))))
        })?;
        reports.iter().for_each(|report| rows(json!(report)));
    }
    Ok(Value::Null)
}
