//! Soft-RoCE, on a virtio card outside the lab, as the judge of the transport. tshark and Scapy judge
//! the capture.

use std::process::Command;

use super::setup;
use crate::harness::{Rig, assert_has, with_outside};
use crate::payloads::compare_between;

fn exchange(rig: &Rig, seed: u32, sizes: usize) {
    let (card, software) = rig.pair();
    compare_between((card, software), seed, sizes);
    compare_between((software, card), seed + 1, sizes);
}

fn start_soft_roce(rig: &Rig) {
    rig.nodes[1].sh("modprobe -a virtio_net rdma_rxe
        ip address add 10.11.0.2/24 dev eth0; ip link set eth0 up
        rdma link add rxe0 type rxe netdev eth0; ping -c 1 -w 60 node1");
}

#[test]
fn soft_roce_agrees_with_a_connectx5_and_so_do_tshark_and_scapy() {
    let folder = tempfile::tempdir().unwrap();
    let (capture, mut setup) = (folder.path().join("roce.pcap"), setup(&["connectx5"]));
    (setup.pcap, setup.guest.cpus) = (Some(capture.clone()), 1);
    with_outside(setup, |rig| {
        start_soft_roce(rig);
        exchange(rig, 1, 0);
        crate::pingpong::rping(rig);
    });

    let tshark = |filter| {
        let output = Command::new("tshark")
            .arg("-r")
            .arg(&capture)
            .args(["-Y", filter])
            .args(TSHARK)
            .output()
            .unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    };
    assert_eq!(tshark("_ws.malformed || ip.checksum.status == 0 || tcp.checksum.status == 0"), "");
    let packets = tshark("infiniband");
    assert_has(
        &packets,
        &["CM: ConnectRequest", "RC RDMA Write Middle", "RC RDMA Read Request", "RC Fetch Add"],
    );

    let python = concat!(env!("CARGO_MANIFEST_DIR"), "/target/python-tools/bin/python");
    let judged = Command::new(python)
        .args(["-c", include_str!("../programs/icrc.py")])
        .arg(&capture)
        .output()
        .unwrap();
    let verdict = String::from_utf8_lossy(&judged.stdout);
    assert_eq!(verdict, format!("{} right, 0 wrong\n", packets.lines().count()), "{judged:?}");
}

/// tshark would guess that some short random payloads are of other protocols, and find those cut short.
const TSHARK: [&str; 9] = [
    "-oip.check_checksum:TRUE",
    "-otcp.check_checksum:TRUE",
    "--disable-protocol=rpcordma",
    "--disable-heuristic=eth_over_ib",
    "--disable-heuristic=mellanox_eoib",
    "--disable-heuristic=fc_infiniband",
    "--disable-heuristic=lnet_ib",
    "--disable-heuristic=smb_direct_infiniband",
    "--disable-heuristic=smcr_infiniband",
];

#[test]
#[ignore = "slow; make test-full runs it"]
fn soft_roce_agrees_with_a_connectx5_when_one_packet_in_a_hundred_is_lost() {
    with_outside(setup(&["connectx5"]), |rig| {
        start_soft_roce(rig);
        let loss = "packet-drop node=outside1 packet=roce rate=1%".parse().unwrap();
        let id = rig.lab.call(|lab| lab.inject(loss).unwrap()).unwrap();
        exchange(rig, 3, 10);
        assert!(rig.lab.call(move |lab| lab.fault(id).unwrap().fired).unwrap() >= 100);
    });
}
