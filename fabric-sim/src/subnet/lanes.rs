//! The SM's one policy for virtual lanes: service levels take them in turn, and all weigh the same.

/// The first block of the low-priority arbitration table, and of the high-priority one.
pub(crate) const ARBITRATION_BLOCKS: [u8; 2] = [1, 3];
const WEIGHT: u8 = 4;

pub(crate) fn sl_to_vl(lanes: u8) -> u64 {
    (0..16).fold(0, |table, sl| table << 4 | u64::from(sl % lanes.max(1)))
}

pub(crate) fn arbitration(lanes: u8, block: u8) -> [u8; 64] {
    let weighted = if block == ARBITRATION_BLOCKS[0] { lanes } else { 0 };
    ib_protocol::mad::table_block((0..weighted).map(|lane| [lane, WEIGHT]))
}
