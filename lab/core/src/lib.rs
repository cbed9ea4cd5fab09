//! Cards and a fabric under one clock.
//!
//! A [`Lab`] does no I/O and reads no clock. On virtual time, [`Lab::run_until`] and its kin move
//! the clock, and a seed fixes every byte. On the wall clock, the `runtime` crate does.

#![forbid(unsafe_code)]

pub mod control;
mod divert;
mod event;
pub mod fault;
mod interrupt;
mod lab;
mod log;
mod names;
mod options;
mod schedule;
mod virtual_time;

pub use device_model::{BusAddr, Card, Dma, DmaError, Profile, Region, Taker};
#[doc(hidden)]
pub use divert::Diverted;
pub use event::{Event, EventKind, PacketSummary, Topic};
#[doc(hidden)]
pub use fabric_sim::topology::guid_named;
pub use fabric_sim::{Fabric, FabricOptions, NodeId, PortId, Topology};
pub use interrupt::Interrupt;
pub use lab::{CardId, Lab};
pub use log::LoggedDiagnosis;
pub use options::{LabError, LabOptions, Placement};
