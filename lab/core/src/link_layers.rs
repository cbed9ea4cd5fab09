//! What the ports of a card run, as the command line and scripts give it.

use std::str::FromStr;

use ib_protocol::link::LinkLayer;
use serde::{Deserialize, Serialize};

use crate::args::error::refuse;
use crate::args::{Argument, ControlError, FromArgument, choose};
use crate::{LabOptions, Placement};

/// The link layers of ports 1 and 2: `ethernet` for both, or `infiniband,ethernet`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LinkLayers(pub [LinkLayer; 2]);

impl FromStr for LinkLayers {
    type Err = ControlError;

    fn from_str(text: &str) -> Result<Self, ControlError> {
        let layer = |word: &str| {
            choose("link layer", word.trim(), LinkLayer::ALL.iter().map(|&it| (it.name(), it)))
        };
        match Vec::from_iter(text.splitn(3, ','))[..] {
            [both] => Ok(Self([layer(both)?; 2])),
            [first, second] => Ok(Self([layer(first)?, layer(second)?])),
            _ => refuse!("a card has two ports at most, and each has one link layer"),
        }
    }
}

impl FromArgument for LinkLayers {
    fn read(argument: Argument<'_>) -> Result<Self, ControlError> {
        match argument.value.is_array() {
            true => argument.get::<Vec<String>>()?.join(",").parse(),
            false => argument.get::<String>()?.parse(),
        }
    }
}

impl LabOptions {
    /// Gives the fabric the first of these layers, and both to each card that has none of its own.
    /// Add the cards first.
    pub fn set_link_layers(&mut self, layers: LinkLayers) {
        self.fabric.link_layer = layers.0[0];
        if layers.0[0] != layers.0[1] {
            self.cards.iter_mut().for_each(|card| _ = card.link_layers.get_or_insert(layers));
        }
    }

    /// What the ports of one of the cards run.
    pub fn link_layers_of(&self, card: &Placement) -> [LinkLayer; 2] {
        card.link_layers.map_or([self.fabric.link_layer; 2], |layers| layers.0)
    }
}
