//! The switches, the SM and the SA, on virtual time.

mod bench;
mod card;
mod check;
mod handover;
mod hostile;
mod multicast;
mod multipath;
mod notices;
mod partitions;
mod paths;
mod records;
mod reloading;
mod routing;
mod sweeps;
mod switches;
mod timed;
