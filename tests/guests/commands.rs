//! Running commands in a guest, through the library.

use std::io::Cursor;
use std::os::unix::process::ExitStatusExt;
use std::time::{Duration, Instant};

use qemu_glue::guest::{Command, GuestError, TerminalSize};
use serde_json::json;
use signal_hook::consts::SIGTERM;

use crate::harness::{assert_has, with_pair};

#[test]
fn input_and_both_outputs_are_binary_safe() {
    with_pair(|rig| {
        let bytes: Vec<u8> = (0..3_000_000u32).map(|n| (n ^ n >> 9).to_le_bytes()[0]).collect();
        let copy = Command::shell("tee /dev/stderr; exit 3").stdin(Cursor::new(bytes.clone()));
        let output = rig.nodes[0].run(copy);
        assert_eq!(output.status.code(), Some(3));
        assert!(output.stdout == bytes && output.stderr == bytes);
    });
}

#[test]
fn a_command_may_leave_its_input_unread_and_a_daemon_behind() {
    with_pair(|rig| {
        let node = &rig.nodes[0];
        let output = node.run(Command::shell("sleep 600 & echo $!").stdin(std::io::repeat(1)));
        node.sh(&format!("kill {}", output.stdout_text()));
    });
}

#[test]
fn the_guests_clock_keeps_the_hosts_pace() {
    with_pair(|rig| {
        let uptime = || {
            let asked = Instant::now();
            let seconds = rig.nodes[0].sh("cut -d ' ' -f 1 /proc/uptime");
            (asked, seconds.trim().parse::<f64>().unwrap(), Instant::now())
        };
        let first = uptime();
        std::thread::sleep(Duration::from_secs(1));
        let last = uptime();
        // The guest counts in hundredths of a second.
        let least = (last.0 - first.2).as_secs_f64() - 0.02;
        let most = (last.2 - first.0).as_secs_f64() + 0.02;
        assert!((least..most).contains(&(last.1 - first.1)), "{first:?} {last:?}");
    });
}

#[test]
fn a_missing_program_and_a_signal_are_told_apart() {
    with_pair(|rig| {
        let node = &rig.nodes[0];
        let missing = node.run(Command::new(["no-such-program"]));
        assert_eq!(missing.status.code(), Some(127));
        assert_has(&missing.stderr_text(), &["cannot run no-such-program"]);
        let sleeper = node.spawn(Command::new(["sleep", "600"]));
        sleeper.signal(SIGTERM);
        assert_eq!(sleeper.wait().unwrap().status.signal(), Some(SIGTERM));
        assert!(matches!(node.guest.run(Command::new(["a\0b"])), Err(GuestError::BadInput(_))));
    });
}

#[test]
fn a_time_out_kills_the_command() {
    with_pair(|rig| {
        let node = &rig.nodes[0];
        let endless = Command::new(["sleep", "12345"]).timeout(Duration::from_millis(200));
        assert!(matches!(node.guest.run(endless), Err(GuestError::TimedOut { node: 1, .. })));
        node.sh("while pgrep -xf 'sleep 12345'; do sleep 0.1; done");
    });
}

#[test]
fn a_terminal_has_the_size_that_it_is_given() {
    with_pair(|rig| {
        let script =
            "trap 'stty size; exit' WINCH; stty size </dev/tty; while :; do sleep 0.1; done";
        let size = TerminalSize { rows: 30, columns: 100 };
        let process = rig.nodes[0].spawn(Command::shell(script).terminal(size));
        assert!(process.wait_for_output("30 100").unwrap());
        process.resize(TerminalSize { rows: 40, columns: 120 });
        assert_eq!(process.wait().unwrap().stdout_text(), "30 100\r\n40 120\r\n");
    });
}

#[test]
fn qemu_answers_its_machine_protocol() {
    with_pair(|rig| {
        let guest = &rig.nodes[1].guest;
        assert_eq!(guest.qmp("query-name", &json!({})).unwrap()["name"], "node2");
        let refusal = guest.qmp("device_del", &json!({ "id": "absent" })).unwrap_err();
        assert_has(&refusal.to_string(), &["'absent' not found"]);
    });
}

#[test]
fn the_check_of_the_kernel_log_sees_a_warning() {
    with_pair(|rig| {
        let node = &rig.nodes[0];
        node.sh("echo '<4>mlx4_core: planted' >/dev/kmsg; echo '<6>harmless' >/dev/kmsg");
        assert!(matches!(&node.take_kernel_complaints()[..], [only] if only.ends_with("planted")));
    });
}
