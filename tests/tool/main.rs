//! `hcasim tool`, with Debian's unmodified OpenSM and diagnostics.

mod diagnostics;
mod launching;
mod opensm;
mod support;
