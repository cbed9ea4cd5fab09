//! The measurements behind `hcasim bench`: each figure beside a baseline from the same run.
//!
//! This crate serves that command alone, and is not a stable API.

mod all_to_all;
mod ethernet;
mod guests;
mod host;
mod instructions;
mod load;
mod perftest;
mod permutation;
mod report;
mod row;
mod sends;

pub use ethernet::{measure_roce, measure_tcp};
pub use guests::{measure_in_one_guest, measure_in_two_guests, measure_recorded};
pub use instructions::{CountError, count_instructions};
pub use load::{measure_load, run_load};
pub use permutation::{measure_permutation, run_permutation};
pub use report::{Measurement, Report};
pub use row::{Place, Row};
pub use sends::run_sends;

/// How long to measure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effort {
    /// Five samples of each figure.
    Full,
    /// One sample, of a tenth of the work.
    Quick,
}

impl Effort {
    fn samples(self) -> usize {
        match self {
            Self::Full => 5,
            Self::Quick => 1,
        }
    }

    fn scale(self, full: u32) -> u32 {
        match self {
            Self::Full => full,
            Self::Quick => full / 10,
        }
    }
}
