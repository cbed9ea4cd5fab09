//! Cards and a fabric under one clock.
//!
//! A [`Lab`] does no I/O and reads no clock. On virtual time, [`Lab::run_until`] and its kin move
//! the clock, and a seed fixes every byte. On the wall clock, the `runtime` crate does.

#![forbid(unsafe_code)]

mod agenda;
pub mod args;
mod cluster;
pub mod control;
mod event;
pub mod fault;
pub mod hold;
mod lab;
mod link_layers;
mod log;
mod options;
mod owners;
mod schedule;
mod timed;
mod training;
mod vocabulary;

pub use cluster::{CardId, Cluster, GuestId, Interrupt};
pub use device_model::{BusAddr, Card, Dma, DmaError, Family, Profile, Region, Taker};
pub use event::{Event, EventKind, PacketSummary, Topic};
pub use fabric_sim::{Fabric, FabricOptions, NodeId, PortId, Topology};
pub use ib_protocol::link::LinkLayer;
pub use lab::{Input, Lab, Reply, journal};
pub use link_layers::LinkLayers;
pub use log::LoggedDiagnosis;
pub use options::{LabError, LabOptions, Placement};
pub use timed::{FlowReport, Pattern, TimingSettings, TrafficId, TrafficReport};
pub use training::LinkGate;
