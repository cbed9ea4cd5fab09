//! A circular array of entries in guest memory.

use std::cell::Cell;

use super::{BusAddr, Memory, Pages};
use crate::abi::LOG_PAGE;
use crate::fault::{Fault, fault};

const MOST_LOG_PAGE_BYTES: u32 = 40;

#[derive(Clone, Default)]
pub(crate) struct Ring {
    pages: Pages,
    /// Where entry 0 lies, in bytes from the start of the first page.
    start: u64,
    log_entries: u8,
    log_stride: u8,
    /// A ring's MTTs do not change while the card owns it, so the page last used is kept.
    last_page: Cell<Option<(u64, BusAddr)>>,
}

impl Ring {
    /// Takes the page size as contexts give it: over 4 KiB.
    pub fn new(
        mtt_offset: u64,
        log_page: u8,
        start: u64,
        log_entries: u8,
        log_stride: u8,
    ) -> Result<Self, Fault> {
        let log_page_bytes = u32::from(LOG_PAGE) + u32::from(log_page);
        if log_page_bytes > MOST_LOG_PAGE_BYTES {
            return Err(fault!(
                BAD_PARAMETER,
                "a ring cannot have pages of 2^{log_page_bytes} bytes"
            ));
        }
        let pages = Pages { mtt_offset: mtt_offset & !7, log_page_bytes };
        Ok(Self { pages, start, log_entries, log_stride, last_page: Cell::new(None) })
    }

    pub fn entries(&self) -> u32 {
        1 << self.log_entries
    }

    pub fn stride(&self) -> usize {
        1 << self.log_stride
    }

    /// The parity of the lap that `counter` is on.
    pub fn lap(&self, counter: u32) -> bool {
        counter & self.entries() != 0
    }

    /// The bus address `skip` bytes into an entry, and how many bytes are contiguous from there.
    #[inline]
    pub fn locate(
        &self,
        memory: &Memory,
        counter: u32,
        skip: usize,
    ) -> Result<(BusAddr, usize), Fault> {
        let ring_bytes = 1u64 << (self.log_entries + self.log_stride);
        let in_ring = ((u64::from(counter) << self.log_stride) + skip as u64) & (ring_bytes - 1);
        let at = self.start + in_ring;
        let (page, in_page) = (at >> self.pages.log_page_bytes, at & (self.pages.page_bytes() - 1));
        let address = match self.last_page.get() {
            Some((last, address)) if last == page => address,
            _ => {
                let address = memory.page_address(self.pages, page)?;
                self.last_page.set(Some((page, address)));
                address
            }
        };
        let room = (self.pages.page_bytes() - in_page).min(ring_bytes - in_ring);
        Ok((address.plus(in_page), usize::try_from(room).unwrap_or(usize::MAX)))
    }

    /// Reads from `skip` bytes into an entry, wrapping at the ring's end.
    #[inline]
    pub fn read(
        &self,
        memory: &Memory,
        counter: u32,
        skip: usize,
        into: &mut [u8],
    ) -> Result<(), Fault> {
        let mut done = 0;
        while done < into.len() {
            let (at, room) = self.locate(memory, counter, skip + done)?;
            let end = done + room.min(into.len() - done);
            memory.bus.read(at, &mut into[done..end])?;
            done = end;
        }
        Ok(())
    }
}
