//! RoCE, under rdma-core's examples and perftest.

use qemu_glue::guest::Command;

use super::with_pair;
use crate::harness::{Listener, Rig, assert_has, client_and_server};
use crate::pingpong::{pingpong, rping};
use crate::transports::perftest;

const TCP: Listener = Listener::Tcp(18515);

/// Each entry of a guest's GID table for an address: its index, and whether it is for RoCE v2.
fn gids(rig: &Rig, node: usize, start: &str) -> Vec<(u8, bool)> {
    let listed = rig.nodes[node].sh(&format!(
        "cd /sys/class/infiniband/*/ports/1
        for index in $(cd gids; grep -l ^{start} *); do echo $index $(cat gid_attrs/types/$index); done"
    ));
    let entry =
        |line: &str| (line.split(' ').next().unwrap().parse().unwrap(), line.ends_with("v2"));
    listed.lines().map(entry).collect()
}

const IPV4: &str = "0000:0000:0000:0000:0000:ffff";

/// The options that choose an address and a version, as the guests have them alike.
fn gid_options(rig: &Rig, start: &str) -> Vec<u8> {
    let [own, theirs] = [0, 1].map(|node| gids(rig, node, start));
    assert!(!own.is_empty() && own == theirs, "{own:?} {theirs:?}");
    own.into_iter().map(|(index, _)| index).collect()
}

#[test]
fn rping_and_the_examples_work_with_each_version_and_kind_of_address() {
    with_pair(examples);
}

pub fn examples(rig: &Rig) {
    rping(rig);
    for index in [IPV4, "fd00"].into_iter().flat_map(|start| gid_options(rig, start)) {
        pingpong(rig, &format!("ibv_rc_pingpong -g {index}"), 16384);
        pingpong(rig, &format!("ibv_ud_pingpong -g {index}"), 1024);
    }
}

#[test]
fn perftest_runs_with_and_without_rdma_cm() {
    with_pair(|rig| {
        assert_has(
            &perftest(rig, "ib_write_bw", 65536, TCP),
            &["Link type : Ethernet", "Mtu : 1024[B]"],
        );
        perftest(rig, "ib_read_bw -R", 65536, Listener::RdmaCm);
    });
}

pub fn perftests(rig: &Rig) {
    for (tool, size) in [("send", 65536), ("write", 65536), ("read", 65536), ("atomic", 8)] {
        perftest(rig, &format!("ib_{tool}_bw"), size, TCP);
        perftest(rig, &format!("ib_{tool}_bw -R"), size, Listener::RdmaCm);
    }
    for options in ["write_bw -c UC", "send_lat -c UD", "write_bw -c XRC"] {
        perftest(rig, &format!("ib_{options} -s 200"), 200, TCP);
    }
    multicast(rig);
}

fn multicast(rig: &Rig) {
    let (one, two) = rig.pair();
    let mckey = "stdbuf -oL mckey -m 239.1.2.3 -b 10.11.0.$HCASIM_NODE -C 20 -S 900";
    let receiver = two.spawn(Command::shell(&format!("{mckey} -c 2")));
    receiver.wait_for_output("joined dgid").unwrap();
    assert_has(&one.sh(&format!("{mckey} -s")), &["data transfers complete"]);
    assert_has(
        &receiver.wait().unwrap().to_string(),
        &["data transfers complete", "return status 0"],
    );
}

#[test]
#[ignore = "slow; make test-full runs it"]
fn rdma_cm_connects_over_ipv6_and_a_vlan() {
    with_pair(|rig| {
        let (one, two) = rig.pair();
        for node in [one, two] {
            node.sh("ip link add link eth0 name v9 type vlan id 9; ip link set v9 up
                ip address add 10.9.0.$HCASIM_NODE/24 dev v9");
        }
        for address in ["fd00:11::2", "10.9.0.2"] {
            let [client, server] =
                ["-c", "-s"].map(|role| format!("rping {role} -a {address} -V -v -C 3"));
            for output in client_and_server((one, &client), (two, &server), Listener::RdmaCm) {
                assert_eq!(output.matches("ping data: rdma-ping-").count(), 3, "{output}");
            }
        }
        rig.nodes.iter().for_each(|node| _ = node.sh("ip link delete v9"));
    });
}

#[test]
#[ignore = "slow; make test-full runs it"]
fn raw_packet_qps_send_and_receive() {
    with_pair(|rig| {
        let (one, two) = rig.pair();
        rig.nodes
            .iter()
            .for_each(|node| node.put("/tmp/raw.py", include_str!("../programs/raw_frames.py")));
        // Only mlx5 has flows, and a port's own frames loop back to its other processes.
        for sender in [one, two] {
            let receiving = one.spawn(Command::shell("python3 /tmp/raw.py receive"));
            receiving.wait_for_output("ready").unwrap();
            sender.sh("python3 /tmp/raw.py send");
            assert_has(&receiving.wait().unwrap().to_string(), &["4 frames equal"]);
        }
    });
}

#[test]
#[ignore = "slow; make test-full runs it"]
fn both_drivers_work_on_timed_links() {
    let mut setup = super::setup(&["connectx5", "connectx3-pro"]);
    setup.guest.cpus = 1;
    setup.lab.time_links(200, &lab::TimingSettings::default());
    crate::harness::with_own(setup, |rig| {
        super::interfaces::pings(rig);
        rping(rig);
        crate::payloads::compare(rig, 2, 0);
    });
}
