//! Tests that boot real guests: Debian's unmodified kernel and tools, on the simulated card.
//!
//! `make test` runs them, and `make test-full` adds those marked `#[ignore]`. One file holds one
//! topic. Most checks borrow a shared pair of guests through [`harness::with_pair`].

mod harness;

mod commands;
mod demo;
mod exec;
mod ipoib;
mod kernels;
mod kit;
mod lifecycle;
mod payloads;
mod perftest;
mod pingpong;
mod ports;
