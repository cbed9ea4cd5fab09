//! Front ends that attach cards to virtual machines, the guest kit, and guest launchers.

mod child;
mod confinement;
pub mod guest;
mod joining;
pub mod kit;
mod served;

pub use child::end_with_this_thread;
pub use confinement::Confinement;
pub use joining::GuestServer;
pub use served::{ServedLab, Transport, serve_cards};
pub use servers::{codes, vfio, vhost};
