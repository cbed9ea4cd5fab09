//! Which ports run Ethernet. Every switch can run both link layers, port by port.

use ib_protocol::link::LinkLayer;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::{FabricError, FabricOptions, NodeId, PortId, Topology};

/// For each node, the lowest switch that cables between switches join it to.
fn groups(topology: &Topology) -> Vec<NodeId> {
    let mut groups = Vec::from_iter(topology.iter().map(|(id, _)| id));
    let root = |groups: &mut [NodeId], mut id: NodeId| {
        while groups[id.index()] != id {
            groups[id.index()] = groups[groups[id.index()].index()];
            id = groups[id.index()];
        }
        id
    };
    for ends in topology.cables().iter().map(|cable| cable.ends.map(|end| end.node)) {
        if ends.iter().all(|&end| topology.node(end).is_switch()) {
            let [a, b] = ends.map(|end| root(&mut groups, end));
            groups[a.max(b).index()] = a.min(b);
        }
    }
    topology.iter().map(|(id, _)| root(&mut groups, id)).collect()
}

/// A port that has no layer of its own follows the other end of its cable. Failing that, it runs
/// what all such ports on the switches around it run, or else the fabric's layer.
pub(crate) fn ethernet_ports(
    topology: &Topology,
    options: &FabricOptions,
) -> Result<FxHashSet<PortId>, FabricError> {
    let usual = options.link_layer;
    let own = FxHashMap::from_iter(options.port_layers.iter().copied());
    if own.values().chain([&usual]).all(|&layer| layer == LinkLayer::InfiniBand) {
        return Ok(FxHashSet::default());
    }
    let is_switch = |end: &PortId| topology.node(end.node).is_switch();
    let ends = || topology.cables().iter().flat_map(|it| [it.ends, [it.ends[1], it.ends[0]]]);
    let hosts = || {
        ends()
            .filter(|[_, far]| is_switch(far))
            .filter_map(|[near, far]| Some((*own.get(&near)?, far.node)))
    };
    let (groups, mut shared) = (groups(topology), FxHashMap::default());
    for (layer, switch) in hosts() {
        let common = shared.entry(groups[switch.index()]).or_insert(layer);
        *common = if *common == layer { layer } else { usual };
    }
    let around = |node: NodeId| shared.get(&groups[node.index()]).copied().unwrap_or(usual);
    let mut others = FxHashMap::default();
    for (layer, switch) in hosts().filter(|&(layer, switch)| layer != around(switch)) {
        let first = *others.entry(groups[switch.index()]).or_insert(switch);
        if first != switch {
            let [a, b] = [first, switch].map(|id| format!("{:?}", topology.node(id).description));
            return Err(FabricError::LayersApart { layer, a, b });
        }
    }
    let peers = FxHashMap::from_iter(ends().map(|[near, far]| (near, far)));
    let layer_of = |port: PortId| {
        let peer = peers.get(&port);
        let given = own.get(&port).or_else(|| own.get(peer?)).copied();
        given.unwrap_or_else(|| around(peer.copied().filter(is_switch).unwrap_or(port).node))
    };
    let ports =
        topology.iter().flat_map(|(id, node)| (1..=node.ports).map(move |port| id.port(port)));
    Ok(ports.filter(|&port| layer_of(port) == LinkLayer::Ethernet).collect())
}
