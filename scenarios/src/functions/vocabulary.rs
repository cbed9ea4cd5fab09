//! The fields and names that the lab's answers hold. A pattern with any other is a typo: it would
//! never fit, and a test that expects no such thing would pass.

use std::collections::BTreeSet;
use std::rc::Rc;

use device_model::connectx::{self, Event, Status, Syndrome};
use ib_protocol::diagnosis::Code;
use ib_protocol::link::{Speed, Width};
use ib_protocol::mad::{self, Attribute, Class, Method};
use ib_protocol::packet::{NakCode, Operation, Transport};
use lab::args::Word;
use lab::control::Command;
use lab::fault::{Injection, attribute_name};
use lab::{Family, Topic};
use serde_json::{Value, json};

use super::queue_pairs::{MIGRATIONS, STATES};
use crate::stop::{Result, Stop};
use crate::value::{Argument, Pattern, Shape, Vocabulary};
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

macro_rules! sets_of_names {
    ($($set:ident = $what:literal, $names:expr;)*) => {
        /// A set of names, one of which a field holds.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub(crate) enum Names { $($set),* }

        impl Names {
            fn vocabulary(self) -> Vocabulary {
                let (what, (names, has_numbers)) = match self { $(Self::$set => ($what, $names)),* };
                Vocabulary { what, names, has_numbers }
            }
        }
    };
}

sets_of_names! {
    Node = "node", codes(["fabric"]);
    Card = "card", words([""; 0]);
    Kind = "kind of event", words(Topic::ALL.iter().map(|topic| topic.name()));
    Command = "opcode", codes(Family::ALL.into_iter().flat_map(Family::commands).map(|it| it.0));
    CommandStatus = "status", codes(narrow(|code| Status(code).name()).chain(["TIMEOUT"]));
    MadStatus = "status", codes(wide(|code| mad::Status(code).name()).chain(["TIMEOUT"]));
    PacketStatus = "status", codes(
        wide(|code| mad::Status(code).name()).chain(narrow(|code| NakCode(code).name()))
    );
    PacketOpcode = "opcode", codes(
        narrow(|code| Operation(code).name())
            .chain(narrow(|code| Method(code).name()))
            .chain(["NAK", "RNR_NAK"])
    );
    Transport = "transport", codes(
        narrow(|code| Transport(code).name()).chain(narrow(|code| Class(code).name()))
    );
    Attribute = "attribute", codes(attributes());
    CompletionStatus = "status", codes(completion_statuses());
    Work = "op", words(
        ["SEND", "WRITE", "READ", "FETCH_ADD", "COMPARE_SWAP", "RECEIVE", "RECEIVE_WRITE"]
    );
    Queue = "queue", words(["send", "receive"]);
    AsyncEvent = "event", codes(
        narrow(|code| Event(code).name())
            .chain(["PORT_ACTIVE", "PORT_DOWN", "GID_CHANGE", "PKEY_CHANGE", "PORT_INFO_CHANGE"])
    );
    Fault = "fault", words(Injection::catalogue().iter().map(|entry| entry.name));
    FaultState = "state", words(["waiting", "active", "spent", "ended"]);
    Code = "code", words(diagnosis_codes().map(|code| code.name));
    Severity = "severity", words(diagnosis_codes().map(|code| code.severity));
    PortState = "state", words(["DOWN", "INIT", "ARMED", "ACTIVE"]);
    PhysicalState = "physical state", codes(narrow(|code| mad::PhysicalState(code).name()));
    SmState = "state", codes(narrow(|code| mad::SmState(code).name()));
    Width = "width", words(Width::ALL);
    Speed = "speed", words(Speed::ALL);
    Rate = "rate", words(
        Width::ALL.iter().flat_map(|w| Speed::ALL.iter().map(move |speed| format!("{w} {speed}")))
    );
    QpState = "state", words(STATES.map(|state| state.0));
    Migration = "migration state", words(MIGRATIONS.map(|state| state.0));
    CardQpState = "state", codes(narrow(|code| connectx::QpState(code).name()));
    CardMigration = "migration state", codes(narrow(|code| connectx::Migration(code).name()));
    Arming = "arming state", codes(narrow(|code| connectx::ArmState(code).name()));
    Counter = "counter", words(mad::Counter::ALL.iter().map(|counter| counter.name()));
}

fn words(names: impl IntoIterator<Item = impl ToString>) -> (BTreeSet<String>, bool) {
    (names.into_iter().map(|name| name.to_string()).collect(), false)
}

/// Names of codes, of which those that have none go by their numbers.
fn codes(names: impl IntoIterator<Item = impl ToString>) -> (BTreeSet<String>, bool) {
    (words(names).0, true)
}

fn narrow(name: fn(u8) -> Option<&'static str>) -> impl Iterator<Item = &'static str> {
    (0..=u8::MAX).filter_map(name)
}

fn wide(name: fn(u16) -> Option<&'static str>) -> impl Iterator<Item = &'static str> {
    (0..=0xfff).filter_map(name)
}

/// How a work request can end.
pub(super) fn completion_statuses() -> Vec<String> {
    narrow(|code| Syndrome(code).name()).chain(["OK"]).map(str::to_owned).collect()
}

fn attributes() -> impl Iterator<Item = &'static str> {
    let classes = [Class::SUBNET, Class::ADMINISTRATION, Class::PERFORMANCE, Class::CONNECTION];
    let numbers = (0..=0xff).map(Attribute).chain([Attribute::EXTENDED_PORT_INFO]);
    numbers.flat_map(move |number| classes.map(|class| attribute_name(class, number))).flatten()
}

/// The code of every diagnosis that a lab can make.
pub fn diagnosis_codes() -> impl Iterator<Item = Code> {
    let lists = [
        fabric_sim::codes::ALL,
        qemu_glue::codes::ALL,
        runtime::codes::ALL,
        runtime::umad::codes::ALL,
    ];
    device_model::codes::all().chain(lists.into_iter().flatten().copied())
}

impl Names {
    /// What a field holds in a map from `source`: a function, a kind of event or a control command.
    pub fn of(source: &str, field: &str) -> Option<Self> {
        Some(match (source, field) {
            ("mad" | "sa", "status") => Self::MadStatus,
            ("firmware" | "command", "status") => Self::CommandStatus,
            ("packet", "status") => Self::PacketStatus,
            ("completion" | "wait_completion" | "poll" | "cqes", "status") => {
                Self::CompletionStatus
            }
            ("wait_completion" | "poll", "op") => Self::Work,
            ("command", "opcode") => Self::Command,
            ("packet", "opcode") => Self::PacketOpcode,
            ("packet", "transport") => Self::Transport,
            ("packet", "attribute") => Self::Attribute,
            ("port" | "wait_port" | "ports", "state") => Self::PortState,
            ("query", "state") => Self::QpState,
            ("query", "migration") => Self::Migration,
            ("qps", "state") => Self::CardQpState,
            ("qps", "migration") => Self::CardMigration,
            ("faults", "state") => Self::FaultState,
            ("command" | "reset" | "completion" | "async-event", "node") => Self::Card,
            (_, "node" | "peer" | "source" | "destination" | "sm" | "master") => Self::Node,
            (_, "kind") => Self::Kind,
            (_, "queue") => Self::Queue,
            (_, "event") => Self::AsyncEvent,
            (_, "fault") => Self::Fault,
            (_, "code") => Self::Code,
            (_, "severity") => Self::Severity,
            (_, "physical") => Self::PhysicalState,
            (_, "sm_state") => Self::SmState,
            (_, "width") => Self::Width,
            (_, "speed") => Self::Speed,
            (_, "rate") => Self::Rate,
            (_, "arming") => Self::Arming,
            (_, "counter") => Self::Counter,
            _ => return None,
        })
    }

    /// The names themselves.
    pub fn in_world(self, world: &mut World) -> Result<Rc<Vocabulary>> {
        if let Some(known) = world.vocabularies.get(&(self as u8)) {
            return Ok(Rc::clone(known));
        }
        let mut vocabulary = self.vocabulary();
        match self {
            Self::Node => vocabulary.names.extend(nodes_called(world, None)?),
            Self::Card => vocabulary.names.extend(world.hosts.iter().map(|it| it.name.clone())),
            _ => {}
        }
        Ok(Rc::clone(world.vocabularies.entry(self as u8).or_insert(Rc::new(vocabulary))))
    }
}

/// What events call the nodes that a name fits, or all of them.
fn nodes_called(world: &mut World, name: Option<&str>) -> Result<Vec<String>> {
    let mut command = json!({ "command": "nodes" });
    name.into_iter().for_each(|name| command["node"] = name.into());
    let rows = world.bench()?.with(move |lab, _| {
        Command::from_json(command).and_then(|command| lab.execute(command)).map_err(Stop::invalid)
    })?;
    let rows = rows.as_array().into_iter().flatten();
    Ok(rows.filter_map(|row| row["node"].as_str().map(str::to_owned)).collect())
}

/// The shape of a field of an event, a completion, a port or its counters.
fn shape_of(world: &mut World, source: &str, field: &str) -> Result<Shape> {
    if let Some(names) = Names::of(source, field) {
        return names.in_world(world).map(Shape::Name);
    }
    Ok(match (source, field) {
        ("wait_completion", "id") => Shape::Any,
        (_, "up") => Shape::Flag,
        (_, "detail" | "message" | "data" | "gid") => Shape::Text,
        (_, "pkeys") => Shape::List,
        _ => Shape::Number,
    })
}

/// A pattern for the maps that come from `source`, with these `fields`.
pub(super) fn map_pattern(
    world: &mut World,
    source: &str,
    fields: &[&str],
    given: Argument<'_>,
) -> Result<Pattern> {
    let mut pattern = Pattern::for_maps(given, fields)?;
    pattern.change_choices(&mut |choice| {
        let Pattern::Fields(fields) = choice else { return Ok(()) };
        for (field, pattern) in fields {
            if matches!(Names::of(source, field), Some(Names::Node | Names::Card)) {
                pattern.change_choices(&mut |choice| resolve_node(world, choice))?;
            }
        }
        Ok(())
    })?;
    pattern.check_shapes(|field| shape_of(world, source, field)).map(|()| pattern)
}

/// Turns any name of a node, such as its description, into the one that events use.
fn resolve_node(world: &mut World, pattern: &mut Pattern) -> Result<()> {
    let Pattern::Equal(Value::String(name)) = pattern else { return Ok(()) };
    if !Names::Node.in_world(world)?.names.contains(name) && !name.starts_with("LID ") {
        let nodes = nodes_called(world, Some(name))?.into_iter();
        *pattern = Pattern::OneOf(nodes.map(|node| Pattern::Equal(node.into())).collect());
    }
    Ok(())
}

pub(super) fn event_pattern(
    world: &mut World,
    topic: Topic,
    given: Argument<'_>,
) -> Result<Pattern> {
    let fields = [&["kind", "time", "node"], event_fields(topic)].concat();
    let pattern = map_pattern(world, topic.name(), &fields, given)?;
    let (names, has_numbers) = words([topic.name()]);
    let own = Rc::new(Vocabulary { what: "kind of event here", names, has_numbers });
    let shape = |is_kind| if is_kind { Shape::Name(Rc::clone(&own)) } else { Shape::Any };
    pattern.check_shapes(|field| Ok(shape(field == "kind"))).map(|()| pattern)
}
