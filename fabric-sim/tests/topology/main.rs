//! Topology files, generators and pictures.

mod drawing;
mod dumps;
mod formats;
mod generators;
mod name_maps;
mod names;
mod properties;
mod ratings;
mod refusals;
mod saved;
mod slurm;

use fabric_sim::Topology;

const PLAIN: &str = include_str!("fixtures/plain.topo");
const PORTS: &str = include_str!("fixtures/ports.txt");
const IBSIM: &str = include_str!("fixtures/ibsim.net");
const LINKS: &str = include_str!("fixtures/links.txt");
const LINK_LINES: &str = include_str!("fixtures/link-lines.txt");
const LIST: &str = include_str!("fixtures/subnet.lst");
const DATABASE: &str = include_str!("fixtures/fabric.db_csv");
const SITE: &str = include_str!("fixtures/site.topo");

/// The topology in a file, and its notices.
fn read(bytes: impl AsRef<[u8]>) -> (Topology, Vec<String>) {
    let parsed = Topology::parse("f", bytes.as_ref()).unwrap_or_else(|error| panic!("{error}"));
    (parsed.topology, parsed.notices.iter().map(ToString::to_string).collect())
}

/// The topology in a file that deserves no notice.
fn clean(bytes: impl AsRef<[u8]>) -> Topology {
    let (topology, notices) = read(bytes);
    assert_eq!(notices, [""; 0]);
    topology
}

/// Each cable with its ends' descriptions, ports, port GUIDs and LIDs, whatever the file's order.
fn graph(topology: &Topology) -> Vec<String> {
    let cables = topology.cables().iter().map(|cable| {
        let mut ends = cable.ends.map(|end| {
            let node = topology.node(end.node);
            let address = node.addresses.get(&if node.is_switch() { 0 } else { end.port });
            let lid = address.and_then(|address| address.lid).unwrap_or_default().0;
            let (kind, guid) = (node.kind, node.port_guid(end.port).0);
            format!("{kind} {}[{}] {guid:x} lid {lid}", node.description, end.port)
        });
        ends.sort();
        let (width, speed) = cable.rate();
        format!("{} = {} at {width} {speed}", ends[0], ends[1])
    });
    let mut cables: Vec<_> = cables.collect();
    cables.sort();
    cables
}

/// `text` with its first `old` made `new`.
fn edit(text: &str, old: &str, new: &str) -> String {
    assert!(text.contains(old), "{old:?}");
    text.replacen(old, new, 1)
}
