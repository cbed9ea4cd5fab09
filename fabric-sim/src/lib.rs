//! A network of InfiniBand and Ethernet: topologies, links, switches, a subnet manager and a subnet
//! administrator.
//!
//! A [`Fabric`] does no I/O and reads no clock. Packets and the time go in; [`Output`]s and the
//! next deadline come out.

#![forbid(unsafe_code)]

pub mod check;
pub mod codes;
mod fabric;
pub mod hostlist;
mod mgid;
mod network;
mod options;
mod partitions;
mod routing;
mod sa;
mod sm;
mod subnet;
mod timing;
pub mod topology;

pub use fabric::{Fabric, FabricError, InquiryStep};
pub use network::{Flow, FlowId, FlowStatus, Output, QueueDepth, Sample, Vlans, intercept};
pub use options::{Arbitration, FabricOptions, Routing};
pub use partitions::{PartitionError, Partitions};
pub use timing::{Ecn, HostTiming, Links, Timing};
pub use topology::{NodeId, PortId, Topology};
