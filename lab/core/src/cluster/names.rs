//! Nodes and ports by the names that users know them by, whether or not a card stands there.

use std::collections::BTreeSet;

use fabric_sim::topology::{Node, OTHER, guid_named};
use fabric_sim::{NodeId, PortId, Topology};
use ib_protocol::agent::Port;
use ib_protocol::ethernet::{EthernetPort, Mac};
use ib_protocol::text::printable;
use ib_protocol::{Guid, Lid};
use rustc_hash::FxHashSet;

use crate::args::ControlError;
use crate::args::error::{refuse, shown};
use crate::{CardId, Cluster, LabOptions};

/// What events call the fabric as a whole.
pub(crate) const FABRIC: &str = "fabric";
/// How many of the nodes that a name fits are listed when it is refused.
const MAX_LISTED: usize = 12;

/// The nodes that `name` fits, which are at least one.
fn search(
    topology: &Topology,
    name: &str,
    labels: impl FnOnce() -> Vec<String>,
) -> Result<Vec<NodeId>, ControlError> {
    let nodes = topology.find_all(name);
    if nodes.is_empty() {
        let hosts = topology.nodes().iter().filter(|node| node.description != node.name);
        let mut known = labels();
        known.extend(
            BTreeSet::from_iter(hosts.filter_map(Node::host_name)).into_iter().map(printable),
        );
        return Err(ControlError::unknown("node", name, known));
    }
    Ok(nodes)
}

fn ambiguity(name: &str, nodes: &[NodeId], label: impl Fn(NodeId) -> String) -> ControlError {
    let listed: Vec<_> =
        nodes.iter().take(MAX_LISTED).map(|&node| format!("`{}`", label(node))).collect();
    let more = if nodes.len() > MAX_LISTED { ", …" } else { "" };
    let (name, count, listed) = (shown(name), nodes.len(), listed.join(", "));
    ControlError::new(format!("`{name}` fits {count} nodes; choose one of {listed}{more}"))
}

impl LabOptions {
    /// The one node of the topology that `name` fits, as a place for a card or for the SM.
    pub fn find_node(&self, name: &str) -> Result<NodeId, ControlError> {
        let is_card = |name: &&str| self.cards.iter().any(|card| card.name == *name);
        let renamed = name.strip_prefix(OTHER).filter(is_card);
        let name = renamed.filter(|_| self.topology.find_all(name).is_empty()).unwrap_or(name);
        match search(&self.topology, name, || self.topology.labels(&[]))?[..] {
            [node] => Ok(node),
            ref nodes => {
                let labels = self.topology.labels(&[]);
                Err(ambiguity(name, nodes, |node| labels[node.index()].clone()))
            }
        }
    }

    /// The topology as a lab with cards at `places` has it, and what output calls each node.
    /// A card's name means that card alone, so a node that had it gets another.
    pub(crate) fn name_nodes(
        &self,
        places: &[NodeId],
        outside: &[NodeId],
    ) -> (Topology, Vec<String>) {
        let mut topology = self.topology.clone();
        let names = Vec::from_iter((1..=outside.len()).map(|number| format!("outside{number}")));
        outside.iter().zip(&names).for_each(|(&node, name)| topology.rename(node, name));
        let has_card = FxHashSet::from_iter(places.iter().chain(outside));
        let others = self.topology.iter().map(|(id, _)| id).filter(|id| !has_card.contains(id));
        topology.give_up_names(
            others,
            &self
                .cards
                .iter()
                .map(|card| &*card.name)
                .chain(names.iter().map(String::as_str))
                .collect(),
        );
        let mut labels = topology.labels(&[FABRIC]);
        for (card, node) in self.cards.iter().zip(places) {
            labels[node.index()] = printable(&card.name);
        }
        outside.iter().zip(names).for_each(|(node, name)| labels[node.index()] = name);
        (topology, labels)
    }
}

impl Cluster {
    /// The nodes that a name fits, which are at least one: the node that output calls so, or else
    /// those that [`Topology::find_all`] finds.
    pub fn find_nodes(&self, name: &str) -> Result<Vec<NodeId>, ControlError> {
        let all = || self.topology().iter().map(|(node, _)| node);
        let mut cards = self.cards().map(|card| self.node(card));
        let is_called = |node: &NodeId| self.labels[node.index()] == name;
        if let Some(node) = cards.find(is_called).or_else(|| all().find(is_called)) {
            return Ok(vec![node]);
        }
        // A node may have a GUID by now that the topology does not know.
        if let Some(guid) = guid_named(name) {
            let mut nodes: Vec<_> = all().filter(|&node| self.guid_of(node) == guid).collect();
            if nodes.is_empty() {
                let ports = self.end_ports().filter(|(_, port)| port.guid() == guid);
                let is_used = |&at: &PortId| at.port == 0 || self.fabric().cabled_to(at).is_some();
                nodes.extend(ports.map(|(at, _)| at).filter(is_used).map(|at| at.node));
                nodes.dedup();
            }
            if !nodes.is_empty() {
                return Ok(nodes);
            }
        }
        search(self.topology(), name, || self.labels.clone())
    }

    /// The one node that a name fits. A name that fits several is refused with a list of them.
    pub fn find_node(&self, name: &str) -> Result<NodeId, ControlError> {
        self.only(name, &self.find_nodes(name)?)
    }

    /// The one card among the nodes that a name fits.
    pub fn find_card(&self, name: &str) -> Result<CardId, ControlError> {
        let cards = self.find_cards(name)?;
        self.only(name, &Vec::from_iter(cards.iter().map(|&card| self.node(card))))?;
        Ok(cards[0])
    }

    /// The cards among the nodes that a name fits, which are at least one.
    pub(crate) fn find_cards(&self, name: &str) -> Result<Vec<CardId>, ControlError> {
        let nodes = self.find_nodes(name)?;
        let cards: Vec<_> = nodes.iter().filter_map(|&node| self.card_at(node)).collect();
        match nodes[..] {
            _ if !cards.is_empty() => Ok(cards),
            [node] => refuse!("{} has no card", self.node_name(node)),
            _ => refuse!("{} has no card", shown(name)),
        }
    }

    /// The node that `name` was found to fit, unless there are several.
    pub(crate) fn only(&self, name: &str, nodes: &[NodeId]) -> Result<NodeId, ControlError> {
        match nodes {
            &[node] => Ok(node),
            _ => Err(ambiguity(name, nodes, |node| self.node_name(node))),
        }
    }

    /// What events and answers call a node: its card's name, or else its [label](Topology::labels).
    pub fn node_name(&self, node: NodeId) -> String {
        self.labels[node.index()].clone()
    }

    pub(crate) fn port_name(&self, port: PortId) -> String {
        format!("{} port {}", self.node_name(port.node), port.port)
    }

    /// A port's state, addresses and counters, whether or not a card stands there.
    pub fn port(&self, PortId { node, port }: PortId) -> Option<&Port> {
        match self.card_at(node) {
            Some(card) => self.card(card).port(port),
            None => {
                self.fabric().agent(node).filter(|at| at.has_port(port)).map(|at| at.port(port))
            }
        }
    }

    /// A switch's port 0 included.
    pub(crate) fn ports_of(&self, node: NodeId) -> impl Iterator<Item = PortId> {
        let ports = (0..=self.topology().node(node).ports).map(move |port| node.port(port));
        ports.filter(|&port| self.port(port).is_some())
    }

    pub(crate) fn cabled_ports_of(&self, node: NodeId) -> impl Iterator<Item = PortId> {
        self.ports_of(node).filter(|&port| self.fabric().cabled_to(port).is_some())
    }

    pub(crate) fn find_port(&self, node: NodeId, port: u8) -> Result<PortId, ControlError> {
        match self.ports_of(node).find(|known| known.port == port) {
            Some(port) => Ok(port),
            None => refuse!("{} has no port {port}", self.node_name(node)),
        }
    }

    /// The port that stands for a node: a switch's port 0, or else the first with a cable.
    pub(crate) fn main_port(&self, node: NodeId) -> PortId {
        match self.topology().node(node).is_switch() {
            true => node.port(0),
            false => self.cabled_ports_of(node).next().unwrap_or(node.port(1)),
        }
    }

    /// The ports that have a LID and a GUID of their own.
    pub(crate) fn end_ports(&self) -> impl Iterator<Item = (PortId, &Port)> {
        let ports = self.topology().iter().flat_map(|(id, node)| {
            (if node.is_switch() { 0..=0 } else { 1..=node.ports }).map(move |port| id.port(port))
        });
        ports.filter_map(|port| Some((port, self.port(port)?)))
    }

    pub(crate) fn guid_of(&self, node: NodeId) -> Guid {
        self.fabric.agent(node).map_or(self.topology().node(node).guid, |agent| agent.node_guid())
    }

    pub(crate) fn without_card(&self, node: NodeId) -> Result<NodeId, ControlError> {
        if self.card_at(node).is_some() {
            refuse!("{} has a card; choose a switch, or a CA with none", self.node_name(node));
        }
        Ok(node)
    }

    /// A node of the topology, with the GUIDs that it has now.
    pub(crate) fn model_of(&self, node: NodeId) -> Node {
        let mut model = self.topology().node(node).clone();
        if let Some(agent) = self.fabric.agent(node) {
            model.guid = agent.node_guid();
            for port in self.ports_of(node).map(|it| it.port).filter(|&it| agent.end_port(it) == it)
            {
                model.addresses.entry(port).or_default().guid = Some(agent.port(port).guid());
            }
        }
        model
    }

    /// The card's port that has a MAC, or else the host behind which the switches have seen it.
    pub(crate) fn owner_of_mac(&self, mac: Mac) -> Option<PortId> {
        self.ethernet_port(|port| port.mac == mac || port.owns(mac))
            .or_else(|| self.fabric.cabled_to(self.fabric.station(mac)?))
    }

    pub(crate) fn ethernet_port(&self, fits: impl Fn(&EthernetPort) -> bool) -> Option<PortId> {
        let mut ports = self.slots.iter().flat_map(|slot| [1, 2].map(|port| slot.node.port(port)));
        ports.find(|&port| self.port(port).and_then(Port::ethernet).is_some_and(&fits))
    }

    pub(crate) fn owner_of(&self, lid: Lid) -> Option<PortId> {
        let lid = Some(lid).filter(|lid| lid.is_unicast())?;
        self.end_ports().find(|(_, port)| port.owns(lid)).map(|(id, _)| id)
    }
}
