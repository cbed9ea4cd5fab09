//! The work requests that change keys: bind, fast registration and invalidation.
//!
//! Those that can end a key return it.

use ib_protocol::diagnosis::Result;
use ib_protocol::layout::Layout;
use ib_protocol::{bail, ensure};

use super::keys::{check_bounds, check_pd, freed};
use super::{BusAddr, Memory, Principal};
use crate::hca::{Ending, FreedKey};
use crate::mlx4::abi::context::{Mpt, MptStatus, Mtt, Rights};
use crate::mlx4::abi::wqe::{Bind, FastRegistration};
use crate::mlx4::abi::{PAGE, key_from_stored, stored_key};
use crate::profile::Limits;

impl Memory {
    pub fn bind_window(
        &mut self,
        bind: &Bind,
        who: Principal,
        limits: &Limits,
    ) -> Result<Option<FreedKey>> {
        let (key, length) = (bind.new_key(), bind.length());
        let window = self.entry_for(key, "window key")?;
        check_pd(&window, who, "window key")?;
        if window.region() {
            bail!(BAD_KEY, "key {key:#x} is a region's, not a window's");
        }
        ensure!(
            window.tied_to_qp() == bind.type_2(),
            BAD_OPERATION,
            "window {key:#x} is not of the type that the WQE binds"
        );
        if bind.type_2() && window.status() != MptStatus::FREE {
            bail!(
                BAD_OPERATION,
                "window {key:#x} is of type 2 and still bound: invalidate it first"
            );
        }
        if !bind.type_2() && bind.zero_based() {
            bail!(BAD_OPERATION, "window {key:#x} is of type 1, so it cannot be zero-based");
        }
        if bind.type_2() && length == 0 {
            bail!(BAD_LENGTH, "window {key:#x} is of type 2, so it cannot be empty");
        }
        limits.check_region(length, None)?;
        // An empty bind only unbinds, so its region does not matter.
        if length > 0 {
            self.check_bindable(bind, who)?;
            self.count_window(bind.region_key(), 1)?;
        }
        self.release_region(&window)?;
        let bound = window
            .with_status(MptStatus::VALID)
            .with_stored_key(stored_key(key))
            .with_access(bind.access() & Rights::REMOTE)
            .with_zero_based(bind.zero_based())
            .with_qpn(who.qpn)
            .with_region_key(bind.region_key())
            .with_start(bind.start())
            .with_length(length);
        self.store_mpt(self.keys.index_of(key), &bound)?;
        Ok(freed(&window, Ending::Replaced(who.qpn)))
    }

    fn check_bindable(&mut self, bind: &Bind, who: Principal) -> Result<()> {
        let key = bind.region_key();
        let region = self.valid_entry(key, "lkey")?;
        check_pd(&region, who, "lkey")?;
        if !region.region() || !region.bindable() {
            bail!(ACCESS_DENIED, "lkey {key:#x} does not allow windows");
        }
        let writes = bind.access().intersects(Rights::REMOTE_WRITE | Rights::ATOMIC);
        if writes && !region.access().intersects(Rights::LOCAL_WRITE) {
            bail!(
                ACCESS_DENIED,
                "a writable window needs local write access, which lkey {key:#x} lacks"
            );
        }
        check_bounds(&region, bind.start(), bind.length(), ("lkey", "the window reaches"))
    }

    fn count_window(&mut self, region_key: u32, change: i32) -> Result<()> {
        let index = self.keys.index_of(region_key);
        match self.load_mpt(index)? {
            Some(region) => {
                let windows = region.windows().saturating_add_signed(change);
                self.store_mpt(index, &region.with_windows(windows))
            }
            None => Ok(()),
        }
    }

    /// Prepares an entry to be freed. A region cannot be while it has windows.
    pub fn retire(&mut self, mpt: &Mpt, ending: Ending) -> Result<Option<FreedKey>> {
        let (key, windows) = (key_from_stored(mpt.stored_key()), mpt.windows());
        if mpt.region() && windows > 0 {
            bail!(REGION_BOUND, "key {key:#x} has {windows} windows bound to it");
        }
        self.release_region(mpt)?;
        Ok(freed(mpt, ending))
    }

    /// Lets go of the region that an entry is bound to, if it is a bound window.
    fn release_region(&mut self, mpt: &Mpt) -> Result<()> {
        if !mpt.region() && mpt.status() == MptStatus::VALID && mpt.length() > 0 {
            self.count_window(mpt.region_key(), -1)?;
        }
        Ok(())
    }

    pub fn fast_register(
        &mut self,
        request: &FastRegistration,
        who: Principal,
        limits: &Limits,
    ) -> Result<()> {
        let (key, log_page_bytes) = (request.key(), request.log_page_bytes());
        let region = self.entry_for(key, "key")?;
        check_pd(&region, who, "key")?;
        if !region.region() || !region.fast_registration() {
            bail!(BAD_KEY, "key {key:#x} was not made for fast registration");
        }
        ensure!(
            region.status() == MptStatus::FREE,
            BAD_OPERATION,
            "key {key:#x} is still registered: invalidate it first"
        );
        if request.access().intersects(Rights::REMOTE) && !region.remote_access_allowed() {
            bail!(ACCESS_DENIED, "key {key:#x} may not be given remote access");
        }
        limits.check_region(request.length(), Some(log_page_bytes))?;

        let page_bytes = 1u64 << log_page_bytes;
        let span = (request.start() % page_bytes).saturating_add(request.length());
        let room = region.mtt_entries().min(limits.fast_registration_pages);
        let pages = span.div_ceil(page_bytes);
        let Some(pages) = u32::try_from(pages).ok().filter(|&pages| pages <= room) else {
            bail!(
                LIMIT_EXCEEDED,
                "key {key:#x} has room for {room} pages, and the WQE needs {pages}"
            );
        };
        #[expect(clippy::cast_possible_truncation, reason = "a constant")]
        let list = &mut [0; PAGE as usize][..pages as usize * Mtt::SIZE];
        self.bus.read(BusAddr(request.page_list()), list)?;
        self.write_icm(self.mtt_base.plus(region.mtt_offset() & !7), list)?;

        let registered = region
            .with_status(MptStatus::VALID)
            .with_stored_key(stored_key(key))
            .with_access(request.access())
            .with_bindable(request.bindable())
            .with_start(request.start())
            .with_length(request.length())
            .with_log_page_bytes(log_page_bytes);
        self.store_mpt(self.keys.index_of(key), &registered)
    }

    /// Frees a key, for a local invalidate or for a peer's send with invalidate.
    pub fn invalidate(
        &mut self,
        key: u32,
        who: Principal,
        by_peer: bool,
    ) -> Result<Option<FreedKey>> {
        let mpt = self.entry_for(key, "key")?;
        check_pd(&mpt, who, "key")?;
        if !if by_peer { mpt.remote_invalidate() } else { mpt.local_invalidate() } {
            bail!(ACCESS_DENIED, "key {key:#x} cannot be invalidated");
        }
        // Invalidating twice is harmless, and storage protocols do it.
        if mpt.status() == MptStatus::FREE {
            return Ok(None);
        }
        self.valid_entry(key, "key")?;
        if mpt.tied_to_qp() && by_peer && mpt.qpn() != who.qpn {
            bail!(WRONG_DOMAIN, "window {key:#x} is bound to QP {}", mpt.qpn().in_full());
        }
        let ending = if by_peer { Ending::InvalidatedByPeer } else { Ending::Invalidated };
        let freed = self.retire(&mpt, ending(who.qpn))?;
        self.store_mpt(self.keys.index_of(key), &mpt.with_status(MptStatus::FREE))?;
        Ok(freed)
    }
}
