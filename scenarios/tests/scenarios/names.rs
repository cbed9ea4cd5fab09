//! Every function takes every name of a node.

use scenarios::Run;

use crate::{assert_passes, run};

const SITE: &str = include_str!("../../../fabric-sim/tests/topology/fixtures/site.topo");

fn on_site(script: &str) -> Run {
    let partitions = "Default=0x7fff, ipoib : ALL=full; tenant=0x10 : 0x2c90300cc0000=full;";
    run(&format!("lab(#{{ topology_text: {SITE:?}, partitions_text: {partitions:?} }});\n{script}"))
}

#[test]
fn a_card_keeps_the_identity_of_a_ca_whose_port_has_the_nodes_guid() {
    assert_passes(&on_site(
        r#"let b = host(#{ at: "beta" });
        start();
        expect(b.port(), #{ guid: 0x2c90300cc0000, lid: 30, pkeys: [0xffff, 0x8010] });
        expect(b.mad(#{ attribute: "NodeInfo", lid: 30 }).fields,
            #{ node_guid: 0x2c90300cc0000, system_guid: 0x2c90300cc0000 });"#,
    ));
}

#[test]
fn a_card_passes_over_a_switchs_aggregation_node() {
    assert_passes(&on_site(
        r#"let a = host();
        start();
        expect(ctl("nodes", #{ node: a })[0].description, "alpha mlx5_0");"#,
    ));
}
