//! User memory: pages that the kernel has pinned for a process, to make queues and keys in.

use std::sync::Arc;

use ib_protocol::diagnosis::Result;
use ib_protocol::{bail, ensure};

use super::{Memory, PageList, Placement, page_at};
use crate::connectx::LOG_PAGE;
use crate::mlx5::abi::context::KeyContext;
use crate::mlx5::abi::devx::Umem;
use crate::mlx5::abi::paging::PAGE_WRITE;

/// A doorbell record has two dwords.
const RECORD_BYTES: u64 = 8;

#[derive(Clone)]
pub(crate) struct UserMemory {
    pages: Arc<PageList>,
    log_page: u8,
    /// From the start of the first page.
    start: u64,
    is_writable: bool,
}

impl UserMemory {
    pub fn new(memory: &Memory, umem: Umem, list: &[u8]) -> Result<Self> {
        let pages = memory.page_list(list, umem.pages())?;
        let is_writable = pages.addresses.iter().all(|page| page & PAGE_WRITE != 0);
        Ok(Self { pages, log_page: umem.log_page(), start: umem.page_offset().into(), is_writable })
    }

    fn log_page_bytes(&self) -> u8 {
        self.log_page + LOG_PAGE
    }

    fn check_writable(&self, is_needed: bool) -> Result<()> {
        ensure!(self.is_writable || !is_needed, ACCESS_DENIED, "the user memory is read-only");
        Ok(())
    }

    /// Rings from an offset on, which the card writes if they are a CQ's.
    pub fn placement(&self, offset: u64, is_written: bool) -> Result<Placement<'static>> {
        self.check_writable(is_written)?;
        let start = self.start.saturating_add(offset);
        // No entry may straddle two pages.
        let alignment = if is_written { 128 } else { 64 };
        ensure!(
            start.is_multiple_of(alignment),
            BAD_PARAMETER,
            "a ring must start at a multiple of {alignment} bytes"
        );
        Ok(Placement::Pinned { pages: self.pages.clone(), log_page: self.log_page, start })
    }

    /// The bus address of the doorbell record at an offset.
    pub fn record(&self, offset: u64) -> Result<u64> {
        let (at, log) = (self.start.saturating_add(offset), self.log_page_bytes());
        match page_at(&self.pages.addresses, at >> log) {
            Ok(page) if at.is_multiple_of(RECORD_BYTES) => Ok(page.plus(at % (1 << log)).0),
            _ => bail!(
                BAD_PARAMETER,
                "a doorbell record at offset {offset:#x} is not aligned, or not in its user memory"
            ),
        }
    }

    /// The context and the list of a key that covers this memory from an offset on.
    pub fn key(&self, context: KeyContext, offset: u64) -> Result<(KeyContext, Vec<u8>)> {
        use crate::connectx::Rights;
        let changing = Rights::LOCAL_WRITE | Rights::REMOTE_WRITE | Rights::ATOMIC;
        self.check_writable(context.rights().intersects(changing))?;
        let (at, log) = (self.start.saturating_add(offset), self.log_page_bytes());
        let [first, end] = [at >> log, at.saturating_add(context.length()).div_ceil(1 << log)]
            .map(|page| usize::try_from(page).unwrap_or(usize::MAX));
        let pages = self.pages.addresses.get(first..end).filter(|_| !context.whole_address_space());
        let Some(pages) = pages.filter(|_| (at ^ context.start()).is_multiple_of(1 << log)) else {
            bail!(
                BAD_PARAMETER,
                "a key must lie in its user memory, and start at the same place in a page"
            );
        };
        let mut list = Vec::from_iter(pages.iter().flat_map(|page| page.to_be_bytes()));
        list.resize(list.len().next_multiple_of(crate::connectx::UNIT), 0xff);
        let units = u32::try_from(pages.len().div_ceil(2)).unwrap_or(u32::MAX);
        Ok((context.with_log_page_bytes(log).with_list_units(units), list))
    }
}
