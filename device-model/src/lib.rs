//! A Mellanox ConnectX card: its PCI function, firmware commands, queues and transports.
//!
//! A [`Card`] does no I/O and reads no clock. Register accesses, packets and the time go in; DMA
//! goes through [`Dma`]; packets, interrupts, diagnoses and the next deadline come out.

#![forbid(unsafe_code)]

mod aftermath;
mod card;
pub mod codes;
mod commands;
pub mod connectx;
mod dma;
mod hca;
pub mod inspect;
pub mod intercept;
pub mod mlx4;
pub mod mlx5;
mod model;
mod output;
mod pci;
mod profile;
mod refusal;

pub use card::Card;
pub use dma::{BusAddr, Dma, DmaError, Taker};
pub use output::Output;
pub use pci::Region;
pub use profile::{Capability, CardTiming, Family, Guids, Profile, ProfileError};
pub use transport::{Burst, lane_bit};
