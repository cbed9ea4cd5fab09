//! What can go wrong with a guest.

use std::io;
use std::path::PathBuf;

use super::console::indented;

/// Why a guest did not start, or did not do as asked.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum GuestError {
    /// An option or a command cannot be used; the text says why.
    #[error("{0}")]
    BadInput(String),
    /// A file could not be read or written.
    #[error("{}: {cause}", path.display())]
    File {
        /// The file.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// The kernel was built without something that a guest needs.
    #[error("the kernel {} lacks what a guest needs:\n  {}", kernel.display(), missing.join("\n  "))]
    KernelOptions {
        /// The kernel, as the user named it.
        kernel: PathBuf,
        /// What is missing, one option each.
        missing: Vec<String>,
    },
    /// The guest did not get as far as loading the card's drivers.
    #[error("node{node} never booted: {reason}{}", shown(console))]
    NeverBooted {
        /// The guest's number.
        node: usize,
        /// What happened instead.
        reason: String,
        /// The part of the console that tells of it.
        console: Vec<String>,
    },
    /// The guest panicked or stopped, or its ports did not come up.
    #[error("node{node}: {reason}{}", shown(console))]
    Failed {
        /// The guest's number.
        node: usize,
        /// What happened.
        reason: String,
        /// The part of the console that tells of it.
        console: Vec<String>,
    },
    /// Something took longer than it was given.
    #[error("node{node}: timed out waiting for {awaited}{}", shown(console))]
    TimedOut {
        /// The guest's number.
        node: usize,
        /// What did not happen.
        awaited: String,
        /// The end of the console.
        console: Vec<String>,
    },
    /// The guest rebooted under a command.
    #[error("node{node} rebooted before its command ended")]
    Rebooted {
        /// The guest's number.
        node: usize,
    },
    /// The lab has cut the guest's power.
    #[error("node{node} has been powered off")]
    PoweredOff {
        /// The guest's number.
        node: usize,
    },
    /// [`GuestOptions::cancel`](super::GuestOptions::cancel) was set.
    #[error("interrupted")]
    Cancelled,
}

fn shown(console: &[String]) -> String {
    if console.is_empty() { String::new() } else { format!("\n{}", indented(console)) }
}
