use std::collections::{BTreeMap, BTreeSet};

use fabric_sim::{PortId, Routing};
use ib_protocol::Lid;

use crate::bench::{Bench, generate, row};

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

/// Whether buffers can wait for each other in a ring.
fn has_credit_loop(routes: &[Vec<PortId>]) -> bool {
    let mut waits: BTreeSet<_> =
        routes.iter().flat_map(|route| route.array_windows::<2>()).collect();
    loop {
        let (waiting, before): (BTreeSet<_>, _) =
            (waits.iter().map(|[port, _]| port).collect(), waits.len());
        waits.retain(|[_, next]| waiting.contains(next));
        if waits.len() == before {
            return before != 0;
        }
    }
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
    for routing in [Routing::MinHop, Routing::UpDown] {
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
