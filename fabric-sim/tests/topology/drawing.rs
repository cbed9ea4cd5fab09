use fabric_sim::Topology;
use fabric_sim::topology::{Builder, Cable, Node, NodeKind};
use ib_protocol::Guid;

use crate::{PLAIN, clean};

/// Each box's corner and first line. The document must be well formed.
fn boxes(topology: &Topology) -> Vec<(f64, f64, String)> {
    let svg = topology.to_svg("<title> & \x1b");
    let document = roxmltree::Document::parse(&svg).unwrap();
    let known = ["svg", "title", "style", "rect", "text", "path", "g"];
    let mut elements = document.descendants().filter(|node| node.is_element());
    assert!(elements.all(|node| known.contains(&node.tag_name().name())));
    let groups = document.descendants().filter(|node| node.has_tag_name("g"));
    let boxes = groups.map(|group| {
        let corner = group.attribute("transform").unwrap().trim_matches(|c: char| !c.is_numeric());
        let (x, y) = corner.split_once(' ').unwrap();
        let label = group.children().find(|node| node.has_tag_name("text")).unwrap();
        (x.parse().unwrap(), y.parse().unwrap(), label.text().unwrap().to_owned())
    });
    let boxes: Vec<(f64, f64, _)> = boxes.collect();
    for (index, a) in boxes.iter().enumerate() {
        assert!(boxes[..index].iter().all(|b| a.0 != b.0 || (a.1 - b.1).abs() > 42.0), "{a:?}");
    }
    boxes
}

fn count(topology: &Topology, label: &str) -> usize {
    boxes(topology).iter().filter(|(.., text)| text == label).count()
}

#[test]
fn descriptions_stay_text() {
    let topology = clean(PLAIN.replace("gateway", "</text><script>\x07&lt;]]>"));
    for label in ["Büro <b>&", r#"alder "lid 9" 1xSDR"#, r"</text><script>\u{7}&lt;]]>"] {
        assert_eq!(count(&topology, label), 1, "{label}");
    }
}

#[test]
fn each_level_has_a_column() {
    let boxes = boxes(&Topology::generate("fat-tree:4").unwrap());
    let column = |name: &str| {
        let mut lefts: Vec<_> =
            boxes.iter().filter(|b| b.2.starts_with(name)).map(|b| b.0).collect();
        lefts.dedup();
        assert_eq!(lefts.len(), 1, "{name}");
        lefts[0]
    };
    assert!(["core", "spine", "leaf", "node"].map(column).is_sorted_by(|a, b| a < b));
    assert_eq!(boxes.len(), 20 + 16);
}

#[test]
fn hosts_and_then_switches_fold() {
    let make = |description| Topology::generate(description).unwrap();
    assert_eq!(count(&make("fat-tree:36,levels=2"), "18 CAs"), 36);
    let large = make("fat-tree:36");
    assert_eq!(
        ["324 CAs", "18 switches", "324 switches"].map(|text| count(&large, text)),
        [36, 72, 1]
    );
    assert_eq!(boxes(&make("torus:4x4x4")).len(), 64);
    assert!(boxes(&make("torus:20x20x20")).len() <= 31 * 48);
    assert_eq!(boxes(&make("pair")).len(), 2);
}

#[test]
fn levels_survive_empty_leaves_hosts_on_spines_and_aggregation_nodes() {
    let mut builder = Builder::default();
    let mut guids = (1..).map(Guid);
    let mut add = |builder: &mut Builder, kind, name: &str| {
        builder.add_node(Node::new(kind, guids.next().unwrap(), name, 8)).unwrap()
    };
    let spines = [0; 2].map(|_| add(&mut builder, NodeKind::Switch, "spine"));
    let leaves = [0; 3].map(|_| add(&mut builder, NodeKind::Switch, "leaf"));
    for (leaf, down) in leaves.into_iter().zip(1..) {
        for (spine, up) in spines.into_iter().zip(1..) {
            builder.add_cable(Cable::new(leaf.port(up), spine.port(down))).unwrap();
        }
    }
    let sharp = "Mellanox Technologies Aggregation Node";
    for (switch, hosts, name) in [
        (leaves[0], 4, "host"),
        (leaves[1], 1, "host"),
        (spines[0], 1, "admin"),
        (spines[1], 2, sharp),
    ] {
        for port in 5..5 + hosts {
            let host = add(&mut builder, NodeKind::Ca, name);
            builder.add_cable(Cable::new(host.port(1), switch.port(port))).unwrap();
        }
    }
    let levels = builder.topology().levels();
    assert_eq!((leaves.map(|id| levels.of(id)), spines.map(|id| levels.of(id))), ([1; 3], [2; 2]));
}
