use std::io::{BufRead, BufReader, Read, Write};
use std::net::Shutdown;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;

use lab::{Lab, LabOptions, Topology};
use runtime::control::{Client, ClientError, ControlServer, SOCKET};
use runtime::{RunningLab, Runtime, RuntimeOptions};
use serde_json::Value;
use tempfile::TempDir;

const STATUS: &[u8] = b"{\"command\": \"status\"}\n";

struct Served {
    lab: RunningLab,
    directory: TempDir,
}

impl Served {
    fn new() -> Self {
        let directory = TempDir::new().unwrap();
        let lab = Lab::new(&LabOptions::new(Topology::star(4, 1).unwrap(), 2)).unwrap();
        let mut runtime = Runtime::new(lab, RuntimeOptions::default()).unwrap();
        runtime.add(|watcher, lab| ControlServer::bind(watcher, lab, directory.path())).unwrap();
        Self { lab: runtime.spawn().unwrap(), directory }
    }

    fn connect(&self) -> UnixStream {
        UnixStream::connect(self.directory.path().join(SOCKET)).unwrap()
    }

    /// Sends all of `bytes`, and returns every reply.
    fn converse(&self, bytes: &[u8]) -> Vec<String> {
        let mut stream = self.connect();
        stream.write_all(bytes).unwrap();
        stream.shutdown(Shutdown::Write).unwrap();
        BufReader::new(stream).lines().map(Result::unwrap).collect()
    }

    fn check_alive(&self) {
        let mut client = Client::connect(self.directory.path()).unwrap();
        assert_eq!(client.execute(&"status".parse().unwrap()).unwrap()["cards"], 2);
    }
}

fn reply(stream: &UnixStream) -> String {
    BufReader::new(stream).lines().next().unwrap().unwrap()
}

#[test]
fn the_manuals_conversation_is_what_happens() {
    let lines = |mark| {
        include_str!("../../../docs/control.md").lines().filter_map(move |it| it.strip_prefix(mark))
    };
    let requests = lines("> ").collect::<Vec<_>>().join("\n");
    assert_eq!(Served::new().converse(requests.as_bytes()), lines("< ").collect::<Vec<_>>());
    assert!(!requests.is_empty());
}

#[test]
fn only_the_user_can_connect_and_the_socket_goes_with_the_lab() {
    let served = Served::new();
    let path = served.directory.path().join(SOCKET);
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let mut client = Client::connect(served.directory.path()).unwrap();
    served.lab.finish().unwrap();
    assert!(matches!(client.execute(&"status".parse().unwrap()), Err(ClientError::Lost(_))));
    assert!(!path.exists());
}

#[test]
fn each_bad_line_gets_an_error_and_the_next_is_served() {
    let deep = [b'['; 10_000];
    let lines: [&[u8]; 7] = [
        b"status",
        b"\xff\xfe{",
        b"[1]",
        &deep,
        b"{}",
        b" \r",
        b"\xef\xbb\xbf{\"command\":\"status\"}\r",
    ];
    let replies = Served::new().converse(&lines.join(&b'\n'));
    let is_ok = |reply: &String| serde_json::from_str::<Value>(reply).unwrap().get("ok").is_some();
    assert_eq!(
        replies.iter().map(is_ok).collect::<Vec<_>>(),
        [false, false, false, false, false, true]
    );
}

#[test]
fn an_endless_line_costs_only_its_client() {
    let served = Served::new();
    let mut stream = served.connect();
    while stream.write_all(&[b' '; 4096]).is_ok() {}
    assert!(reply(&stream).contains("8388608 bytes at most"));
    served.check_alive();
}

#[test]
fn a_stalled_reader_costs_only_itself_and_loses_no_reply() {
    const REQUESTS: usize = 1000;
    let served = Served::new();
    let mut stream = served.connect();
    stream.write_all(&b"{\"command\":\"help\"}\n".repeat(REQUESTS)).unwrap();
    stream.shutdown(Shutdown::Write).unwrap();
    (0..100).for_each(|_| served.check_alive());
    let mut replies = String::new();
    stream.read_to_string(&mut replies).unwrap();
    assert!(replies.len() > 1 << 20, "more than the socket's buffers hold");
    assert_eq!(replies.lines().filter(|reply| reply.ends_with("}]}")).count(), REQUESTS);
}

#[test]
fn clients_are_limited_and_those_that_leave_make_room() {
    let served = Served::new();
    let join = |_| {
        let mut stream = served.connect();
        stream.write_all(STATUS).unwrap();
        assert!(reply(&stream).starts_with("{\"ok\""));
        stream
    };
    let mut clients: Vec<_> = (0..256).map(join).collect();
    assert!(reply(&served.connect()).contains("256 clients already"));
    let mut leaver = clients.pop().unwrap();
    leaver.shutdown(Shutdown::Write).unwrap();
    assert_eq!(leaver.read(&mut [0]).unwrap(), 0);
    served.check_alive();
}
