//! Nodes that a fault has given another's GUIDs.

use std::collections::BTreeMap;

use fabric_sim::{NodeId, PortId};
use ib_protocol::Guid;

use super::FaultId;
use super::plan::DARK;
use super::subnet::Subnet;
use crate::{CardId, Cluster};

#[derive(Clone, PartialEq)]
struct Guids {
    node: Guid,
    /// Of the ports that have a LID, in order.
    ports: Vec<Guid>,
}

struct Duplicate {
    own: Guids,
    /// The newest counts.
    copies: BTreeMap<FaultId, Guids>,
}

#[derive(Default)]
pub(super) struct Duplicates(BTreeMap<NodeId, Duplicate>);

impl Duplicate {
    fn in_force(&self) -> &Guids {
        self.copies.values().next_back().unwrap_or(&self.own)
    }
}

fn addressed_ports(cluster: &Cluster, node: NodeId) -> impl Iterator<Item = PortId> {
    let is_switch = cluster.topology().node(node).is_switch();
    cluster.ports_of(node).filter(move |port| !is_switch || port.port == 0)
}

impl Guids {
    fn of(cluster: &Cluster, node: NodeId) -> Self {
        let ports = addressed_ports(cluster, node).filter_map(|at| Some(cluster.port(at)?.guid()));
        Self { node: cluster.guid_of(node), ports: ports.collect() }
    }

    /// An SM looks at a node again only when its links have been down.
    fn give_to(&self, node: NodeId, subnet: &mut Subnet, cluster: &mut Cluster) {
        if Self::of(cluster, node) != *self {
            let ports: Vec<_> = cluster.cabled_ports_of(node).collect();
            ports.iter().for_each(|&port| subnet.impose(cluster, port, DARK, 1));
            cluster.change_agent(node, |agent| agent.replace_guids(self.node, &self.ports));
            ports.iter().for_each(|&port| subnet.impose(cluster, port, DARK, -1));
        }
    }
}

impl Duplicates {
    /// With `only`, that port alone takes the GUID of the twin's first port in use.
    pub fn copy(
        &mut self,
        subnet: &mut Subnet,
        cluster: &mut Cluster,
        id: FaultId,
        (twin, node, only): (NodeId, NodeId, Option<u8>),
    ) {
        let (own, mut copy) = (Guids::of(cluster, node), Guids::of(cluster, twin));
        if let Some(port) = only {
            let index = addressed_ports(cluster, node).position(|it| it.port == port).unwrap_or(0);
            copy = own.clone();
            copy.ports[index] =
                cluster.port(cluster.main_port(twin)).map_or(own.ports[index], |it| it.guid());
        }
        copy.ports.truncate(own.ports.len());
        copy.ports.extend(&own.ports[copy.ports.len()..]);
        let duplicate = self.0.entry(node).or_insert(Duplicate { own, copies: BTreeMap::new() });
        duplicate.copies.insert(id, copy);
        duplicate.in_force().give_to(node, subnet, cluster);
    }

    pub fn restore(
        &mut self,
        subnet: &mut Subnet,
        cluster: &mut Cluster,
        id: FaultId,
        node: NodeId,
    ) {
        let Some(duplicate) = self.0.get_mut(&node) else { return };
        if duplicate.copies.remove(&id).is_some() {
            duplicate.in_force().give_to(node, subnet, cluster);
            if duplicate.copies.is_empty() {
                self.0.remove(&node);
            }
        }
    }

    /// A card's GUIDs are in its flash, so they outlast a reset.
    pub fn keep(&self, cluster: &mut Cluster, card: CardId) {
        let node = cluster.node(card);
        if let Some(guids) = self.0.get(&node).map(Duplicate::in_force) {
            cluster.change_agent(node, |agent| agent.replace_guids(guids.node, &guids.ports));
        }
    }
}
