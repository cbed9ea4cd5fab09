//! `hcasim tool`, with Debian's unmodified OpenSM and diagnostics.

mod built_in_sm;
#[path = "../common/mod.rs"]
mod common;
mod diagnostics;
mod discovery;
mod launching;
mod lost_output;
mod opensm;
mod support;
