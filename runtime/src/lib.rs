//! A lab on the wall clock.
//!
//! One thread owns the [`lab::Lab`]. It sleeps until a [`FrontEnd`] has input or a timer is due,
//! and moves packets in short turns, so that no input waits for a long transfer.

#![forbid(unsafe_code)]

mod alarm;
mod capture;
pub mod clock;
pub mod codes;
pub mod control;
mod entrance;
mod error;
mod event_loop;
pub mod files;
mod front_end;
mod handle;
mod lag;
mod outside;
mod packet_ring;
mod recording;
mod report;
mod socket;
mod strictness;
pub mod umad;

pub use capture::{Capture, CaptureFormat};
pub use error::Error;
pub use event_loop::{Runtime, RuntimeOptions};
pub use front_end::{FrontEnd, Interest, Watched, Watcher};
pub use handle::{LabHandle, RunningLab};
pub use outside::Gateway;
pub use packet_ring::PacketRing;
pub use recording::Recording;
pub use report::{Printer, Summary};
pub use socket::PrivateListener;
pub use strictness::Strictness;
