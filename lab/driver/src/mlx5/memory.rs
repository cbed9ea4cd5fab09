//! Keys. The card keeps their pages, so the host has no table to fill.

use device_model::connectx::UNIT;
use device_model::mlx5::abi::command::{CONTEXT, DeviceRange, HEAD, Header, NewKey, Opcode};
use device_model::mlx5::abi::context::{ANY_QP, KeyContext, KeyMode};
use ib_protocol::layout::Layout;

use super::command;
use crate::key::KeyState;
use crate::ring::Mapped;
use crate::{Access, Buffer, Command, Error, Host, Pd, Region, Result, Slice};

pub(crate) fn map(_: &mut Host<'_>, buffer: Buffer) -> Result<Mapped> {
    Ok(Mapped { buffer, first_mtt: 0 })
}

pub(crate) fn unmap(_: &mut Host<'_>, _: Mapped) {}

pub(crate) fn create_pd(host: &mut Host<'_>) -> Result<u32> {
    command::create(host, Opcode::ALLOC_PD, &[])
}

pub(crate) fn index(_: &Host<'_>, key: u32) -> u32 {
    key >> 8
}

pub(super) fn covering(buffer: Buffer, access: Access) -> KeyContext {
    KeyContext::default()
        .with_mode(KeyMode::PAGED)
        .with_rights(access.rights())
        .with_start(buffer.address())
        .with_length(buffer.length())
        .with_log_page_bytes(buffer.paging.log_page)
}

/// A buffer's pages, each with the rights that its index gets. It is whole units long.
pub(super) fn page_list(buffer: Buffer, rights: impl Fn(u64) -> u64) -> Vec<u8> {
    let entry = |page| (buffer.page_address(page) | rights(page)).to_be_bytes();
    let mut list = Vec::from_iter((0..buffer.page_count()).flat_map(entry));
    list.resize(list.len().next_multiple_of(UNIT), 0);
    list
}

pub(crate) fn register(
    host: &mut Host<'_>,
    pd: Pd,
    buffer: Buffer,
    access: Access,
) -> Result<Region> {
    let context = covering(buffer, access).with_pd(pd.0);
    let key = create_key(host, context, page_list(buffer, |_| 0), KeyState::default())?;
    Ok(Region { buffer, key })
}

pub(crate) fn reregister(
    host: &mut Host<'_>,
    region: Region,
    pd: Pd,
    buffer: Buffer,
    access: Access,
) -> Result<Region> {
    host.revoke(region.key)?;
    register(host, pd, buffer, access)
}

pub(super) fn free_key(pd: Pd, mode: KeyMode, units: u32) -> KeyContext {
    KeyContext::default()
        .with_pd(pd.0)
        .with_mode(mode)
        .with_free(true)
        .with_changeable(true)
        .with_list_units(units)
}

pub(crate) fn create_window(host: &mut Host<'_>, pd: Pd, type_2: bool) -> Result<u32> {
    let context = free_key(pd, KeyMode::INDIRECT, 1).with_remote_invalidate(type_2);
    create_key(host, context, Vec::new(), KeyState { is_window: true, ..KeyState::default() })
}

pub(crate) fn create_fast_key(
    host: &mut Host<'_>,
    pd: Pd,
    pages: u32,
    list: Buffer,
) -> Result<u32> {
    let context = free_key(pd, KeyMode::PAGED, pages.div_ceil(2)).with_remote_invalidate(true);
    create_key(host, context, Vec::new(), KeyState { page_list: Some(list), ..KeyState::default() })
}

pub(crate) fn revoke(host: &mut Host<'_>, index: u32) -> Result<()> {
    host.run(Opcode::DESTROY_MKEY, index)
}

pub(super) fn create_key(
    host: &mut Host<'_>,
    context: KeyContext,
    mut list: Vec<u8>,
    state: KeyState,
) -> Result<u32> {
    let units = u32::try_from(list.len() / UNIT).map_err(|_| Error::Full("the key's list"))?;
    let tag = host.driver.state.tagged(0, 0).to_le_bytes()[0];
    let context =
        context.with_tag(tag).with_qpn(ANY_QP).with_list_units(context.list_units().max(units));
    let mut mailbox =
        command::mailbox(CONTEXT, &NewKey::default().with_list_units(units).0[HEAD..], None);
    mailbox[CONTEXT - HEAD..][..KeyContext::SIZE].copy_from_slice(&context.0);
    mailbox.append(&mut list);
    let flags = Header::read(&NewKey::default().with_has_page_rights(state.is_on_demand).0)
        .unwrap_or_default();
    let command = Command::new(Opcode::CREATE_MKEY, 0).input(flags.argument().into());
    let index = command::answer(host.command(command.mailbox(&mailbox))?).number();
    let key = index << 8 | u32::from(tag);
    host.driver.state.keys.insert(index, KeyState { key, ..state });
    Ok(key)
}

impl Host<'_> {
    /// On mlx5, makes a key whose bytes are those of `pieces`, from address zero.
    pub fn create_indirect_key(&mut self, pd: Pd, pieces: &[Slice], access: Access) -> Result<u32> {
        let context = KeyContext::default()
            .with_mode(KeyMode::INDIRECT)
            .with_pd(pd.0)
            .with_rights(access.rights())
            .with_length(pieces.iter().map(|piece| u64::from(piece.length)).sum());
        let list = pieces.iter().flat_map(|&piece| super::send::piece(piece).0).collect();
        create_key(self, context, list, KeyState { is_window: true, ..KeyState::default() })
    }

    /// On mlx5, allocates device memory at this offset of BAR 0, and returns a key to it whose
    /// addresses start at zero. The memory lasts until the driver unloads.
    pub fn create_device_memory(
        &mut self,
        pd: Pd,
        offset: u64,
        length: u32,
        access: Access,
    ) -> Result<u32> {
        let range = DeviceRange::default().with_start(offset).with_span(length).with_length(length);
        self.run_with(Opcode::ALLOC_MEMIC, 0, &range.0)?;
        let context = KeyContext::default()
            .with_mode(KeyMode(KeyMode::DEVICE.0 & 3))
            .with_mode_high(KeyMode::DEVICE.0 >> 2)
            .with_pd(pd.0)
            .with_rights(access.rights())
            .with_start(offset)
            .with_length(length.into());
        create_key(self, context, Vec::new(), KeyState::default())
    }
}
