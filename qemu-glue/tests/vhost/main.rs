//! The vhost-user back end against the `vhost` crate's front end, well-behaved and not.

mod client;
#[path = "../common/mod.rs"]
mod common;
mod misbehaving;
mod served;
mod stepped;
