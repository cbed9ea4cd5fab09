//! The vfio-user front end: one socket a card, for QEMU's `vfio-user-pci` device.
//!
//! The `vfio_user` crate's server is not used. It blocks on one client, allocates whatever size
//! that client names, panics on a malformed version message, and takes a system call or two for
//! each field group of each message.

mod arguments;
mod channel;
mod interrupts;
mod message;
mod server;
mod session;
mod sharing;

pub use arguments::{device_arguments, memory_arguments};
pub use server::VfioServer;
