//! The targets that fuzz hcasim itself. `docs/fuzzing-hcasim.md` says how to run them.
//!
//! Each takes any bytes, and panics if they show a fault in hcasim.

#![forbid(unsafe_code)]

mod bounds;
mod card;
mod choices;
mod dumps;
mod fabric;
mod files;
mod frames;
mod packets;
mod recordings;
mod sockets;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use bounds::Bounds;

/// The names of the diagnoses and other outcomes that an input led to.
pub type Reached = BTreeSet<&'static str>;

/// A fuzz target.
pub struct Target {
    /// Its name, as cargo-fuzz knows it.
    pub name: &'static str,
    /// Makes the inputs to start from, always the same.
    pub seeds: fn() -> Vec<Vec<u8>>,
    logic: fn(&[u8]) -> Reached,
}

impl Target {
    /// Runs one input, within bounds on time and memory.
    pub fn run(&self, input: &[u8]) -> Reached {
        Bounds::USUAL.hold(|| (self.logic)(input))
    }
}

/// Registers, commands and WQEs from a faulty driver.
pub const DRIVER: Target =
    Target { name: "driver", seeds: choices::seeds, logic: card::driver::run };
/// Packets and MADs into a card.
pub const WIRE: Target = Target { name: "wire", seeds: choices::seeds, logic: card::wire::run };
/// Frames from outside the lab, and frames and commands from a driver, on Ethernet.
pub const FRAMES: Target = Target { name: "frames", seeds: choices::seeds, logic: frames::run };
/// Packets and MADs into the switches, the SM and the SA.
pub const FABRIC: Target = Target { name: "fabric", seeds: choices::seeds, logic: fabric::run };
/// Messages on the vfio-user, vhost-user, control and umad sockets.
pub const SOCKETS: Target = Target { name: "sockets", seeds: choices::seeds, logic: sockets::run };
/// Topology, partition and profile files.
pub const FILES: Target = Target { name: "files", seeds: files::seeds, logic: files::run };

/// Every target.
pub const TARGETS: &[Target] = &[DRIVER, WIRE, FRAMES, FABRIC, SOCKETS, FILES];

fn diagnosed(lab: &lab::Lab) -> Reached {
    lab.diagnoses().iter().map(|logged| logged.diagnosis.code.name).collect()
}
