//! What a check foretells of a failure is what happens.

use std::collections::BTreeSet;

use fabric_sim::check::{Check, CheckOptions, Report, Snapshot};
use fabric_sim::topology::{Builder, Cable, Node, NodeKind};
use fabric_sim::{PortId, Routing, Topology};
use ib_protocol::Guid;

use super::dumps::read;
use super::oracle::pairs_in;
use super::{Tables, check, judge, routed, snapshot};
use crate::bench::{Bench, generate};

fn without(snapshot: Snapshot, name: &str) -> Report {
    judge(snapshot, |options| options.without = vec![name.into()])
}

#[test]
fn the_built_in_sm_reroutes_as_foretold() {
    let cases = [("fat-tree:4", "spine3"), ("fat-tree:4", "leaf2:3"), ("fat-tree:4", "leaf5")];
    let others = [("fat-tree:4", "node3:1"), ("torus:3x4", "switch-1-1:2")];
    for (shape, name) in cases.into_iter().chain(others) {
        for &routing in Routing::ALL {
            let mut bench = routed(generate(shape), routing);
            let (foretold, before) = (without(snapshot(&bench), name), Tables::of(&bench).routes());
            assert_eq!(foretold.rerouting.as_deref(), Some(routing.name()));

            let (node, port) =
                name.split_once(':').map_or((name, None), |it| (it.0, it.1.parse().ok()));
            let (node, mut gone) = (bench.topology.find(node).unwrap(), Vec::<PortId>::new());
            for port in port.map_or(1..=4, |port| port..=port) {
                gone.extend(bench.fabric.unplug(node.port(port), bench.now).unwrap().ends);
            }
            bench.wait(30);
            let after = Tables::of(&bench);
            after.assert_agrees(&foretold);
            after.assert_agrees(&check(&bench));

            let (after, removal) = (after.routes(), foretold.without.unwrap());
            let changed = before.keys().filter(|&pair| before[pair] != after[pair]).cloned();
            let (cut, moved): (BTreeSet<_>, _) = changed.partition(|pair| after[pair] == [None]);
            let crosses = |route: &Vec<PortId>| route.iter().any(|port| gone.contains(port));
            let is_hit = |pair: &&(String, String)| {
                cut.contains(pair) || before[pair].iter().flatten().any(crosses)
            };
            assert_eq!(removal.hit_pairs, before.keys().filter(is_hit).count() as u64);
            assert_eq!((pairs_in(&removal.cut), pairs_in(&removal.moved)), (cut, moved));
        }
    }
}

#[test]
fn another_sms_tables_move_only_where_they_were_hit() {
    let tables = Tables::of(&routed(generate("fat-tree:8,levels=2"), Routing::FatTree));
    let dumped = || read(&tables.topology, &[&tables.dump()]).unwrap();
    let report = without(dumped(), "spine2");
    let removal = report.without.as_ref().unwrap();
    assert_eq!((report.rerouting.as_deref(), report.is_sound()), (Some("mend"), true));
    // A quarter of the pairs on different leaves, whose 28 routes on each link the rest share.
    assert_eq!((removal.hit_pairs, removal.moved_pairs, removal.cut_pairs), (224, 224, 0));
    assert_eq!(removal.max_routes_per_link_before, 28);
    assert!((38..=40).contains(&report.max_routes_per_link), "{}", report.max_routes_per_link);
    assert!(report.effective_bisection < removal.effective_bisection_before);

    let removal = without(dumped(), "leaf1").without.unwrap();
    assert_eq!((removal.moved_pairs, removal.cut_pairs), (0, 32 * 31 - 28 * 27));
}

#[test]
fn each_failure_is_tried_and_the_worst_comes_first() {
    let bench = Bench::new("fat-tree:4,levels=2");
    let failures = judge(snapshot(&bench), |it| it.each_failure = true).failures.unwrap();
    let kinds = failures.chunk_by(|a, b| (&a.kind, a.cut_pairs) == (&b.kind, b.cut_pairs));
    let kinds = Vec::from_iter(kinds.map(|run| (&*run[0].kind, run[0].cut_pairs, run.len())));
    assert_eq!(
        kinds,
        [("switch", 26, 4), ("host-cable", 14, 8), ("switch", 0, 2), ("cable", 0, 8)]
    );
    for failure in &failures {
        let alone = without(snapshot(&bench), &failure.name);
        assert_eq!(failure.max_routes_per_link, alone.max_routes_per_link);
        assert_eq!(failure.moved_pairs, alone.without.unwrap().moved_pairs);
    }

    // With one spine gone, the other is all that joins the leaves.
    let second = judge(snapshot(&bench), |options| {
        (options.each_failure, options.without) = (true, vec!["spine1".into()]);
        options.hosts = Some("node[1,3,5]".into());
    });
    let worst = &second.failures.unwrap()[0];
    assert_eq!((&*worst.name, worst.cut_pairs), ("spine2", 6));
}

/// Three leaves with two hosts each, and two spines with an aggregation node each.
fn tree_with_aggregation_nodes() -> Topology {
    let mut builder = Builder::default();
    let mut guids = (1..).map(|number| Guid(0x100 * number));
    let mut add = |kind, name: String, description: &str, ports| {
        let mut node = Node::new(kind, guids.next().unwrap(), name, ports);
        node.description += description;
        builder.add_node(node).unwrap()
    };
    let spines = [1, 2].map(|n| add(NodeKind::Switch, format!("spine{n}"), "", 4));
    let mut cables = Vec::new();
    for (spine, n) in spines.iter().zip(1..) {
        let inside = add(NodeKind::Ca, format!("an{n}"), " Aggregation Node", 1);
        cables.push(Cable::new(spine.port(4), inside.port(1)));
    }
    for n in 1..=3 {
        let leaf = add(NodeKind::Switch, format!("leaf{n}"), "", 4);
        for (spine, port) in spines.iter().zip(1..) {
            let host = add(NodeKind::Ca, format!("node{n}{port}"), "", 1);
            cables.push(Cable::new(leaf.port(port), host.port(1)));
            cables.push(Cable::new(leaf.port(port + 2), spine.port(n)));
        }
    }
    cables.into_iter().for_each(|cable| builder.add_cable(cable).unwrap());
    builder.finish().unwrap()
}

#[test]
fn a_spines_aggregation_node_goes_with_it() {
    let bench = routed(tree_with_aggregation_nodes(), Routing::FatTree);
    let report = without(snapshot(&bench), "spine1");
    assert_eq!((report.is_sound(), report.pairs), (true, 7 * 6));
    let failures = judge(snapshot(&bench), |it| it.each_failure = true).failures.unwrap();
    let spine = failures.iter().find(|it| it.name == "spine1").unwrap();
    assert_eq!((spine.cut_pairs, failures.len()), (0, 5 + 6 + 6));
}

#[test]
fn what_only_aggregation_nodes_suffer_is_told_apart() {
    let whole = Tables::of(&routed(tree_with_aggregation_nodes(), Routing::FatTree));
    let find = |name| whole.topology.find(name).unwrap();
    let judged = |entries: [(&'static str, &'static str, u8); 2]| {
        let mut tables = whole.clone();
        for (switch, to, port) in entries {
            tables.ports.insert((find(switch), whole.lids[&find(to).port(1)][0]), port);
        }
        let report = judge(read(&tables.topology, &[&tables.dump()]).unwrap(), |_| {});
        assert!(!report.is_sound());
        report.notes.join("\n")
    };
    let lost = judged([("spine1", "an2", 255), ("spine2", "an1", 255)]);
    assert!(lost.contains("each unreachable pair involves a CA inside"), "{lost}");
    assert_eq!(judged([("spine1", "an2", 255), ("leaf1", "node31", 255)]), "");
    // The two routes turn upwards at different leaves.
    let looped = judged([("spine1", "an2", 1), ("spine2", "an1", 2)]);
    assert!(looped.contains("each credit loop involves a CA inside"), "{looped}");
}

#[test]
fn names_that_fit_nothing_are_refused() {
    let bench = Bench::new("star:2");
    for (hosts, gone, cause) in [
        ("node3", "switch1", "no node \"node3\""),
        ("switch1", "switch1", "not a host"),
        ("# none", "switch1", "empty"),
        ("node1", "switch1:9", "no cable at port 9"),
        ("node1", "spine:1", "no node \"spine\""),
    ] {
        let mut options = CheckOptions::default();
        (options.hosts, options.without) = (Some(hosts.into()), vec![gone.into()]);
        let refusal = Check::new(snapshot(&bench), options).err().unwrap().to_string();
        assert!(refusal.contains(cause), "{refusal}");
    }
}
