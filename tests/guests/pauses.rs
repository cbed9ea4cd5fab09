//! hcasim stands still, as after Ctrl-Z or under a debugger.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::Stdio;
use std::thread::sleep;
use std::time::Duration;

use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};

use crate::harness::beside_others;
use crate::harness::cli::hcasim;

/// Keeps the card busy until a line comes, and prints how many seconds passed meanwhile.
const SCRIPT: &str = r#"
    set -e; port=/sys/class/infiniband/mlx4_0/ports/1
    echo 2 >/proc/sys/kernel/watchdog_thresh
    while :; do read <$port/state; done &
    echo started; SECONDS=0; read; echo $SECONDS
    kill $!; grep -q ACTIVE $port/state; ibstat >/dev/null"#;

/// Longer than QEMU's usual limit for a reply, the guest's for a soft lockup, and the command's.
const PAUSE: u64 = 12;

/// Pauses `hcasim exec` with `signal`. Returns how many seconds the guest saw pass.
fn seconds_in_the_guest(signal: Signal) -> u64 {
    let mut exec = hcasim(&["exec", "--strict", "--timeout=11", "--", "bash", "-c", SCRIPT]);
    beside_others(|| {
        let mut child = exec.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (pid, mut text) = (Pid::from_child(&child), String::new());
        let mut stdout = BufReader::new(child.stdout.take().unwrap());
        stdout.read_line(&mut text).unwrap();
        assert_eq!(std::mem::take(&mut text), "started\n");

        kill_process(pid, signal).unwrap();
        assert!(waitpid(Some(pid), WaitOptions::UNTRACED).unwrap().unwrap().1.stopped());
        sleep(Duration::from_secs(PAUSE));
        kill_process(pid, Signal::CONT).unwrap();

        child.stdin.take().unwrap().write_all(b"\n").unwrap();
        stdout.read_to_string(&mut text).unwrap();
        assert_eq!(child.wait().unwrap().code(), Some(0));
        text.trim().parse().unwrap()
    })
}

#[test]
#[ignore = "waits out a pause; make test-full runs it"]
fn ctrl_z_stops_the_guests_and_their_clocks_too() {
    assert!(seconds_in_the_guest(Signal::TSTP) < PAUSE);
}

#[test]
#[ignore = "waits out a pause; make test-full runs it"]
fn a_guest_keeps_its_card_while_a_debugger_holds_hcasim() {
    assert!(seconds_in_the_guest(Signal::STOP) >= PAUSE);
}
