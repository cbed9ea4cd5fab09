//! The switches, the SM and the SA, with no card.

mod bench;
mod multicast;
mod sweeps;
