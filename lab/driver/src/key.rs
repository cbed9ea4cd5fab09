//! Protection domains, and the keys of memory regions and windows.

use device_model::mlx4::abi::command::{Opcode, opmod};
use device_model::mlx4::abi::context::{Mpt, MptStatus, Mtt, Rights};
use device_model::mlx4::abi::{key_from_stored, stored_key};
use ib_protocol::layout::Layout;

use crate::icm::{Kind, Mapped};
use crate::{Buffer, Command, Error, Host, Paging, Result};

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
    is_window: bool,
    pages: Option<Mapped>,
    /// Where a fast registration's list of pages is put for the card.
    pub page_list: Option<Buffer>,
}

fn region_entry(pd: Pd, access: Access) -> Mpt {
    Mpt::default()
        .with_status(MptStatus::SOFTWARE)
        .with_region(true)
        .with_access(access.rights())
        .with_bindable(access.contains(Access::BIND))
        .with_local_invalidate(true)
        .with_remote_invalidate(true)
        .with_pd(pd.0)
}

fn covering(entry: Mpt, pages: Mapped) -> Mpt {
    entry
        .with_start(pages.buffer.address())
        .with_length(pages.buffer.length())
        .with_log_page_bytes(pages.buffer.paging.log_page.into())
        .with_mtt_offset(pages.mtt_offset())
}

impl Host<'_> {
    /// Creates a protection domain, which lasts until the driver unloads.
    pub fn create_pd(&mut self) -> Result<Pd> {
        self.driver.state.pds.take().map(Pd)
    }

    /// Allocates `length` bytes in scattered pages, and registers them.
    pub fn create_region(&mut self, pd: Pd, length: u64, access: Access) -> Result<Region> {
        let buffer = self.allocate(length, Paging::default())?;
        self.register_buffer(pd, buffer, access).inspect_err(|_| self.driver.release(buffer))
    }

    /// Registers a buffer.
    pub fn register_buffer(&mut self, pd: Pd, buffer: Buffer, access: Access) -> Result<Region> {
        self.driver.check_buffer(buffer, 0, 0)?;
        let pages = self.map(buffer)?;
        let state = KeyState { pages: Some(pages), ..KeyState::default() };
        let key = self.create_key(covering(region_entry(pd, access), pages), state);
        Ok(Region { buffer, key: key.inspect_err(|_| self.unmap(pages))? })
    }

    /// Gives a region's key another domain, buffer and rights.
    pub fn reregister(
        &mut self,
        region: Region,
        pd: Pd,
        buffer: Buffer,
        access: Access,
    ) -> Result<Region> {
        self.driver.check_buffer(buffer, 0, 0)?;
        let (index, old) = self.key_state(region.key)?;
        self.command(Command::new(Opcode::HW2SW_MPT, index).opmod(opmod::NO_OUTPUT))?;
        let pages = self.map(buffer)?;
        old.pages.into_iter().for_each(|pages| self.unmap(pages));
        self.driver.state.keys.insert(index, KeyState { pages: Some(pages), ..old });

        // No command hands the entry back: it is edited where it lies in ICM.
        let (at, mut entry) = (self.key_entry_address(region.key)?, Mpt::default());
        self.driver.ram.load(at, &mut entry.0);
        let entry = covering(entry, pages)
            .with_pd(pd.0)
            .with_access(access.rights())
            .with_bindable(access.contains(Access::BIND));
        self.driver.ram.store(at, &entry.with_status(MptStatus::VALID).0);
        self.run(Opcode::SYNC_TPT, 0)?;
        Ok(Region { buffer, key: region.key })
    }

    /// Creates an unbound window of type 1 or 2, for [`Work::bind`](crate::Work::bind).
    pub fn create_window(&mut self, pd: Pd, type_2: bool) -> Result<Window> {
        let entry = Mpt::default()
            .with_pd(pd.0)
            .with_status(if type_2 { MptStatus::FREE } else { MptStatus::VALID })
            .with_tied_to_qp(type_2)
            .with_local_invalidate(type_2)
            .with_remote_invalidate(type_2);
        let key = self.create_key(entry, KeyState { is_window: true, ..KeyState::default() })?;
        Ok(Window { key, type_2 })
    }

    /// Creates a free key with room for `pages` pages, for [`Self::fast_registration`].
    pub fn create_fast_key(&mut self, pd: Pd, pages: u32) -> Result<u32> {
        // One run of RAM holds the list, and its 8-byte "pages" reserve the translation entries.
        let paging = Paging::default().log_page(3).scattered(false);
        let list = self.allocate(u64::from(pages) * Mtt::SIZE as u64, paging)?;
        let room = self.map(list).inspect_err(|_| self.driver.release(list))?;
        let entry = region_entry(pd, Access::NONE)
            .with_status(MptStatus::FREE)
            .with_fast_registration(true)
            .with_remote_access_allowed(true)
            .with_mtt_offset(room.mtt_offset())
            .with_mtt_entries(pages);
        let state = KeyState { pages: Some(room), page_list: Some(list), is_window: false };
        self.create_key(entry, state).inspect_err(|_| self.free_ring(room))
    }

    /// Destroys the region, window or fast key that has this key. A region's buffer stays.
    pub fn revoke(&mut self, key: u32) -> Result<()> {
        let (index, state) = self.key_state(key)?;
        self.command(Command::new(Opcode::HW2SW_MPT, index).opmod(opmod::NO_OUTPUT))?;
        self.driver.state.keys.remove(&index);
        self.free_entry(Kind::Mpt, index);
        state.pages.into_iter().for_each(|pages| self.unmap(pages));
        state.page_list.into_iter().for_each(|list| self.driver.release(list));
        Ok(())
    }

    pub(crate) fn revoke_all_keys(&mut self) -> Result<()> {
        let mut keys: Vec<_> = self.driver.state.keys.clone().into_iter().collect();
        keys.sort_by_key(|(_, state)| !state.is_window);
        keys.into_iter().try_for_each(|(index, _)| self.revoke(key_from_stored(index)))
    }

    /// Hands the card any MPT entry, under a new key.
    pub fn create_raw_key(&mut self, pd: Pd, entry: Mpt) -> Result<u32> {
        self.create_key(entry.with_pd(pd.0), KeyState::default())
    }

    /// The bus address of a key's entry in ICM.
    pub fn key_entry_address(&mut self, key: u32) -> Result<u64> {
        let (index, _) = self.key_state(key)?;
        self.icm_entry(Kind::Mpt, index.into())
    }

    fn create_key(&mut self, entry: Mpt, state: KeyState) -> Result<u32> {
        self.with_entry(Kind::Mpt, |host, index| {
            let stored = host.driver.state.tagged(index, 24);
            host.run_with(Opcode::SW2HW_MPT, index, &entry.with_stored_key(stored).0)?;
            host.driver.state.keys.insert(index, state);
            Ok(key_from_stored(stored))
        })
    }

    pub(crate) fn key_state(&self, key: u32) -> Result<(u32, KeyState)> {
        let index = self.driver.state.icm.index(Kind::Mpt, stored_key(key));
        let state = self.driver.state.keys.get(&index).ok_or(Error::NoSuch("key"))?;
        Ok((index, *state))
    }
}
