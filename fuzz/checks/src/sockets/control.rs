//! A client of the control socket, in a lab whose cards carry traffic.

use std::sync::LazyLock;
use std::time::Duration;

use ib_protocol::Lid;
use lab::CardId;
use lab::control::{Command, Entry};
use lab::driver::{
    Driver, Endpoint, Options, Path, QpAttributes, QpSettings, QpState, Result, Work,
};
use lab::fault::Injection;
use runtime::control::{ControlServer, SOCKET};
use serde_json::{Map, Value, json};

use super::host::{Connection, Host, send};
use crate::choices::Choices;

static COMMANDS: LazyLock<Vec<Entry>> = LazyLock::new(Command::catalogue);
static FAULTS: LazyLock<Vec<Entry>> = LazyLock::new(Injection::catalogue);

const NODES: &[&str] = &["node1", "node1", "switch1", "node3", "node2", "1"];
const DURATIONS: &[&str] = &["1ms", "1ns", "0s", "2s", "18446744073s", "1e30s"];
const WORDS: &[&str] = &[
    "all",
    "none",
    "send",
    "msix",
    "intx",
    "bar0",
    "data",
    "1x",
    "SDR",
    "PORT_DOWN",
    "QUERY_FW",
    "QP_CATASTROPHIC",
    "CQ_ERROR",
    "PortRcvErrors",
    "packet",
    "immediate",
    "0x10:4",
    "0xfff:9",
    "",
    "\u{1b}é",
    "0.5",
];

pub(super) fn run<'a>(host: &mut Host, steps: impl Iterator<Item = Choices<'a>>) -> &'static str {
    let directory = host.directory();
    host.runtime
        .add(|watcher, lab| ControlServer::bind(watcher, lab, &directory))
        .expect("a free path");
    let (mut driver, end) = start_driver(host).expect("a card starts");
    let mut connection = Connection::open(&directory.join(SOCKET));
    for mut choose in steps {
        let mut line = request(&mut choose, end).to_string().into_bytes();
        if choose.one_in(8) {
            // Not its first byte, for a blank line gets no answer.
            choose.spoil(&mut line[1..]);
            line.retain(|&byte| byte != b'\n' && byte != 0);
        }
        ask(host, &mut connection, &line);
        // The driver gives no command, for which a fault could make it wait a minute.
        let slice = end.region.slice(0, 600);
        let _ = driver.on(host.lab()).post_send(end.qp, &Work::write(&[slice], slice));
        let _ = driver.on(host.lab()).poll(end.cq);
        let later = host.lab().now() + Duration::from_millis(choose.pick(&[0, 0, 1, 3000]));
        host.lab().set_time(later);
    }
    for line in [r#"{"command":"clear"}"#, r#"{"command":"status"}"#] {
        let answer = ask(host, &mut connection, line.as_bytes());
        assert!(answer.get("ok").is_some(), "{line} gets {answer}");
    }
    "control"
}

/// Starts the first card, with a QP that is connected to itself.
fn start_driver(host: &mut Host) -> Result<(Driver, Endpoint)> {
    let lab = host.lab();
    let mut driver = Driver::new(lab, CardId(0), Options::default())?;
    driver.on(lab).probe()?;
    lab.run_for(lab.trained_at(CardId(0)).unwrap_or_default() - lab.now());
    for _ in 0..200 {
        lab.run_for(Duration::from_micros(2));
        driver.on(lab).service()?;
    }
    let lid = lab.card(CardId(0)).port(1).map_or(Lid(0), |port| port.lid());
    assert!(lid.is_unicast(), "the SM has given no LID");
    let mut verbs = driver.on(lab);
    let end = verbs.create_endpoint(QpSettings::default(), 4096)?;
    let attributes = QpAttributes::default().path(Path::to(lid)).remote_qp(end.qp.number);
    verbs.bring_up(end.qp, QpState::ReadyToSend, attributes)?;
    Ok((driver, end))
}

/// Each line gets one line back, which is an answer or a refusal.
fn ask(host: &mut Host, connection: &mut Connection, line: &[u8]) -> Value {
    send(&connection.stream, &[line, b"\n"].concat(), &[]);
    host.wait_for("an answer", |_| {
        connection.receive();
        connection.input.ends_with(b"\n").then_some(())
    });
    let answer: Value = serde_json::from_slice(&connection.input).expect("an answer is not JSON");
    assert!(answer.get("ok").is_some() != answer.get("error").is_some(), "{answer} is no answer");
    connection.input.clear();
    answer
}

fn request(choose: &mut Choices, end: Endpoint) -> Value {
    let mut fields = Map::new();
    let (key, entries) = if choose.any() { ("fault", &FAULTS) } else { ("command", &COMMANDS) };
    let entry = &entries[choose.index(entries.len())];
    fields.insert("command".into(), "inject".into());
    fields.insert(key.into(), entry.name.into());
    let wanted = choose.any::<u32>() & choose.any::<u32>();
    for (place, field) in entry.fields.iter().enumerate() {
        if field.required || field.name == "node" || wanted >> (place % 32) & 1 != 0 {
            fields.insert(field.name.into(), value(choose, field.name, end));
        }
    }
    fields.into()
}

fn value(choose: &mut Choices, field: &str, end: Endpoint) -> Value {
    let usual = match field {
        "node" | "to" | "from" => json!(choose.pick(NODES)),
        "for" | "after" | "every" | "delay" | "down" => json!(choose.pick(DURATIONS)),
        "qp" => json!(end.qp.number.0),
        "cq" => json!(end.cq.number),
        "port" | "to_port" | "id" => json!(choose.pick(&[1, 1, 2, 0, 36])),
        "kinds" => json!([choose.pick(WORDS)]),
        "rate" => json!(f64::from(choose.below(5)) / 4.0),
        _ if choose.one_in(3) => json!(choose.pick(WORDS)),
        _ => json!(choose.wide()),
    };
    choose.mostly(usual, |choose| match choose.below(5) {
        0 => json!(choose.pick(WORDS)),
        1 => json!(choose.pick(DURATIONS)),
        2 => json!([null, -1, 1e300, true, {}])[choose.index(5)].take(),
        _ => json!(choose.wide()),
    })
}
