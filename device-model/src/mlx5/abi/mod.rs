//! The programming interface as bytes: registers, commands, contexts, WQEs and queue entries.
//!
//! The card and hcasim's built-in driver share these; they are not a stable API. What mlx4 lays out
//! alike is in [`connectx`](crate::connectx).

#![allow(missing_docs)]

pub mod caps;
pub mod command;
pub mod context;
pub mod devx;
pub mod entry;
pub mod ethernet;
pub mod flow;
pub mod paging;
pub mod port;
pub mod register;
pub mod signature;
pub mod tags;
pub mod wqe;
