//! The two targets that fuzz a card: from its driver's side, and from its cable.

pub(crate) mod driver;
mod grants;
mod hosts;
mod server;
pub(crate) mod wire;

pub(crate) use hosts::check_traffic;
