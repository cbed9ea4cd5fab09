//! Requests for a send queue.

use device_model::Family;
use device_model::connectx::{Atomic, RemoteAddress};
use device_model::mlx4::abi::context::Mtt;
use device_model::mlx4::abi::wqe::{Control, SendOpcode};
use device_model::mlx5::abi::paging::{PAGE_READ, PAGE_WRITE};
use ib_protocol::Qpn;
use ib_protocol::layout::Layout;

use crate::key::next_key;
use crate::{Access, Buffer, Error, Host, Path, Region, Result, Slice, Window};

/// A work request for a send queue. It asks for a completion unless it is [`Self::unsignaled`].
///
/// The driver does not check that it suits the QP: the card does.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Work {
    pub(crate) id: u64,
    pub(crate) request: Request,
    pub(crate) destination: Option<Destination>,
    pub(crate) remote_srq: u32,
    /// Immediate data, or the key to invalidate.
    pub(crate) immediate: u32,
    pub(crate) flags: Flags,
    /// The bits of the control segment that are set, and those that are kept, whatever the rest says.
    forced: ([u8; 16], [u8; 16]),
    pub(crate) inline: Vec<u8>,
    pub(crate) slices: Vec<Slice>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Request {
    /// An opcode and its segments, where both families agree on them.
    Plain(SendOpcode, Vec<u8>),
    LargeSend {
        headers: Vec<u8>,
        segment_bytes: u16,
    },
    Bind(Window, Slice, Access),
    /// The region to be, and the buffer that lists its pages.
    Register(Region, Buffer, Access),
    Invalidate(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Destination {
    pub path: Path,
    pub qp: Qpn,
    pub qkey: u32,
    pub dc_key: u64,
}

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub(crate) struct Flags: u8 {
        const UNSIGNALED = 1;
        const FENCED = 2;
        const SOLICITED = 4;
        const CHECKSUMS = 8;
        const BLUEFLAME = 16;
    }
}

fn remote(slice: Slice) -> [u8; 16] {
    RemoteAddress::default().with_address(slice.address).with_rkey(slice.key).0
}

fn operands(swap_or_add: u64, compare: u64) -> [u8; 16] {
    Atomic::default().with_swap_or_add(swap_or_add).with_compare(compare).0
}

impl Work {
    fn of(request: Request) -> Self {
        let (id, destination, remote_srq, immediate, inline, slices) = Default::default();
        let (flags, forced) = (Flags::empty(), ([0; 16], [0xff; 16]));
        Self { id, request, destination, remote_srq, immediate, flags, forced, inline, slices }
    }

    /// Any opcode, with any bytes after the control segment and the address.
    pub fn raw(opcode: SendOpcode, segments: &[u8]) -> Self {
        Self::of(Request::Plain(opcode, segments.to_vec()))
    }

    /// Sets fields of the control segment, as mlx4 lays it out. A size set here is kept, right or wrong.
    pub fn with_control(self, edit: impl Fn(Control) -> Control) -> Self {
        Self { forced: (edit(Control(self.forced.0)).0, edit(Control(self.forced.1)).0), ..self }
    }

    /// A control segment after the edits of [`Self::with_control`].
    pub(crate) fn force(&self, control: [u8; 16]) -> [u8; 16] {
        std::array::from_fn(|at| control[at] & self.forced.1[at] | self.forced.0[at])
    }

    fn with(self, flag: Flags) -> Self {
        Self { flags: self.flags | flag, ..self }
    }

    fn with_opcode(mut self, change: impl FnOnce(SendOpcode) -> SendOpcode) -> Self {
        if let Request::Plain(opcode, _) = &mut self.request {
            *opcode = change(*opcode);
        }
        self
    }

    fn moving(opcode: SendOpcode, segments: &[[u8; 16]], slices: &[Slice]) -> Self {
        Self { slices: slices.to_vec(), ..Self::raw(opcode, segments.as_flattened()) }
    }

    /// Does nothing but complete.
    pub fn nop() -> Self {
        Self::raw(SendOpcode::NOP, &[])
    }

    /// Sends the bytes of `from`.
    pub fn send(from: &[Slice]) -> Self {
        Self::moving(SendOpcode::SEND, &[], from)
    }

    /// Sends `from` as datagrams of `segment` bytes, each after a copy of `headers`: IPoIB or Ethernet,
    /// IP and TCP. The card corrects each copy.
    pub fn large_send(headers: &[u8], segment: u16, from: &[Slice]) -> Self {
        let work =
            Self::of(Request::LargeSend { headers: headers.to_vec(), segment_bytes: segment });
        Self { slices: from.to_vec(), ..work }
    }

    /// Writes the bytes of `from` at the peer's `to`, whose own length is not used.
    pub fn write(from: &[Slice], to: Slice) -> Self {
        Self::moving(SendOpcode::WRITE, &[remote(to)], from)
    }

    /// Fills `into` from the peer's `from`, whose own length is not used.
    pub fn read(into: &[Slice], from: Slice) -> Self {
        Self::moving(SendOpcode::READ, &[remote(from)], into)
    }

    /// Stores `swap` in the peer's word `at` if that equals `compare`. Its old value goes `into`
    /// eight local bytes. Both words are little-endian in memory.
    pub fn compare_swap(into: Slice, at: Slice, compare: u64, swap: u64) -> Self {
        Self::moving(SendOpcode::COMPARE_SWAP, &[remote(at), operands(swap, compare)], &[into])
    }

    /// Adds to the peer's word `at`. Its old value goes `into` eight local bytes.
    pub fn fetch_add(into: Slice, at: Slice, add: u64) -> Self {
        Self::moving(SendOpcode::FETCH_ADD, &[remote(at), operands(add, 0)], &[into])
    }

    /// [`Self::compare_swap`] on some bits. `compare` and `swap` are each a value and a mask.
    pub fn masked_compare_swap(
        into: Slice,
        at: Slice,
        compare: (u64, u64),
        swap: (u64, u64),
    ) -> Self {
        let segments = [remote(at), operands(swap.0, compare.0), operands(swap.1, compare.1)];
        Self::moving(SendOpcode::MASKED_COMPARE_SWAP, &segments, &[into])
    }

    /// [`Self::fetch_add`] on fields: no carry leaves a bit that is set in `boundaries`.
    pub fn masked_fetch_add(into: Slice, at: Slice, add: u64, boundaries: u64) -> Self {
        let segments = [remote(at), operands(add, boundaries)];
        Self::moving(SendOpcode::MASKED_FETCH_ADD, &segments, &[into])
    }

    /// Binds a window to part of a region, under the window's next key, which it now holds.
    pub fn bind(window: &mut Window, to: Slice, access: Access) -> Self {
        window.key = next_key(window.key);
        Self::of(Request::Bind(*window, to, access))
    }

    /// Frees a fast key or a window of type 2 on this host.
    pub fn local_invalidate(key: u32) -> Self {
        Self::of(Request::Invalidate(key))
    }

    /// Gives it the identifier that its completion reports.
    pub fn id(self, id: u64) -> Self {
        Self { id, ..self }
    }

    /// Puts `data` in the WQE itself, ahead of any slices.
    pub fn inline(self, data: &[u8]) -> Self {
        Self { inline: data.to_vec(), ..self }
    }

    /// Adds immediate data to a send or a write.
    pub fn immediate(self, value: u32) -> Self {
        Self { immediate: value, ..self }.with_opcode(|opcode| match opcode {
            SendOpcode::SEND => SendOpcode::SEND_IMMEDIATE,
            SendOpcode::WRITE => SendOpcode::WRITE_IMMEDIATE,
            other => other,
        })
    }

    /// Makes a send free the peer's `key`.
    pub fn invalidating(self, key: u32) -> Self {
        Self { immediate: key, ..self }.with_opcode(|_| SendOpcode::SEND_INVALIDATE)
    }

    /// Addresses a datagram.
    pub fn to(self, path: Path, qp: Qpn, qkey: u32) -> Self {
        Self { destination: Some(Destination { path, qp, qkey, dc_key: 0 }), ..self }
    }

    /// Addresses a DC initiator's request.
    pub fn to_target(self, path: Path, target: Qpn, dc_key: u64) -> Self {
        Self { destination: Some(Destination { path, qp: target, qkey: 0, dc_key }), ..self }
    }

    /// Names the peer's SRQ, on an XRC QP.
    pub fn to_srq(self, number: u32) -> Self {
        Self { remote_srq: number, ..self }
    }

    /// Asks for no completion, unless it fails.
    pub fn unsignaled(self) -> Self {
        self.with(Flags::UNSIGNALED)
    }

    /// Holds it back until earlier reads and atomics have completed.
    pub fn fenced(self) -> Self {
        self.with(Flags::FENCED)
    }

    /// Wakes a receiver that is armed for solicited completions.
    pub fn solicited(self) -> Self {
        self.with(Flags::SOLICITED)
    }

    /// Has the card fill in a frame's or an IPoIB datagram's IP and TCP or UDP checksums.
    pub fn with_checksums(self) -> Self {
        self.with(Flags::CHECKSUMS)
    }

    /// Copies it to the BlueFlame register, in place of ringing the doorbell.
    pub fn blueflame(self) -> Self {
        self.with(Flags::BLUEFLAME)
    }
}

impl Host<'_> {
    /// The work request that registers `buffer` under the key after `key`, and the region that
    /// it makes. Post it before preparing another for the same key.
    pub fn fast_registration(
        &mut self,
        key: u32,
        buffer: Buffer,
        access: Access,
    ) -> Result<(Work, Region)> {
        self.driver.check_buffer(buffer, 0, 0)?;
        let list = self.key_state(key)?.1.page_list.ok_or(Error::NoSuch("fast key"))?;
        // Pages that do not fit are left out, and the card refuses the request.
        for page in 0..buffer.page_count().min(list.length() / Mtt::SIZE as u64) {
            let entry = match self.driver.family {
                Family::Mlx4 => Mtt::pointing_at(buffer.page_address(page)).0,
                Family::Mlx5 => (buffer.page_address(page) | PAGE_READ | PAGE_WRITE).to_be_bytes(),
            };
            self.driver.store(list, page * Mtt::SIZE as u64, &entry);
        }
        let region = Region { buffer, key: next_key(key) };
        Ok((Work::of(Request::Register(region, list, access)), region))
    }
}
