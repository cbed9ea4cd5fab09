//! Regions whose pages come on demand.

use std::ops::Range;

use device_model::connectx::UNIT;
use device_model::mlx4::abi::wqe::SendOpcode as SharedOpcode;
use device_model::mlx5::abi::command::{Header, Opcode};
use device_model::mlx5::abi::context::KeyContext;
use device_model::mlx5::abi::paging::{FaultEvent, FaultKind, PAGE_READ, PAGE_WRITE, Resume};
use device_model::mlx5::abi::wqe::{SendOpcode, Umr};
use ib_protocol::Qpn;

use super::memory::{covering, create_key, page_list};
use crate::key::KeyState;
use crate::{Access, Buffer, Command, Host, Pd, Region, Result, Slice, Work};

/// A QP waits for pages, until [`Host::end_page_fault`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PageFault {
    /// The QP that waits.
    pub qp: Qpn,
    /// What it was doing.
    pub kind: FaultKind,
    /// The bytes that its peer has asked for. Without them, one of its own WQEs names the pages.
    pub remote: Option<Slice>,
    token: u32,
}

impl PageFault {
    pub(super) fn new(event: &FaultEvent) -> Self {
        let remote =
            event.is_remote().then(|| Slice::new(event.address(), event.length(), event.rkey()));
        Self { qp: event.qpn(), kind: event.kind(), remote, token: event.token() }
    }
}

impl Host<'_> {
    /// On mlx5, registers a buffer with none of its pages, for [`Work::map_pages`].
    pub fn register_on_demand(&mut self, pd: Pd, buffer: Buffer, access: Access) -> Result<Region> {
        self.driver.check_buffer(buffer, 0, 0)?;
        let context = covering(buffer, access).with_pd(pd.0).with_changeable(true);
        let state = KeyState { is_on_demand: true, ..KeyState::default() };
        Ok(Region { buffer, key: create_key(self, context, page_list(buffer, |_| 0), state)? })
    }

    /// Lets the QP try again, or tells it that the pages will not come.
    pub fn end_page_fault(&mut self, fault: PageFault, has_failed: bool) -> Result<()> {
        let head = Header(Resume::default().with_has_failed(has_failed).with_token(fault.token).0);
        let command = Command::new(Opcode::PAGE_FAULT_RESUME, u32::from(head.high()) << 16);
        self.command(command.input(head.argument().into())).map(drop)
    }
}

impl Work {
    /// Leaves an on-demand region of up to 112 pages with those in `readable`, of which the card may
    /// write those in `writable`. A QP that waits for a page runs nothing, so post it on another.
    pub fn map_pages(region: Region, readable: Range<u64>, writable: Range<u64>) -> Self {
        let rights = |page| {
            let right = |pages: &Range<u64>, right| if pages.contains(&page) { right } else { 0 };
            right(&readable, PAGE_READ | right(&writable, PAGE_WRITE))
        };
        let list = page_list(region.buffer, rights);
        let units = u16::try_from(list.len() / UNIT).unwrap_or(u16::MAX);
        let umr = Umr::default().with_is_inline(true).with_has_offset(true).with_list_units(units);
        let segments = [&umr.0[..], &KeyContext::default().0, &list].concat();
        Self::raw(SharedOpcode(SendOpcode::UMR.0), &segments).immediate(region.key)
    }
}
