//! The servers that attach cards to virtual machines: vfio-user and vhost-user.

pub mod codes;
mod memory;
mod sockets;
pub mod vfio;
pub mod vhost;
