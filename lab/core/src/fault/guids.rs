//! Nodes that a fault has given another's GUIDs.

use std::collections::BTreeMap;

use fabric_sim::{NodeId, PortId};
use ib_protocol::Guid;

use super::FaultId;
use super::plan::DARK;
use crate::{CardId, Lab};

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

impl Lab {
    fn addressed_ports(&self, node: NodeId) -> impl Iterator<Item = PortId> {
        let is_switch = self.topology().node(node).is_switch();
        self.ports_of(node).filter(move |port| !is_switch || port.port == 0)
    }

    fn guids_of(&self, node: NodeId) -> Guids {
        let ports = self.addressed_ports(node).filter_map(|port| Some(self.port(port)?.guid()));
        Guids { node: self.guid_of(node), ports: ports.collect() }
    }

    /// With `only`, that port alone takes the GUID of the twin's first port in use.
    pub(super) fn copy_guids(&mut self, id: FaultId, twin: NodeId, node: NodeId, only: Option<u8>) {
        let (own, mut copy) = (self.guids_of(node), self.guids_of(twin));
        if let Some(port) = only {
            let index = self.addressed_ports(node).position(|it| it.port == port).unwrap_or(0);
            copy = own.clone();
            copy.ports[index] =
                self.port(self.main_port(twin)).map_or(own.ports[index], |it| it.guid());
        }
        copy.ports.truncate(own.ports.len());
        copy.ports.extend(&own.ports[copy.ports.len()..]);
        let blank = Duplicate { own, copies: BTreeMap::new() };
        let duplicate = self.faults.duplicates.0.entry(node).or_insert(blank);
        duplicate.copies.insert(id, copy);
        let guids = duplicate.in_force().clone();
        self.relink_as(node, &guids);
    }

    pub(super) fn restore_guids(&mut self, id: FaultId) {
        let Some(node) = self.faults.entries.get(&id).and_then(|it| it.plan.nodes.first().copied())
        else {
            return;
        };
        let Some(duplicate) = self.faults.duplicates.0.get_mut(&node) else { return };
        if duplicate.copies.remove(&id).is_some() {
            let guids = duplicate.in_force().clone();
            if duplicate.copies.is_empty() {
                self.faults.duplicates.0.remove(&node);
            }
            self.relink_as(node, &guids);
        }
    }

    /// A card's GUIDs are in its flash, so they outlast a reset.
    pub(super) fn keep_duplicate_guids(&mut self, card: CardId) {
        let slot = &mut self.slots[card.index()];
        if let Some(guids) = self.faults.duplicates.0.get(&slot.node).map(Duplicate::in_force) {
            slot.card.change_agent(|agent| agent.replace_guids(guids.node, &guids.ports), self.now);
        }
    }

    /// An SM looks at a node again only when its links have been down.
    fn relink_as(&mut self, node: NodeId, guids: &Guids) {
        if self.guids_of(node) != *guids {
            let ports: Vec<_> = self.cabled_ports_of(node).collect();
            ports.iter().for_each(|&port| self.impose(port, DARK, 1));
            self.change_agent(node, |agent| agent.replace_guids(guids.node, &guids.ports));
            ports.iter().for_each(|&port| self.impose(port, DARK, -1));
        }
    }
}
