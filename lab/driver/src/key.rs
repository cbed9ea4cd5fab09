//! Protection domains, and the keys of memory regions and windows.

use device_model::connectx::Rights;

use crate::ring::Mapped;
use crate::{Buffer, Error, Host, Paging, Result, by_family};

/// A protection domain: a QP can use only the keys of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pd(pub(crate) u32);

bitflags::bitflags! {
    /// Rights to memory, joined with `|`. Local reads are always allowed.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Access: u8 {
        /// Local reads only.
        const NONE = 0;
        /// Receives, and the answers to reads and atomics.
        const LOCAL_WRITE = Rights::LOCAL_WRITE.bits();
        /// RDMA reads by a peer.
        const REMOTE_READ = Rights::REMOTE_READ.bits();
        /// RDMA writes by a peer.
        const REMOTE_WRITE = Rights::REMOTE_WRITE.bits();
        /// Atomic operations by a peer.
        const ATOMIC = Rights::ATOMIC.bits();
        /// Windows may be bound to the region.
        const BIND = 1 << 7;
        /// All of these.
        const ALL = Self::LOCAL_WRITE.bits() | Rights::REMOTE.bits() | Self::BIND.bits();
    }
}

impl Access {
    /// The card's rights for a region. It keeps the right to bind apart from these.
    pub(crate) fn rights(self) -> Rights {
        Rights::from_bits_truncate(self.bits()) | Rights::LOCAL_READ
    }
}

/// Bytes as a work request names them, on either host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Slice {
    /// The virtual address.
    pub address: u64,
    /// The length in bytes.
    pub length: u32,
    /// The L_Key or R_Key.
    pub key: u32,
}

impl Slice {
    /// Any bytes under any key: the card does the checking.
    pub fn new(address: u64, length: u32, key: u32) -> Self {
        Self { address, length, key }
    }

    /// The same bytes under another key.
    #[must_use]
    pub fn with_key(self, key: u32) -> Self {
        Self { key, ..self }
    }
}

/// A registered buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Region {
    /// The memory that it covers.
    pub buffer: Buffer,
    /// Its L_Key, which is also its R_Key.
    pub key: u32,
}

impl Region {
    /// `length` bytes from `offset`, which need not lie inside the region.
    pub fn slice(&self, offset: u64, length: u32) -> Slice {
        Slice::new(self.buffer.address().wrapping_add(offset), length, self.key)
    }
}

impl From<Region> for Buffer {
    fn from(region: Region) -> Self {
        region.buffer
    }
}

/// A memory window, under its latest key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Window {
    /// Its R_Key.
    pub key: u32,
    /// Whether it is of type 2: tied to the QP that binds it, and freed by invalidation.
    pub type_2: bool,
}

/// The same table entry under its next tag.
pub(crate) fn next_key(key: u32) -> u32 {
    key & !0xff | key.wrapping_add(1) & 0xff
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct KeyState {
    /// As it was made.
    pub key: u32,
    pub is_window: bool,
    pub is_on_demand: bool,
    pub pages: Option<Mapped>,
    /// Where a fast registration's list of pages is put for the card.
    pub page_list: Option<Buffer>,
}

impl Host<'_> {
    /// Creates a protection domain, which lasts until the driver unloads.
    pub fn create_pd(&mut self) -> Result<Pd> {
        by_family!(self, memory::create_pd()).map(Pd)
    }

    /// Allocates `length` bytes in scattered pages, and registers them.
    pub fn create_region(&mut self, pd: Pd, length: u64, access: Access) -> Result<Region> {
        let buffer = self.allocate(length, Paging::default())?;
        self.register_buffer(pd, buffer, access).inspect_err(|_| self.driver.release(buffer))
    }

    /// Registers a buffer.
    pub fn register_buffer(&mut self, pd: Pd, buffer: Buffer, access: Access) -> Result<Region> {
        self.driver.check_buffer(buffer, 0, 0)?;
        by_family!(self, memory::register(pd, buffer, access))
    }

    /// Gives a region another domain, buffer and rights. On mlx4 it keeps its key.
    pub fn reregister(
        &mut self,
        region: Region,
        pd: Pd,
        buffer: Buffer,
        access: Access,
    ) -> Result<Region> {
        self.driver.check_buffer(buffer, 0, 0)?;
        by_family!(self, memory::reregister(region, pd, buffer, access))
    }

    /// Creates an unbound window of type 1 or 2, for [`Work::bind`](crate::Work::bind).
    pub fn create_window(&mut self, pd: Pd, type_2: bool) -> Result<Window> {
        by_family!(self, memory::create_window(pd, type_2)).map(|key| Window { key, type_2 })
    }

    /// Creates a free key with room for `pages` pages, for [`Self::fast_registration`].
    pub fn create_fast_key(&mut self, pd: Pd, pages: u32) -> Result<u32> {
        let paging = Paging::default().log_page(3).scattered(false);
        let list = self.allocate(u64::from(pages) * size_of::<u64>() as u64, paging)?;
        by_family!(self, memory::create_fast_key(pd, pages, list))
            .inspect_err(|_| self.driver.release(list))
    }

    /// Destroys the region, window or fast key that has this key. A region's buffer stays.
    pub fn revoke(&mut self, key: u32) -> Result<()> {
        let (index, state) = self.key_state(key)?;
        by_family!(self, memory::revoke(index))?;
        self.driver.state.keys.remove(&index);
        state.pages.into_iter().for_each(|pages| by_family!(self, memory::unmap(pages)));
        state.page_list.into_iter().for_each(|list| self.driver.release(list));
        Ok(())
    }

    pub(crate) fn revoke_all_keys(&mut self) -> Result<()> {
        let mut keys = Vec::from_iter(self.driver.state.keys.values().copied());
        keys.sort_by_key(|state| !state.is_window);
        keys.into_iter().try_for_each(|state| self.revoke(state.key))
    }

    pub(crate) fn key_state(&self, key: u32) -> Result<(u32, KeyState)> {
        let index = by_family!(self, memory::index(key));
        let state = self.driver.state.keys.get(&index).ok_or(Error::NoSuch("key"))?;
        Ok((index, *state))
    }
}
