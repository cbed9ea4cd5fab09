//! An InfiniBand subnet: topologies, links, switches, a subnet manager and a subnet administrator.
//!
//! A [`Fabric`] does no I/O and reads no clock. Packets and the time go in; [`Output`]s and the
//! next deadline come out.

#![forbid(unsafe_code)]

mod fabric;
mod options;
mod partitions;
pub mod topology;

pub use fabric::{Fabric, FabricError, Output};
pub use options::{FabricOptions, Routing};
pub use partitions::Partitions;
pub use topology::{NodeId, PortId, Topology};
