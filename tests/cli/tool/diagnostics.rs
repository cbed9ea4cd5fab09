//! infiniband-diags, against the built-in SM.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use fabric_sim::Topology;

use super::support::{Desk, MIXED, assert_has, expect_status};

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
        ("ibstat", &["Port 1:", "Port 2:", "Base lid: 8"]),
        ("SIM_HOST=0x2c90300aa0012 ibstat", &["Number of ports: 2\n", "Base lid: 8"]),
        ("SIM_HOST=0x2c90300aa0012 smpquery -D nodeinfo 0", &["0x0002c90300aa0012"]),
        ("smpquery -P 2 -D nodeinfo 0", &["0x0002c90300aa0012"]),
        (
            "SIM_HOST=0x2c90300aa0020 ibstat",
            &["Node GUID: 0x0002c90300aa0020", "Port GUID: 0x0002c90300aa0020"],
        ),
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
fn an_unanswered_request_takes_the_tools_own_time_out() {
    // saquery waits for as long as it takes, so only the lab ends this.
    let desk = Desk::new();
    let mut command = desk.tool(&["--fault", "sa-silent"], "saquery -t 1500 NR");
    let start = Instant::now();
    assert_has(&expect_status(&mut command, 1).1, &["timed out"]);
    assert!(start.elapsed() > Duration::from_millis(1400));
}

#[test]
fn saquery_gets_whole_tables() {
    let (desk, tree) = (Desk::new(), &["--topology", "fat-tree:8"]);
    assert_eq!(desk.output(tree, "saquery NR").matches("NodeRecord dump").count(), 208);
    assert_eq!(desk.output(tree, "saquery LR").matches("LinkRecord dump").count(), 768);
    let lid = desk.output(tree, "saquery -L node128");
    assert_has(&desk.output(tree, &format!("saquery -O {lid}")), &["node128"]);
}

#[test]
fn a_server_on_the_host_answers() {
    // With no server, the node itself answers a ping, and gives its own name.
    let script = r#"
        lid=$(SIM_HOST=node2 ibaddr | awk '{print $NF}')
        SIM_HOST=node2 ibping -S &
        SIM_HOST=node2 ibsysstat -S &
        until ibping -c 1 $lid | grep "Pong from $(uname -n)"; do kill -0 $!; done
        until ibsysstat $lid host 2>/dev/null; do kill -0 $!; done"#;
    let host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap();
    let (stdout, _) = expect_status(&mut Desk::new().tool(&[], script), 0);
    assert!(stdout.lines().last().unwrap().starts_with(host.trim()), "{stdout}");
}

#[test]
fn sysfs_shows_the_port_as_it_is_now() {
    let script = "
        ibstatus
        ibstat | grep Rate
        cd /sys/class/infiniband/*/ports/1
        cat pkeys/0
        SIM_HOST=switch1 ibportstate -D 0 1 disable >/dev/null
        read -r state <state
        echo now $state
        (echo 5 >lid) 2>&1 || true";
    let stdout = Desk::new().output(&["--topology", "star:2,speed=HDR"], script);
    let parts =
        ["4: ACTIVE", "200 Gb/sec (4X HDR)", "Rate: 200", "0xffff\n", "now 1: DOWN", "denied"];
    assert_has(&stdout, &parts);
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
        kill -KILL $pids
        wait"#;
    let desk = Desk::new();
    expect_status(&mut desk.tool(&["--topology", "star:40"], script), 0);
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
