//! Each command that needs no guest, with a full disk, a closed pipe, or a sudden end.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::Signal;

use super::support::{Background, Desk, assert_has, expect_status};
use crate::common::{HCASIM, STAND_INS};

const SCENARIO: &str = "quick/send-and-receive";
const NO_SPACE: &str = "No space left on device";

/// Each with the error that it gives.
fn broken_outputs() -> [(Stdio, &'static str); 2] {
    let full = File::options().write(true).open("/dev/full").unwrap();
    // Not a pipe, whose reading end another test's child could hold for a moment.
    let (closed, _) = std::os::unix::net::UnixStream::pair().unwrap();
    closed.shutdown(std::net::Shutdown::Write).unwrap();
    [(full.into(), NO_SPACE), (std::os::fd::OwnedFd::from(closed).into(), "Broken pipe")]
}

#[test]
fn a_failure_of_standard_output_is_named() {
    let desk = Desk::new();
    let _lab = desk.serve(&["--topology", "star:3", "--fault", "link-flap node3 every=200ms"]);
    for line in [
        "--help",
        "--version",
        "caps",
        "completions bash",
        "ctl help",
        "ctl --join lab ports",
        "ctl --join lab events --follow",
        "doctor",
        "kit path",
        "man",
        "run --list",
        "run quick/send-and-receive",
        "serve",
        "topology star:2",
    ] {
        for (output, cause) in broken_outputs() {
            let mut command = desk.hcasim(&line.split(' ').collect::<Vec<_>>());
            command.env_clear().env("PATH", STAND_INS).env("HOME", desk.path());
            let ended = command.stdout(output).output().unwrap();
            let said = String::from_utf8(ended.stderr).unwrap();
            assert!(matches!(ended.status.code(), Some(1 | 2)), "{line}: {said}");
            assert_eq!(said.matches(cause).count(), 1, "{line}: {said}");
        }
    }
}

#[test]
fn a_failure_of_standard_error_changes_no_status() {
    let desk = Desk::new();
    for (arguments, status) in [
        (&["topology", "no-such-file"][..], 2),
        (&["tool", "--", "false"], 1),
        (&["-vv", "run", SCENARIO, "--report", "pages"], 0),
    ] {
        for (output, _) in broken_outputs() {
            expect_status(desk.hcasim(arguments).stderr(output), status);
        }
    }
}

#[test]
fn a_file_on_a_full_disk_is_named() {
    let desk = Desk::new();
    fs::create_dir(desk.path().join("full.d")).unwrap();
    for name in ["full", "full.d/hcasim.1"] {
        symlink("/dev/full", desk.path().join(name)).unwrap();
    }
    for arguments in [
        &["man", "--dir", "full.d"][..],
        &["run", SCENARIO, "--events", "full"],
        &["run", SCENARIO, "--junit", "full"],
        &["run", SCENARIO, "--pcap", "full"],
        &["serve", "--pcap", "full"],
        &["tool", "--pcap", "full", "--", "true"],
        &["topology", "star:2", "--svg", "full"],
        &["topology", "star:2", "--write", "full"],
    ] {
        let (stdout, stderr) = expect_status(&mut desk.hcasim(arguments), 2);
        assert_has(&(stdout + stderr.as_str()), &["cannot write", " full", NO_SPACE]);
    }
}

#[test]
fn a_disk_that_fills_on_the_way_is_named() {
    let desk = Desk::new();
    // The limit also holds for the keeper, which is a file in memory.
    for (arguments, blocks, status) in [
        (&["run", SCENARIO, "--report", "pages"][..], "2", 2),
        (&["run", SCENARIO, "--events", "events"], "2", 2),
        (
            &[
                "tool",
                "--pcap",
                "cut.pcap",
                "--topology",
                "fat-tree:8",
                "--",
                "sh",
                "-c",
                "ulimit -Sf unlimited; ibnetdiscover; ibnetdiscover",
            ],
            "3000",
            1,
        ),
    ] {
        let mut limited = Command::new("sh");
        limited.args(["-c", r#"trap "" XFSZ; ulimit -Sf $0; exec "$@""#, blocks]);
        limited.arg(HCASIM).args(arguments).current_dir(desk.path());
        let (stdout, stderr) = expect_status(&mut limited, status);
        assert_has(&(stdout + stderr.as_str()), &["cannot write", "File too large"]);
    }
    expect_status(Command::new("tshark").arg("-r").arg(desk.path().join("cut.pcap")), 0);
}

/// Kills `hcasim` once its capture has an answer from the switch, and reads what is left.
fn assert_capture_outlives(desk: &Desk, mut hcasim: Background) {
    let (capture, start) = (desk.path().join("lab.pcap"), Instant::now());
    // The file's header, a request and its answer.
    while capture.metadata().map_or(0, |file| file.len()) < 24 + 2 * 322 {
        assert!(start.elapsed().as_secs() < 30, "the packets never reached the file");
        std::thread::sleep(Duration::from_millis(10));
    }
    hcasim.signal(Signal::KILL);
    hcasim.0.wait().unwrap();
    let (packets, _) = expect_status(Command::new("tshark").arg("-r").arg(capture), 0);
    assert_has(&packets, &["SubnGetResp(NodeInfo)"]);
}

#[test]
fn a_served_labs_capture_outlives_a_kill() {
    let desk = Desk::new();
    let lab = desk.serve(&["--topology", "star:2", "--pcap", "lab.pcap"]);
    desk.output(&["--join", "lab"], "smpquery -D nodeinfo 0,1");
    assert_capture_outlives(&desk, lab);
}

#[test]
fn a_hung_scenarios_capture_outlives_a_kill() {
    let desk = Desk::new();
    let script = r#"start(); run("node1", "smpquery -D nodeinfo 0,1"); sleep("10m");"#;
    fs::write(desk.path().join("hangs.rhai"), script).unwrap();
    let mut run = desk.hcasim(&["run", "hangs.rhai", "--pcap", "lab.pcap"]);
    let run = run.env("TMPDIR", desk.path()).stdout(Stdio::null()).spawn().unwrap();
    assert_capture_outlives(&desk, Background(run));
}
