//! A Mellanox ConnectX card: its PCI function, firmware commands, queues and transports.

#![forbid(unsafe_code)]

#[doc(hidden)]
pub mod abi;
