//! The table of keys, and the list of each.

use std::ops::Range;

use ib_protocol::diagnosis::Result;
use ib_protocol::{bail, ensure};
use transport::Numbered;

use super::pieces::Pieces;
use super::signature::Signature;
use super::{Memory, Share};
use crate::connectx::UNIT;
use crate::hca::keys::{Invalid, invalid};
use crate::hca::{Ending, FreedKey};
use crate::inspect::KeyView;
use crate::mlx5::abi::context::{KeyContext, KeyMode};
use crate::mlx5::abi::paging::{PAGE_READ, PAGE_WRITE};
use crate::profile::Profile;
use crate::refusal::require;

/// Drivers pad each list to this many units.
const PADDING: u64 = 4;

pub(crate) struct Key {
    context: KeyContext,
    pub(super) mode: KeyMode,
    /// The addresses that it answers to.
    pub(super) extent: Range<u128>,
    /// A list takes room only as far as it has been written: Linux keeps thousands of keys ready.
    pub(super) pages: Vec<u64>,
    pub(super) pieces: Pieces,
    /// It counts while the context has a signature.
    pub(super) format: Option<Box<Signature>>,
    /// Whether it has told of a signature error, and has not been armed since.
    pub(super) has_reported: bool,
    share: Share,
}

#[derive(Default)]
pub(crate) struct Keys {
    pub by_index: Numbered<Key>,
}

impl Key {
    fn new(context: KeyContext, share: Share) -> Self {
        let (extent, pages, pieces, format, has_reported) = Default::default();
        let mode = context.full_mode();
        let mut key = Self { context, mode, extent, pages, pieces, format, has_reported, share };
        key.set_context(context);
        key
    }

    #[inline(always)]
    pub fn context(&self) -> &KeyContext {
        &self.context
    }

    pub(super) fn set_context(&mut self, context: KeyContext) {
        self.context = context;
        let start = if self.mode == KeyMode::DEVICE { 0 } else { context.start().into() };
        let length = match self.signature() {
            Some(signature) => {
                signature.wire_length(context.length().try_into().unwrap_or(u32::MAX)).into()
            }
            None if context.whole_address_space() => 1 << 64,
            None => u128::from(context.length()),
        };
        self.extent = start..start + length;
    }

    pub(super) fn signature(&self) -> Option<&Signature> {
        self.format.as_deref().filter(|_| self.context.has_signature())
    }

    /// The pieces, as the driver gave them.
    pub fn listed_pieces(&self) -> impl Iterator<Item = u8> {
        self.pieces.bytes()
    }

    /// What to remember of the key at `index` when it ends, if it covered anything.
    pub fn freed(&self, index: u32, ending: Ending) -> Option<FreedKey> {
        let (key, extent) = (index << 8 | u32::from(self.context.tag()), self.extent.clone());
        (!self.context.free() && !extent.is_empty()).then_some(FreedKey { key, extent, ending })
    }

    /// Writes part of the list, from an offset in units. Pages grant all, unless they `have_rights`.
    pub(super) fn write_list(&mut self, offset: u64, list: &[u8], have_rights: bool) -> Result<()> {
        let (room, end) = (self.context.list_units(), offset + (list.len() / UNIT) as u64);
        if list.is_empty() {
            return Ok(());
        } else if matches!(self.mode, KeyMode::PHYSICAL | KeyMode::DEVICE) {
            bail!(BAD_OPERATION, "a physical key has no list");
        } else if end > u64::from(room).next_multiple_of(PADDING) {
            bail!(
                LIMIT_EXCEEDED,
                "the key's list has room for {room} units of 16 bytes, and this needs {end}"
            );
        }
        let [first, end] = [offset, end].map(|units| usize::try_from(units).unwrap_or(usize::MAX));
        if self.mode == KeyMode::PAGED {
            self.share.grow_to(end.saturating_mul(UNIT))?;
            self.pages.resize(self.pages.len().max(2 * end), super::UNWRITTEN);
            let granted = if have_rights { 0 } else { PAGE_READ | PAGE_WRITE };
            let written = self.pages[2 * first..].iter_mut().zip(list.as_chunks().0);
            written.for_each(|(page, &address)| *page = u64::from_be_bytes(address) | granted);
            return Ok(());
        }
        self.share.grow_to(end.saturating_mul(Pieces::ENTRY_BYTES))?;
        self.pieces.write(first, list.as_chunks().0);
        if self.mode == KeyMode::INDIRECT {
            self.pieces.measure();
        }
        Ok(())
    }
}

/// Checks the context of a key that is new, or has changed.
pub(super) fn check(context: &KeyContext, profile: &Profile) -> Result<()> {
    let (mode, Profile { limits, features, .. }) = (context.full_mode(), profile);
    match mode {
        KeyMode::PHYSICAL | KeyMode::PAGED => {}
        KeyMode::DEVICE => require(features.device_memory, "device memory")?,
        KeyMode::FIXED => require(profile.has_fixed_pieces(), "keys with pieces of one size")?,
        KeyMode::INDIRECT => {
            require(features.memory_windows, "indirect keys")?;
            let (most, units) = (limits.fast_registration_pages, context.list_units());
            let fits = u64::from(units) <= u64::from(most).next_multiple_of(PADDING);
            ensure!(
                fits,
                LIMIT_EXCEEDED,
                "an indirect key may have {most} pieces, and this has room for {units}"
            );
        }
        _ => bail!(UNSUPPORTED, "the card has no keys of mode {mode}"),
    }
    if context.has_signature() {
        require(features.signature, "signatures")?;
        ensure!(mode == KeyMode::INDIRECT, UNSUPPORTED, "only an indirect key has a signature");
    }
    if context.free() || mode == KeyMode::PHYSICAL {
        return Ok(());
    }
    let has_pages = matches!(mode, KeyMode::PAGED | KeyMode::FIXED);
    limits.check_region(context.length(), has_pages.then(|| context.log_page_bytes().into()))
}

impl Memory {
    pub(in crate::mlx5) fn create_key(
        &mut self,
        (index, context): (u32, KeyContext),
        (list, has_rights): (&[u8], bool),
        profile: &Profile,
    ) -> Result<()> {
        check(&context, profile)?;
        let mut key = Key::new(context, self.share.another());
        key.write_list(0, list, has_rights)?;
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
    let mut key = Key::new(context, Share::default());
    key.write_list(1, [0x5000_u64, 0x6000].map(u64::to_be_bytes).as_flattened(), false).unwrap();
    let pages = [0, 1, 2, 3, 4].map(|page| super::page_at(&key.pages, page).ok().map(|it| it.0));
    assert_eq!(pages, [None, None, Some(0x5000), Some(0x6000), None]);
}
