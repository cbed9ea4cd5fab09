//! One guest, with helpers that fail the test when a command does.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use qemu_glue::guest::{Command, Guest, GuestError, Output, Process};

/// Far above what any command takes: it only turns a hang into a failure.
const COMMAND_LIMIT: Duration = Duration::from_secs(180);
const WARNING: u8 = 4;

pub struct Node {
    pub guest: Guest,
    log_lines_seen: AtomicUsize,
}

impl Node {
    pub(super) fn new(guest: Guest) -> Self {
        Self { guest, log_lines_seen: AtomicUsize::new(0) }
    }

    pub fn name(&self) -> String {
        format!("node{}", self.guest.node())
    }

    /// Runs a shell script, which must succeed, and returns its standard output.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        self.succeeded(script, self.run(Command::shell(script)))
    }

    /// Runs a command, which may fail.
    #[track_caller]
    pub fn run(&self, command: Command) -> Output {
        self.spawn(command).wait().or_fail()
    }

    #[track_caller]
    pub fn spawn(&self, command: Command) -> Process {
        self.guest.spawn(command.timeout(COMMAND_LIMIT)).or_fail()
    }

    /// Copies a program or other file into the guest.
    pub fn put(&self, path: &str, content: &'static str) {
        let write = Command::new(["install", "-D", "/dev/stdin", path]).stdin(content.as_bytes());
        self.succeeded(path, self.run(write));
    }

    /// The warnings and errors logged since the last call, from each boot's init on: before it,
    /// the kernel speaks only of the emulated PC. A test that expects some takes them itself.
    pub fn take_kernel_complaints(&self) -> Vec<String> {
        let log = self.guest.kernel_log();
        let seen = self.log_lines_seen.swap(log.len(), Ordering::Relaxed);
        let (mut complaints, mut after_init) = (Vec::new(), false);
        for (index, line) in log.iter().enumerate() {
            after_init &= !line.message().starts_with("Linux version");
            after_init |= line.message().starts_with("Run /init");
            let is_bad = line.level.is_some_and(|level| level <= WARNING);
            // The second says only that the host has kept the guest from its processor.
            let is_usual =
                ["reboot:", "hrtimer: interrupt took"].map(|it| line.message().starts_with(it));
            // mlx4_en logs these steps of every start as warnings.
            let is_start = line.message().starts_with("mlx4_en: ")
                && ["X rings", "Initializing port"].iter().any(|it| line.text.ends_with(it));
            if after_init && is_bad && index >= seen && !is_usual.contains(&true) && !is_start {
                complaints.push(line.text.clone());
            }
        }
        assert!(after_init, "{}'s log lacks the start of init", self.name());
        complaints
    }

    /// Takes the complaints so far, each of which must hold one of `expected`.
    #[track_caller]
    pub fn allow_kernel_complaints(&self, expected: &[&str]) {
        // The console may lag behind a command's output.
        let mark = format!("test mark {}", self.guest.kernel_log().len());
        self.sh(&format!("echo '<4>{mark}' >/dev/kmsg"));
        while !self.guest.kernel_log().iter().any(|line| line.text.ends_with(&mark)) {
            self.sh("true");
        }
        for complaint in self.take_kernel_complaints() {
            let is_expected = expected.iter().any(|part| complaint.contains(part));
            assert!(is_expected || complaint.ends_with(&mark), "{}: {complaint}", self.name());
        }
    }

    #[track_caller]
    fn succeeded(&self, what: &str, output: Output) -> String {
        assert!(output.status.success(), "{}: `{what}` failed: {output}", self.name());
        output.stdout_text().into_owned()
    }
}

/// How to tell that a server is ready for its client.
#[derive(Clone, Copy)]
pub enum Listener {
    Tcp(u16),
    RdmaCm,
}

/// Runs a server and then, once it listens, its client. Both must succeed.
/// Returns the client's standard output and the server's.
#[track_caller]
pub fn client_and_server(
    (client, client_script): (&Node, &str),
    (server, server_script): (&Node, &str),
    listener: Listener,
) -> [String; 2] {
    let list = match listener {
        Listener::Tcp(port) => format!("ss -Hltn sport = :{port}"),
        Listener::RdmaCm => "rdma resource show cm_id state LISTEN | grep -v '\\[ib_'".to_owned(),
    };
    let serving = server.spawn(Command::shell(server_script));
    while server.run(Command::shell(&list)).stdout.is_empty() {
        if serving.is_finished() {
            panic!("`{server_script}` never listened: {}", serving.wait().or_fail());
        }
    }
    let called = client.spawn(Command::shell(client_script)).wait();
    if !called.as_ref().is_ok_and(|output| output.status.success()) {
        serving.signal(signal_hook::consts::SIGKILL);
        eprintln!(
            "the server: {}",
            serving.wait().map_or_else(|e| e.to_string(), |o| o.to_string())
        );
        panic!("{}: `{client_script}` failed: {}", client.name(), called.or_fail());
    }
    let served = server.succeeded(server_script, serving.wait().or_fail());
    [client.succeeded(client_script, called.or_fail()), served]
}

/// Checks that `text` holds each of `parts`, however either spaces its words.
#[track_caller]
pub fn assert_has(text: &str, parts: &[&str]) {
    let spaced = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
    for part in parts {
        assert!(spaced(text).contains(&spaced(part)), "{part:?} is missing from:\n{text}");
    }
}

/// As `unwrap`, but shows the error as users see it, with the guest's console.
pub(super) trait OrFail<T> {
    fn or_fail(self) -> T;
}

impl<T> OrFail<T> for Result<T, GuestError> {
    #[track_caller]
    fn or_fail(self) -> T {
        match self {
            Ok(value) => value,
            Err(error) => panic!("{error}"),
        }
    }
}
