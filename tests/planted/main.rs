//! The fuzzer against faults that are planted in a scratch copy of the driver.

mod proof;
mod scratch;
mod triage;
