//! A Mellanox ConnectX card: its PCI function, firmware commands, queues and transports.
//!
//! A [`Card`] does no I/O and reads no clock. Register accesses, packets and the time go in; DMA
//! goes through [`Dma`]; packets, interrupts, diagnoses and the next deadline come out.

#![forbid(unsafe_code)]

#[doc(hidden)]
pub mod abi;
mod card;
pub mod codes;
mod counters;
mod firmware;
mod hca;
#[doc(hidden)]
pub mod inspect;
#[doc(hidden)]
pub mod intercept;
mod memory;
mod output;
mod pci;
mod ports;
mod profile;
mod qp;
mod queue;
mod refusal;
mod training;

pub use card::Card;
pub use memory::{BusAddr, Dma, DmaError, Taker};
pub use output::Output;
pub use pci::Region;
pub use ports::Guids;
pub use profile::{Capability, Profile, ProfileError};
pub use transport::Burst;
