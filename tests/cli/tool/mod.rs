//! `hcasim tool`, with Debian's unmodified OpenSM and diagnostics.

mod built_in_sm;
mod diagnostics;
mod discovery;
mod ibutils;
mod launching;
mod lifetimes;
mod lost_output;
mod opensm;
mod operations;
mod osmtest;
mod partitions;
mod subnet_faults;
mod support;
