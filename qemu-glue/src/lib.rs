//! Front ends that attach cards to virtual machines, the guest kit, and guest launchers.

mod child;
pub mod guest;
pub mod kit;

pub mod vfio;

#[doc(hidden)]
pub use child::end_with_this_thread;
pub use vfio::ServedLab;
