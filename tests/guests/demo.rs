//! `hcasim demo`, and its capture as Wireshark reads it.

use std::process::Command;

use tempfile::TempDir;

use crate::harness::cli::{expect_status, hcasim};
use crate::harness::{alone, assert_has};

#[test]
fn shows_traffic_and_leaves_a_capture_with_no_malformed_packet() {
    let folder = TempDir::new().unwrap();
    let mut demo = hcasim(&["demo", "--strict", "--profile", "connectx6"]);
    let (shown, _) = alone(|| expect_status(demo.current_dir(folder.path()), 0));
    assert_has(
        &shown,
        &["State: Active", "3 received", "100 iters in", "65536 100 ", "hcasim-demo.pcap"],
    );

    let packets = |filter: &str| {
        let mut tshark = Command::new("tshark");
        tshark.current_dir(folder.path()).args(["-n", "-r", "hcasim-demo.pcap", "-Y", filter]);
        expect_status(&mut tshark, 0).0
    };
    assert_eq!(packets("_ws.malformed || _ws.expert.severity == error || !infiniband"), "");
    let kinds =
        ["SubnGet", "SubnAdm", "ARP", "Echo (ping) reply", "RC Send First", "RC Acknowledge"];
    let all = packets("infiniband");
    assert_has(&all, &kinds);
    assert!(all.matches("RC RDMA Write Last").count() >= 100);
}
