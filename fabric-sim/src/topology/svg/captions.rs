//! The words in a picture. All of the user's text reaches the document through [`escaped`].

use ib_protocol::text::printable;

use super::fold::{Group, name_of, order_of};
use crate::topology::{Node, NodeId, NodeKind, Topology};

/// How many characters of the monospaced font fit each line of a box.
const LABEL_CHARS: usize = 38;
const DETAIL_CHARS: usize = 45;

/// The two lines in a box.
pub fn captions(topology: &Topology, group: &Group) -> [String; 2] {
    let with = match group.hidden.is_empty() {
        true => String::new(),
        false => format!(" + {}", census(topology, &group.hidden)),
    };
    let (label, detail) = if let [only] = group.members[..] {
        let node = topology.node(only);
        let ports = count(node.ports.into(), "port", "ports");
        let router = if node.kind == NodeKind::Router { ", router" } else { "" };
        (name_of(node).to_owned(), format!("{}, {ports}{router}{with}", node.guid))
    } else {
        (census(topology, &group.members) + &with, name_range(topology, &group.members))
    };
    [shorten(&label, LABEL_CHARS), shorten(&detail, DETAIL_CHARS)]
}

/// Such as "2 switches, 1 CA".
pub fn census(topology: &Topology, nodes: &[NodeId]) -> String {
    let kinds = [
        (NodeKind::Switch, "switch", "switches"),
        (NodeKind::Ca, "CA", "CAs"),
        (NodeKind::Router, "router", "routers"),
    ];
    let parts = kinds.into_iter().filter_map(|(kind, one, many)| {
        let number = nodes.iter().filter(|&&id| topology.node(id).kind == kind).count();
        (number > 0).then(|| count(number, one, many))
    });
    parts.collect::<Vec<_>>().join(", ")
}

/// Such as "node1 … node18". A description straight from the factory counts only if all are.
fn name_range(topology: &Topology, nodes: &[NodeId]) -> String {
    let mut nodes: Vec<_> = nodes.iter().map(|&id| topology.node(id)).collect();
    let is_named = |node: &&Node| !node.description.ends_with("Mellanox Technologies");
    if nodes.iter().any(is_named) {
        nodes.retain(is_named);
    }
    let names = nodes.into_iter().map(short_name_of);
    let ends = [names.clone().min_by_key(|n| order_of(n)), names.max_by_key(|n| order_of(n))];
    match ends.map(Option::unwrap_or_default) {
        [first, last] if first == last => first.to_owned(),
        ends => ends.map(|name| shorten(name, DETAIL_CHARS / 2 - 1)).join(" … "),
    }
}

pub fn count(number: usize, one: &str, many: &str) -> String {
    format!("{number} {}", if number == 1 { one } else { many })
}

/// The first word of an unmanaged switch's description is no host name.
fn short_name_of(node: &Node) -> &str {
    let has_host = !node.is_switch() || node.description.starts_with("MF0;");
    node.host_name().filter(|_| has_host).unwrap_or(name_of(node))
}

/// Cuts the middle out of a long text: names differ at their ends.
pub fn shorten(text: &str, limit: usize) -> String {
    let chars: Vec<char> = printable(text).chars().collect();
    if chars.len() <= limit {
        return chars.into_iter().collect();
    }
    let (head, tail) = (&chars[..(limit - 1) / 2], &chars[chars.len() - limit / 2..]);
    head.iter().chain(&['…']).chain(tail).collect()
}

/// Text that XML will not take for markup.
pub fn escaped(text: &str) -> String {
    maud::Render::render(&printable(text)).0
}
