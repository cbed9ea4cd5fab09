use std::collections::BTreeSet;

use fabric_sim::topology::NodeKind;
use fabric_sim::{NodeId, Topology};

use crate::graph;

fn make(description: &str) -> Topology {
    Topology::generate(description).unwrap()
}

fn neighbors(topology: &Topology, name: &str) -> BTreeSet<String> {
    let node = topology.find(name).unwrap();
    let cables = topology.cables().iter().map(|cable| cable.ends.map(|end| end.node));
    let others = cables.filter_map(|[a, b]| (a == node).then_some(b).or((b == node).then_some(a)));
    others.map(|other| topology.node(other).name.clone()).collect()
}

#[test]
fn each_shape_has_its_counts() {
    for (description, hosts, levels, links) in [
        ("pair", 2, &[][..], 1),
        ("pair,ports=2", 2, &[], 2),
        ("star:8", 8, &[1], 8),
        ("star:8,ports=2", 8, &[1], 16),
        ("star:70", 70, &[2, 1], 72),
        ("fat-tree:36,levels=2", 648, &[36, 18], 1296),
        ("fat-tree:8,levels=2,hosts=1", 8, &[8, 4], 40),
        ("fat-tree:36", 11_664, &[648, 648, 324], 3 * 11_664),
        ("fat-tree:54", 39_366, &[1458, 1458, 729], 3 * 39_366),
        ("fat-tree:4,levels=4", 32, &[16, 16, 16, 8], 4 * 32),
        ("fat-tree:36,levels=2,taper=2", 864, &[36, 12], 864 + 432),
        ("fat-tree:8,taper=3", 192, &[32, 16, 8], 192 + 64 + 64),
        ("fat-tree:8,levels=4,uplinks=3", 640, &[128, 96, 96, 48], 640 + 3 * 384),
        ("dragonfly+:5,ports=8", 80, &[20, 20], 80 + 80 + 40),
        ("dragonfly+:9,ports=8,leaves=2,hosts=3", 54, &[18, 18], 54 + 36 + 36),
        ("torus:4x4x4", 64, &[1, 6, 15, 20, 15, 6, 1], 64 + 192),
        ("torus:5x1,hosts=3", 15, &[1, 2, 2], 15 + 5),
        ("torus:2", 2, &[2], 2 + 2),
    ] {
        let topology = make(description);
        assert_eq!(topology.nodes_of(NodeKind::Ca).count(), hosts, "{description}");
        assert_eq!(topology.levels().switch_counts(), levels, "{description}");
        assert_eq!(topology.cables().len(), links, "{description}");
        assert_eq!(topology.levels().islands(), 1, "{description}");
        assert_eq!(topology.find("node1"), Some(NodeId(0)));
    }
}

#[test]
fn every_core_of_a_fat_tree_has_one_way_down_to_each_leaf() {
    let topology = make("fat-tree:6");
    for core in 1..=9 {
        let spines = neighbors(&topology, &format!("core{core}"));
        let below = spines.iter().flat_map(|spine| neighbors(&topology, spine));
        let leaves: Vec<_> = below.filter(|name| name.starts_with("leaf")).collect();
        assert_eq!((leaves.len(), BTreeSet::from_iter(&leaves).len()), (18, 18));
    }
}

#[test]
fn each_spine_of_a_small_dragonfly_reaches_every_other_group() {
    let topology = make("dragonfly+:5,ports=8");
    let around = neighbors(&topology, "spine-2-3");
    let groups = BTreeSet::from_iter(around.iter().map(|name| name.rsplit_once('-').unwrap().0));
    assert_eq!(Vec::from_iter(groups), ["leaf-2", "spine-1", "spine-3", "spine-4", "spine-5"]);
}

#[test]
fn a_rail_joins_the_same_ca_of_each_host() {
    let topology = make("rail:6,rails=2,ports=8");
    let around = ["node5 mlx5_1", "node6 mlx5_1", "spine1", "spine2"];
    assert_eq!(Vec::from_iter(neighbors(&topology, "leaf-2-2")), around);
    assert!(topology.is_one_machine(&topology.find_all("node5")));
    let largest = make("rail:256");
    assert_eq!((largest.levels().switch_counts(), largest.cables().len()), (vec![64, 32], 4096));
}

#[test]
fn a_torus_wraps_round() {
    let around = ["node4", "switch-0-0", "switch-0-2", "switch-1-3", "switch-2-3"];
    assert_eq!(Vec::from_iter(neighbors(&make("torus:3x4"), "switch-0-3")), around);
    assert!(!make("torus:3x4").levels().is_tree());
}

#[test]
fn width_and_speed_reach_every_cable() {
    let cables = graph(&make("fat-tree:4, speed=edr,width=12x"));
    assert_eq!(cables.iter().filter(|cable| cable.ends_with("at 12x EDR")).count(), 48);
}

#[test]
fn bad_descriptions_say_what_is_allowed() {
    for (description, message) in [
        ("ring:4", "the generators are star, pair, fat-tree, torus, dragonfly+, rail"),
        ("dragonfly+:6,ports=4", "the number of groups is from 2 to 5, not \"6\""),
        ("rail:257", "with 8 rails on 64 ports, the number of hosts is from 1 to 256, not \"257\""),
        ("star", "a star's number of hosts is from 1 to 65536, not \"\""),
        ("star:65536", "a topology has at most 65536 nodes"),
        ("pair:3", "a pair has no size"),
        ("fat-tree:35", "a fat tree's switches have an even number of ports"),
        ("fat-tree:254,levels=4", "a topology has at most 65536 nodes"),
        ("fat-tree:8,hosts=5", "hosts is from 1 to 4, not \"5\""),
        ("torus:8192x8192x8192x8192x8192x8192", "a topology has at most 8192 switches"),
        ("torus:4x0", "each side of a torus is from 1 to 8192, not \"0\""),
        ("pair,levels=2", "an option of pair is one of width, speed, ports, not \"levels\""),
        ("pair,width=3x", "width is one of 1x, 2x, 4x, 8x, 12x, not \"3x\""),
        ("pair,ports=1,ports=2", "ports is given twice"),
        ("pair,QDR", "\"QDR\" is not OPTION=VALUE"),
    ] {
        assert_eq!(Topology::generate(description).unwrap_err().to_string(), message);
    }
}
