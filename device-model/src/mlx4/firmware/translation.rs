//! The commands on MPTs and MTTs.

use ib_protocol::diagnosis::Result;
use ib_protocol::layout::Layout;
use ib_protocol::{bail, diagnosis, ensure};

use super::Executor;
use crate::hca::Ending;
use crate::mlx4::abi::command::MAILBOX;
use crate::mlx4::abi::context::{Mpt, MptStatus, Mtt, Rights};
use crate::mlx4::abi::key_from_stored;
use crate::mlx4::abi::mailbox::WriteMtt;
use crate::mlx4::abi::register::Hcr;
use crate::mlx4::memory::BusAddr;
use crate::refusal::{Refusal, require};

impl Executor<'_> {
    pub(super) fn enable_mpt(&mut self, command: &Hcr) -> Result<(), Refusal> {
        let (index, table) = (command.modifier(), self.hca.memory.keys.table);
        table.checked_address(index)?;
        let mpt: Mpt = self.input(command)?;
        let key = key_from_stored(mpt.stored_key());
        ensure!(
            table.index_of(mpt.stored_key()) == index,
            BAD_PARAMETER,
            "key {key:#x} does not lead to entry {index:#x}"
        );
        if self.hca.memory.load_mpt(index)?.is_some() {
            bail!(BAD_OBJECT, "the card already owns MPT {index:#x}");
        }
        self.check_mpt(&mpt)?;
        // Whatever else the status says, the command itself hands the entry over.
        let status =
            if mpt.status() == MptStatus::FREE { MptStatus::FREE } else { MptStatus::VALID };
        let mut enabled = mpt.with_status(status).with_windows(0);
        if !mpt.region() {
            enabled =
                enabled.with_length(0).with_whole_address_space(false).with_access(Rights::empty());
        }
        Ok(self.hca.memory.store_mpt(index, &enabled)?)
    }

    fn check_mpt(&self, mpt: &Mpt) -> Result<()> {
        let (limits, features) = (&self.hca.profile.limits, &self.hca.profile.features);
        if !mpt.region() {
            require(features.memory_windows, "memory windows")?;
            require(!mpt.tied_to_qp() || features.type_2_windows, "windows of type 2")?;
        }
        require(!mpt.fast_registration() || features.fast_registration, "fast registration")?;
        if mpt.region() && (mpt.zero_based() || mpt.block_list() || mpt.mtt_copies() != 0) {
            bail!(UNSUPPORTED, "the card has no first-byte offsets, block lists or repeated MTTs");
        }
        if mpt.region() && !mpt.physical() && mpt.status() != MptStatus::FREE {
            limits.check_region(mpt.length(), Some(mpt.log_page_bytes()))?;
        }
        Ok(())
    }

    pub(super) fn revoke_mpt(&mut self, command: &Hcr) -> Result<(), Refusal> {
        let index = command.modifier();
        self.hca.memory.keys.table.checked_address(index)?;
        let Some(mpt) = self.hca.memory.load_mpt(index)? else {
            bail!(BAD_OBJECT, "the card does not own MPT {index:#x}");
        };
        let freed = self.hca.memory.retire(&mpt, Ending::Deregistered)?;
        // The entry stays in ICM, where a driver may edit it and hand it back with SYNC_TPT.
        self.hca.memory.store_mpt(index, &mpt.with_status(MptStatus::SOFTWARE))?;
        self.hca.freed_keys.remember(freed, self.hca.now);
        self.optional_output(command, &mpt)
    }

    pub(super) fn query_mpt(&mut self, command: &Hcr) -> Result<(), Refusal> {
        let address = self.hca.memory.keys.table.checked_address(command.modifier())?;
        let mpt: Mpt = self.hca.memory.read_icm(address)?;
        self.output(command, &mpt)
    }

    pub(super) fn write_mtts(&mut self, command: &Hcr) -> Result<(), Refusal> {
        let header: WriteMtt = self.input(command)?;
        let mut mailbox = [0; MAILBOX - WriteMtt::SIZE];
        let entries = entries_in(&mut mailbox, command)?;
        let memory = &mut self.hca.memory;
        memory.bus.read(BusAddr(command.input()).plus(WriteMtt::SIZE as u64), entries)?;
        Ok(memory.write_icm(memory.mtt_base.plus(header.byte_offset() & !7), entries)?)
    }

    pub(super) fn read_mtts(&mut self, command: &Hcr) -> Result<(), Refusal> {
        let mut mailbox = [0; MAILBOX];
        let entries = entries_in(&mut mailbox, command)?;
        let memory = &mut self.hca.memory;
        memory.read_icm_bytes(memory.mtt_base.plus(command.input() & !7), entries)?;
        Ok(memory.bus.write(BusAddr(command.output()), entries)?)
    }
}

fn entries_in<'a>(mailbox: &'a mut [u8], command: &Hcr) -> Result<&'a mut [u8]> {
    let count = command.modifier();
    let entries = mailbox.get_mut(..count as usize * Mtt::SIZE);
    entries.ok_or_else(|| diagnosis!(BAD_PARAMETER, "{count} MTT entries do not fit a mailbox"))
}
