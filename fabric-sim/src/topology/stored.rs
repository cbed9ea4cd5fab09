//! A topology as a recording stores it. What is read is checked as any other is.

use serde::Deserialize;

use super::{Builder, Cable, Node, Topology};

const MAX_LMC: u8 = 7;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Unchecked {
    nodes: Vec<Node>,
    cables: Vec<Cable>,
}

impl TryFrom<Unchecked> for Topology {
    type Error = Box<dyn std::error::Error>;

    fn try_from(Unchecked { nodes, cables }: Unchecked) -> Result<Self, Self::Error> {
        let mut builder = Builder::default();
        for node in nodes {
            if node.addresses.values().any(|address| address.lmc > MAX_LMC) {
                return Err(format!("an LMC is from 0 to {MAX_LMC}").into());
            }
            builder.add_node(node)?;
        }
        cables.into_iter().try_for_each(|cable| builder.add_cable(cable))?;
        Ok(builder.finish()?)
    }
}
