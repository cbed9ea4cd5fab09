//! The SM's policy for virtual lanes: service levels take them in turn, and by default all weigh
//! the same.

use ib_protocol::mad::table_block;

use crate::Arbitration;

/// The first block of the low-priority arbitration table, and of the high-priority one.
pub(crate) const ARBITRATION_BLOCKS: [u8; 2] = [1, 3];
const WEIGHT: u8 = 4;

pub(crate) fn sl_to_vl(lanes: u8) -> u64 {
    (0..16).fold(0, |table, sl| table << 4 | u64::from(sl % lanes.max(1)))
}

pub(crate) fn arbitration(lanes: u8, block: u8, chosen: Option<&Arbitration>) -> [u8; 64] {
    let entries =
        |table: &[(u8, u8)]| table_block(table.iter().map(|&entry| <[u8; 2]>::from(entry)));
    match (ARBITRATION_BLOCKS.iter().position(|&it| it == block), chosen) {
        (Some(0), None) => table_block((0..lanes).map(|lane| [lane, WEIGHT])),
        (Some(0), Some(chosen)) => entries(&chosen.low),
        (Some(_), Some(chosen)) => entries(&chosen.high),
        _ => [0; 64],
    }
}
