//! The programming interface as bytes: registers, mailboxes, contexts, WQEs and queue entries.
//!
//! The card and hcasim's built-in driver share these; they are not a stable API. "Linux" names a
//! file of the mlx4 driver, and "PRM" the MT25408 layouts that iPXE carries.

#![allow(missing_docs)]

pub mod command;
pub mod context;
pub mod entry;
pub mod ethernet;
pub mod mailbox;
pub mod query;
pub mod register;
pub mod wqe;

pub use crate::connectx::{LOG_PAGE, PAGE};

/// The key in a WQE or packet, from the form that an MPT stores.
pub const fn key_from_stored(stored: u32) -> u32 {
    stored.rotate_left(8)
}

/// The form that an MPT stores, whose low bits index the table.
pub const fn stored_key(key: u32) -> u32 {
    key.rotate_right(8)
}
