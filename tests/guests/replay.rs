//! Recorded guests, replayed with none.

use std::fs;
use std::path::Path;

use crate::harness::cli::{expect_status, hcasim};
use crate::harness::{alone, assert_has};

/// node1 serves, and node2 calls as soon as that listens.
fn record(folder: &Path, options: &[&str], server: &str) {
    let client = format!("until {server} node1; do sleep 0.2; done");
    let script = format!("if [ $HCASIM_NODE = 1 ]; then {server}; else {client}; fi");
    let mut exec = hcasim(&["exec", "--hosts=2", "--record=run.rec", "--timeout=120"]);
    exec.args(["--profile=node1=connectx3", "--profile=node2=connectx5"]);
    exec.args(options).args(["--", "sh", "-c", &script]);
    alone(|| expect_status(exec.current_dir(folder), 0));
}

fn replay(folder: &Path) -> (Vec<u8>, String) {
    let mut replay = hcasim(&["replay", "run.rec", "--pcap=again.pcap"]);
    let (_, said) = expect_status(replay.current_dir(folder), 0);
    assert_has(&said, &["as recorded"]);
    (fs::read(folder.join("again.pcap")).unwrap(), said)
}

#[test]
#[ignore = "slow; make test-full runs it"]
fn two_guests_under_faults_replay_to_the_same_capture_ten_times() {
    let folder = tempfile::tempdir().unwrap();
    let options = [
        "--pcap=run.pcap",
        "--fault=packet-drop packet=rc rate=0.2%",
        "--fault=packet-corrupt packet=rc rate=0.1%",
        "--fault=packet-delay packet=rc rate=0.2% delay=1ms",
        "--fault=command-late delay=2ms rate=5%",
    ];
    record(folder.path(), &options, "ibv_rc_pingpong -e -s 16384 -n 200");
    let capture = fs::read(folder.path().join("run.pcap")).unwrap();
    assert!(capture.len() > 2 * 200 * 16_384);
    for _ in 0..10 {
        let (again, said) = replay(folder.path());
        assert!(again == capture && !said.contains("never fired"), "{said}");
    }
}

#[test]
#[ignore = "slow; make test-full runs it"]
fn bursts_both_ways_take_little_room_and_replay_to_a_whole_capture() {
    let folder = tempfile::tempdir().unwrap();
    record(folder.path(), &[], "ib_write_bw -F -b -q 2 -s 1048576 -n 16");
    let (capture, _) = replay(folder.path());
    let stored = fs::metadata(folder.path().join("run.rec")).unwrap().len();
    assert!(capture.len() > 64 << 20 && stored < 16 << 20, "{} and {stored}", capture.len());
    assert!(replay(folder.path()).0 == capture);
}
