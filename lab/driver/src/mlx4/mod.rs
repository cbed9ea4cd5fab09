//! The programming interface of ConnectX to ConnectX-3.

mod attributes;
pub(crate) mod command;
pub(crate) mod cq;
pub(crate) mod eq;
pub(crate) mod frames;
mod icm;
pub(crate) mod mad;
pub(crate) mod memory;
pub(crate) mod multicast;
pub(crate) mod probe;
pub(crate) mod qp;
pub(crate) mod send;
pub(crate) mod srq;

use std::collections::BTreeMap;

use device_model::mlx4::abi::query::{QueryDevCap, QueryFw};
use device_model::mlx4::abi::register::uar;

use crate::pool::Pool;

/// The page of BAR2 through which the driver rings QPs and arms CQs.
const UAR: u32 = uar::EQ_PAGES;

#[derive(Default)]
pub(crate) struct State {
    pub commands: command::Commands,
    firmware: QueryFw,
    caps: QueryDevCap,
    icm: icm::Icm,
    inta_pin: u8,
    large_cqes: bool,
    large_eqes: bool,
    second_blueflame_buffer: bool,
    pds: Pool,
    xrc_domains: Pool,
    special_qps: u32,
    buckets: BTreeMap<u32, multicast::Bucket>,
}
