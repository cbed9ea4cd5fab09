//! Programs on the host, such as OpenSM and the diagnostics, attached through ibsim's client
//! library, `libumad2sim.so`.
//!
//! The library asks for a node on one datagram socket, and then moves MADs on a pair of its own.
//! This front end stands in for the kernel: it matches answers to requests, hands back those with
//! none, and does RMPP as far as one MAD goes.

mod client;
pub mod codes;
mod control;
mod launcher;
mod library;
mod place;
mod process;
mod rmpp;
mod server;
#[cfg(test)]
mod tests;
mod wire;

pub use launcher::{ToolNews, ToolSeat};
pub use library::ToolLibrary;
pub use server::ToolServer;
