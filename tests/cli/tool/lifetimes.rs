//! Nothing that a program starts outlives its lab, and a lab with no hosts lasts.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::process::Stdio;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process_group};

use super::support::{Background, Desk, assert_has, expect_status};

/// Leaves a child, and a daemon with a session of its own and no parent, and writes their IDs.
const FAMILY: &str = r#"
    sleep 600 >/dev/null 2>&1 & echo $! >pids
    (setsid sh -c 'echo $$ >>pids; touch up; exec sleep 600' >/dev/null 2>&1 &)
    until [ -e up ]; do sleep 0.01; done
    echo $OSM_TMP_DIR >scratch"#;

fn survivors(desk: &Desk) -> usize {
    let pids = desk.read("pids");
    assert_eq!(pids.lines().count(), 2);
    // A process that has ended has no current folder, even before it is reaped.
    pids.lines().filter(|pid| fs::read_link(format!("/proc/{pid}/cwd")).is_ok()).count()
}

#[track_caller]
fn wait_until_all_is_gone(desk: &Desk) {
    let start = Instant::now();
    while survivors(desk) > 0 || fs::exists(desk.read("scratch").trim()).unwrap() {
        assert!(start.elapsed().as_secs() < 30, "{} processes are left", survivors(desk));
        std::thread::sleep(Duration::from_millis(10));
    }
}

#[test]
fn children_and_daemons_are_gone_when_tool_returns() {
    let desk = Desk::new();
    desk.output(&[], FAMILY);
    assert_eq!(survivors(&desk), 0);
}

#[test]
fn they_end_with_a_tool_that_is_stopped_or_killed() {
    for options in [&[][..], &["--join", "lab"]] {
        for (signal, whole_group) in
            [(Signal::TERM, false), (Signal::KILL, false), (Signal::KILL, true)]
        {
            let desk = Desk::new();
            let _lab = desk.serve(&["--topology", "star:2"]);
            let mut command = desk.tool(options, &format!("{FAMILY}; echo up; wait"));
            let tool = Background::once_it_prints(command.process_group(0));
            assert_eq!(survivors(&desk), 2);
            match whole_group {
                true => kill_process_group(Pid::from_child(&tool.0), signal).unwrap(),
                false => tool.signal(signal),
            }
            wait_until_all_is_gone(&desk);
        }
    }
}

#[test]
fn a_daemon_serves_a_joined_lab_with_no_hosts_until_that_is_killed() {
    let desk = Desk::new();
    let mut serve = desk.hcasim(&["serve", "--hosts", "0", "--sm", "none", "--socket-dir", "lab"]);
    let mut lab =
        Background(serve.args(["--topology", "star:3"]).stderr(Stdio::piped()).spawn().unwrap());
    let mut greeting = String::new();
    BufReader::new(lab.0.stderr.as_mut().unwrap()).read_line(&mut greeting).unwrap();
    assert_has(&greeting, &["hcasim tool --join"]);

    let script = format!("{FAMILY}; opensm -B -F /dev/null -f $PWD/opensm.log");
    expect_status(&mut desk.tool(&["--join", "lab", "--at", "node1"], &script), 0);
    desk.wait_for("SIM_HOST=node3 saquery NR | grep -c 'Channel Adapter'", "3");
    assert_eq!(survivors(&desk), 2);
    lab.signal(Signal::KILL);
    wait_until_all_is_gone(&desk);
}
