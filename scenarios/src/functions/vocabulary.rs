//! The fields and names that events hold. A pattern with any other is a typo: it would never
//! match, and a test that expects no such event would pass.

use device_model::abi::command::{Opcode, Status};
use device_model::abi::entry::Syndrome;
use ib_protocol::mad::{self, Attribute, Class, Method};
use ib_protocol::packet::{Operation, Transport};
use lab::Topic;
use lab::fault::{Injection, attribute_name};

use crate::stop::Result;
use crate::value::{Argument, Pattern, named_numbers};
use crate::world::World;

/// The fields of a kind of event, besides `kind`, `time` and `node`.
pub(crate) fn event_fields(topic: Topic) -> &'static [&'static str] {
    match topic {
        Topic::Command => &["opcode", "modifier", "status"],
        Topic::Packet => &[
            "source",
            "destination",
            "transport",
            "opcode",
            "attribute",
            "status",
            "qp",
            "psn",
            "length",
        ],
        Topic::Trap => &["number", "source"],
        Topic::Completion => &["cq", "qp", "queue", "wqe", "status", "length"],
        Topic::AsyncEvent => &["event", "object"],
        Topic::Link => &["port", "peer", "peer_port", "up", "rate"],
        Topic::Fault => &["id", "fault", "detail"],
        Topic::Diagnosis => &["code", "severity", "message"],
        _ => &[],
    }
}

/// The names of a set of codes, and `more`.
fn names(name: impl Fn(u8) -> Option<&'static str>, more: &[&str]) -> Vec<String> {
    let named = named_numbers(0..=u8::MAX, name).into_iter().map(|(name, _)| name);
    named.chain(more.iter().map(|&name| name.to_owned())).collect()
}

/// How a work request can end.
pub(super) fn completion_statuses() -> Vec<String> {
    names(|code| Syndrome(code).name(), &["OK"])
}

fn wide_names(name: impl Fn(u16) -> Option<&'static str>) -> Vec<&'static str> {
    (0..=0xfff).filter_map(name).collect()
}

pub(super) fn event_pattern(
    world: &mut World,
    topic: Topic,
    given: Argument<'_>,
) -> Result<Pattern> {
    let fields = [&["kind", "time", "node"], event_fields(topic)].concat();
    let nodes = world.bench()?.with(|lab, _| {
        let cards = lab.cards().map(|card| lab.name(card));
        let others = lab.topology().nodes().iter().map(|node| node.name.as_str());
        Ok(cards.chain(others).chain(["fabric"]).map(str::to_owned).collect::<Vec<_>>())
    })?;
    let mut pattern = Pattern::for_maps(given, &fields)?;
    for field in ["node", "source", "peer"] {
        pattern = pattern.with_names(field, &nodes)?;
    }
    match topic {
        Topic::Command => pattern
            .with_names("opcode", &wide_names(|code| Opcode(code).name()))?
            .with_names("status", &names(|code| Status(code).name(), &[])),
        Topic::Packet => {
            let opcodes = |code| Operation(code).name();
            let opcodes = [names(opcodes, &["NAK", "RNR_NAK"]), names(|c| Method(c).name(), &[])];
            let transports = [names(|c| Transport(c).name(), &[]), names(|c| Class(c).name(), &[])];
            let mut statuses = names(|code| ib_protocol::packet::NakCode(code).name(), &[]);
            statuses.extend(wide_names(|c| mad::Status(c).name()).into_iter().map(str::to_owned));
            pattern
                .with_names("attribute", &attributes())?
                .with_names("destination", &nodes)?
                .with_names("opcode", &opcodes.concat())?
                .with_names("transport", &transports.concat())?
                .with_names("status", &statuses)
        }
        Topic::Completion => pattern
            .with_names("status", &completion_statuses())?
            .with_names("queue", &["send", "receive"]),
        Topic::AsyncEvent => pattern.with_names("event", &async_events()),
        Topic::Fault => {
            let faults: Vec<_> = Injection::catalogue().iter().map(|entry| entry.name).collect();
            pattern.with_names("fault", &faults)
        }
        Topic::Diagnosis => pattern
            .with_names("code", &diagnosis_codes())?
            .with_names("severity", &["note", "application error", "driver mistake"]),
        _ => Ok(pattern),
    }
}

fn attributes() -> Vec<&'static str> {
    let classes = [Class::SUBNET, Class::ADMINISTRATION, Class::PERFORMANCE, Class::CONNECTION];
    let numbers = (0..=0xff).map(Attribute).chain([Attribute::EXTENDED_PORT_INFO]);
    numbers
        .flat_map(|number| classes.map(|class| attribute_name(class, number)))
        .flatten()
        .collect()
}

fn async_events() -> Vec<String> {
    names(
        |code| device_model::abi::entry::Event(code).name(),
        &["PORT_ACTIVE", "PORT_DOWN", "GID_CHANGE", "PKEY_CHANGE", "PORT_INFO_CHANGE"],
    )
}

fn diagnosis_codes() -> Vec<&'static str> {
    let lists = [
        device_model::codes::ALL,
        fabric_sim::codes::ALL,
        qemu_glue::codes::ALL,
        runtime::ibsim::codes::ALL,
    ];
    lists.into_iter().flatten().map(|code| code.name).collect()
}
