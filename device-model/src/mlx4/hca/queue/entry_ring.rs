//! The ring of a CQ or EQ, which the card fills and hands over entry by entry.

use ib_protocol::diagnosis::Result;

use super::distance;
use crate::mlx4::abi::entry::{ENTRY_BYTES, OWNER_BIT};
use crate::mlx4::memory::{Memory, Ring};

pub(super) struct EntryRing {
    ring: Ring,
    pub producer: u32,
    /// As far as the card knows.
    pub consumer: u32,
}

impl EntryRing {
    /// Takes the geometry as a context gives it.
    pub fn new(
        mtt_offset: u64,
        log_page: u8,
        page_offset32: u8,
        log_size: u8,
        wide: bool,
    ) -> Result<Self> {
        let start = u64::from(page_offset32) * ENTRY_BYTES as u64;
        let ring = Ring::new(mtt_offset, log_page, start, log_size, 5 + u8::from(wide))?;
        Ok(Self { ring, producer: 0, consumer: 0 })
    }

    pub fn entries(&self) -> u32 {
        self.ring.entries()
    }

    pub fn waiting(&self) -> u32 {
        distance(self.consumer, self.producer)
    }

    pub fn is_full(&self) -> bool {
        self.waiting() >= self.entries()
    }

    /// Takes the driver's consumer index, unless it is behind what the card already knows.
    pub fn consumed_up_to(&mut self, index: u32) {
        if distance(self.consumer, index) <= self.waiting() {
            self.consumer = index;
        }
    }

    /// Makes every entry invalid for its next lap. Drivers hand over zeros, which look valid.
    pub fn take_ownership(&self, memory: &mut Memory) -> Result<()> {
        let stride = self.ring.stride();
        let mut chunk = [0; 4096];
        let mut done = 0;
        while done < self.entries() {
            let first = self.producer.wrapping_add(done);
            // Only the upper half of a wide entry matters, and it never straddles a page.
            let (at, room) = self.ring.locate(memory, first, stride - ENTRY_BYTES)?;
            let fitting = (room.min(chunk.len()) - ENTRY_BYTES) / stride + 1;
            let count = u32::try_from(fitting).unwrap_or(1).min(self.entries() - done);
            for (entry, bytes) in (0..count).zip(chunk.chunks_mut(stride)) {
                let lap = self.ring.lap(first.wrapping_add(entry));
                bytes[ENTRY_BYTES - 1] = if lap { 0 } else { OWNER_BIT };
            }
            memory.bus.write(at, &chunk[..(count as usize - 1) * stride + ENTRY_BYTES])?;
            done += count;
        }
        Ok(())
    }

    /// An entry as it now stands in the driver's memory.
    pub fn peek(&self, memory: &Memory, index: u32) -> Result<[u8; ENTRY_BYTES]> {
        let mut entry = [0; ENTRY_BYTES];
        self.ring.read(memory, index, self.ring.stride() - ENTRY_BYTES, &mut entry)?;
        Ok(entry)
    }

    /// Writes the next entry, its owner byte last. A collapsed ring has only entry 0.
    #[inline(always)]
    pub fn push(
        &mut self,
        memory: &mut Memory,
        entry: &[u8; ENTRY_BYTES],
        collapsed: bool,
    ) -> Result<()> {
        let slot = if collapsed { 0 } else { self.producer };
        let (at, _) = self.ring.locate(memory, slot, self.ring.stride() - ENTRY_BYTES)?;
        let (mut entry, owner) = (*entry, if self.ring.lap(self.producer) { OWNER_BIT } else { 0 });
        entry[ENTRY_BYTES - 1] = entry[ENTRY_BYTES - 1] & !OWNER_BIT | owner;
        memory.bus.write_entry(at, &entry)?;
        self.producer = self.producer.wrapping_add(1);
        Ok(())
    }
}
