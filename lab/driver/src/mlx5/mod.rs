//! The programming interface of ConnectX-5 and ConnectX-6.

pub(crate) mod command;
pub(crate) mod cq;
pub(crate) mod eq;
pub(crate) mod frames;
pub(crate) mod mad;
pub(crate) mod memory;
pub(crate) mod multicast;
pub(crate) mod paging;
pub(crate) mod probe;
pub(crate) mod qp;
pub(crate) mod send;
mod signature;
pub(crate) mod srq;
mod tags;
mod users;

use std::collections::BTreeSet;

use device_model::Region::Bar0;
use device_model::connectx::PAGE;
use device_model::mlx5::abi::caps::GeneralCaps;
use ib_protocol::{Gid, Qpn};

use crate::Host;
use crate::pool::Pool;

/// A ring's offset in its page counts in these.
const OFFSET_UNIT: u64 = PAGE / 64;

#[derive(Default)]
pub(crate) struct State {
    /// A bit for each slot that an event has named.
    finished_slots: u32,
    mailboxes: Pool,
    caps: GeneralCaps,
    /// How many pages the firmware has, and how many more its events have asked for.
    lent_pages: usize,
    wanted_pages: i32,
    uar: u32,
    reserved_lkey: u32,
    counter_set: u8,
    /// Every XRC QP names a domain, even one that only sends.
    spare_domain: u32,
    transport_domain: Option<u32>,
    is_virtual_function: bool,
    second_buffer: bool,
    attachments: BTreeSet<(Gid, Qpn)>,
}

fn write_uar(host: &mut Host<'_>, offset: u64, bytes: &[u8]) {
    host.write_register(Bar0, u64::from(host.driver.state.mlx5.uar) * PAGE + offset, bytes);
}
