//! The table of keys, and the list of each.

use std::ops::Range;

use ib_protocol::diagnosis::Result;
use ib_protocol::{bail, ensure};
use transport::Numbered;

use super::{Memory, Share};
use crate::connectx::UNIT;
use crate::hca::keys::{Invalid, invalid};
use crate::hca::{Ending, FreedKey};
use crate::inspect::KeyView;
use crate::mlx5::abi::context::{KeyContext, KeyMode};
use crate::mlx5::abi::wqe::Piece;
use crate::profile::Profile;

/// Drivers pad each list to this many units.
const PADDING: u64 = 4;

pub(crate) struct Key {
    pub context: KeyContext,
    /// A list takes room only as far as it has been written: Linux keeps thousands of keys ready.
    pub(super) pages: Vec<u64>,
    /// Each with the offset in the key at which it ends.
    pub(super) pieces: Vec<(u64, Piece)>,
    share: Share,
}

#[derive(Default)]
pub(crate) struct Keys {
    pub by_index: Numbered<Key>,
}

impl Key {
    /// The addresses that it answers to.
    #[inline(always)]
    pub(super) fn extent(&self) -> Range<u128> {
        let start = u128::from(self.context.start());
        start
            ..start
                + if self.context.whole_address_space() {
                    1 << 64
                } else {
                    self.context.length().into()
                }
    }

    /// What to remember of the key at `index` when it ends, if it covered anything.
    pub fn freed(&self, index: u32, ending: Ending) -> Option<FreedKey> {
        let (key, extent) = (index << 8 | u32::from(self.context.tag()), self.extent());
        (!self.context.free() && !extent.is_empty()).then_some(FreedKey { key, extent, ending })
    }

    /// Writes part of the list, from an offset in units.
    pub(super) fn write_list(&mut self, offset: u64, list: &[u8]) -> Result<()> {
        let (room, end) = (self.context.list_units(), offset + (list.len() / UNIT) as u64);
        if list.is_empty() {
            return Ok(());
        } else if self.context.mode() == KeyMode::PHYSICAL {
            bail!(BAD_OPERATION, "a physical key has no list");
        } else if end > u64::from(room).next_multiple_of(PADDING) {
            bail!(
                LIMIT_EXCEEDED,
                "the key's list has room for {room} units of 16 bytes, and this needs {end}"
            );
        }
        let [first, end] = [offset, end].map(|units| usize::try_from(units).unwrap_or(usize::MAX));
        if self.context.mode() == KeyMode::PAGED {
            self.share.grow_to(end.saturating_mul(UNIT))?;
            self.pages.resize(self.pages.len().max(2 * end), super::UNWRITTEN);
            let written = self.pages[2 * first..].iter_mut().zip(list.as_chunks().0);
            written.for_each(|(page, &address)| *page = u64::from_be_bytes(address));
            return Ok(());
        }
        self.share.grow_to(end.saturating_mul(size_of::<(u64, Piece)>()))?;
        self.pieces.resize(self.pieces.len().max(end), Default::default());
        let written = self.pieces[first..].iter_mut().zip(list.as_chunks().0);
        written.for_each(|(entry, &piece)| entry.1 = Piece(piece));
        let mut reach = 0;
        for (end, piece) in &mut self.pieces {
            reach += u64::from(piece.length());
            *end = reach;
        }
        Ok(())
    }
}

/// Checks the context of a key that is new, or has changed.
pub(super) fn check(context: &KeyContext, profile: &Profile) -> Result<()> {
    let (mode, limits) = (context.mode(), &profile.limits);
    if mode.name().is_none() || context.mode_high() != 0 || context.has_signature() {
        bail!(UNSUPPORTED, "the card has physical, paged and indirect keys, and no signatures");
    } else if mode == KeyMode::INDIRECT {
        crate::refusal::require(profile.features.memory_windows, "indirect keys")?;
        let (most, units) = (limits.fast_registration_pages, context.list_units());
        let fits = u64::from(units) <= u64::from(most).next_multiple_of(PADDING);
        ensure!(
            fits,
            LIMIT_EXCEEDED,
            "an indirect key may have {most} pieces, and this has room for {units}"
        );
    }
    if context.free() || mode == KeyMode::PHYSICAL {
        return Ok(());
    }
    limits.check_region(
        context.length(),
        (mode == KeyMode::PAGED).then(|| context.log_page_bytes().into()),
    )
}

impl Memory {
    pub(in crate::mlx5) fn create_key(
        &mut self,
        index: u32,
        context: KeyContext,
        list: &[u8],
        profile: &Profile,
    ) -> Result<()> {
        check(&context, profile)?;
        let mut key =
            Key { context, pages: Vec::new(), pieces: Vec::new(), share: self.share.another() };
        key.write_list(0, list)?;
        self.keys.by_index.insert(index, key);
        Ok(())
    }
}

impl Keys {
    /// The entry that `key` indexes, valid or free, whatever its tag.
    pub(super) fn entry(&mut self, key: u32) -> Result<&mut Key> {
        self.by_index.get_mut(key >> 8).ok_or_else(|| invalid("key", key, Invalid::Unknown))
    }

    #[inline(always)]
    pub(super) fn valid(&self, key: u32, key_name: &str) -> Result<&Key> {
        let Some(entry) = self.by_index.get(key >> 8) else {
            return Err(invalid(key_name, key, Invalid::Unknown));
        };
        let current = key & !0xff | u32::from(entry.context.tag());
        if entry.context.free() {
            return Err(invalid(key_name, key, Invalid::Free));
        } else if current != key {
            return Err(invalid(key_name, key, Invalid::Stale(current)));
        }
        Ok(entry)
    }

    pub fn views(&self) -> Vec<KeyView> {
        let view = |(index, Key { context, .. }): (u32, &Key)| KeyView {
            key: index << 8 | u32::from(context.tag()),
            is_window: context.mode() == KeyMode::INDIRECT,
            is_free: context.free(),
            pd: context.pd(),
            start: context.start(),
            length: (!context.whole_address_space()).then(|| context.length()),
            is_physical: context.mode() == KeyMode::PHYSICAL,
            rights: context.rights(),
        };
        self.by_index.iter().map(view).collect()
    }
}

#[test]
fn pages_that_a_umr_skipped_are_missing() {
    let context = KeyContext::default().with_mode(KeyMode::PAGED).with_list_units(8);
    let mut key = Key { context, pages: Vec::new(), pieces: Vec::new(), share: Share::default() };
    key.write_list(1, [0x5000_u64, 0x6000].map(u64::to_be_bytes).as_flattened()).unwrap();
    let pages = [0, 1, 2, 3, 4].map(|page| super::page_at(&key.pages, page).ok().map(|it| it.0));
    assert_eq!(pages, [None, None, Some(0x5000), Some(0x6000), None]);
}
