//! What a subnet is made of: nodes and the cables between them.

mod builder;
mod functions;
mod generate;
mod levels;
mod model;
mod names;
mod parse;
mod rates;
mod ratings;
mod shapes;
mod slurm;
mod stored;
mod svg;
mod write;

pub use builder::{Builder, TopologyError};
pub use generate::GenerateError;
pub use levels::Levels;
pub use model::{Cable, Node, NodeId, NodeKind, PortAddress, PortId, Topology};
pub use names::{OTHER, guid_named};
pub use parse::{Notice, ParseError, Parsed};
pub(crate) use ratings::Rating;
pub(crate) use svg::CableLoad;
