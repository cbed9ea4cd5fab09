//! Which cards are in guests whose machines the lab's owner runs.

use fabric_sim::NodeId;

use crate::Cluster;
use crate::args::ControlError;
use crate::args::error::refuse;

/// A guest that the lab's owner can stop and start, counted from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GuestId(pub u32);

impl Cluster {
    /// The one guest that has the cards which a name fits.
    pub fn find_guest(&self, name: &str) -> Result<GuestId, ControlError> {
        let nodes = Vec::from_iter(self.find_cards(name)?.into_iter().map(|card| self.node(card)));
        let guest = self.guest_at(nodes[0])?;
        if nodes.iter().any(|&node| self.guest_at(node) != Ok(guest)) {
            self.only(name, &nodes)?;
        }
        Ok(guest)
    }

    pub(crate) fn guest_at(&self, node: NodeId) -> Result<GuestId, ControlError> {
        match self.card_at(node).and_then(|card| self.slots[card.index()].guest) {
            Some(guest) => Ok(guest),
            None => refuse!("{} is not a Linux guest that hcasim has booted", self.node_name(node)),
        }
    }

    pub(crate) fn nodes_in(&self, guest: GuestId) -> Vec<NodeId> {
        self.slots.iter().filter(|slot| slot.guest == Some(guest)).map(|slot| slot.node).collect()
    }
}
