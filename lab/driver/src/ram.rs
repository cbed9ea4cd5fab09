//! A host's RAM. Only pages that have been written take room.

use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use device_model::abi::PAGE;
use device_model::{BusAddr, Dma, DmaError};
use rustc_hash::FxHashMap;

/// Above 4 GiB, so that an address cut to 32 bits misses it.
pub(crate) const ADDRESSES: Range<u64> = 1 << 32..1 << 44;
const PAGE_BYTES: usize = 4096;

type Pages = FxHashMap<u64, Box<[u8; PAGE_BYTES]>>;

/// Clones share the same bytes: the driver holds one, and the card another.
#[derive(Clone, Default)]
pub(crate) struct Ram(Arc<Mutex<Pages>>);

/// Cuts `len` bytes from `address` at multiples of `page`: each piece's address, and its place
/// among the bytes.
pub(crate) fn pieces(
    address: u64,
    len: usize,
    page: u64,
) -> impl Iterator<Item = (u64, Range<usize>)> {
    let mut done = 0;
    std::iter::from_fn(move || {
        let (at, start) = (address.wrapping_add(done as u64), done);
        done += usize::try_from(page - at % page).unwrap_or(usize::MAX).min(len - done);
        (start < len).then_some((at, start..done))
    })
}

/// Where `len` bytes at `at` lie in their page, if they end in it.
#[inline(always)]
fn within_page(at: u64, len: usize) -> Option<Range<usize>> {
    let start = (at % PAGE) as usize;
    (1..=PAGE_BYTES - start).contains(&len).then(|| start..start + len)
}

impl Ram {
    #[inline(always)]
    fn pages(&self) -> MutexGuard<'_, Pages> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    #[inline(always)]
    pub fn load(&self, address: u64, into: &mut [u8]) {
        let Some(part) = within_page(address, into.len()) else {
            return self.load_pieces(address, into);
        };
        match self.pages().get(&(address / PAGE)) {
            Some(page) => into.copy_from_slice(&page[part]),
            None => into.fill(0),
        }
    }

    #[inline(never)]
    fn load_pieces(&self, address: u64, into: &mut [u8]) {
        pieces(address, into.len(), PAGE).for_each(|(at, part)| self.load(at, &mut into[part]));
    }

    #[inline(always)]
    pub fn store(&self, address: u64, from: &[u8]) {
        let Some(part) = within_page(address, from.len()) else {
            return self.store_pieces(address, from);
        };
        let mut pages = self.pages();
        match pages.get_mut(&(address / PAGE)) {
            Some(page) => page[part].copy_from_slice(from),
            None => add_page(&mut pages, address / PAGE)[part].copy_from_slice(from),
        }
    }

    #[inline(never)]
    fn store_pieces(&self, address: u64, from: &[u8]) {
        pieces(address, from.len(), PAGE).for_each(|(at, part)| self.store(at, &from[part]));
    }

    pub fn resident_bytes(&self) -> usize {
        self.pages().len() * PAGE_BYTES
    }

    /// Makes whole pages read as zeros again.
    pub fn discard(&self, addresses: Range<u64>) {
        let range = addresses.start / PAGE..addresses.end / PAGE;
        let mut pages = self.pages();
        if range.end - range.start < pages.capacity() as u64 {
            range.for_each(|number| drop(pages.remove(&number)));
        } else {
            pages.retain(|number, _| !range.contains(number));
        }
    }
}

#[cold]
fn add_page(pages: &mut Pages, number: u64) -> &mut [u8; PAGE_BYTES] {
    pages.entry(number).or_insert_with(|| Box::new([0; PAGE_BYTES]))
}

#[inline(always)]
fn check(at: BusAddr, len: usize) -> Result<(), DmaError> {
    let inside = ADDRESSES.contains(&at.0) && len as u64 <= ADDRESSES.end - at.0;
    if inside { Ok(()) } else { Err(DmaError::Unmapped) }
}

impl Dma for Ram {
    fn read(&self, at: BusAddr, into: &mut [u8]) -> Result<(), DmaError> {
        check(at, into.len()).map(|()| self.load(at.0, into))
    }

    fn write(&mut self, at: BusAddr, from: &[u8]) -> Result<(), DmaError> {
        check(at, from.len()).map(|()| self.store(at.0, from))
    }
}
