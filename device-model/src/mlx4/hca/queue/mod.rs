//! The rings that the card and the driver share, and the entries in them.

mod cq;
mod entry_ring;
mod eq;
mod receive;
mod send;

pub(crate) use cq::Cq;
pub(crate) use eq::{Eq, EventQueues};
pub(crate) use receive::{ReceiveQueue, Srq};
pub(crate) use send::SendWqe;

/// Producer and consumer indexes count in 24 bits.
const INDEX_MASK: u32 = 0xff_ffff;

/// How far `later` is ahead of `earlier`.
fn distance(earlier: u32, later: u32) -> u32 {
    later.wrapping_sub(earlier) & INDEX_MASK
}
