use fabric_sim::topology::{Builder, Cable, Node, NodeKind};
use fabric_sim::{NodeId, Topology};
use ib_protocol::link::{Speed, Width};
use ib_protocol::{Guid, Lid};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use crate::{DATABASE, IBSIM, LINK_LINES, LINKS, LIST, PLAIN, PORTS, graph, read};

const SPLINTERS: &[&str] = &[
    "",
    "\"",
    "'",
    "#",
    "[",
    "]",
    "(",
    ")",
    "@",
    "\n",
    "0",
    "1",
    "2",
    "255",
    "é",
    "0x",
    "=",
    " - ",
    "99999999999999999999",
    "0xffffffffffffffff",
    "\nSwitch 2 \"edge\"\n",
    "\n[2] \"edge\"[2]\n",
    "\n@[3] \"x\"\n",
    "\n[4] \"@x\"\n",
    "\nmodule=\"m\"\n",
    "\ncaguid+1\n",
    " lid ",
    "4x",
    "??",
];

prop_compose! {
    fn damaged_file()(
        text in select(&[PLAIN, PORTS, IBSIM, LINKS, LINK_LINES, LIST, DATABASE]),
        edits in vec((any::<Index>(), 0..4_usize, select(SPLINTERS)), 1..4),
    ) -> Vec<u8> {
        let mut bytes = Vec::from(text);
        for (at, length, splinter) in edits {
            let start = at.index(bytes.len());
            bytes.splice(start..bytes.len().min(start + length), splinter.bytes());
        }
        bytes
    }
}

prop_compose! {
    fn any_topology()(
        nodes in vec((
            select(&[NodeKind::Ca, NodeKind::Switch, NodeKind::Router]),
            1..6_u8,
            "([ -~é中]|\"|#| lid 7 | w=1 |4xSDR){0,12}",
            any::<(bool, Option<u16>, u8)>(),
        ), 2..10),
        cables in vec((any::<[(Index, u8); 2]>(), select(Width::ALL), select(Speed::ALL)), 0..24),
    ) -> Topology {
        let mut builder = Builder::default();
        for ((kind, ports, description, (flag, device, _)), n) in nodes.iter().cloned().zip(1..) {
            let mut node = Node::new(kind, Guid(n << 60 | n << 8), format!("n{n}"), ports);
            node.description = description;
            node.enhanced_port0 = flag || !node.is_switch();
            node.system_guid = flag.then_some(Guid(n));
            node.device_id = device.map(|device| device | 1);
            node.vendor_id = device.map(|device| u32::from(device) + 1);
            builder.add_node(node).unwrap();
        }
        builder.add_cable(Cable::new(NodeId(0).port(1), NodeId(1).port(1))).unwrap();
        for (ends, width, speed) in cables {
            let [a, b] = ends.map(|(node, port)| {
                let index = node.index(nodes.len());
                NodeId(index.try_into().unwrap()).port(1 + port % nodes[index].1)
            });
            if a != b && builder.cable_at(a).or(builder.cable_at(b)).is_none() {
                let mut cable = Cable::new(a, b);
                (cable.width, cable.speed) = (Some(width), Some(speed));
                builder.add_cable(cable).unwrap();
            }
        }
        for ((kind, .., (_, _, lid)), id) in nodes.into_iter().zip(0..) {
            let port = NodeId(id).port((kind != NodeKind::Switch).into());
            let address = builder.address_mut(port).unwrap();
            (address.lid, address.lmc) = (Some(Lid(u16::from(lid) << 7 | 0x80)), lid % 8);
            address.guid = Some(Guid(u64::from(id) + 1));
        }
        builder.finish().unwrap()
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(4),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_file_gives_a_topology_or_a_message(bytes in prop_oneof![9 => damaged_file(), 1 => any::<Vec<u8>>()]) {
        match Topology::parse("f", &bytes) {
            Ok(parsed) => {
                prop_assert!(roxmltree::Document::parse(&parsed.topology.to_svg("f")).is_ok());
                let (again, _) = read(parsed.topology.to_ibnetdiscover());
                prop_assert_eq!(again.cables().len(), parsed.topology.cables().len());
            }
            Err(error) => prop_assert!(!error.to_string().contains(char::is_control)),
        }
    }

    #[test]
    fn what_is_written_reads_back(topology in any_topology()) {
        let text = topology.to_ibnetdiscover();
        let (again, _) = read(&text);
        prop_assert_eq!(graph(&again), graph(&topology));
        let facts = |topology: &Topology| Vec::from_iter(topology.nodes().iter().map(|node| {
            (node.guid, node.system_guid, node.ports, node.vendor_id, node.device_id, node.enhanced_port0)
        }));
        prop_assert_eq!(facts(&again), facts(&topology));
        prop_assert_eq!(again.to_ibnetdiscover(), text);
        prop_assert!(roxmltree::Document::parse(&topology.to_svg("f")).is_ok());
    }
}
