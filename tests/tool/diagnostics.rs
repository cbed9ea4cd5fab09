//! infiniband-diags, against the built-in SM.

use std::collections::BTreeSet;

use fabric_sim::Topology;

use crate::support::{Desk, MIXED, assert_has, expect_status};

/// Each cable's ends, rate and descriptions, in a form that does not depend on a file's order.
fn cables(text: &str) -> BTreeSet<String> {
    let topology = Topology::parse("output", text.as_bytes()).unwrap().topology;
    let describe = |cable: &fabric_sim::topology::Cable| {
        let mut ends = cable.ends.map(|end| {
            let node = topology.node(end.node);
            (node.guid, node.port_guid(end.port), end.port, node.kind, node.description.clone())
        });
        ends.sort();
        format!("{ends:?} {:?} {:?}", cable.width, cable.speed)
    };
    topology.cables().iter().map(describe).collect()
}

#[test]
fn ibnetdiscover_gives_back_the_topology_from_a_ca_and_from_a_switch() {
    let desk = Desk::new();
    let shape = "fat-tree:4,speed=QDR,width=4x";
    expect_status(&mut desk.hcasim(&["topology", shape, "--write", "tree"]), 0);
    let loaded = cables(&desk.read("tree"));
    assert_eq!(loaded.len(), 48);
    for node in ["node7", "leaf2"] {
        let found = desk.output(&["--topology", "tree", "--at", node], "ibnetdiscover");
        assert_eq!(cables(&found), loaded);
    }
}

#[test]
fn the_diagnostics_agree_with_the_file() {
    let desk = Desk::new();
    for (script, parts) in [
        (
            "ibstat",
            &["State: Active", "Base lid: 4", "LMC: 2", "SM lid: 1", "0x0002c90300aa0011"][..],
        ),
        ("SIM_HOST=0x2c90300aa0012 ibstat", &["Port 2:", "Base lid: 8"]),
        ("SIM_HOST=0x2c90300aa0020 ibstat", &["Port GUID: 0x0002c90300aa0020"]),
        ("sminfo", &["sm lid 1 sm guid 0x2c90200bb0100", "SMINFO_MASTER"]),
        ("smpquery nodedesc 300", &["birch's mlx5_0"]),
        ("smpquery -D nodedesc 0,1,2", &["gateway"]),
        ("smpquery -G nodedesc 0x2c90400cc0015", &["gateway"]),
        ("iblinkinfo", &["FDR10", "Down/ Polling"]),
        ("ibroute 1", &["0x000c 002", "0x0004 001"]),
        ("ibtracert 4 300", &["switch port {0x0002c90200bb0200}", "To ca {0x0002c90300aa0020}"]),
        ("perfquery 1 1", &["Lid 1 port 1", "PortRcvPkts"]),
        ("ibping -c 1 12", &["Pong from gateway"]),
        ("saquery --src-to-dst 4:12", &["rate....................0x85"]),
        ("saquery -g", &["ff12:401b:ffff::ffff:ffff"]),
        ("saquery NR 300", &["birch's mlx5_0"]),
    ] {
        assert_has(&desk.output(&["--topology", MIXED], script), parts);
    }
}

#[test]
fn an_unanswered_request_times_out_in_the_tool() {
    let desk = Desk::new();
    let (_, stderr) = expect_status(&mut desk.tool(&[], "smpquery -e nodeinfo 999"), 1);
    assert_has(&stderr, &["timeout after 3 retries"]);
}

#[test]
fn a_table_that_is_cut_is_diagnosed() {
    let desk = Desk::new();
    let (stdout, stderr) = expect_status(&mut desk.tool(&["--topology", "star:5"], "saquery"), 0);
    assert_eq!(stdout.matches("NodeRecord dump").count(), 1);
    assert_has(&stderr, &["[sa-table-cut]: saquery", "only 1 of 6 records"]);

    let _lab = desk.serve(&["--topology", "star:5"]);
    let (_, stderr) = expect_status(&mut desk.tool(&["--join", "lab"], "saquery; true"), 0);
    assert_has(&stderr, &["[sa-table-cut]: saquery", "only 1 of 5 records"]);
}

#[test]
fn forty_clients_are_attached_at_once() {
    let script = r#"
        for n in $(seq 40); do
            SIM_HOST=node$n stdbuf -oL ibping -c 1000 $(SIM_HOST=node1 ibaddr | awk '{print $NF}') >$n.out &
            pids="$pids $!"
        done
        for n in $(seq 40); do
            until grep -qs 'Pong from node1' $n.out; do kill -0 $pids; sleep 0.05; done
        done
        kill -0 $pids
        ls -d sys-* | wc -l
        kill -KILL $pids
        wait"#;
    let desk = Desk::new();
    let (stdout, _) = expect_status(&mut desk.tool(&["--topology", "star:40"], script), 0);
    assert_eq!(stdout, "40\n");
    assert_eq!(desk.files().len(), 40, "only the outputs should be left");
}

#[test]
fn a_capture_has_the_programs_mads() {
    let desk = Desk::new();
    desk.output(&["--pcap", "mads.pcap"], "smpquery -D nodeinfo 0,1");
    let mut tshark = std::process::Command::new("tshark");
    let (stdout, _) = expect_status(tshark.arg("-r").arg(desk.path().join("mads.pcap")), 0);
    assert_has(&stdout, &["SubnGet(NodeInfo)", "SubnGetResp(NodeInfo)"]);
}
