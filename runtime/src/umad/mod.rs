//! Programs on the host, such as OpenSM and the diagnostics, at a node of the fabric.
//!
//! This front end is their kernel: it gives them umad and issm devices and sysfs, and does agents,
//! time-outs, retries and RMPP. They reach it through the client library in `preload/`, and run
//! under the keeper in `keeper/`.

mod abi;
mod agent;
mod channel;
pub mod codes;
mod device;
mod launcher;
mod opening;
mod place;
mod process;
mod program;
#[allow(missing_docs)]
pub mod protocol;
mod rmpp;
mod server;
mod sysfs;
#[cfg(test)]
mod tests;

pub use launcher::ToolSeat;
pub use program::{ToolEnding, ToolProgram};
pub use server::ToolServer;
