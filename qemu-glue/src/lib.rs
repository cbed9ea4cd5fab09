//! Front ends that attach cards to virtual machines, the guest kit, and guest launchers.

mod child;
pub mod codes;
mod confinement;
pub mod guest;
pub mod kit;
mod memory;
mod served;
mod sockets;
pub mod vfio;
pub mod vhost;

#[doc(hidden)]
pub use child::end_with_this_thread;
#[doc(hidden)]
pub use confinement::Confinement;
pub use served::{ServedLab, Transport};
