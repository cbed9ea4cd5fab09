use fabric_sim::Topology;
use ib_protocol::Guid;

use crate::{PLAIN, SITE, clean, edit, graph, read};

fn found(topology: &Topology, name: &str) -> Vec<String> {
    let labels = topology.labels(&[]);
    topology.find_all(name).into_iter().map(|node| labels[node.index()].clone()).collect()
}

#[test]
fn a_node_is_found_by_all_that_tools_call_it() {
    let site = clean(SITE);
    for name in [
        "ib5",
        "MF0;ib5:MQM8700/U1",
        "S-0002c90200aa0000",
        "0x2c90200aa0000",
        "0002c90200aa0000",
        "0002:c902:00aa:0000",
    ] {
        assert_eq!(found(&site, name), ["MF0;ib5:MQM8700/U1"], "{name}");
    }
    assert_eq!(found(&site, "0x2c90200aa0019"), ["gateway"]);
    assert_eq!(found(&site, "core"), ["MF0;core:MCS8500/L01/U1", "MF0;core:MCS8500/S01/U1"]);
    assert_eq!((site.find_all("alpha").len(), site.find("alpha")), (4, None));
    assert_eq!(["", "ib", "mlx5_0"].map(|name| site.find_all(name).len()), [0; 3]);
    assert_eq!(found(&Topology::generate("pair").unwrap(), "H-0002c90300000020"), ["node2"]);
}

#[test]
fn each_label_finds_its_own_node_alone() {
    let odd =
        SITE.replace("beta mlx5_0", "").replace("alpha mlx5_3", "a\x08b").replace("_2", "_1 ");
    for topology in [clean(SITE), clean(PLAIN), clean(odd)] {
        for ((id, _), label) in topology.iter().zip(topology.labels(&["gateway"])) {
            assert_eq!(topology.find(&label), Some(id), "{label}");
            assert_ne!(label, "gateway");
        }
    }
    let twins = found(&clean(SITE), "MT4123");
    assert_eq!(twins[1], "MT4123 ConnectX6   Mellanox Technologies (0x0002c90300ee0010)");
}

#[test]
fn only_a_host_or_a_chassis_is_one_machine() {
    let is_one = |text: &str, name| {
        let topology = clean(text);
        assert!(topology.find_all(name).len() > 1, "{name}");
        topology.is_one_machine(&topology.find_all(name))
    };
    assert!(is_one(SITE, "alpha") && is_one(SITE, "core"));
    assert!(!is_one(SITE, "MT4123"));
    assert!(!is_one(&SITE.replace("mlx5_1", "mlx5_0"), "alpha"));
    assert!(!is_one(&SITE.replace("MF0;core:", "Voltaire "), "Voltaire"));
}

#[test]
fn a_ca_inside_a_switch_is_no_hosts() {
    let plain = |text: &str| text.replace("Aggregation Node", "").replace("0xcf09", "0x101b");
    let with_no_system = |text: &str| text.replace("sysimgguid", "# ");
    let by_device = with_no_system(&SITE.replace("Aggregation Node", ""));
    let by_description = with_no_system(&SITE.replace("0xcf09", "0x101b"));
    for text in [plain(SITE), by_device, by_description] {
        let topology = clean(text);
        let first = topology.host_cas().next().map(|ca| &*topology.node(ca).description);
        assert_eq!((first, topology.host_cas().count()), (Some("alpha mlx5_0"), 7));
    }
}

#[test]
fn a_name_from_a_node_name_map_finds_its_ca_and_is_written_again() {
    let mapped = clean(edit(SITE, "MT4123 ConnectX6   Mellanox Technologies", "gamma HCA-1"));
    for topology in [clean(mapped.to_ibnetdiscover()), mapped] {
        assert_eq!(found(&topology, "gamma"), ["gamma HCA-1"]);
        assert_eq!(topology.node(topology.find("gamma").unwrap()).guid, Guid(0x2c90300ee0000));
    }
}

#[test]
fn a_router_that_grouping_left_out_is_made_from_its_cables() {
    let without = &SITE[..SITE.find("devid=0xc839").unwrap()];
    let (topology, notices) = read(format!("Chassis 1 (guid 0x2c90200aa0000)\n{without}"));
    assert_eq!(graph(&topology), graph(&clean(SITE)));
    assert!(notices[0].contains("left out the router \"gateway\""), "{notices:?}");
    assert!(Topology::parse("f", without.as_bytes()).unwrap_err().cause.contains("cut off"));
}

#[test]
fn an_unused_ports_guid_hides_no_real_one() {
    let topology = clean(
        "caguid=0x10\nCa 3 \"a\"\n[2](11) \"b\"[1]\ncaguid=0x20\nCa 1 \"b\"\n[1](13) \"a\"[2]\n",
    );
    assert_ne!(topology.nodes()[0].port_guid(1), Guid(0x11));
    assert_eq!(found(&topology, "0x13"), ["b"]);
}
