//! What a lab is built from.

use device_model::Profile;
use fabric_sim::topology::{NodeKind, TopologyError};
use fabric_sim::{FabricError, FabricOptions, NodeId, Topology};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::de::{Error, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

use crate::LinkLayers;

/// The most cards that a stored lab has: four for each of the most hosts that `serve` takes.
const MAX_STORED_CARDS: usize = 16_384;

/// Why options do not make a lab.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum LabError {
    #[error("the topology has no CA left for the card {card}")]
    NoFreeCa { card: String },
    #[error("the topology has no CA left to lead outside")]
    NoCaForOutside,
    #[error("the card {card} is placed on a node that is not a CA")]
    NotACa { card: String },
    #[error("the cards {first} and {second} are placed on the same CA")]
    SameCa { first: String, second: String },
    #[error(transparent)]
    Topology(#[from] TopologyError),
    #[error(transparent)]
    Fabric(#[from] FabricError),
}

/// A card, and the CA of the topology that it becomes.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Placement {
    /// The card's name in diagnoses, such as `node1`.
    pub name: String,
    /// Its CA. `None` takes the first host's CA that no other card has.
    pub node: Option<NodeId>,
    /// Its model. `None` takes the lab's.
    pub profile: Option<Profile>,
    /// What its ports run. `None` takes the fabric's layer.
    #[serde(default)]
    pub link_layers: Option<LinkLayers>,
}

impl Placement {
    /// A card of the lab's model on the first free CA.
    pub fn named(name: impl Into<String>) -> Self {
        Self { name: name.into(), node: None, profile: None, link_layers: None }
    }
}

/// What a [`Lab`](crate::Lab) is built from.
///
/// Recordings store it. One that lacks a field gets it from [`Self::new`], so a new field's value
/// there must be what a lab did without it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default = "empty_lab", deny_unknown_fields)]
#[non_exhaustive]
pub struct LabOptions {
    /// The switches, CAs and cables.
    pub topology: Topology,
    /// The cards; a [`CardId`](crate::CardId) counts from 0 in this order.
    #[serde(deserialize_with = "bounded_cards")]
    pub cards: Vec<Placement>,
    /// The model of the cards.
    pub profile: Profile,
    /// The subnet manager and the like.
    pub fabric: FabricOptions,
    /// The source of every random choice.
    pub seed: u64,
    /// Whether the cards [check send buffers](device_model::Card::check_send_buffers).
    #[serde(default)]
    pub check_send_buffers: bool,
    /// How many Ethernet ports lead out of the lab. Each takes the place of a CA that no card has.
    pub outside: u8,
}

fn empty_lab() -> LabOptions {
    LabOptions::new(Topology::default(), 0)
}

/// A few bytes of a file make a card, which takes many more.
fn bounded_cards<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Placement>, D::Error> {
    struct Cards;
    impl<'de> Visitor<'de> for Cards {
        type Value = Vec<Placement>;

        fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            write!(f, "at most {MAX_STORED_CARDS} cards")
        }

        fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Self::Value, A::Error> {
            let cards = std::iter::from_fn(|| list.next_element().transpose());
            let cards: Vec<_> = cards.take(MAX_STORED_CARDS + 1).collect::<Result<_, _>>()?;
            match cards.len() {
                ..=MAX_STORED_CARDS => Ok(cards),
                more => Err(A::Error::invalid_length(more, &self)),
            }
        }
    }
    from.deserialize_seq(Cards)
}

impl LabOptions {
    /// `cards` ConnectX-3 cards named `node1` and up, on the first CAs of `topology`.
    pub fn new(topology: Topology, cards: usize) -> Self {
        Self {
            topology,
            cards: (1..=cards).map(|number| Placement::named(format!("node{number}"))).collect(),
            profile: Profile::default(),
            fabric: FabricOptions::default(),
            seed: 0,
            check_send_buffers: false,
            outside: 0,
        }
    }

    /// `cards` cards, each with its first port on a switch.
    pub fn star(cards: usize) -> Result<Self, LabError> {
        Ok(Self::new(Topology::star(cards, 1)?, cards))
    }

    /// Has the built-in SM allow for hosts whose drivers take real time, as those of guests do.
    pub fn expect_guests(&mut self) {
        self.fabric.activation_delay = std::time::Duration::from_millis(100);
    }

    /// The model of one of the cards.
    pub fn profile_of<'a>(&'a self, card: &'a Placement) -> &'a Profile {
        card.profile.as_ref().unwrap_or(&self.profile)
    }

    /// The CA of each card. One inside a switch, or with the built-in SM, takes no card unasked.
    pub(crate) fn place_cards(&self) -> Result<Vec<NodeId>, LabError> {
        let mut taken = FxHashMap::default();
        for Placement { name, node, .. } in &self.cards {
            let Some(node) = *node else { continue };
            if self.topology.nodes().get(node.index()).is_none_or(|at| at.kind != NodeKind::Ca) {
                return Err(LabError::NotACa { card: name.clone() });
            } else if let Some(first) = taken.insert(node, name) {
                return Err(LabError::SameCa { first: first.clone(), second: name.clone() });
            }
        }
        let is_free = |ca: &NodeId| !taken.contains_key(ca) && self.fabric.sm_at != Some(*ca);
        let mut free = self.topology.host_cas().filter(is_free);
        let place = |card: &Placement| {
            let node = card.node.or_else(|| free.next());
            node.ok_or_else(|| LabError::NoFreeCa { card: card.name.clone() })
        };
        self.cards.iter().map(place).collect()
    }

    /// The CAs that lead outside, with the cards at `places`.
    pub(crate) fn place_outside(&self, places: &[NodeId]) -> Result<Vec<NodeId>, LabError> {
        let taken = FxHashSet::from_iter(places.iter().chain(&self.fabric.sm_at));
        let free = Vec::from_iter(
            self.topology.host_cas().filter(|ca| !taken.contains(ca)).take(self.outside.into()),
        );
        (free.len() == usize::from(self.outside)).then_some(free).ok_or(LabError::NoCaForOutside)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn place(wishes: &[Option<u32>], sm_at: Option<u32>) -> Result<Vec<u32>, String> {
        let mut options = LabOptions::new(Topology::star(3, 1).unwrap(), wishes.len());
        options.fabric.sm_at = sm_at.map(NodeId);
        options.cards.iter_mut().zip(wishes).for_each(|(card, wish)| card.node = wish.map(NodeId));
        let nodes = options.place_cards().map_err(|error| error.to_string())?;
        Ok(nodes.iter().map(|node| node.0).collect())
    }

    #[test]
    fn cards_fill_the_cas_that_are_left() {
        assert_eq!(place(&[None, Some(0), None], None).unwrap(), [1, 0, 2]);
        assert_eq!(place(&[None, None], Some(1)).unwrap(), [0, 2]);
    }

    #[test]
    fn impossible_places_are_named() {
        let refusal = |wishes: &[_]| place(wishes, None).unwrap_err();
        assert!(refusal(&[None; 4]).ends_with("no CA left for the card node4"));
        assert!(refusal(&[Some(1), Some(1)]).contains("node1 and node2"));
        assert!(refusal(&[Some(3)]).ends_with("not a CA"));
        assert!(refusal(&[Some(99)]).ends_with("not a CA"));
    }
}
