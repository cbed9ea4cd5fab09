//! Waiting for, and listing, what happens: events, console lines, and the state of ports.

use std::net::Ipv6Addr;

use ib_protocol::agent::Port;
use ib_protocol::mad::Counter;
use lab::args::Word;
use lab::{Event, Lab, Topic};
use serde_json::{Map, Value, json};

use super::vocabulary::{event_pattern, map_pattern};
use super::{Body, Call, Function, Rows, function};
use crate::Happening;
use crate::stop::{Result, Stop};
use crate::value::{Pattern, integer, show};
use crate::world::chronicle::excerpt;
use crate::world::stream::Stream;
use crate::world::{World, seconds};

pub(super) const FUNCTIONS: &[Function] = &[
    function("wait_event(kind, pattern?, within?)", wait_event),
    Function { signature: "events(kind, pattern?)", body: Body::Rows(events) },
    function("wait_log(host, text, within?)", wait_log),
    function("log_lines(host, text?)", log_lines),
    function("forget()", forget),
    function("port(node, number?)", |world, call| look(world, call, port_value)),
    function("wait_port(node, number, pattern, within?)", |world, call| {
        wait_for(world, call, port_value)
    }),
    function("counters(node, number?)", |world, call| look(world, call, counters_value)),
    function("wait_counters(node, number, pattern, within?)", |world, call| {
        wait_for(world, call, counters_value)
    }),
];

/// The most events that are copied while the lab's thread waits.
const BATCH: usize = 1024;
const SHOWN: usize = 5;

fn event_value(event: &Event) -> Value {
    let mut value = json!(event.kind);
    (value["time"], value["node"]) = (seconds(event.time).into(), event.node.as_str().into());
    value
}

/// The event as it fits the pattern. A link's is seen from whichever end the pattern names.
fn fitting(pattern: &Pattern, event: &Event) -> Option<Value> {
    let mut value = event_value(event);
    let names_an_end = || pattern.asks_for("node") || pattern.asks_for("peer");
    if pattern.fits(&value) {
        return Some(value);
    } else if event.kind.topic() != Topic::Link || !names_an_end() {
        return None;
    }
    for (near, far) in [("node", "peer"), ("port", "peer_port")] {
        (value[near], value[far]) = (value[far].take(), value[near].take());
    }
    pattern.fits(&value).then_some(value)
}

/// Shows `take` the events from `next` on that fit, until it gives something.
fn scan<T>(
    world: &mut World,
    (topic, pattern): (Topic, &Pattern),
    next: &mut usize,
    mut take: impl FnMut(Value) -> Option<T>,
) -> Result<Option<T>> {
    let end = world.bench()?.journal().stream(topic).end();
    // A wait often takes the very next event, however many there are behind it.
    let mut count = 1;
    while *next < end {
        let mut journal = world.bench()?.journal();
        let batch = journal.stream(topic).since(*next).take(count);
        let batch: Vec<_> = batch.map(|(number, event)| (number, event.clone())).collect();
        drop(journal);
        count = BATCH.min(2 * count);
        for (number, event) in batch {
            *next = number + 1;
            let Some(value) = fitting(pattern, &event) else { continue };
            world.bench()?.journal().unpolled.strike_out(&event);
            if let Some(found) = take(value) {
                return Ok(Some(found));
            }
        }
    }
    Ok(None)
}

/// What came in place of what was waited for.
fn instead<T>(stream: &Stream<T>, describe: impl Fn(&T) -> String) -> String {
    let count = stream.end() - stream.cursor;
    let last = stream.since(stream.cursor.max(stream.end().saturating_sub(SHOWN)));
    let last: Vec<_> = last.map(|(_, item)| describe(item)).collect();
    match count {
        0 => "none at all".to_owned(),
        1..=SHOWN => last.join("\n"),
        _ => format!("{count} others, ending with\n{}", last.join("\n")),
    }
}

fn wait_event(world: &mut World, call: Call<'_>) -> Result<Value> {
    let (topic, within): (Topic, _) = (call.at("kind").get()?, call.within()?);
    let pattern = event_pattern(world, topic, call.at("pattern"))?;
    world.expectations += 1;
    let mut next = world.bench()?.journal().stream(topic).cursor;
    let found = world.wait(within, |world| scan(world, (topic, &pattern), &mut next, Some))?;
    let mut journal = world.bench()?.journal();
    let stream = journal.stream(topic);
    let Some(event) = found else {
        let headline = format!("no such {} event came within {within:?}", topic.name());
        let expected = call.at("pattern").given().map_or("any".to_owned(), |p| show(p.value));
        return Err(Stop::mismatch(&headline, expected, instead(stream, Event::to_string)));
    };
    stream.cursor = next;
    Ok(event)
}

/// A list that lacks its start could pass a test by accident.
fn floor<T>(stream: &Stream<T>) -> Result<usize> {
    let most = Stream::<T>::KEPT;
    let refuse = || {
        Stop::failed(format!("there have been over {most}: call forget() before those that count"))
    };
    (stream.floor >= stream.start).then_some(stream.floor).ok_or_else(refuse)
}

fn events(world: &mut World, call: Call<'_>, rows: Rows<'_>) -> Result<Value> {
    let topic = call.at("kind").get()?;
    let pattern = event_pattern(world, topic, call.at("pattern"))?;
    world.now()?;
    let mut next = floor(world.bench()?.journal().stream(topic))?;
    scan(world, (topic, &pattern), &mut next, |event| {
        rows(event);
        None::<()>
    })?;
    Ok(Value::Null)
}

fn wait_log(world: &mut World, call: Call<'_>) -> Result<Value> {
    let (index, within) = (world.host(call.at("host"))?, call.within()?);
    let pattern = Pattern::for_lines(call.at("text"))?;
    world.hosts[index].guest()?;
    world.expectations += 1;
    let mut next = world.hosts[index].log.cursor;
    let found = world.wait(within, |world| {
        let host = &mut world.hosts[index];
        host.follow_log();
        let found = host.log.since(next).find(|(_, line)| pattern.fits(line));
        next = found.map_or(host.log.end(), |(number, _)| number + 1);
        Ok(found.map(|(_, line)| line.clone()))
    })?;
    let host = &mut world.hosts[index];
    let Some(line) = found else {
        let headline = format!("{}'s console showed no such line within {within:?}", host.name);
        let actual = instead(&host.log, show);
        return Err(Stop::mismatch(&headline, show(call.at("text").value), actual));
    };
    host.log.cursor = next;
    let (name, shown) = (host.name.clone(), excerpt(line.as_str().unwrap_or_default()));
    world.mark(&name, Happening::Logged { line: shown })?;
    Ok(line)
}

fn log_lines(world: &mut World, call: Call<'_>) -> Result<Value> {
    let (index, pattern) = (world.host(call.at("host"))?, Pattern::for_lines(call.at("text"))?);
    let host = &mut world.hosts[index];
    host.guest()?;
    host.follow_log();
    let lines = host.log.since(floor(&host.log)?).map(|(_, line)| line);
    Ok(lines.filter(|line| pattern.fits(line)).cloned().collect())
}

fn forget(world: &mut World, _: Call<'_>) -> Result<Value> {
    for host in &mut world.hosts {
        host.follow_log();
        host.log.forget();
    }
    world.forget(Topic::ALL.iter().copied()).map(|()| Value::Null)
}

fn find_port<'a>(lab: &'a Lab, name: &str, number: Option<u8>) -> Result<&'a Port> {
    let node = lab.find_node(name).map_err(Stop::invalid)?;
    let number = number.unwrap_or((!lab.topology().node(node).is_switch()).into());
    let port = lab.port(node.port(number));
    port.ok_or_else(|| Stop::invalid(format!("{name} has no port {number}")))
}

fn port_value(port: &Port) -> Value {
    let (info, link) = (port.info(), port.link());
    if let Some(own) = port.ethernet() {
        return json!({
            "state": if port.is_up() { "ACTIVE" } else { "DOWN" },
            "guid": integer(port.guid().0),
            "mac": own.mac.to_string(),
            "gid": own.gid(0).map(|entry| Ipv6Addr::from(entry.gid.0).to_string()),
            "rate": link.map(|link| link.to_string()),
            "mtu": own.mtu,
        });
    }
    let pkeys = port.pkeys().iter().map(|key| key.0);
    let used = pkeys.clone().rposition(|key| key != 0).map_or(0, |last| last + 1);
    json!({
        "state": port.state().to_string(),
        "lid": port.lid().0,
        "lmc": port.lmc(),
        "sm_lid": port.sm_lid().0,
        "guid": integer(port.guid().0),
        "gid": port.gid(0).map(|gid| Ipv6Addr::from(gid.0).to_string()),
        "width": link.map(|link| link.width.to_string()),
        "speed": link.map(|link| link.speed.to_string()),
        "mtu": port.active_mtu().bytes(),
        "pkeys": pkeys.take(used).collect::<Vec<_>>(),
        "m_key_violations": info.m_key_violations(),
        "p_key_violations": info.p_key_violations(),
        "q_key_violations": info.q_key_violations(),
    })
}

fn counters_value(port: &Port) -> Value {
    if let Some(own) = port.ethernet() {
        return own
            .counters
            .list()
            .into_iter()
            .map(|(name, value)| (name, integer(value)))
            .collect::<Map<_, _>>()
            .into();
    }
    let each = |&counter: &Counter| (counter.name().to_owned(), integer(port.counter(counter)));
    Counter::ALL.iter().map(each).collect::<Map<_, _>>().into()
}

fn look(world: &mut World, call: Call<'_>, view: fn(&Port) -> Value) -> Result<Value> {
    let (name, number): (String, _) = (call.at("node").get()?, call.at("number").get()?);
    world.bench()?.with(move |lab, _| {
        lab.update_counters();
        find_port(lab, &name, number).map(view)
    })
}

fn wait_for(world: &mut World, call: Call<'_>, view: fn(&Port) -> Value) -> Result<Value> {
    let (expected, within) = (call.at("pattern"), call.within()?);
    let mut last = look(world, call, view)?;
    let fields: Vec<_> =
        last.as_object().into_iter().flat_map(Map::keys).map(String::as_str).collect();
    let pattern = map_pattern(world, call.function.name(), &fields, expected)?;
    world.expectations += 1;
    let found = world.wait(within, |world| {
        last = look(world, call, view)?;
        Ok(pattern.fits(&last).then_some(()))
    })?;
    if found.is_none() {
        if let (Some(actual), Some(wanted)) = (last.as_object_mut(), expected.value.as_object()) {
            actual.retain(|name, value| wanted.contains_key(name) || *value != 0);
        }
        let headline = format!("the port did not come to this within {within:?}");
        return Err(Stop::mismatch(&headline, show(expected.value), show(&last)));
    }
    Ok(last)
}
