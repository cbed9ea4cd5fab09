//! infiniband-diags in a guest, on a fat tree under the built-in subnet manager.

use std::collections::{BTreeMap, BTreeSet};

use fabric_sim::topology::{Cable, NodeKind};
use fabric_sim::{NodeId, Partitions, PortId, Topology};
use ib_protocol::link::{Speed, Width};
use ib_protocol::{Guid, Lid};
use lab::{LabOptions, Profile};
use qemu_glue::guest::Command;

use crate::harness::{Node, Rig, Setup, SharedRig, assert_has};
use crate::ipoib::ping;

/// node1 is a plain ConnectX-3 on leaf1. node2 has trap suppression, and takes node8's place on
/// leaf4. All are limited members of partition 0x10.
pub static FAT_TREE: SharedRig = SharedRig::new(|| {
    let mut lab = LabOptions::new(fat_tree(), 2);
    lab.cards[1].node = Some(id("node8"));
    lab.cards[1].profile = Profile::named("connectx3-modern");
    let partitions = b"Default=0x7fff, ipoib: ALL=full; Guests=0x10, ipoib: ALL=limited;";
    lab.fabric.partitions = Some(Partitions::parse(partitions).unwrap());
    Setup { lab, ..Setup::default() }
});

fn fat_tree() -> Topology {
    Topology::generate("fat-tree:4,levels=2").unwrap()
}

fn id(name: &str) -> NodeId {
    fat_tree().find(name).unwrap()
}

fn guid(name: &str) -> String {
    format!("{:#018x}", fat_tree().node(id(name)).port_guid(1).0)
}

pub fn own_lid(node: &Node) -> u16 {
    let text = node.sh("cat /sys/class/infiniband/mlx4_0/ports/1/lid");
    u16::from_str_radix(text.trim().trim_start_matches("0x"), 16).unwrap()
}

/// The LID of a switch or of a host with no card, read from the node itself.
fn lid(rig: &Rig, name: &str) -> u16 {
    let (node, port) = (id(name), u8::from(name.starts_with("node")));
    rig.lab.call(move |lab| lab.fabric().agent(node).unwrap().port(port).lid().0).unwrap()
}

fn route(rig: &Rig, switch: &str, lid: u16) -> Vec<u8> {
    let switch = id(switch);
    rig.lab.call(move |lab| lab.fabric().routes(switch, Lid(lid))).unwrap()
}

/// Runs a tool, and turns its `Name:.....value` lines into `Name: value`.
pub fn query(node: &Node, script: &str) -> String {
    node.sh(&format!(
        "set -e; {{ {script}; }} >/tmp/answer; sed -E 's/:\\.+|\\.{{2,}}/: /' /tmp/answer"
    ))
}

#[derive(Debug, PartialEq)]
pub struct Graph {
    nodes: BTreeMap<Guid, (NodeKind, u8)>,
    cables: BTreeMap<BTreeSet<(Guid, u8)>, (Width, Speed)>,
}

/// What a topology says, apart from order, names and LIDs.
pub fn graph(topology: &Topology) -> Graph {
    let end = |end: PortId| (topology.node(end.node).guid, end.port);
    let rate = |cable: &Cable| {
        (cable.width.unwrap_or(Cable::DEFAULT_WIDTH), cable.speed.unwrap_or(Cable::DEFAULT_SPEED))
    };
    Graph {
        nodes: topology.nodes().iter().map(|node| (node.guid, (node.kind, node.ports))).collect(),
        cables: topology.cables().iter().map(|c| (c.ends.map(end).into(), rate(c))).collect(),
    }
}

#[test]
fn ibnetdiscover_gives_back_the_graph() {
    FAT_TREE.with(|rig| {
        for options in ["", "-g"] {
            let text = rig.nodes[1].sh(&format!("ibnetdiscover {options}"));
            let found = Topology::parse("found", text.as_bytes()).unwrap().topology;
            assert_eq!(graph(&found), graph(&fat_tree()), "{text}");
        }
    });
}

#[test]
fn iblinkinfo_shows_both_ends_of_every_link() {
    FAT_TREE.with(|rig| {
        let links = rig.nodes[0].sh("iblinkinfo");
        let active = links.matches("==( 4X       14.0625 Gbps Active/  LinkUp)==>").count();
        assert_eq!(active, 2 * fat_tree().cables().len(), "{links}");
        assert_has(&links, &[&format!("{} 2[ ] \"leaf4\"", lid(rig, "leaf4"))]);
    });
}

#[test]
fn ibroute_shows_the_tables_that_forward_the_packets() {
    FAT_TREE.with(|rig| {
        let (one, leaf) = (&rig.nodes[0], lid(rig, "leaf1"));
        let table = one.sh(&format!("ibroute {leaf}"));
        assert_has(&table, &["(leaf1)", "14 valid lids dumped"]);
        let mut uses = [0; 5];
        for line in table.lines().filter(|line| line.contains("Channel Adapter")) {
            let lid = u16::from_str_radix(&line[2..6], 16).unwrap();
            let port: u8 = line[7..10].parse().unwrap();
            assert_eq!(route(rig, "leaf1", lid), [port], "{line}");
            uses[usize::from(port)] += 1;
        }
        assert_eq!(uses, [0, 1, 1, 3, 3], "the hosts' routes share the two uplinks");

        let trees = one.sh(&format!("ibroute -M {leaf}"));
        let broadcast = trees.lines().find(|line| line.starts_with("0xc000")).expect(&trees);
        assert_eq!(broadcast[6..].matches('x').count(), 2, "node1 and one uplink: {trees}");
    });
}

#[test]
fn ibtracert_follows_the_route() {
    FAT_TREE.with(|rig| {
        let (one, two) = rig.pair();
        let (from, to) = (own_lid(one), own_lid(two));
        let uplink = route(rig, "leaf1", to)[0];
        let trace = one.sh(&format!("ibtracert {from} {to}"));
        let names: Vec<_> = trace.lines().filter_map(|line| line.split('"').nth(1)).collect();
        let spine = format!("spine{}", uplink - 2);
        let last = "node2 mlx4_0";
        assert_eq!(names, ["node1 mlx4_0", "leaf1", &spine, "leaf4", last, last], "{trace}");
    });
}

#[test]
fn smpquery_and_sminfo_read_each_node() {
    FAT_TREE.with(|rig| {
        let (one, two) = rig.pair();
        let (card, spine, leaf) = (own_lid(two), lid(rig, "spine1"), lid(rig, "leaf1"));
        let ask = |what: String, parts: &[&str]| {
            assert_has(&query(one, &format!("smpquery {what}")), parts);
        };
        let port_guid = format!("PortGuid: {}", guid("node8"));
        ask(format!("nodeinfo {card}"), &["Channel Adapter", &port_guid, "DevId: 0x1003"]);
        ask("-D nodedesc 0,1,3,4".into(), &["leaf4"]);
        ask(
            format!("portinfo {card}"),
            &[&format!("Lid: {card} SMLid: {spine}"), "LinkState: Active"],
        );
        ask(format!("switchinfo {leaf}"), &["LinearFdbCap: 49152", "LinearFdbTop: 14"]);
        ask(format!("pkeys {card}"), &["0: 0xffff 0x0010 0x0000"]);
        ask(format!("gi {card}"), &[&guid("node8")]);
        ask(format!("sl2vl {leaf} 1"), &["in 4, out 1:"]);
        ask(format!("vlarb {card}"), &["LowCap 8 HighCap 8"]);
        ask(format!("mepi {leaf} 1"), &["LinkSpeedSupported: 0x01"]);
        let manager = format!("sm lid {spine} sm guid {:#x}", fat_tree().node(id("spine1")).guid.0);
        assert_has(&one.sh("sminfo"), &[&manager, "priority 0 state 3 SMINFO_MASTER"]);
    });
}

#[test]
fn saquery_gets_every_kind_of_record() {
    FAT_TREE.with(|rig| {
        let (one, two) = rig.pair();
        let (from, to, leaf) = (own_lid(one), own_lid(two), lid(rig, "leaf1"));
        let ask = |what: &str, title: &str, count: usize, parts: &[&str]| {
            let records = query(one, &format!("saquery {what}"));
            assert_eq!(records.matches(title).count(), count, "saquery {what}: {records}");
            assert_has(&records, parts);
        };
        let path = [&*format!("dlid: {to} slid: {from}"), "pkey: 0xFFFF", "mtu: 0x85 rate: 0x8C"];
        ask(&format!("--src-to-dst {from}:{to}"), "PathRecord dump", 1, &path);
        ask("NR", "NodeRecord dump", 14, &["NodeDescription: leaf4", "node2 mlx4_0"]);
        ask(
            "LR",
            "LinkRecord dump",
            32,
            &[&format!("FromLID: {from} FromPort: 1 ToPort: 1 ToLID: {leaf}")],
        );
        ask(&format!("PIR {leaf}"), "PortInfoRecord dump", 5, &["LinkWidthActive: 4X"]);
        ask("SWIR", "SwitchInfoRecord dump", 6, &["LinearFDBTop: 0xE"]);
        ask("SMIR", "SMInfoRecord dump", 1, &["SMState: 3"]);
        ask("-s", "PortInfoRecord dump", 1, &[&format!("base_lid: {}", lid(rig, "spine1"))]);
        ask(&format!("LFTR {leaf}"), "LFT Record dump", 1, &[&format!("{from} 1")]);
        ask(&format!("MFTR {leaf}/0/0"), "MFT Record dump", 1, &["0xc000"]);
        ask(&format!("--smkey 1 PKTR {to}/1/0"), "PKeyTableRecord dump", 1, &["0xffff 0x0010"]);
        ask(&format!("GIR {to}/0"), "GUIDInfo Record dump", 1, &[&guid("node8")]);
        ask(&format!("SL2VL {leaf}/1/3"), "SL2VLTableRecord dump", 1, &["InPort: 1 OutPort: 3"]);
        ask(&format!("VLAR {to}/1/1"), "VLArbTableRecord dump", 1, &["Weight"]);
        ask("-c", "SA ClassPortInfo", 1, &["Class version: 2"]);
        let broadcast = ["MGID: ff12:401b:ffff::ffff:ffff", "qkey: 0xb1b", "mtu: 0x84"];
        ask("--smkey 1 MCMR --mlid 0xc000", "MCMember Record dump", 2, &broadcast);
    });
}

#[test]
fn perfquery_counts_the_real_traffic() {
    FAT_TREE.with(|rig| {
        let (one, leaf) = (&rig.nodes[0], lid(rig, "leaf4"));
        ping(one, "node2");
        let read = |options: &str, name: &str| -> u64 {
            let counters = query(one, &format!("perfquery {options} {leaf} 2"));
            counters
                .lines()
                .find_map(|line| line.strip_prefix(name))
                .unwrap()
                .trim()
                .parse()
                .unwrap()
        };
        one.sh(&format!(
            "perfquery -R {leaf} 2; perfquery -x -R {leaf} 2; ping -c 50 -A -s 1996 node2"
        ));
        // A guest says little unasked: a router solicitation or two.
        for options in ["", "-x"] {
            assert!((50..70).contains(&read(options, "PortXmitPkts:")));
            assert!((50 * 500..50 * 540).contains(&read(options, "PortRcvData:")));
        }
    });
}

#[test]
#[ignore = "slow; make test-full runs it"]
fn ibqueryerrors_finds_the_one_bad_port() {
    FAT_TREE.with(|rig| {
        let one = &rig.nodes[0];
        one.run(Command::new(["ibqueryerrors", "--clear-errors"]));
        assert_has(&one.sh("ibqueryerrors"), &["14 nodes checked, 0 bad", "32 ports checked"]);
        let fault = "counter-set leaf3 port=4 counter=SymbolErrorCounter value=65535";
        let spoil = |lab: &mut lab::Lab| lab.inject(fault.parse()?);
        rig.lab.call(spoil).unwrap().unwrap();
        let found = one.run(Command::new(["ibqueryerrors", "--clear-errors"]));
        let parts = ["\"leaf3\"", "port 4: [SymbolErrorCounter == 65535", "1 bad nodes"];
        assert_has(&found.stdout_text(), &parts);
        assert_has(&one.sh("ibqueryerrors"), &["0 bad nodes"]);
    });
}

#[test]
#[ignore = "slow; make test-full runs it"]
fn ibportstate_takes_a_link_down_and_brings_it_back_narrower() {
    FAT_TREE.with(|rig| {
        let (one, two) = rig.pair();
        let (leaf, to) = (lid(rig, "leaf1"), own_lid(two));
        let uplink = route(rig, "leaf1", to)[0];
        let set = |change: &str| one.sh(&format!("ibportstate -D 0,1 {uplink} {change}"));
        let wait_for = |pattern: &str| {
            one.sh(&format!("until iblinkinfo -D 0,1 | grep -q '{leaf} *{uplink}.. *. ==( *{pattern}'; do sleep 0.1; done"))
        };
        set("disable");
        wait_for("Down/ *Disabled");
        ping(one, "node2");
        assert_eq!(route(rig, "leaf1", to), [7 - uplink], "the other uplink");
        set("width 1");
        set("enable");
        wait_for("1X .* Active");
        set("width 3");
        set("reset");
        wait_for("4X .* Active");
        ping(one, "node2");
    });
}

#[test]
fn ibping_reaches_a_guest_and_a_light_node() {
    FAT_TREE.with(|rig| {
        let (one, two) = rig.pair();
        let ibping = |lid: u16| one.sh(&format!("ibping -f -c 3 {lid}"));
        assert_has(&ibping(lid(rig, "node5")), &["node5", "3 packets transmitted, 3 received"]);
        let _server = two.spawn(Command::new(["ibping", "-S"]));
        // It says nothing when it is ready.
        one.sh(&format!(
            "until ibping -f -c 1 {} | grep -q ' 1 received'; do :; done",
            own_lid(two)
        ));
        assert_has(&ibping(own_lid(two)), &["node2", "3 packets transmitted, 3 received"]);
    });
}
