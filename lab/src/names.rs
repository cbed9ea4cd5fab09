//! Nodes and ports by the names that users know them by, whether or not a card stands there.

use fabric_sim::{NodeId, PortId};
use ib_protocol::agent::Port;
use ib_protocol::text::printable;
use ib_protocol::{Guid, Lid};

use crate::control::ControlError;
use crate::control::error::refuse;
use crate::{CardId, Lab};

impl Lab {
    /// The node that has this card's name, or else this name, GUID or description in the topology.
    pub fn find_node(&self, name: &str) -> Result<NodeId, ControlError> {
        let card = self.cards().find(|&card| self.name(card) == name);
        let guid = name.strip_prefix("0x").and_then(|digits| u64::from_str_radix(digits, 16).ok());
        // `set-guid` may have given a node a GUID that the topology does not know.
        let by_guid = || {
            let guid = Guid(guid?);
            self.topology().iter().map(|(node, _)| node).find(|&node| self.guid_of(node) == guid)
        };
        let found = card.map(|card| self.node(card)).or_else(by_guid);
        let found = found.or_else(|| self.topology().find(name));
        found.ok_or_else(|| {
            let names = self.topology().iter().map(|(node, _)| self.node_name(node));
            ControlError::unknown("node", name, names)
        })
    }

    /// The card at the node that [`Self::find_node`] finds.
    pub(crate) fn find_card(&self, name: &str) -> Result<CardId, ControlError> {
        let node = self.find_node(name)?;
        match self.card_at(node) {
            Some(card) => Ok(card),
            None => refuse!("{} has no card", self.node_name(node)),
        }
    }

    /// What events and answers call a node: its card's name, or else its name in the topology.
    pub(crate) fn node_name(&self, node: NodeId) -> String {
        let card = self.card_at(node).map(|card| self.name(card));
        printable(card.unwrap_or(&self.topology().node(node).name))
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

    pub(crate) fn owner_of(&self, lid: Lid) -> Option<PortId> {
        let lid = Some(lid).filter(|lid| lid.is_unicast())?;
        self.end_ports().find(|(_, port)| port.owns(lid)).map(|(id, _)| id)
    }
}
