//! Long lists of events, and clients that follow them.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use lab::{Lab, LabOptions, Topic, Topology};
use runtime::control::{Client, ControlServer, Followed, Follower, SOCKET};
use runtime::{Runtime, RuntimeOptions};
use serde_json::Value;
use tempfile::TempDir;

/// More than a lab keeps when nobody lags.
const MANY: u64 = 70_000;

fn runtime(directory: &Path) -> Runtime {
    let mut options = LabOptions::new(Topology::star(2, 1).unwrap(), 0);
    options.fabric.sm = false;
    let mut runtime = Runtime::new(Lab::new(&options).unwrap(), RuntimeOptions::default()).unwrap();
    runtime.add(|watcher, lab| ControlServer::bind(watcher, lab, directory)).unwrap();
    runtime.lab().record(&[Topic::Link, Topic::Fault]);
    runtime
}

fn latest(lab: &Lab) -> u64 {
    lab.events().next_back().map_or(0, |event| event.sequence)
}

/// Makes at least `count` events, with no turn of the event loop.
fn flap(lab: &mut Lab, count: u64) -> u64 {
    let id = lab.inject("link-flap node1 down=1ms every=2ms".parse().unwrap()).unwrap();
    let wanted = latest(lab) + count;
    while latest(lab) < wanted {
        lab.run_for(Duration::from_millis(100));
    }
    lab.clear(id).unwrap();
    lab.record(&[]);
    latest(lab)
}

fn follow(directory: &Path, command: &str) -> Follower {
    Client::connect(directory).unwrap().follow(&command.parse().unwrap()).unwrap()
}

fn numbers(news: Followed) -> Vec<u64> {
    let Followed::Events(events) = news else { panic!("{news:?}") };
    events.iter().map(|event| event["sequence"].as_u64().unwrap()).collect()
}

#[test]
fn a_follower_that_lags_misses_nothing_and_one_that_comes_late_is_told() {
    let directory = TempDir::new().unwrap();
    let lab = runtime(directory.path()).spawn().unwrap();
    let mut early = follow(directory.path(), "events since=0");
    let mut seen = numbers(early.wait().unwrap());
    let last = lab.handle().call(|lab| flap(lab, MANY)).unwrap();
    while seen.last() != Some(&last) {
        seen.extend(numbers(early.wait().unwrap()));
    }
    assert!(seen.into_iter().eq(1..=last));

    let more = |lab: &mut Lab| {
        lab.record(&[Topic::Link, Topic::Fault]);
        flap(lab, 10)
    };
    let very_last = lab.handle().call(more).unwrap();
    let mut late = follow(directory.path(), "events since=0 kinds=reset");
    assert!(matches!(late.wait().unwrap(), Followed::Dropped(10..)));

    lab.finish().unwrap();
    let mut rest = Vec::new();
    let end = loop {
        match early.wait() {
            Ok(news) => rest.extend(numbers(news)),
            Err(end) => break end.to_string(),
        }
    };
    assert!(rest.into_iter().eq(last + 1..=very_last));
    assert!(end.ends_with("it has stopped"), "{end}");
}

#[test]
fn forty_long_lists_take_turns_with_the_lab_and_with_other_clients() {
    let directory = TempDir::new().unwrap();
    let mut runtime = runtime(directory.path());
    let last = flap(runtime.lab(), MANY);
    let ask = |request: &str| {
        let mut stream = UnixStream::connect(directory.path().join(SOCKET)).unwrap();
        writeln!(stream, "{request}").unwrap();
        stream
    };
    let lists: Vec<_> = (0..40).map(|_| ask(r#"{"command":"events","count":65535}"#)).collect();
    let status = ask(r#"{"command":"status"}"#);
    let unread = |stream: &UnixStream| rustix::io::ioctl_fionread(stream).unwrap();
    let mut sent = 0;
    while unread(&status) == 0 {
        runtime.step().unwrap();
        let earlier = std::mem::replace(&mut sent, lists.iter().map(unread).sum());
        assert!(sent - earlier < 100_000, "{} bytes in one turn", sent - earlier);
    }

    let _lab = runtime.spawn().unwrap();
    let line = BufReader::new(&lists[39]).lines().next().unwrap().unwrap();
    let mut reply: Value = serde_json::from_str(&line).unwrap();
    let events = Followed::Events(std::mem::take(reply["ok"].as_array_mut().unwrap()));
    assert!(numbers(events).into_iter().eq(last - 65_534..=last));
}
