//! The vhost-user front end: one socket a card, for User-Mode Linux.
//!
//! PCI travels in Linux's virtio-pcidev protocol: queue 0 carries accesses to configuration space
//! and the BARs, and queue 1 interrupts. `vhost-user-backend` speaks to the socket on a thread of
//! its own, and only records the set-up. The thread that has the lab works the queues.

mod access;
mod descriptors;
mod device;
mod error;
mod handshake;
mod interrupts;
mod memory;
mod message;
mod ring;
mod server;
mod setup;
mod stepped;

use std::path::Path;

pub use server::VhostServer;
pub use stepped::Stepped;

/// The kernel's `CONFIG_UML_PCI_OVER_VIRTIO_DEVICE_ID`. Virtio has assigned no number.
pub const VIRTIO_DEVICE_ID: u32 = 1234;

/// The kernel arguments that let a read take a minute or more. The default fails on a busy host.
/// Each release knows the setting by one name, and ignores the other.
pub const PATIENCE_ARGUMENTS: &[&str] =
    &["virt_pci.max_delay_us=1000000000", "virtio_pcidev.max_delay_us=1000000000"];

/// The kernel argument that plugs the card at `socket` into User-Mode Linux.
pub fn device_argument(socket: &Path) -> String {
    format!("virtio_uml.device={}:{VIRTIO_DEVICE_ID}", socket.display())
}
