//! `hcasim up`, `exec --join` and `down`, as a user runs them. Each boot checks many things.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::exec::{converse_with, eventually};
use crate::harness::cli::{expect_status, hcasim, input};
use crate::harness::{alone, assert_has, beside_others};

/// node1 has an mlx4 card, and node2 an mlx5 card.
const BOTH_FAMILIES: [&str; 2] = ["--hosts=2", "--profile=node2=connectx5"];

struct Lab(TempDir);

impl Lab {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn path(&self) -> &str {
        self.0.path().to_str().unwrap()
    }

    fn hcasim(&self, arguments: &[&str]) -> Command {
        let mut command = hcasim(arguments);
        command.env("HCASIM_LAB", self.path()).current_dir(self.path());
        command
    }

    #[track_caller]
    fn up(&self, options: &[&str], status: i32) -> String {
        let owner = format!("--owner={}", std::process::id());
        expect_status(self.hcasim(&["up", &owner]).args(options), status).1
    }

    fn join(&self, node: &str, script: &str) -> Command {
        hcasim(&["exec", "--join", self.path(), "--on", node, "--", "sh", "-ec", script])
    }

    #[track_caller]
    fn sh(&self, node: &str, script: &str) -> String {
        expect_status(&mut self.join(node, script), 0).0
    }

    /// Returns once the script has begun.
    fn background(&self, node: &str, script: &str) -> Child {
        let mut command = self.join(node, &format!("echo; {script}"));
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        child
    }

    #[track_caller]
    fn ctl(&self, line: &str) -> Value {
        let answer = expect_status(self.hcasim(&["ctl", "--json"]).args(line.split(' ')), 0).0;
        serde_json::from_str(&answer).unwrap()
    }

    fn state(&self, guest: usize) -> Value {
        self.ctl("guests")[guest - 1]["state"].clone()
    }

    fn wait_until_gone(&self, node: &str, program: &str) {
        let search = format!("grep -qsx {program} /proc/[0-9]*/comm || echo gone");
        eventually("a command's end", || (self.sh(node, &search) == "gone\n").then_some(()));
    }

    #[track_caller]
    fn down(&self, status: i32) -> String {
        expect_status(&mut self.hcasim(&["down"]), status).1
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        let _ = self.hcasim(&["down"]).output();
    }
}

/// The standard error of a client that fails.
#[track_caller]
fn failure(client: Child) -> String {
    let output = client.wait_with_output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn a_lab_stays_up_for_commands_and_for_the_readmes_test() {
    let lab = Lab::new();
    // What a lab that was killed leaves behind.
    drop(UnixListener::bind(lab.0.path().join("control.sock")).unwrap());
    alone(|| {
        // It would never return if the lab held on to the pipe on descriptor 3.
        let mut up = Command::new("sh");
        up.args(["-c", r#"exec "$0" up --control=. --owner=$PPID "$@" 3>&1"#]);
        up.arg(lab.hcasim(&[]).get_program()).current_dir(lab.path()).args(BOTH_FAMILIES);
        expect_status(up.args(["--pcap=all.pcap", "--fail-on=connection-rejected"]), 0);
        assert_has(&lab.up(&[], 2), &["a lab already runs in"]);

        let bytes = b"\0\xff\r\nno end of line";
        let echoed = lab.join("node2", "cat; printf '\u{a0}' >&2").stdin(input(bytes)).output();
        let echoed = echoed.unwrap();
        assert_eq!((&*echoed.stdout, &*echoed.stderr), (&bytes[..], "\u{a0}".as_bytes()));
        let mut on_all = lab.hcasim(&["exec", "--join", "--", "sh", "-c"]);
        let script = "ls /sys/class/infiniband; exit $((HCASIM_NODE - 1))";
        let (stdout, stderr) = expect_status(on_all.arg(script), 1);
        assert_has(&stdout, &["node1: mlx4_0"]);
        assert_has(&stdout, &["node2: mlx5_0"]);
        assert_eq!(stderr, "hcasim: the command failed on node2 (exit status: 1)\n");

        assert_has(&crate::python::pytest(&["--hcasim-join", lab.path()]), &["1 passed"]);

        // Each command is shown its own diagnosis, and fails for it.
        for port in ["7998", "7999"] {
            let mut unheard = lab.join("node1", &format!("rping -c -a node2 -p {port} || true"));
            let stderr = expect_status(&mut unheard, 1).1;
            let shown = stderr.lines().filter(|it| it.starts_with("hcasim: node1: note ["));
            assert!(matches!(Vec::from_iter(shown)[..], [only] if only.contains(port)), "{stderr}");
            assert_has(&stderr, &["hcasim: --fail-on connection-rejected: node1"]);
        }

        lab.ctl("inject link-down switch1");
        let warn = "echo '<4>WARNING: CPU: 0 PID: 1 at planted.c:1' >/dev/kmsg";
        let report = "node1's kernel reported: WARNING: CPU: 0 PID: 1 at planted.c:1";
        assert_has(&expect_status(&mut lab.join("node1", warn), 1).1, &[report]);
        let sleeper = lab.background("node1", "sleep 600");
        assert_has(&lab.down(1), &[report]);
        assert_has(&failure(sleeper), &["the lab has ended before the command"]);

        let names = fs::read_dir(lab.path()).unwrap().map(|it| it.unwrap().file_name());
        let mut names = Vec::from_iter(names);
        names.sort();
        assert_eq!(names, ["all.pcap", "hcasim.log"]);
        assert_has(&fs::read_to_string(lab.0.path().join("hcasim.log")).unwrap(), &[report]);
        assert_has(&lab.down(2), &["no lab listens"]);
    });
}

#[test]
fn a_start_that_fails_has_the_statuses_of_exec() {
    let lab = Lab::new();
    assert_has(&lab.up(&["--boot-timeout=0.2"], 125), &["node1 never booted"]);
    let refusal = lab.up(&["--share=/no/such"], 2);
    assert!(refusal.contains("/no/such: No such file") && !refusal.contains("never"), "{refusal}");
    assert_has(&lab.up(&["--pcap=hcasim.log"], 2), &["not overwriting it"]);
    for output in ["--pcap=/dev/stdout", "--record=/dev/stdout"] {
        assert_has(&lab.up(&[output], 2), &["needs a file or a FIFO"]);
    }
    let mut confused = lab.hcasim(&["exec", "--join", "--hosts=2", "true"]);
    assert_has(&expect_status(&mut confused, 2).1, &["cannot be used with '--hosts"]);
}

/// Cuts, freezes and crashes `victim`, while `witness` looks on.
fn switch_power(lab: &Lab, victim: usize, witness: &str) {
    let node = &format!("node{victim}");
    let ping = |status| {
        let limit = if status == 0 { 60 } else { 1 };
        expect_status(&mut lab.join(witness, &format!("ping -c 1 -w {limit} {node}")), status);
    };
    let port = || lab.ctl(&format!("ports {node} 1"))[0]["state"].clone();

    lab.ctl(&format!("freeze {node}"));
    ping(1);
    assert_eq!([lab.state(victim), port()], ["frozen", "ACTIVE"]);
    let mut late = lab.join(node, "true").stderr(Stdio::piped()).spawn().unwrap();
    let notice = BufReader::new(late.stderr.as_mut().unwrap()).lines().next();
    assert_has(&notice.unwrap().unwrap(), &["is frozen"]);
    lab.ctl(&format!("thaw {node}"));
    assert!(late.wait().unwrap().success());
    ping(0);

    let doomed = lab.background(node, "touch /tmp/before; sleep 600");
    lab.ctl(&format!("power-off {node}"));
    assert_eq!([port(), lab.state(victim)], ["DOWN", "off"]);
    assert_has(&failure(doomed), &["has been powered off"]);
    assert_has(&expect_status(&mut lab.join(node, "true"), 1).1, &["has been powered off"]);
    lab.ctl(&format!("power-on {node}"));
    lab.sh(node, "test ! -e /tmp/before; wait-for-ports");
    ping(0);
}

#[test]
#[ignore = "slow; make test-full runs it"]
fn guests_of_both_families_are_frozen_and_lose_their_power() {
    let lab = Lab::new();
    alone(|| {
        lab.up(&[&BOTH_FAMILIES[..], &["--strict", "--logs=.", "--share=."]].concat(), 0);
        switch_power(&lab, 1, "node2");
        switch_power(&lab, 2, "node1");
        lab.sh("node2", "mkdir made; chmod 750 made");
        assert_eq!(lab.down(0), "");
    });
    let log = fs::read_to_string(lab.0.path().join("node2.log")).unwrap();
    assert_eq!(log.matches("] Linux version").count(), 2);
}

#[test]
#[ignore = "slow; make test-full runs it"]
fn user_mode_linux_has_a_power_switch_too_and_a_guest_that_panicked_boots_again() {
    crate::harness::uml_kernel();
    let lab = Lab::new();
    alone(|| {
        lab.up(&["--hosts=2", "--uml=node2"], 0);
        switch_power(&lab, 2, "node1");
        let (_, stderr) = expect_status(&mut lab.join("node1", "echo c >/proc/sysrq-trigger"), 1);
        assert_has(&stderr, &["node1: the kernel panicked"]);
        assert_eq!(lab.state(1), "failed");
        lab.ctl("power-on node1");
        lab.sh("node1", "wait-for-ports");
        assert_has(&lab.down(1), &["node1's kernel reported: Kernel panic"]);
    });
}

#[test]
#[ignore = "slow; make test-full runs it"]
fn an_exec_is_joined_by_clients_that_die_stall_err_and_want_a_shell() {
    let lab = Lab::new();
    beside_others(|| {
        let mut exec = lab.hcasim(&["exec", "--control=.", "--topology=star:2", "sleep", "600"]);
        let mut exec = exec.spawn().unwrap();
        let connect = || UnixStream::connect(lab.0.path().join("control.sock")).ok();
        let mut socket = eventually("the control socket", connect);
        // It waits for the boot, and for the port.
        assert_has(&lab.sh("node1", "ibstat"), &["State: Active"]);
        expect_status(&mut lab.hcasim(&["tool", "--join=.", "--", "ibswitches"]), 0);

        let mut dying = lab.background("node1", "exec tail -f /dev/null");
        dying.kill().unwrap();
        dying.wait().unwrap();
        lab.wait_until_gone("node1", "tail");

        // Nothing is lost to a reader that rests, and nobody else waits for it.
        let resting = lab.background("node1", "head -c 8000000 /dev/zero; touch /tmp/all");
        lab.sh("node1", "sleep 2; test ! -e /tmp/all");
        assert_eq!(resting.wait_with_output().unwrap().stdout.len(), 8_000_000);

        let manual = include_str!("../../docs/control.md").split("```jsonl\n").nth(1).unwrap();
        let manual = manual.split_once("```").unwrap().0;
        let lines = |mark| manual.lines().filter_map(move |line| line.strip_prefix(mark));
        lines("→ ").for_each(|line| writeln!(socket, "{line}").unwrap());
        let heard = Vec::from_iter(BufReader::new(socket).lines().map(Result::unwrap));
        assert_eq!(heard, Vec::from_iter(lines("← ")));

        let start = |run: Value, rest: &str| {
            let mut socket = connect().unwrap();
            write!(socket, "{run}\n{rest}").unwrap();
            BufReader::new(socket).lines().map_while(Result::ok)
        };
        let run = json!({"command": "run", "node": "node1", "arguments": ["yes"], "timeout": "1s"});
        let mut deaf = start(run.clone(), "");
        assert_eq!(deaf.next().unwrap(), r#"{"ok":{}}"#);
        lab.wait_until_gone("node1", "yes");
        assert_has(&deaf.last().unwrap(), &[r#""cause":"timed-out""#]);
        assert_has(&start(run, "{\"sginal\": 9}\n").last().unwrap(), &["unknown variant `sginal`"]);

        let keys = [
            ("root@node1:~# ", "sh -c 'echo $((6 * 7))s; exec sleep 600'\r"),
            ("42s", "\x03"),
            ("root@node1:~# ", "echo status $?\r"),
            ("status 130", "\x1d"),
        ];
        assert_eq!(converse_with(&format!("--join {}", lab.path()), &keys), Some(0));

        let stalled = lab.background("node1", "yes");
        assert_has(&lab.down(1), &["interrupted"]);
        assert_eq!(exec.wait().unwrap().code(), Some(1));
        failure(stalled);
    });
}

#[test]
#[ignore = "slow; make test-full runs it"]
fn a_scenario_freezes_a_guest_and_cuts_its_power() {
    let script = r#"let a = linux();
        start();
        a.run("touch /tmp/before");
        let frozen = fault("guest-frozen", #{ node: a, duration: "2s" });
        let asked = now();
        a.run("true");
        expect(now() - asked > 1.5);

        fault("guest-off", #{ node: a, after: "100ms", duration: "1s" });
        wait_event("link", #{ node: a, up: false });
        a.wait_ports();
        a.run("test ! -e /tmp/before");"#;
    crate::scenarios::run(script, 0);
}
