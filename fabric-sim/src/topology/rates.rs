//! The widths and speeds of a topology's cables.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use ib_protocol::link::{Speed, Width};

use super::{Cable, Topology};

impl Cable {
    /// The width and speed, with the defaults for those not given.
    pub fn rate(&self) -> (Width, Speed) {
        (self.width.unwrap_or(Self::DEFAULT_WIDTH), self.speed.unwrap_or(Self::DEFAULT_SPEED))
    }
}

impl Topology {
    /// How many cables have each width and speed, the commonest first.
    pub fn rates(&self) -> Vec<((Width, Speed), usize)> {
        let mut counts = BTreeMap::new();
        self.cables.iter().for_each(|cable| *counts.entry(cable.rate()).or_default() += 1);
        let mut rates = Vec::from_iter(counts);
        rates.sort_by_key(|&(_, count)| Reverse(count));
        rates
    }
}
