//! The `hcasim` command, as far as it needs no guest. One binary links faster than many.

mod bench;
mod caps;
mod check;
mod common;
mod ctl;
mod diagnoses;
mod ethernet;
mod fuzz;
mod kit;
mod released;
mod replay;
mod report;
mod run;
mod serve;
mod stranger;
mod tool;
mod topology;
