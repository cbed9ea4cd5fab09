//! What cards and switches share: InfiniBand packets, Ethernet frames, MADs, CRCs and the port agents.
//!
//! "IBA" in these pages is the InfiniBand Architecture Specification, volume 1.

#![forbid(unsafe_code)]

pub mod agent;
mod deadlines;
pub mod diagnosis;
pub mod ethernet;
pub mod layout;
pub mod link;
pub mod mad;
pub mod packet;
pub mod text;
mod time;
mod types;

pub use deadlines::Deadlines;
pub use diagnosis::{Diagnosis, Severity};
pub use packet::Packet;
pub use time::Time;
pub use types::{Gid, Guid, Lid, Mtu, PKey, Psn, Qpn};
