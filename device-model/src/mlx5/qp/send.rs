//! A send WQE: copied from the ring once, then checked and decoded into a request.

use std::fmt;
use std::ops::Range;

use ib_protocol::diagnosis::Result;
use ib_protocol::ethernet::{Tag, ether_type};
use ib_protocol::layout::Layout;
use ib_protocol::{Lid, bail, ensure};
use transport::{
    Datagram, FrameOptions, GlobalRoute, Loopback, Opcode, Operands, Route, Segment, SendRequest,
    Target, WorkError,
};

use super::Queues;
use crate::connectx::{Atomic, RemoteAddress, UNIT};
use crate::hca::work::{decode_data, remote_operands, segment};
use crate::mlx5::Hca;
use crate::mlx5::abi::context::{KeyContext, Service};
use crate::mlx5::abi::signature::SetVector;
use crate::mlx5::abi::tags::ListChange;
use crate::mlx5::abi::wqe::{
    AddressVector, BLOCK, Control, EthernetSegment, Fence, Offloads, SendOpcode, Umr, XrcTarget,
};
use crate::mlx5::memory::{Memory, Ring};
use crate::{BusAddr, Profile};

/// Where a QP's record has the count of its send queue.
const SEND_COUNT: u64 = 4;

impl Queues {
    /// How many blocks the driver has handed over from `index` on. WQEs have no owner bit.
    #[inline(always)]
    #[expect(clippy::cast_possible_truncation, reason = "the record counts in 16 bits")]
    pub(super) fn blocks_posted(&self, memory: &Memory, index: u32) -> Result<u32> {
        let mut count = [0; 4];
        memory
            .bus
            .read(BusAddr(self.context.doorbell_record() & !3).plus(SEND_COUNT), &mut count)?;
        Ok((u32::from_be_bytes(count).wrapping_sub(index) as u16).into())
    }

    /// Copies the WQE at `index`, if the driver has handed it over.
    #[inline(always)]
    pub(super) fn fetch(
        &self,
        (ring, memory): (&Ring, &Memory),
        index: u32,
        out: &mut SendRequest,
    ) -> Result<bool> {
        let (posted, entries) = (self.blocks_posted(memory, index)?, ring.entries());
        if posted == 0 {
            return Ok(false);
        }
        ensure!(
            posted <= entries,
            MALFORMED_WQE,
            "the doorbell record claims {posted} blocks in a send queue of {entries}"
        );
        let bytes = &mut out.data.bytes;
        if bytes.len() < BLOCK {
            bytes.resize(BLOCK, 0);
        }
        ring.read(memory, index, 0, &mut bytes[..BLOCK])?;
        let size = size(bytes);
        (out.places, out.silent_when_flushed) = (ring.places(size), false);
        ensure!(
            out.places <= posted,
            MALFORMED_WQE,
            "a WQE has {size} bytes, and the doorbell record covers {posted} blocks"
        );
        if size > BLOCK {
            bytes.resize(size.max(bytes.len()), 0);
            ring.read(memory, index, BLOCK, &mut bytes[BLOCK..size])?;
        }
        Ok(true)
    }

    /// Checks the fetched WQE against its QP, and fills in the request.
    #[inline(always)]
    pub(super) fn decode(&self, hca: &Hca, out: &mut SendRequest) -> Result<(), WorkError> {
        out.data.clear();
        let (wqe, service, profile) = (&out.data.bytes, self.context.service(), &hca.profile);
        let control: Control = segment(wqe, 0);
        let (own, size, max) = (control.opcode(), size(wqe), profile.limits.send_wqe_bytes);
        let (opcode, operand_bytes) = admit(control, service, profile)?;
        let is_local = matches!(opcode, Opcode::Local(_));
        let operands = Control::SIZE + if is_local { 0 } else { self.address_bytes(wqe) };
        let start = operands + operand_bytes;
        if control.qpn() != self.qpn {
            bail!(MALFORMED_WQE, "the WQE names QP {}", control.qpn().in_full());
        } else if size < start {
            bail!(MALFORMED_WQE, "a {own} WQE needs {start} bytes, and this has {size}");
        } else if size > max.into() {
            bail!(LIMIT_EXCEEDED, "a send WQE may have {max} bytes, and this has {size}");
        } else if service == Service::QP0 && profile.is_vf && !is_local {
            bail!(BAD_OPERATION, "a virtual function may send no SMP");
        }
        (out.opcode, out.signaled, out.solicited) =
            (opcode, control.signaled(), control.solicited());
        out.fence = matches!(control.fence(), Fence::READS | Fence::SMALL_AND_READS);
        (out.strong_order, out.force_loopback) = (control.fence() == Fence::STRONG, false);
        (out.immediate, out.operands) = (control.immediate(), Operands::None);
        if is_local {
            return Ok(());
        } else if operand_bytes > 0 {
            out.operands = remote_operands(wqe, operands, opcode);
        }
        if operands > Control::SIZE {
            self.decode_address(hca, out)?;
        }
        let is_unbounded = opcode == Opcode::LargeSend || service == Service::RAW;
        let log_message = if is_unbounded { 31 } else { self.context.log_message() };
        decode_data(out, start..size, log_message, &profile.limits)
    }

    /// The size of the segments that say where a request goes.
    #[inline(always)]
    fn address_bytes(&self, wqe: &[u8]) -> usize {
        match self.context.service() {
            Service::RC | Service::UC => 0,
            Service::XRC => XrcTarget::SIZE,
            Service::RAW => (inline_headers(wqe).end - Control::SIZE).next_multiple_of(UNIT),
            Service::UD if self.context.ipoib_mode() != 0 => {
                let at = Control::SIZE + vector(wqe).1;
                let headers = segment::<Offloads>(wqe, at).header_bytes();
                vector(wqe).1 + (Offloads::SIZE + usize::from(headers)).next_multiple_of(UNIT)
            }
            _ => vector(wqe).1,
        }
    }

    #[inline(never)]
    fn decode_address(&self, hca: &Hca, out: &mut SendRequest) -> Result<(), WorkError> {
        let wqe = &out.data.bytes;
        if self.context.service() == Service::XRC {
            out.remote_srq = segment::<XrcTarget>(wqe, Control::SIZE).srq();
            return Ok(());
        } else if self.context.service() == Service::RAW {
            let has_tis =
                hca.setup.work_queues.get(self.qpn.0).is_some_and(|queue| queue.tises() != 0);
            ensure!(has_tis, BAD_OPERATION, "an SQ with no TIS sends no frames");
            decode_frame(out);
            return Ok(());
        }
        let (to, bytes) = vector(wqe);
        let ethernet =
            super::attributes::ethernet_route(hca, to.gid_index(), to.mac(), to.udp_source());
        let global = (to.global() || ethernet.is_some()).then(|| GlobalRoute {
            dgid: to.dgid(),
            gid_index: to.gid_index(),
            traffic_class: to.traffic_class(),
            hop_limit: to.hop_limit(),
            flow_label: to.flow_label(),
            ethernet,
        });
        let rate = super::attributes::static_rate(to.static_rate());
        let (dlid, sl) = ethernet.map_or((to.dlid(), to.sl()), |_| (Lid(0), to.priority()));
        let route = Route { dlid, sl, path_bits: to.path_bits(), rate, global };
        if self.context.service() == Service::DCI {
            **out.target.get_or_insert_default() =
                Target { route, number: to.dest_qp(), key: to.dc_key() };
            return Ok(());
        }
        let (at, has_offloads) = (Control::SIZE + bytes, self.context.ipoib_mode() != 0);
        if out.opcode == Opcode::LargeSend
            && !(has_offloads && self.context.service() == Service::UD)
        {
            bail!(BAD_OPERATION, "the QP was not made for large sends");
        }
        let offloads: Offloads = if has_offloads { segment(wqe, at) } else { Offloads::default() };
        let headers =
            at + Offloads::SIZE..at + Offloads::SIZE + usize::from(offloads.header_bytes());
        if out.opcode != Opcode::LargeSend && !headers.is_empty() {
            bail!(UNSUPPORTED, "only a large send may have inline headers");
        }
        out.force_loopback = to.force_loopback();
        out.operands = Operands::Datagram(Datagram {
            route,
            qpn: to.dest_qp(),
            qkey: to.qkey(),
            ip_checksum: offloads.ip_checksum(),
            transport_checksum: offloads.transport_checksum(),
            segment_bytes: offloads.segment_bytes(),
            headers,
        });
        Ok(())
    }

    /// The segments in words, for traces. The data is shown as far as it has been decoded.
    pub(super) fn describe<'a>(&'a self, request: &'a SendRequest) -> impl fmt::Display + 'a {
        let (wqe, service) = (&request.data.bytes[..], self.context.service());
        let control: Control = segment(wqe, 0);
        fmt::from_fn(move |f| {
            write!(f, "{} {control:?}", control.opcode())?;
            let mut show = |segment: &dyn fmt::Debug| write!(f, " {segment:?}");
            match (control.opcode(), service) {
                (SendOpcode::UMR, _) => {
                    show(&segment::<Umr>(wqe, Control::SIZE))?;
                    show(&segment::<KeyContext>(wqe, Control::SIZE + Umr::SIZE))?;
                }
                (SendOpcode::TAG_LIST, _) => show(&segment::<ListChange>(wqe, Control::SIZE))?,
                (SendOpcode::NOP | SendOpcode::SET_PSV, _)
                | (_, Service::RC | Service::UC | Service::UMR) => {}
                (_, Service::RAW) => show(&segment::<EthernetSegment>(wqe, Control::SIZE))?,
                (_, Service::XRC) => show(&segment::<XrcTarget>(wqe, Control::SIZE))?,
                _ => show(&vector(wqe).0)?,
            }
            let at = Control::SIZE + self.address_bytes(wqe);
            if matches!(request.operands, Operands::Rdma { .. } | Operands::Atomic(..)) {
                show(&segment::<RemoteAddress>(wqe, at))?;
            }
            if matches!(request.operands, Operands::Atomic(..)) {
                show(&segment::<Atomic>(wqe, at + UNIT))?;
            }
            write!(f, "{}", request.data)
        })
    }
}

#[inline(always)]
pub(super) fn size(wqe: &[u8]) -> usize {
    usize::from(segment::<Control>(wqe, 0).units()) * UNIT
}

/// Where the WQE of an SQ has the start of its frame.
fn inline_headers(wqe: &[u8]) -> Range<usize> {
    let (ethernet, start) =
        (segment::<EthernetSegment>(wqe, Control::SIZE), Control::SIZE + EthernetSegment::SIZE - 2);
    start..start + if ethernet.inserts_tag() { 0 } else { ethernet.header_bytes().into() }
}

#[expect(clippy::cast_possible_truncation, reason = "a WQE has 1,008 bytes at most")]
fn decode_frame(out: &mut SendRequest) {
    let (ethernet, headers) = (
        segment::<EthernetSegment>(&out.data.bytes, Control::SIZE),
        inline_headers(&out.data.bytes),
    );
    if out.opcode != Opcode::LargeSend {
        out.data
            .push(Segment::Inline { start: headers.start as u16, length: headers.len() as u16 });
    }
    let kind = if ethernet.is_service_tag() { ether_type::SERVICE_VLAN } else { ether_type::VLAN };
    out.operands = Operands::Frame(FrameOptions {
        tag: ethernet
            .inserts_tag()
            .then(|| Tag::default().with_ether_type(kind).with_control(ethernet.tag())),
        loopback: Loopback::Always,
        ip_checksum: ethernet.ip_checksum(),
        transport_checksum: ethernet.transport_checksum(),
        segment_bytes: ethernet.segment_bytes(),
        headers,
    });
}

/// The address vector and its size. What a short one lacks reads as zero.
fn vector(wqe: &[u8]) -> (AddressVector, usize) {
    let mut vector: AddressVector = segment(wqe, Control::SIZE);
    let bytes = if vector.is_long() { AddressVector::SIZE } else { UNIT };
    vector.0[bytes..].fill(0);
    (vector, bytes)
}

/// The opcode, and the size of the segments between address and data, if the QP takes it at all.
#[inline(always)]
fn admit(
    control: Control,
    service: Service,
    Profile { features, .. }: &Profile,
) -> Result<(Opcode, usize), WorkError> {
    use SendOpcode as Op;
    let own = control.opcode();
    let reliable = matches!(service, Service::RC | Service::XRC | Service::DCI);
    let (connected, sends) = (reliable || service == Service::UC, service != Service::UMR);
    let (remote, atomic) = (RemoteAddress::SIZE, RemoteAddress::SIZE + Atomic::SIZE);
    let masks = features.atomics && control.opmod() == Control::MASKED_8_BYTES;
    let (opcode, allowed, supported, bytes) = match own {
        Op::SEND => (Opcode::Send, sends, true, 0),
        Op::LARGE_SEND if service == Service::RAW => (Opcode::LargeSend, true, true, 0),
        Op::SEND_IMMEDIATE => (Opcode::SendImmediate, sends && service != Service::RAW, true, 0),
        Op::SEND_INVALIDATE => (Opcode::SendInvalidate, reliable, true, 0),
        Op::LARGE_SEND => (Opcode::LargeSend, service == Service::UD, features.large_send, 0),
        Op::WRITE => (Opcode::Write, connected, true, remote),
        Op::WRITE_IMMEDIATE => (Opcode::WriteImmediate, connected, true, remote),
        Op::READ => (Opcode::Read, reliable, true, remote),
        Op::COMPARE_SWAP => (Opcode::CompareSwap, reliable, features.atomics, atomic),
        Op::FETCH_ADD => (Opcode::FetchAdd, reliable, features.atomics, atomic),
        Op::MASKED_FETCH_ADD => (Opcode::MaskedFetchAdd, reliable, masks, atomic),
        Op::MASKED_COMPARE_SWAP => {
            (Opcode::MaskedCompareSwap, reliable, masks, atomic + Atomic::SIZE)
        }
        Op::NOP => (Opcode::Local(own.0), true, true, 0),
        Op::SET_PSV => (Opcode::Local(own.0), connected, features.signature, SetVector::SIZE),
        Op::TAG_LIST => (Opcode::Local(own.0), reliable, features.tag_matching, ListChange::SIZE),
        Op::UMR => (
            Opcode::Local(own.0),
            connected || service == Service::UMR,
            true,
            Umr::SIZE + KeyContext::SIZE,
        ),
        _ => bail!(MALFORMED_WQE, "{own} is not a send opcode of this card"),
    };
    if !supported {
        bail!(UNSUPPORTED, "this card's profile has no {own}");
    } else if !allowed {
        bail!(BAD_OPERATION, "this {service} QP cannot do a {own}");
    }
    Ok((opcode, bytes))
}
