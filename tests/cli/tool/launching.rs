//! Statuses, signals, litter and mistakes.

use std::fs;
use std::io::Read;
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;

use rustix::process::Signal;

use super::support::{Background, Desk, assert_has, expect_status};

/// Prints a line once it is attached, and runs on.
const PINGER: &str = "exec stdbuf -oL ibping -c 1000 $(sminfo | awk '{print $4}')";

#[test]
fn a_failing_program_gives_status_1() {
    let (stdout, stderr) = expect_status(&mut Desk::new().tool(&[], "echo out; exit 7"), 1);
    assert_eq!((&*stdout, &*stderr), ("out\n", "hcasim: sh failed (exit status: 7)\n"));
}

#[test]
fn mistakes_give_status_2_and_their_cause() {
    let desk = Desk::new();
    let _lab = desk.serve(&[]);
    for (arguments, cause) in [
        (&["--", "ibnothing"][..], "cannot run ibnothing"),
        (&["--at", "nowhere", "--", "true"], "no node `nowhere`"),
        (&["--join", "elsewhere", "--", "true"], "no lab runs in elsewhere"),
        (&["--join", "lab", "--at", "node1", "--", "true"], "has a card attached"),
        (&["--join", "lab", "--sm", "none", "--", "true"], "cannot be used with"),
        (&[], "PROGRAM"),
    ] {
        assert_has(&expect_status(desk.hcasim(&["tool"]).args(arguments), 2).1, &[cause]);
    }
}

#[test]
fn a_program_that_loses_the_way_to_the_lab_sees_no_card() {
    let script = "unset HCASIM_UMAD_SOCKET; ls /sys/class/infiniband";
    assert_has(&expect_status(&mut Desk::new().tool(&[], script), 1).1, &["No such device"]);
}

#[test]
fn a_program_has_the_input_and_a_temporary_folder_of_any_name_will_do() {
    let desk = Desk::new();
    fs::create_dir(desk.path().join("a b:c")).unwrap();
    fs::write(desk.path().join("input"), "node2\n").unwrap();
    let mut command = desk.tool(&[], "read -r name; SIM_HOST=$name smpquery -D nodedesc 0");
    command.env("TMPDIR", "a b:c").stdin(fs::File::open(desk.path().join("input")).unwrap());
    assert_has(&expect_status(&mut command, 0).0, &["node2"]);
}

#[test]
fn sim_host_chooses_the_node_and_a_wrong_one_is_named() {
    let desk = Desk::new();
    let mut command = desk.tool(&[], "smpquery -D nodedesc 0");
    assert_has(&expect_status(command.env("SIM_HOST", "node2"), 0).0, &["node2"]);
    let (_, stderr) = expect_status(&mut desk.tool(&[], "SIM_HOST=node9 ibstat"), 1);
    assert_has(&stderr, &["[tool-refused]", "no node `node9`"]);
}

#[test]
fn a_signal_reaches_the_program_and_leaves_no_litter() {
    let desk = Desk::new();
    let mut tool = Background::once_it_prints(desk.tool(&[], PINGER).env("TMPDIR", desk.path()));
    assert_eq!(desk.files().len(), 1);
    tool.signal(Signal::HUP);
    assert_eq!(tool.0.wait().unwrap().signal(), Some(Signal::HUP.as_raw()));
    assert_eq!(desk.files(), [""; 0]);
}

#[test]
fn a_program_does_not_outlive_the_lab_that_it_joined() {
    let desk = Desk::new();
    let lab = desk.serve(&["--topology", "star:2"]);
    let mut command = desk.tool(&["--join", "lab"], PINGER);
    let mut tool = Background::once_it_prints(command.stderr(Stdio::piped()));
    lab.signal(Signal::KILL);
    let mut stderr = String::new();
    tool.0.stderr.take().unwrap().read_to_string(&mut stderr).unwrap();
    assert_has(&stderr, &["the lab has stopped"]);
    assert_eq!(tool.0.wait().unwrap().code(), Some(1));
    assert_eq!(desk.files(), ["lab"]);
}

#[test]
fn tools_share_the_built_in_sms_switch_when_every_ca_has_a_card() {
    let desk = Desk::new();
    let _lab = desk.serve(&[]);
    let stdout = desk.output(&["--join", "lab"], "smpquery -D nodedesc 0; sminfo; saquery -g");
    assert_has(&stdout, &["switch1", "SMINFO_MASTER", "ff12:401b:ffff::ffff:ffff"]);
}
