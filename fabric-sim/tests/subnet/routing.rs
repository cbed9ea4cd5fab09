use std::collections::{BTreeMap, BTreeSet};

use fabric_sim::topology::{Builder, Cable, Node, NodeKind};
use fabric_sim::{NodeId, PortId, Routing, codes};
use ib_protocol::{Guid, Lid};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::bench::{Bench, generate, row};
use crate::check::{Tables, check, has_credit_loop, recabled, routed};

/// The switch ports that a packet leaves through.
fn trace(bench: &Bench, from: PortId, lid: Lid) -> Vec<PortId> {
    let peer = |port: PortId| {
        let ends =
            bench.topology.cables().iter().find(|cable| cable.ends.contains(&port)).unwrap().ends;
        ends[usize::from(ends[0] == port)].node
    };
    let exit = |node| bench.fabric.routes(node, lid).first().map(|&port| node.port(port));
    std::iter::successors(exit(peer(from)), |&port| exit(peer(port))).collect()
}

fn all_routes(bench: &Bench) -> Vec<Vec<PortId>> {
    let pairs = bench.hosts.iter().flat_map(|&from| bench.hosts.iter().map(move |&to| (from, to)));
    pairs
        .filter(|(from, to)| from != to)
        .map(|(from, to)| trace(bench, from, bench.lid(to)))
        .collect()
}

#[test]
fn on_a_torus_min_hop_is_shortest_and_up_down_has_no_credit_loop() {
    let routes = |routing| {
        all_routes(&Bench::with(generate("torus:5x5"), |options| options.routing = routing))
    };
    let (min_hop, up_down) = (routes(Routing::MinHop), routes(Routing::UpDown));
    // In each ring of five, the distances from a switch add up to 6.
    assert_eq!(min_hop.iter().map(|route| route.len() - 1).sum::<usize>(), 25 * 2 * 5 * 6);
    assert!(has_credit_loop(&min_hop) && !has_credit_loop(&up_down));
}

#[test]
fn a_fat_tree_uses_every_link_and_only_shortest_paths() {
    for &routing in Routing::ALL {
        let bench = Bench::with(generate("fat-tree:6"), |options| options.routing = routing);
        let routes = all_routes(&bench);
        assert_eq!(routes.iter().map(Vec::len).sum::<usize>(), 54 * (2 + 6 * 3 + 45 * 5));
        assert_eq!(routes.iter().flatten().collect::<BTreeSet<_>>().len(), 45 * 6, "{routing:?}");
    }
}

#[test]
fn parallel_links_carry_equal_shares() {
    for routing in [Routing::MinHop, Routing::UpDown] {
        let bench = Bench::with(row(2, 12, 4), |options| options.routing = routing);
        let mut shares = BTreeMap::<_, usize>::new();
        let routes = all_routes(&bench);
        routes
            .iter()
            .filter(|route| route.len() == 2)
            .for_each(|route| *shares.entry(route[0]).or_default() += 1);
        assert_eq!(shares.into_values().collect::<Vec<_>>(), [12 * 3; 8]);
    }
}

#[test]
fn each_lid_of_a_port_takes_another_link() {
    let bench = Bench::with(row(2, 3, 4), |options| options.lmc = Some(2));
    bench.assert_up();
    let base = bench.lid(bench.hosts[3]).0;
    let links: BTreeSet<_> =
        (base..base + 4).map(|lid| trace(&bench, bench.hosts[0], Lid(lid))[0].port).collect();
    assert_eq!((base % 4, links), (0, (31..35).collect()));
}

#[test]
fn under_fat_tree_routing_no_two_flows_of_a_shift_share_a_link() {
    for (shape, lmc) in [("fat-tree:6", 0), ("fat-tree:8,levels=2", 1), ("fat-tree:4,levels=4", 0)]
    {
        let bench = Bench::with(generate(shape), |options| {
            (options.routing, options.lmc) = (Routing::FatTree, Some(lmc))
        });
        let (tables, hosts) = (Tables::of(&bench), &bench.hosts);
        for shift in 1..hosts.len() {
            let pairs = hosts.iter().zip(hosts.iter().cycle().skip(shift));
            let route = |(&from, &to)| tables.trace(from, to, bench.lid(to).0).unwrap();
            let links = Vec::from_iter(pairs.flat_map(route));
            assert_eq!(BTreeSet::from_iter(&links).len(), links.len(), "{shape}, shift {shift}");
        }
        let last = hosts[hosts.len() - 1];
        let ways = tables.lids[&last].iter().map(|&lid| tables.trace(hosts[0], last, lid));
        assert_eq!(BTreeSet::from_iter(ways).len(), 1 << lmc);
        assert_eq!(bench.diagnoses, []);
    }
}

#[test]
fn fat_tree_routing_shares_out_tapered_and_parallel_links_evenly() {
    // Three leaves of eight hosts, with two cables to each of two spines.
    let mut builder = Builder::default();
    let mut add = |kind, guid: u64| {
        builder.add_node(Node::new(kind, Guid(guid << 8), format!("n{guid}"), 12))
    };
    let switches = Vec::from_iter((1..=5).map(|guid| add(NodeKind::Switch, guid).unwrap()));
    let hosts = Vec::from_iter((6..30).map(|guid| add(NodeKind::Ca, guid).unwrap()));
    for ((&leaf, hosts), number) in switches[2..].iter().zip(hosts.chunks(8)).zip(0..) {
        let ups = (0..4).map(|up| switches[usize::from(up / 2)].port(1 + 2 * number + up % 2));
        for (end, port) in hosts.iter().map(|host| host.port(1)).chain(ups).zip(1..) {
            builder.add_cable(Cable::new(leaf.port(port), end)).unwrap();
        }
    }
    let report = check(&routed(builder.finish().unwrap(), Routing::FatTree));
    assert_eq!(Vec::from_iter(report.links.iter().map(|link| link.routes)), [8 * 16 / 4; 24]);
}

#[test]
fn fat_tree_routing_spreads_the_lids_that_a_lost_spine_leaves_over() {
    let tree = generate("fat-tree:12,levels=2");
    let spine = tree.find("spine1").unwrap();
    let is_kept = |cable: &Cable| cable.ends.iter().all(|end| end.node != spine);
    let damaged = recabled(&tree, |cable| Some(cable).filter(is_kept)).finish().unwrap();
    let bench = Bench::with(damaged, |options| {
        (options.routing, options.sm_at) = (Routing::FatTree, tree.find("leaf1"))
    });
    // Five links share 6 × 66 routes. Two LIDs on one would make 132.
    assert_eq!(check(&bench).max_routes_per_link, 84);
}

#[test]
fn fat_tree_routing_uses_each_spine_of_a_pod_that_a_core_has() {
    // Two pods of four leaves and four spines, and four cores with a cable to every spine.
    let mut builder = Builder::default();
    let mut add = |kind, guid: u64| {
        builder.add_node(Node::new(kind, Guid(guid << 8), format!("n{guid}"), 8)).unwrap()
    };
    let switches = Vec::from_iter((1..=20).map(|guid| add(NodeKind::Switch, guid)));
    let hosts = Vec::from_iter((21..53).map(|guid| add(NodeKind::Ca, guid)));
    for (at, way) in (0..8u8).flat_map(|at| (0..4u8).map(move |way| (at, way))) {
        let switch = |index: u8| switches[usize::from(index)];
        for (lower, upper) in [
            (hosts[usize::from(4 * at + way)].port(1), switch(at).port(1 + way)),
            (switch(at).port(5 + way), switch(8 + at / 4 * 4 + way).port(1 + at % 4)),
            (switch(8 + at).port(5 + way), switch(16 + way).port(1 + at)),
        ] {
            builder.add_cable(Cable::new(lower, upper)).unwrap();
        }
    }
    let report = check(&routed(builder.finish().unwrap(), Routing::FatTree));
    // An even share is 28 routes on a leaf's links.
    assert!(report.max_routes_per_link <= 36, "{}", report.max_routes_per_link);
}

/// Whether each switch's tables lead to each switch's own LID.
fn switches_reach_each_other(bench: &Bench) -> bool {
    let up = Vec::from_iter(bench.switches.iter().filter(|it| bench.lid(it.port(0)).is_unicast()));
    up.iter().all(|&&to| {
        let exit =
            |at: &NodeId| Some(at.port(bench.fabric.routes(*at, bench.lid(to.port(0))).pop()?));
        let next = |at: &NodeId| Some(bench.fabric.cabled_to(exit(at)?)?.node);
        up.iter().all(|&&from| std::iter::successors(Some(from), next).take(99).last() == Some(to))
    })
}

#[test]
fn a_damaged_tree_with_hosts_on_its_spines_has_no_credit_loop() {
    let (mut rng, mut fallbacks, mut trees) = (ChaCha8Rng::seed_from_u64(1), 0, 0);
    for shape in ["fat-tree:8,levels=2", "fat-tree:6"].repeat(20) {
        let (tree, mut free) = (generate(shape), Vec::new());
        let mut builder = recabled(&tree, |cable| {
            let is_lost = rng.random_ratio(1, 15);
            free.extend(is_lost.then_some(cable.ends[1]));
            (!is_lost).then_some(cable)
        });
        for (port, guid) in free.into_iter().filter(|_| rng.random_ratio(1, 3)).zip(1..) {
            let host = Node::new(NodeKind::Ca, Guid(guid << 8), format!("h{guid}"), 1);
            let host = builder.add_node(host).unwrap();
            builder.add_cable(Cable::new(port, host.port(1))).unwrap();
        }
        let bench = routed(builder.finish().unwrap(), Routing::FatTree);
        let report = check(&bench);
        assert!(report.credit_loops.is_empty() && switches_reach_each_other(&bench));
        assert!(report.unreachable_pairs == 0 || report.subnets > 1);
        let falls_back = bench.diagnoses.iter().any(|it| it.code == codes::ROUTING_FALLBACK);
        *if falls_back { &mut fallbacks } else { &mut trees } += 1;
    }
    assert!(trees >= 36, "{trees} trees, {fallbacks} fallbacks");
}

#[test]
fn fat_tree_routing_says_why_it_does_not_suit_a_mesh() {
    for (shape, cause) in [("torus:5x5", "switches of one level"), ("torus:8", "no switch above")] {
        // In the ring, every other switch has a host.
        let has_host = |cable: &Cable| {
            shape != "torus:8" || cable.ends[0].node.0.is_multiple_of(2) || cable.ends[1].port > 1
        };
        let topology = recabled(&generate(shape), |cable| Some(cable).filter(has_host));
        let bench = routed(topology.finish().unwrap(), Routing::FatTree);
        let [diagnosis] = &bench.diagnoses[..] else { panic!("{:?}", bench.diagnoses) };
        assert!(diagnosis.code == codes::ROUTING_FALLBACK && diagnosis.message.contains(cause));
        assert!(check(&bench).is_sound());
    }
}
