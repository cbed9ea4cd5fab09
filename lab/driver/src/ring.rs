//! The consumer's side of a ring that the card fills: a CQ or an EQ.

use device_model::mlx4::abi::entry::{ENTRY_BYTES, OWNER_BIT};

use crate::icm::Mapped;
use crate::{Driver, Error, Result};

#[derive(Clone, Copy, Debug)]
pub(crate) struct EntryRing {
    pub memory: Mapped,
    pub log_size: u8,
    pub consumer: u32,
}

/// The power of two that holds `count` entries, if it is `log_max` at most.
pub(crate) fn log_size(count: u32, log_max: u8) -> Result<u8> {
    (0..=log_max).find(|log| 1 << log >= count).ok_or(Error::Invalid("the size is too large"))
}

pub(crate) fn ring_bytes(log_size: u8, large_entries: bool) -> u64 {
    (ENTRY_BYTES as u64) << u8::from(large_entries) << log_size
}

impl EntryRing {
    /// Consumes the next entry, if the card has written it.
    pub fn take(&mut self, driver: &Driver) -> Option<[u8; ENTRY_BYTES]> {
        let stride = self.memory.buffer.length() >> self.log_size;
        let slot = u64::from(self.consumer) % (1 << self.log_size);
        let mut entry = [0; ENTRY_BYTES];
        driver.load_bytes(self.memory.buffer, (slot + 1) * stride - ENTRY_BYTES as u64, &mut entry);
        let odd_lap = self.consumer >> self.log_size & 1 != 0;
        if (entry[ENTRY_BYTES - 1] & OWNER_BIT != 0) != odd_lap {
            return None;
        }
        self.consumer = self.consumer.wrapping_add(1);
        Some(entry)
    }
}
