//! The network interfaces: `mlx4_en` and `mlx5e`.

use lab::{LabOptions, LinkLayer, Topology};
use qemu_glue::guest::Command;

use super::{setup, with_pair};
use crate::harness::cli::{expect_status, hcasim};
use crate::harness::{Node, Rig, alone, assert_has, with_own};
use crate::ipoib::tcp_transfer;

/// Five pings of `size` bytes, with no loss once the neighbour is known.
fn ping(from: &Node, to: &str, size: u32) {
    from.sh(&format!("ping -c 1 -w 60 {to}"));
    let pinged = from.sh(&format!("ping -c 5 -A -W 30 -M do -s {size} {to}"));
    assert_has(&pinged, &["5 packets transmitted, 5 received, 0% packet loss"]);
}

fn control(rig: &Rig, command: &str) -> serde_json::Value {
    let command = command.parse().unwrap();
    rig.lab.call(|lab| lab.execute(command).unwrap().into()).unwrap()
}

fn counter(rig: &Rig, node: &str, name: &str) -> u64 {
    control(rig, &format!("counters {node} 1 {name}"))[0]["value"].as_u64().unwrap()
}

#[test]
fn guests_ping_over_ipv4_ipv6_and_a_vlan() {
    with_pair(pings);
}

pub fn pings(rig: &Rig) {
    let (one, two) = rig.pair();
    assert_has(&one.sh("ip address show eth0"), &["mtu 1500", "10.11.0.1/24", "fd00:11::1/64"]);
    ping(one, "node2", 1472);
    ping(two, "node1-ip6", 1452);
    for node in [one, two] {
        node.sh("ip link add link eth0 name v7 type vlan id 7; ip link set v7 up
            ip address add 10.7.0.$HCASIM_NODE/24 dev v7");
    }
    ping(one, "10.7.0.2", 1472);
    let learnt = control(rig, "routes switch1");
    assert_eq!(
        learnt.as_array().unwrap().iter().filter(|row| row["vlan"] == 7).count(),
        2,
        "{learnt}"
    );
    rig.nodes.iter().for_each(|node| _ = node.sh("ip link delete v7"));
}

#[test]
fn tcp_carries_64_mib_intact_with_the_default_offloads() {
    with_pair(offloaded_tcp);
}

pub fn offloaded_tcp(rig: &Rig) {
    let (one, two) = rig.pair();
    for node in [one, two] {
        let offloads =
            ["rx-checksumming: on", "tx-checksumming: on", "tcp-segmentation-offload: on"];
        assert_has(&node.sh("ethtool -k eth0"), &offloads);
    }
    tcp_transfer(rig);
    let large_sends = one.sh("ethtool -S eth0 | sed -En 's/^ *(tx_)?tso_packets: //p'");
    assert!(large_sends.trim().parse::<u64>().unwrap() > 100, "{large_sends}");
    for node in [one, two] {
        assert_has(&node.sh("nstat -asz TcpInCsumErrors"), &["TcpInCsumErrors 0 "]);
    }
}

#[test]
fn ethtool_jumbo_frames_and_promiscuous_mode_work() {
    with_pair(settings);
}

pub fn settings(rig: &Rig) {
    let (one, two) = rig.pair();
    for (node, other) in [(one, two), (two, one)] {
        assert_has(&node.sh("ethtool eth0"), &["000Mb/s", "Duplex: Full", "Link detected: yes"]);
        assert_has(&node.sh("ethtool -t eth0 offline"), &["The test result is PASS"]);
        node.sh("ethtool -G eth0 rx 512 tx 512; ethtool -C eth0 rx-frames 8; ethtool -x eth0; ip link set eth0 mtu 9000");
        rig.wait_for_ports();
        // The switch floods a frame for a MAC that nobody has.
        other.sh("ip neighbor replace 10.11.0.99 lladdr 02:00:00:00:00:99 dev eth0");
        let listener =
            node.spawn(Command::shell("tcpdump -c 1 -ni eth0 ether dst 02:00:00:00:00:99 2>&1"));
        listener.wait_for_output("listening on").unwrap();
        let pings = other.spawn(Command::shell("exec ping -i 0.2 10.11.0.99"));
        assert_has(&listener.wait().unwrap().stdout_text(), &["> 10.11.0.99: ICMP echo request"]);
        pings.signal(signal_hook::consts::SIGKILL);
        pings.wait().unwrap();
    }
    ping(one, "node2", 8972);

    two.sh("ip link set eth0 mtu 1500");
    rig.wait_for_ports();
    ping(one, "node2", 1472);
    let before = counter(rig, "node2", "rx_oversize_pkts_phy");
    assert!(!one.run(Command::shell("ping -c 1 -W 1 -s 4000 node2")).status.success());
    assert_eq!(counter(rig, "node2", "rx_oversize_pkts_phy"), before + 1);
    assert_eq!(control(rig, "diagnoses node2 mtu-mismatch").as_array().unwrap().len(), 1);
    one.sh("ip link set eth0 mtu 1500");
    rig.wait_for_ports();
    // mlx5e says this whenever it becomes promiscuous.
    rig.nodes
        .iter()
        .for_each(|node| node.allow_kernel_complaints(&["S-tagged traffic will be dropped"]));
}

#[test]
#[ignore = "slow; make test-full runs it"]
fn the_carrier_follows_the_cable_and_a_missing_neighbour_is_named() {
    with_pair(|rig| {
        for node in &rig.nodes {
            let fault =
                control(rig, &format!("inject link-down node={}", node.name()))["id"].clone();
            node.sh("until grep -q down /sys/class/net/eth0/operstate; do sleep 0.1; done");
            control(rig, &format!("clear {fault}"));
            rig.wait_for_ports();
            assert!(!node.run(Command::shell("ping -c 4 -w 6 10.11.0.77")).status.success());
            let told = control(rig, &format!("diagnoses {} no-neighbour", node.name()));
            assert_has(&told.to_string(), &["10.11.0.77"]);
        }
        ping(&rig.nodes[0], "node2", 1472);
    });
}

#[test]
#[ignore = "slow; make test-full runs it"]
fn rates_pauses_and_offloads_can_be_changed() {
    with_pair(|rig| {
        let (one, two) = rig.pair();
        let shown = |name: &str| control(rig, "ports node1")[0][name].clone();
        let rate = shown("rate");
        one.sh("ethtool -s eth0 speed 25000 autoneg off");
        one.sh("until ethtool eth0 | grep -q 'Speed: 25000'; do sleep 0.1; done");
        assert_eq!(shown("rate"), "25GbE");
        one.sh("ethtool -s eth0 autoneg on");
        rig.wait_for_ports();
        assert_eq!(shown("rate"), rate);

        for node in [one, two] {
            for (words, state) in [("rx on tx on", "on"), ("rx off tx off", "off")] {
                let told = node.sh(&format!("ethtool -A eth0 {words} || true; ethtool -a eth0"));
                assert_has(&told, &[&format!("RX:\t\t{state}"), &format!("TX:\t\t{state}")]);
            }
            node.sh("ethtool -K eth0 rx off tx off rxvlan off");
        }
        one.sh("dcb pfc set dev eth0 prio-pfc all:off 3:on");
        assert_eq!(shown("pfc"), 8);
        assert_has(&one.sh("dcb pfc show dev eth0 prio-pfc"), &["2:off 3:on 4:off"]);
        rig.wait_for_ports();
        pings(rig);
        tcp_transfer(rig);
        one.sh("dcb pfc set dev eth0 prio-pfc all:on");
        rig.nodes.iter().for_each(|node| _ = node.sh("ethtool -K eth0 rx on tx on rxvlan on"));
        rig.wait_for_ports();
    });
}

#[test]
#[ignore = "slow; make test-full runs it"]
fn flows_spread_over_the_receive_queues() {
    with_pair(|rig| {
        let (one, two) = rig.pair();
        for (sender, receiver) in [(one, two), (two, one)] {
            let counts = || {
                let counts = receiver.sh("ethtool -S eth0 | sed -En 's/^ *rx[01]_packets: //p'");
                Vec::from_iter(counts.lines().map(|count| count.parse::<u64>().unwrap()))
            };
            let (before, name) = (counts(), receiver.name());
            sender.sh(&format!("for port in $(seq 7000 7063); do ! nc -z {name} $port; done"));
            // mlx4_en adds its rings' counts up when it is asked.
            let after = counts();
            assert!((0..2).all(|queue| after[queue] >= before[queue] + 8), "{before:?} {after:?}");
        }
    });
}

#[test]
#[ignore = "slow; make test-full runs it"]
fn a_connectx3_has_one_port_of_each_kind() {
    let mut setup = setup(&["connectx3"; 2]);
    setup.lab = LabOptions::new(Topology::star(2, 2).unwrap(), 2);
    setup.lab.set_link_layers(lab::LinkLayers([LinkLayer::InfiniBand, LinkLayer::Ethernet]));
    with_own(setup, |rig| {
        let one = &rig.nodes[0];
        rig.nodes.iter().for_each(|node| _ = node.sh("wait-for-ports 2"));
        assert_eq!(
            one.sh("cat /sys/class/infiniband/*/ports/*/link_layer"),
            "InfiniBand\nEthernet\n"
        );
        assert_has(&one.sh("ip -br address show eth0"), &["10.11.1.1/24"]);
        ping(one, "node2", 1996);
        ping(one, "10.11.1.2", 1472);
        crate::pingpong::rping(rig);
        crate::pingpong::pingpong(rig, "ibv_rc_pingpong -i 2 -g 0", 16384);
    });
}

#[test]
#[ignore = "slow; make test-full runs it"]
fn a_bond_survives_the_loss_of_its_active_link() {
    let (stdout, _) = alone(|| expect_status(&mut hcasim(&["run", "bond-failover"]), 0));
    assert_has(&stdout, &["1 passed, 0 failed"]);
}

#[test]
#[ignore = "slow; make test-full runs it"]
fn user_mode_linux_has_both_drivers() {
    crate::harness::uml_kernel();
    let options = "exec --strict --hosts=2 --uml=node1,node2 --profile=node2=connectx5 --link-layer=ethernet -- ping -c 3 -w 60 node2";
    let (stdout, _) = alone(|| expect_status(&mut hcasim(&Vec::from_iter(options.split(' '))), 0));
    assert_eq!(stdout.matches(" 3 received").count(), 2, "{stdout}");
}
