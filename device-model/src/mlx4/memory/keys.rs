//! The checks between a key and the memory behind it.

use crate::hca::keys::{self, Invalid, Principal, about_key, action, invalid, is_local};
use crate::hca::{Ending, FreedKey};
use std::collections::BTreeSet;
use std::ops::Range;

use ib_protocol::diagnosis::Result;
use ib_protocol::{bail, ensure};
use transport::Access;

use super::pages::Place;
use super::{BusAddr, Memory, Pages, Table};
use crate::mlx4::abi::context::{Mpt, MptStatus, Rights};
use crate::mlx4::abi::{key_from_stored, stored_key};

const CACHE_SLOTS: usize = 16;

/// The MPT table. The entries themselves are in ICM, where drivers may edit them.
#[derive(Default)]
pub(crate) struct Keys {
    pub table: Table,
    /// The entries that SW2HW_MPT has written. The rest of ICM may hold anything.
    pub(super) written: BTreeSet<u32>,
    /// Valid entries, until a command or WQE changes one or SYNC_TPT says that the driver has.
    cache: [Option<(u32, Mpt)>; CACHE_SLOTS],
    /// For each entry of the cache, what it plainly allows.
    grants: [Grant; CACHE_SLOTS],
    pub reserved_lkey: u32,
}

/// A paged region's entry, decoded for the checks that every packet repeats. It only ever says yes:
/// all else goes the long way, which finds the reason. The default allows nothing.
#[derive(Clone, Copy, Default)]
struct Grant {
    key: u32,
    pd: u32,
    rights: Rights,
    start: u64,
    length: u64,
    pages: Pages,
    /// How far into its first page the region starts.
    page_offset: u64,
}

impl Grant {
    fn of(key: u32, mpt: &Mpt) -> Self {
        let (start, length) = (mpt.start(), mpt.length());
        match place_in_region(mpt, start) {
            Ok(Place::Paged(pages, page_offset)) if mpt.region() && !mpt.whole_address_space() => {
                Self { key, pd: mpt.pd(), rights: mpt.access(), start, length, pages, page_offset }
            }
            _ => Self::default(),
        }
    }

    #[inline(always)]
    fn admit(&self, key: u32, address: u64, len: u64, purpose: Access, pd: u32) -> Option<Place> {
        if self.key != key || self.pd != pd || !self.rights.intersects(Rights::needed_for(purpose))
        {
            return None;
        }
        let offset = address.checked_sub(self.start)?;
        (len <= self.length.checked_sub(offset)?)
            .then(|| Place::Paged(self.pages, self.page_offset.wrapping_add(offset)))
    }
}

impl Keys {
    pub fn index_of(&self, key: u32) -> u32 {
        self.table.index_of(stored_key(key))
    }

    #[inline(always)]
    fn slot_of(&self, key: u32) -> usize {
        self.index_of(key) as usize % CACHE_SLOTS
    }

    pub fn forget_cached(&mut self) {
        (self.cache, self.grants) = Default::default();
    }

    /// Drops the entries of ICM that is being unmapped.
    pub fn forget(&mut self, indexes: Range<u32>) {
        while let Some(&index) = self.written.range(indexes.clone()).next() {
            self.written.remove(&index);
        }
        self.forget_cached();
    }
}

/// The addresses that a region or window answers to.
pub(super) fn extent(mpt: &Mpt) -> Range<u128> {
    let start = if !mpt.region() && mpt.zero_based() { 0 } else { u128::from(mpt.start()) };
    start..start + if mpt.whole_address_space() { 1 << 64 } else { u128::from(mpt.length()) }
}

/// What to remember of an entry whose key ends, if that key covered anything.
pub(super) fn freed(mpt: &Mpt, ending: Ending) -> Option<FreedKey> {
    let (key, extent) = (key_from_stored(mpt.stored_key()), extent(mpt));
    (mpt.status() == MptStatus::VALID && !extent.is_empty()).then_some(FreedKey {
        key,
        extent,
        ending,
    })
}

pub(super) fn check_bounds(mpt: &Mpt, address: u64, len: u64, words: (&str, &str)) -> Result<()> {
    keys::check_bounds((key_from_stored(mpt.stored_key()), extent(mpt)), address, len, words)
}

pub(super) fn check_pd(mpt: &Mpt, who: Principal, key_name: &str) -> Result<()> {
    who.check_pd(key_from_stored(mpt.stored_key()), mpt.pd(), key_name)
}

impl Memory {
    /// The entry at an index, if the card owns one there.
    pub fn load_mpt(&self, index: u32) -> Result<Option<Mpt>> {
        if !self.keys.written.contains(&index) {
            return Ok(None);
        }
        let mpt: Mpt = self.read_icm(self.keys.table.address(index))?;
        Ok(Some(mpt).filter(|mpt| matches!(mpt.status(), MptStatus::VALID | MptStatus::FREE)))
    }

    pub fn store_mpt(&mut self, index: u32, mpt: &Mpt) -> Result<()> {
        let slot = index as usize % CACHE_SLOTS;
        (self.keys.cache[slot], self.keys.grants[slot]) = Default::default();
        self.write_icm(self.keys.table.address(index), &mpt.0)?;
        self.keys.written.insert(index);
        Ok(())
    }

    /// Those of these entries that the card owns.
    pub fn live_mpts(&self, indexes: Range<u32>) -> impl Iterator<Item = u32> {
        let written = self.keys.written.range(indexes).copied();
        written.filter(|&index| matches!(self.load_mpt(index), Ok(Some(_))))
    }

    /// The entry that `key` indexes, valid or free, whatever its tag.
    pub(super) fn entry_for(&self, key: u32, key_name: &str) -> Result<Mpt> {
        self.load_mpt(self.keys.index_of(key))?
            .ok_or_else(|| invalid(key_name, key, Invalid::Unknown))
    }

    pub(super) fn valid_entry(&mut self, key: u32, key_name: &str) -> Result<Mpt> {
        let slot = self.keys.slot_of(key);
        match self.keys.cache[slot] {
            Some((cached, mpt)) if cached == key => Ok(mpt),
            _ => self.fetch_valid_entry(key, key_name, slot),
        }
    }

    #[inline(never)]
    fn fetch_valid_entry(&mut self, key: u32, key_name: &str, slot: usize) -> Result<Mpt> {
        let mpt = self.entry_for(key, key_name)?;
        let current = key_from_stored(mpt.stored_key());
        if mpt.status() != MptStatus::VALID {
            return Err(invalid(key_name, key, Invalid::Free));
        } else if current != key {
            return Err(invalid(key_name, key, Invalid::Stale(current)));
        }
        self.keys.cache[slot] = Some((key, mpt));
        // As an lkey, the reserved number stands for no entry.
        let is_reserved = key == self.keys.reserved_lkey;
        self.keys.grants[slot] = if is_reserved { Grant::default() } else { Grant::of(key, &mpt) };
        Ok(mpt)
    }

    /// Checks that `key` lets `who` use `len` bytes at `address`, and finds them.
    #[inline(always)]
    pub fn resolve(
        &mut self,
        key: u32,
        address: u64,
        len: u64,
        purpose: Access,
        who: Principal,
    ) -> Result<Place> {
        let grant = &self.keys.grants[self.keys.slot_of(key)];
        if let Some(place) = grant.admit(key, address, len, purpose, who.pd) {
            return Ok(place);
        }
        self.resolve_unlabelled(key, address, len, purpose, who)
            .map_err(|diagnosis| about_key(diagnosis, key))
    }

    #[inline(never)]
    fn resolve_unlabelled(
        &mut self,
        key: u32,
        address: u64,
        len: u64,
        purpose: Access,
        who: Principal,
    ) -> Result<Place> {
        let key_name = if is_local(purpose) { "lkey" } else { "rkey" };
        if key == self.keys.reserved_lkey && is_local(purpose) {
            ensure!(
                who.may_use_reserved_lkey,
                ACCESS_DENIED,
                "the reserved lkey {key:#x} is not enabled for this QP"
            );
            return Ok(Place::Physical(BusAddr(address)));
        }
        let mpt = self.valid_entry(key, key_name)?;
        check_pd(&mpt, who, key_name)?;
        ensure!(
            mpt.access().intersects(Rights::needed_for(purpose)),
            ACCESS_DENIED,
            "{key_name} {key:#x} does not grant {purpose} access"
        );
        check_bounds(&mpt, address, len, (key_name, action(purpose)))?;
        if mpt.region() {
            place_in_region(&mpt, address)
        } else {
            self.place_behind_window(&mpt, address, len, purpose, who)
        }
    }

    fn place_behind_window(
        &mut self,
        window: &Mpt,
        address: u64,
        len: u64,
        purpose: Access,
        who: Principal,
    ) -> Result<Place> {
        let key = key_from_stored(window.stored_key());
        if is_local(purpose) {
            bail!(BAD_KEY, "key {key:#x} is a window's, and cannot be an lkey");
        }
        if window.tied_to_qp() && window.qpn() != who.qpn {
            bail!(WRONG_DOMAIN, "window {key:#x} is bound to QP {}", window.qpn().in_full());
        }
        let address =
            if window.zero_based() { window.start().wrapping_add(address) } else { address };
        let region = self.valid_entry(window.region_key(), "the window's region")?;
        check_bounds(&region, address, len, ("the window's region", action(purpose)))?;
        place_in_region(&region, address)
    }
}

/// A region's first byte lies as far into its first page as its address does.
fn place_in_region(mpt: &Mpt, address: u64) -> Result<Place> {
    if mpt.physical() {
        return Ok(Place::Physical(BusAddr(address)));
    }
    let log_page_bytes = mpt.log_page_bytes();
    ensure!(
        log_page_bytes < u64::BITS,
        BAD_PARAMETER,
        "the region has pages of 2^{log_page_bytes} bytes"
    );
    let pages = Pages { mtt_offset: mpt.mtt_offset() & !7, log_page_bytes };
    Ok(Place::Paged(pages, address.wrapping_sub(mpt.start() & !(pages.page_bytes() - 1))))
}
