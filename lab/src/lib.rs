//! Cards and a fabric under one clock.
//!
//! A [`Lab`] does no I/O and reads no clock. On virtual time, [`Lab::run_until`] and its kin move
//! the clock, and a seed fixes every byte. On the wall clock, the `runtime` crate does.

pub use builtin_driver as driver;
pub use lab_core::*;
