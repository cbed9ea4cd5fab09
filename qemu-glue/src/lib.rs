//! Front ends that attach cards to virtual machines, the guest kit, and guest launchers.

mod child;
pub mod guest;
pub mod kit;

pub mod vfio;

pub use vfio::ServedLab;
