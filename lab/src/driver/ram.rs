//! A host's RAM. Only pages that have been written take room.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use device_model::abi::PAGE;
use device_model::{BusAddr, Dma, DmaError};

/// Above 4 GiB, so that an address cut to 32 bits misses it.
pub(super) const ADDRESSES: Range<u64> = 1 << 32..1 << 44;
const PAGE_BYTES: usize = 4096;

type Pages = BTreeMap<u64, Box<[u8; PAGE_BYTES]>>;

/// Clones share the same bytes: the driver holds one, and the card another.
#[derive(Clone, Default)]
pub(super) struct Ram(Arc<Mutex<Pages>>);

/// Cuts `len` bytes from `address` at multiples of `page`: each piece's address, and its place
/// among the bytes.
pub(super) fn pieces(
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

fn within_page(at: u64, len: usize) -> Range<usize> {
    let start = (at % PAGE) as usize;
    start..start + len
}

impl Ram {
    fn pages(&self) -> MutexGuard<'_, Pages> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn load(&self, address: u64, into: &mut [u8]) {
        let pages = self.pages();
        for (at, part) in pieces(address, into.len(), PAGE) {
            let into = &mut into[part];
            match pages.get(&(at / PAGE)) {
                Some(page) => into.copy_from_slice(&page[within_page(at, into.len())]),
                None => into.fill(0),
            }
        }
    }

    pub fn store(&self, address: u64, from: &[u8]) {
        let mut pages = self.pages();
        for (at, part) in pieces(address, from.len(), PAGE) {
            let page = pages.entry(at / PAGE).or_insert_with(|| Box::new([0; PAGE_BYTES]));
            page[within_page(at, part.len())].copy_from_slice(&from[part]);
        }
    }

    pub fn resident_bytes(&self) -> usize {
        self.pages().len() * PAGE_BYTES
    }

    /// Makes whole pages read as zeros again.
    pub fn discard(&self, addresses: Range<u64>) {
        let range = addresses.start / PAGE..addresses.end / PAGE;
        self.pages().extract_if(range, |_, _| true).for_each(drop);
    }
}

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
