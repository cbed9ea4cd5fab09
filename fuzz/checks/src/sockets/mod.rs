//! Clients that break the protocols, on the sockets of a lab that this target starts.

mod control;
mod guest;
mod host;
mod umad;
mod vfio;
mod vhost;

use host::Host;

use crate::choices::steps;
use crate::{Reached, diagnosed};

pub(crate) fn run(input: &[u8]) -> Reached {
    let ((mut scene, steps), mut host) = (steps(input), Host::new());
    let protocol = match scene.below(8) {
        0 | 1 => vfio::run(&mut host, steps),
        2..=4 => vhost::run(&mut host, steps),
        5 | 6 => control::run(&mut host, steps),
        _ => umad::run(&mut host, steps),
    };
    let mut reached = diagnosed(host.lab());
    reached.insert(protocol);
    reached
}
