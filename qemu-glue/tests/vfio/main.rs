//! The vfio-user server against the `vfio_user` crate's client, and against clients that misbehave.

mod bench;
#[path = "../common/mod.rs"]
mod common;
mod misbehaving;
mod raw;
mod well_behaved;
