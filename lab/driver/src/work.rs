//! Requests for a send queue.

use device_model::mlx4::abi::context::{Mtt, Rights};
use device_model::mlx4::abi::wqe;
use device_model::mlx4::abi::wqe::{
    Atomic, Bind, Control, Datagram, LargeSend, LocalInvalidate, RemoteAddress, SendOpcode,
};
use ib_protocol::Qpn;
use ib_protocol::layout::Layout;

use crate::key::next_key;
use crate::wqe::Wqe;
use crate::{Access, Buffer, Error, Host, Path, Pd, Region, Result, Slice, Window};

/// A work request for a send queue. It asks for a completion unless it is [`Self::unsignaled`].
///
/// The driver does not check that it suits the QP: the card does.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Work {
    pub(crate) id: u64,
    pub(crate) control: Control,
    pub(crate) blueflame: bool,
    destination: Option<Datagram>,
    /// What the opcode puts between the address and the data.
    segments: Vec<u8>,
    inline: Vec<u8>,
    slices: Vec<Slice>,
}

fn remote(slice: Slice) -> [u8; 16] {
    RemoteAddress::default().with_address(slice.address).with_rkey(slice.key).0
}

fn operands(swap_or_add: u64, compare: u64) -> [u8; 16] {
    Atomic::default().with_swap_or_add(swap_or_add).with_compare(compare).0
}

impl Work {
    /// Any opcode, with any bytes after the control segment.
    pub fn raw(opcode: SendOpcode, segments: &[u8]) -> Self {
        Self {
            id: 0,
            control: Control::default().with_opcode(opcode).with_completion(Control::SIGNALED),
            blueflame: false,
            destination: None,
            segments: segments.to_vec(),
            inline: Vec::new(),
            slices: Vec::new(),
        }
    }

    /// Edits the control segment. A size set here is kept, right or wrong.
    pub fn with_control(self, edit: impl FnOnce(Control) -> Control) -> Self {
        Self { control: edit(self.control), ..self }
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

    /// Sends `from` as datagrams of `segment` bytes, each after a copy of `headers`: IPoIB, IP and
    /// TCP. The card corrects each copy.
    pub fn large_send(headers: &[u8], segment: u16, from: &[Slice]) -> Self {
        let length = u16::try_from(headers.len()).unwrap_or(u16::MAX);
        let head = LargeSend::default().with_segment_bytes(segment).with_header_bytes(length);
        let work = Self::raw(SendOpcode::LARGE_SEND, &[&head.0, headers].concat());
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
        let segment = Bind::default()
            .with_access(access.rights() & Rights::REMOTE)
            .with_type_2(window.type_2)
            .with_new_key(window.key)
            .with_region_key(to.key)
            .with_start(to.address)
            .with_length(to.length.into());
        Self::raw(SendOpcode::BIND, &segment.0).with_control(|c| c.with_strong_order(true))
    }

    /// Frees a fast key or a window of type 2 on this host.
    pub fn local_invalidate(key: u32) -> Self {
        Self::raw(SendOpcode::LOCAL_INVALIDATE, &LocalInvalidate::default().with_key(key).0)
            .with_control(|control| control.with_strong_order(true))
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
        let opcode = match self.control.opcode() {
            SendOpcode::SEND => SendOpcode::SEND_IMMEDIATE,
            SendOpcode::WRITE => SendOpcode::WRITE_IMMEDIATE,
            other => other,
        };
        self.with_control(|control| control.with_opcode(opcode).with_immediate(value))
    }

    /// Makes a send free the peer's `key`.
    pub fn invalidating(self, key: u32) -> Self {
        self.with_control(|c| c.with_opcode(SendOpcode::SEND_INVALIDATE).with_immediate(key))
    }

    /// Addresses a datagram.
    pub fn to(self, path: Path, qp: Qpn, qkey: u32) -> Self {
        let datagram = Datagram::default().with_route(path.route()).with_sl(path.sl);
        let datagram = datagram.with_port(path.port).with_dest_qp(qp).with_qkey(qkey);
        Self { destination: Some(datagram), ..self }
    }

    /// Names the peer's SRQ, on an XRC QP.
    pub fn to_srq(self, number: u32) -> Self {
        self.with_control(|control| control.with_remote_srq(number))
    }

    /// Asks for no completion, unless it fails.
    pub fn unsignaled(self) -> Self {
        self.with_control(|control| control.with_completion(0))
    }

    /// Holds it back until earlier reads and atomics have completed.
    pub fn fenced(self) -> Self {
        self.with_control(|control| control.with_fence(true))
    }

    /// Wakes a receiver that is armed for solicited completions.
    pub fn solicited(self) -> Self {
        self.with_control(|control| control.with_solicited(true))
    }

    /// Has the card fill in an IPoIB datagram's IP and TCP or UDP checksums.
    pub fn with_checksums(self) -> Self {
        self.with_control(|control| control.with_ip_checksum(true).with_transport_checksum(true))
    }

    /// Copies it to the BlueFlame register, in place of ringing the doorbell.
    pub fn blueflame(self) -> Self {
        Self { blueflame: true, ..self }
    }

    /// Appends all that follows the control segment.
    pub(crate) fn lay_out(&self, pd: Pd, wqe: &mut Wqe) -> Result<()> {
        if let Some(datagram) = self.destination {
            wqe.put(&datagram.with_pd(pd.0).0)?;
        }
        wqe.put(&self.segments)?;
        wqe.inline(&self.inline)?;
        // In a send WQE, a length of zero would stand for 2 GiB.
        self.slices.iter().filter(|slice| slice.length != 0).try_for_each(|&s| wqe.pointer(s))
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
            let entry = Mtt::pointing_at(buffer.page_address(page));
            self.driver.store(list, page * Mtt::SIZE as u64, &entry.0);
        }
        let segment = wqe::FastRegistration::default()
            .with_access(access.rights())
            .with_bindable(access.contains(Access::BIND))
            .with_key(next_key(key))
            .with_page_list(list.bus_address(0))
            .with_start(buffer.address())
            .with_length(buffer.length())
            .with_log_page_bytes(buffer.paging.log_page.into());
        let work = Work::raw(SendOpcode::FAST_REGISTER, &segment.0);
        Ok((work, Region { buffer, key: segment.key() }))
    }
}
