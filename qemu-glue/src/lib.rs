//! Front ends that attach cards to virtual machines, the guest kit, and guest launchers.

mod child;
pub mod codes;
pub mod guest;
pub mod kit;
mod memory;
mod served;
mod sockets;
pub mod vfio;
pub mod vhost;

#[doc(hidden)]
pub use child::end_with_this_thread;
pub use served::{ServedLab, Transport};
