//! The way from a key or a ring to guest memory. Their lists of pages are kept inside the card.

mod device;
mod keys;
mod pieces;
mod protection;
mod signature;
mod translation;
mod umem;
mod umr;

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use ib_protocol::diagnosis::Result;
use ib_protocol::{diagnosis, ensure};

pub(super) use self::device::DeviceMemory;
pub(super) use self::keys::Keys;
pub(super) use self::signature::Transfer;
pub(super) use self::translation::{MAX_DEPTH, Place, Use};
pub(super) use self::umem::UserMemory;
pub(super) use self::umr::UmrRights;
use crate::connectx::LOG_PAGE;
use crate::dma::{Bus, BusAddr};

/// For all lists of one card: enough for 256 GiB in pages of 4 KiB.
const MAX_LIST_BYTES: usize = 512 << 20;

pub(super) type Ring = crate::hca::Ring<Arc<PageList>>;

/// Some of the bytes that a card's lists may take. Dropping it gives them back.
#[derive(Default)]
struct Share {
    total: Arc<AtomicUsize>,
    bytes: usize,
}

impl Share {
    fn another(&self) -> Self {
        Self { total: self.total.clone(), bytes: 0 }
    }

    fn grow_to(&mut self, bytes: usize) -> Result<()> {
        let more = bytes.saturating_sub(self.bytes);
        ensure!(
            more <= MAX_LIST_BYTES - self.total.load(Relaxed),
            LIMIT_EXCEEDED,
            "the lists of the card's keys and queues may take {MAX_LIST_BYTES} bytes"
        );
        self.total.fetch_add(more, Relaxed);
        self.bytes += more;
        Ok(())
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.total.fetch_sub(self.bytes, Relaxed);
    }
}

/// The pages of a queue's buffer.
#[derive(Default)]
pub(crate) struct PageList {
    addresses: Box<[u64]>,
    _share: Share,
}

#[derive(Default)]
pub(crate) struct Memory {
    pub bus: Bus,
    pub(super) keys: Keys,
    pub(super) device: DeviceMemory,
    /// It holds no bytes itself.
    share: Share,
}

/// Where a queue's rings lie. Each `log_page` is over 4 KiB.
pub(super) enum Placement<'a> {
    /// In the pages that a command lists, from so many 64ths of the first.
    Listed { list: &'a [u8], log_page: u8, page_offset: u8 },
    /// In user memory, from so many bytes into its first page.
    Pinned { pages: Arc<PageList>, log_page: u8, start: u64 },
}

impl Memory {
    /// Keeps the first `needed` pages of a command's list.
    fn page_list(&self, list: &[u8], needed: u64) -> Result<Arc<PageList>> {
        let given = list.as_chunks().0;
        let addresses =
            given.get(..usize::try_from(needed).unwrap_or(usize::MAX)).ok_or_else(|| {
                diagnosis!(
                    MISSING_MTT,
                    "the queue needs {needed} pages, and the command lists {}",
                    given.len()
                )
            })?;
        let mut share = self.share.another();
        share.grow_to(size_of_val(addresses))?;
        let addresses = addresses.iter().map(|&address| u64::from_be_bytes(address)).collect();
        Ok(Arc::new(PageList { addresses, _share: share }))
    }

    /// Lays rings out one behind the other. Each is given by the logarithms of its size and stride.
    pub(super) fn rings<const N: usize>(
        &self,
        placement: Placement<'_>,
        shapes: [Option<(u8, u8)>; N],
    ) -> Result<[Option<Ring>; N]> {
        let (Placement::Listed { log_page, .. } | Placement::Pinned { log_page, .. }) = placement;
        let log_bytes = log_page + LOG_PAGE;
        ensure!(log_page <= 28, BAD_PARAMETER, "a ring cannot have pages of 2^{log_bytes} bytes");
        let bytes =
            |shape: Option<(u8, u8)>| shape.map_or(0, |(size, stride)| 1_u64 << (size + stride));
        let total: u64 = shapes.into_iter().map(bytes).sum();
        let needed = |start: u64| start.saturating_add(total).div_ceil(1 << log_bytes);
        let (pages, mut start) = match placement {
            Placement::Listed { list, page_offset, .. } => {
                let start = u64::from(page_offset) << (log_bytes - 6);
                (self.page_list(list, needed(start))?, start)
            }
            Placement::Pinned { pages, start, .. } => {
                ensure!(
                    needed(start) <= pages.addresses.len() as u64,
                    BAD_PARAMETER,
                    "the queue's {total} bytes reach past the end of its user memory"
                );
                (pages, start)
            }
        };
        let mut rings = [const { None }; N];
        for (ring, shape) in rings.iter_mut().zip(shapes) {
            *ring = shape
                .map(|(size, stride)| Ring::new(pages.clone(), log_page, start, size, stride))
                .transpose()?;
            start += bytes(shape);
        }
        Ok(rings)
    }

    pub(super) fn ring(&self, placement: Placement<'_>, shape: (u8, u8)) -> Result<Ring> {
        self.rings(placement, [Some(shape)]).map(|[ring]| ring.unwrap_or_default())
    }
}

impl crate::hca::Memory for Memory {
    type Pages = Arc<PageList>;

    #[inline(always)]
    fn bus(&self) -> &Bus {
        &self.bus
    }

    #[inline(always)]
    fn bus_mut(&mut self) -> &mut Bus {
        &mut self.bus
    }

    fn ring_page(&self, pages: &Arc<PageList>, page: u64) -> Result<BusAddr> {
        page_at(&pages.addresses, page)
    }

    fn forget_keys(&mut self) {
        (self.keys, self.device) = Default::default();
    }
}

/// Stands in the part of a key's list that a UMR has skipped.
const UNWRITTEN: u64 = u64::MAX;

/// An entry's two low bits are rights, which do not count for a queue.
#[inline(always)]
fn page_at(list: &[u64], page: u64) -> Result<BusAddr> {
    match usize::try_from(page).ok().and_then(|page| list.get(page)) {
        Some(&UNWRITTEN) => Err(diagnosis!(MISSING_MTT, "page {page} was never listed")),
        Some(address) => Ok(BusAddr(address & !3)),
        None => {
            Err(diagnosis!(MISSING_MTT, "page {page} is past the {} that are listed", list.len()))
        }
    }
}
