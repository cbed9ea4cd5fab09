//! What a subnet is made of: nodes and the cables between them.

mod builder;
mod model;
mod star;

pub use builder::{Builder, TopologyError};
pub use model::{Cable, Node, NodeId, NodeKind, PortAddress, PortId, Topology};
