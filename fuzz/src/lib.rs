//! Fuzzes Linux's mlx4 and mlx5 drivers with a card that behaves, and then spoils chosen replies.
//!
//! The driver runs in User-Mode Linux, in lock step with a lab on virtual time. This crate serves
//! the `hcasim fuzz` command, and its items are not a stable API.

#![doc(hidden)]

mod campaign;
mod error;
mod export;
mod finding;
mod kernel_build;
mod machine;
mod replay;
mod report;
mod trial;

pub use campaign::{Campaign, FindingSummary, Summary};
pub use error::Error;
pub use export::Export;
pub use kernel_build::KernelBuild;
pub use replay::{Replay, Replayer};
pub use trial::Mode;
