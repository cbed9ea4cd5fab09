//! Where in the fabric a program runs.

use std::ops::RangeInclusive;

use fabric_sim::topology::guid_named;
use ib_protocol::agent::Agent;
use lab::{Lab, NodeId, PortId};
use rustc_hash::FxHashSet;

/// libibumad rejects a whole card that shows a port with a higher number.
const LAST_PORT: u8 = 9;

/// A node, and those of its ports that a program sees.
pub struct Place {
    pub node: NodeId,
    pub ports: RangeInclusive<u8>,
}

/// The place for a node's name, or for a port's GUID, which hides the other ports. With neither, it
/// is the first cabled CA of a host that has no card and not the built-in SM, or else the first switch.
pub fn find(lab: &Lab, wish: &str) -> Result<Place, String> {
    let node = match wish {
        "" => default_node(lab)?,
        _ => lab.find_node(wish).map_err(|error| error.to_string())?,
    };
    let PortId { port: usual, .. } = lab.fabric().management_port(node).map_err(|error| {
        format!("{error}; a program on the host needs a switch or a CA with no card")
    })?;
    let (count, guid) = (lab.topology().node(node).ports, guid_named(wish));
    let is_named = |&port: &u8| lab.port(node.port(port)).is_some_and(|it| Some(it.guid()) == guid);
    let ports = match (1..=count).find(is_named) {
        _ if usual == 0 => 0..=0,
        Some(port) => port..=port,
        None if count > LAST_PORT => usual..=usual,
        None => 1..=count,
    };
    Ok(Place { node, ports })
}

fn default_node(lab: &Lab) -> Result<NodeId, &'static str> {
    let (topology, fabric) = (lab.topology(), lab.fabric());
    let ports = topology.iter().filter_map(|(node, _)| fabric.management_port(node).ok());
    let hosts = FxHashSet::from_iter(topology.host_cas());
    let rank = |port: &PortId| {
        let is_down = |agent: &Agent| port.port != 0 && agent.port(port.port).link().is_none();
        let is_down = fabric.agent(port.node).is_none_or(is_down);
        (is_down, fabric.sm_port() == Some(*port), port.port == 0, !hosts.contains(&port.node))
    };
    let best = ports.min_by_key(rank).map(|port| port.node);
    best.ok_or("every node has a card, and a program on the host needs a switch or a CA with none")
}
