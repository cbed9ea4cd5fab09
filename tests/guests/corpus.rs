//! Guests on other people's topologies, from the folder that `HCASIM_CORPUS` names.

use std::path::PathBuf;

use fabric_sim::{NodeId, Topology};
use lab::LabOptions;

use crate::harness::{Setup, assert_has, with_own};
use crate::subnet::graph;
use crate::traffic;

fn load(name: &str) -> Topology {
    let folder = PathBuf::from(std::env::var_os("HCASIM_CORPUS").expect("HCASIM_CORPUS is set"));
    let bytes = std::fs::read(folder.join("topologies").join(name)).unwrap();
    Topology::parse(name, &bytes).unwrap().topology
}

/// Two CAs whose first ports hang on different switches.
fn on_different_leaves(topology: &Topology) -> [NodeId; 2] {
    let both_ways = |[a, b]: [fabric_sim::PortId; 2]| [(a, b), (b, a)];
    let mut hung = topology.cables().iter().flat_map(|cable| both_ways(cable.ends));
    let is_host =
        |port: fabric_sim::PortId| port.port == 1 && !topology.node(port.node).is_switch();
    let (first, leaf) = hung.find(|&(end, _)| is_host(end)).unwrap();
    let (second, _) = hung.find(|&(end, peer)| is_host(end) && peer.node != leaf.node).unwrap();
    [first.node, second.node]
}

#[test]
#[ignore = "make test-full runs it, given HCASIM_CORPUS"]
fn opensm_in_a_guest_brings_a_real_cluster_up() {
    let topology = load("kalcher-qdr-fdr10.topo");
    assert_eq!(topology.nodes().len(), 152);
    let mut lab = LabOptions::new(topology.clone(), 2);
    lab.fabric.sm = false;
    for (card, node) in lab.cards.iter_mut().zip(on_different_leaves(&topology)) {
        card.node = Some(node);
    }
    with_own(Setup { lab, ..Setup::default() }, |rig| {
        let one = &rig.nodes[0];
        for node in &rig.nodes {
            node.sh("until ibstat mlx4_0 1 | grep -q LinkUp; do sleep 0.2; done");
            assert_has(&node.sh("ibstat mlx4_0 1"), &["State: Initializing"]);
        }
        one.sh("opensm --daemon --log_file /tmp/opensm.log -d 2");
        rig.wait_for_ports();
        one.sh("until grep -q 'SUBNET UP' /tmp/opensm.log; do sleep 0.2; done");
        assert_eq!(one.sh("grep ERR /tmp/opensm.log || true"), "");
        let state =
            |lab: &mut lab::Lab| (lab.fabric().active_ports(), lab.fabric().unreachable_pairs());
        assert_eq!(rig.lab.call(state).unwrap(), (2 * topology.cables().len(), 0));

        let found = Topology::parse("found", one.sh("ibnetdiscover").as_bytes()).unwrap();
        assert_eq!(graph(&found.topology), graph(&topology));
        traffic::check_all(rig);
    });
}
