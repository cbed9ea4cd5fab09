//! Tests that boot real guests: Debian's unmodified kernel and tools, on the simulated card.
//!
//! `make test` runs them, and `make test-full` adds those marked `#[ignore]`. One file holds one
//! topic. Most checks borrow a shared pair of guests through [`harness::with_pair`].

mod fuzzing;
mod harness;

mod administration;
mod backports;
mod bench;
mod commands;
mod connection_manager;
mod corpus;
mod counters;
mod demo;
mod diagnoses;
mod ethernet;
mod exec;
mod field;
mod iommu;
mod ipoib;
mod ipoib_modes;
mod ipxe;
mod kernels;
mod kit;
mod lifecycle;
mod load;
mod mlx5;
mod mpi;
mod pauses;
mod payloads;
mod pci_events;
mod perftest;
mod pingpong;
mod pkey_traps;
mod ports;
mod profiles;
mod python;
mod rdma_core;
mod replay;
mod scenarios;
mod storage;
mod subnet;
mod timed;
mod traffic;
mod transports;
mod up;
mod user_mode;
mod verbs;
