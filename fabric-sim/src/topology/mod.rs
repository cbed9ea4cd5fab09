//! What a subnet is made of: nodes and the cables between them.

mod builder;
mod generate;
mod levels;
mod model;
mod parse;
mod rates;
mod shapes;
mod svg;
mod write;

pub use builder::{Builder, TopologyError};
pub use generate::GenerateError;
pub use levels::Levels;
pub use model::{Cable, Node, NodeId, NodeKind, PortAddress, PortId, Topology};
pub use parse::{Notice, ParseError, Parsed};
