//! `--link-layer` and `--outside`, with no guest.

use std::process::Command;

use crate::common::{expect_status, hcasim};

#[test]
fn wrong_layers_and_ways_out_are_refused_with_their_cause() {
    let folder = tempfile::tempdir().unwrap();
    for (options, cause) in [
        ("--link-layer=ethernte", "ethernet"),
        ("--link-layer=ethernet,ethernet,ethernet", "two ports at most"),
        ("--link-layer=node3=ethernet", "no host node3"),
        ("--link-layer=ethernet --link-layer=infiniband", "given twice"),
        ("--outside=socket:x", "needs --link-layer ethernet"),
        ("--link-layer=ethernet --outside=tcp:80", "socket:PATH"),
        ("--link-layer=ethernet --outside=tap:no-such-tap", "no such interface"),
        (
            "--link-layer=ethernet --outside=socket:x --topology=star:2",
            "no CA left to lead outside",
        ),
    ] {
        let mut serve = hcasim(&["serve", "--hosts=2", "--socket-dir=."]);
        let (_, said) = expect_status(serve.args(options.split(' ')).current_dir(&folder), 2);
        assert!(said.contains(cause), "{options}: {said}");
    }
}

/// The tap is in a network namespace of the test's own.
#[test]
fn frames_cross_between_a_tap_and_a_socket_and_a_replay_gives_the_same_capture() {
    let folder = tempfile::tempdir().unwrap();
    let mut script = Command::new("unshare");
    script.args(["--map-root-user", "--net", "python3", "-c", include_str!("../fixtures/tap.py")]);
    let (shown, _) =
        expect_status(script.arg(env!("CARGO_BIN_EXE_hcasim")).current_dir(&folder), 0);
    assert_eq!(shown, "both frames crossed\n");

    expect_status(hcasim(&["replay", "lab.rec", "--pcap=again.pcap"]).current_dir(&folder), 0);
    let [first, again] =
        ["lab.pcap", "again.pcap"].map(|name| std::fs::read(folder.path().join(name)).unwrap());
    assert!(first == again);
    let mut tshark = Command::new("tshark");
    tshark.args([
        "-r",
        "lab.pcap",
        "-Y",
        "eth.type == 0x88b5",
        "-T",
        "fields",
        "-e",
        "frame.protocols",
        "-e",
        "frame.len",
    ]);
    assert_eq!(
        expect_status(tshark.current_dir(&folder), 0).0,
        "eth:ethertype:data\t114\n".repeat(2)
    );
}
