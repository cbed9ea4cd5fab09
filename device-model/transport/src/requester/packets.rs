//! The packets of a send request.

use ib_protocol::diagnosis::Answered;
use ib_protocol::layout::Layout;
use ib_protocol::packet::{Bth, DcEth, Deth, Grh, Immediate, Lrh, Operation, Reth, XrcEth};
use ib_protocol::{Lid, Packet, Qpn, bail};

use super::InFlight;
use crate::attributes::path_mask;
use crate::common::Common;
use crate::offload::Carried;
use crate::{
    Adapter, Datagram, Opcode, Operands, QpAttributes, SendRequest, Service, Status, Traffic,
    WorkError, offload,
};

/// A Q_Key with this bit set stands for the sending QP's own.
const OWN_QKEY: u32 = 1 << 31;
/// The driver leaves room for the ICRC at the end of a prebuilt packet.
const ICRC_ROOM: usize = 4;
/// A 4096-byte payload under the extended headers that a datagram can have.
const MAX_PREBUILT_BODY: usize = 4096 + Deth::SIZE + Immediate::SIZE;
const MAX_PREBUILT: usize = Lrh::SIZE + Grh::SIZE + Bth::SIZE + MAX_PREBUILT_BODY + ICRC_ROOM;

fn operation(opcode: Opcode, first: bool, last: bool) -> Operation {
    use Operation as Op;
    let [middle, opening] = if opcode.is_write() {
        [Op::WRITE_MIDDLE, Op::WRITE_FIRST]
    } else {
        [Op::SEND_MIDDLE, Op::SEND_FIRST]
    };
    let [closing, only] = match opcode {
        Opcode::Read => return Op::READ_REQUEST,
        Opcode::CompareSwap => return Op::COMPARE_SWAP,
        Opcode::FetchAdd => return Op::FETCH_ADD,
        Opcode::MaskedCompareSwap => return Op::MASKED_COMPARE_SWAP,
        Opcode::MaskedFetchAdd => return Op::MASKED_FETCH_ADD,
        Opcode::Write => [Op::WRITE_LAST, Op::WRITE_ONLY],
        Opcode::WriteImmediate => [Op::WRITE_LAST_IMMEDIATE, Op::WRITE_ONLY_IMMEDIATE],
        Opcode::SendImmediate => [Op::SEND_LAST_IMMEDIATE, Op::SEND_ONLY_IMMEDIATE],
        Opcode::SendInvalidate => [Op::SEND_LAST_INVALIDATE, Op::SEND_ONLY_INVALIDATE],
        _ => [Op::SEND_LAST, Op::SEND_ONLY],
    };
    match (first, last) {
        (true, true) => only,
        (true, false) => opening,
        (false, false) => middle,
        (false, true) => closing,
    }
}

#[inline(always)]
pub(super) fn gather<A: Adapter>(
    request: &SendRequest,
    qp: &Common<A>,
    card: &mut A,
    offset: u32,
    into: &mut [u8],
) -> Result<(), WorkError> {
    request.data.gather(card, qp.owner(qp.pd), offset, into).answer(Status::LocalProtection)
}

/// Packet `number` of an RC, UC, XRC or DC request. A read that is retried from the middle asks only
/// for the rest.
pub(super) fn connected<A: Adapter>(
    request: &SendRequest,
    qp: &Common<A>,
    card: &mut A,
    (work, number): (&InFlight, u32),
    (wants_ack, connection): (bool, Option<&DcEth>),
) -> Result<Packet, WorkError> {
    let offset = number * qp.mtu;
    let operation = operation(work.opcode, number == 0, number + 1 == work.packets);
    let completes_receive =
        || (operation.is_send() && !operation.has_more()) || operation.has_immediate();
    let bth = qp
        .bth(card, operation, work.first_psn.plus(number))
        .with_solicited(request.solicited && completes_receive())
        .with_ack_request(wants_ack);
    let mut writer = qp.begin_packet(card, bth);

    if qp.service == Service::Xrc {
        writer.put(&XrcEth::default().with_srq(request.remote_srq).0);
    } else if let Some(header) = connection {
        writer.put(&header.0);
    }
    match request.operands {
        Operands::Rdma { address, rkey } if operation.has_reth() => {
            let reth = Reth::default().with_address(address.wrapping_add(offset.into()));
            writer.put(&reth.with_rkey(rkey).with_length(work.length - offset).0);
        }
        Operands::Atomic(header, masks) => {
            writer.put(&header.0);
            if operation == Operation::MASKED_COMPARE_SWAP {
                writer.put(&masks.0);
            }
        }
        _ => {}
    }
    if operation.has_immediate() || operation.has_invalidate() {
        writer.put(&Immediate::default().with_value(request.immediate).0);
    }
    if !work.opcode.fetches() {
        let payload = writer.space((work.length - offset).min(qp.mtu) as usize);
        gather(request, qp, card, offset, payload)?;
    }
    Ok(writer.finish())
}

/// How many packets a UD request makes: one, unless it is a large send.
pub(super) fn datagram_count(
    qp: &QpAttributes,
    opcode: Opcode,
    length: u32,
    to: &Datagram,
) -> Result<u32, WorkError> {
    let (mut longest, mut packets) = (length as usize, 1);
    if opcode == Opcode::LargeSend {
        if to.segment_bytes == 0 {
            bail!(MALFORMED_WQE, "a large send has a segment size of zero");
        }
        longest = to.headers.len() + longest.min(to.segment_bytes.into());
        packets = length.div_ceil(to.segment_bytes.into()).max(1);
    }
    let mtu = qp.mtu;
    if longest > mtu as usize {
        bail!(BAD_LENGTH, "a datagram may have {mtu} bytes, and this has {longest}");
    }
    Ok(packets)
}

/// Packet `number` of a UD request.
#[inline(never)]
pub(super) fn datagram<A: Adapter>(
    request: &SendRequest,
    qp: &Common<A>,
    card: &mut A,
    (work, number): (&InFlight, u32),
    to: &Datagram,
) -> Result<Packet, WorkError> {
    let immediate = work.opcode == Opcode::SendImmediate;
    let operation = if immediate { Operation::SEND_ONLY_IMMEDIATE } else { Operation::SEND_ONLY };
    let bth = qp.bth(card, operation, work.first_psn.plus(number));
    let bth = bth.with_dest_qp(to.qpn).with_solicited(request.solicited);
    let mut writer = match qp.special {
        Some(Qpn::SMI) => to.route.begin_smp(qp.port(card), bth),
        _ => to.route.begin_packet(qp.port(card), bth),
    };
    let qkey = if to.qkey & OWN_QKEY == 0 { to.qkey } else { qp.qkey };
    writer.put(
        &Deth::default()
            .with_qkey(qkey)
            .with_source_qp(qp.sends_as.or(qp.special).unwrap_or(qp.qpn))
            .0,
    );
    if immediate {
        writer.put(&Immediate::default().with_value(request.immediate).0);
    }

    if work.opcode == Opcode::LargeSend {
        let headers = request.data.bytes.get(to.headers.clone()).unwrap_or_default();
        let offset = number * u32::from(to.segment_bytes);
        let length = work.length.saturating_sub(offset).min(to.segment_bytes.into());
        let frame = writer.space(headers.len() + length as usize);
        let (head, data) = frame.split_at_mut(headers.len());
        head.copy_from_slice(headers);
        gather(request, qp, card, offset, data)?;
        let last = number + 1 == work.packets;
        offload::finish_segment(frame, Carried::by_ipoib(frame), (number, offset), last);
    } else {
        let frame = writer.space(work.length as usize);
        gather(request, qp, card, 0, frame)?;
        offload::insert_checksums(
            frame,
            Carried::by_ipoib(frame),
            to.ip_checksum,
            to.transport_checksum,
        );
    }
    let packet = writer.finish();
    if to.qpn == Qpn::GSI {
        card.watch_mad(Traffic::Sent, &packet);
    }
    Ok(packet)
}

/// The packet whose headers the driver has built.
#[inline(never)]
pub(super) fn prebuilt<A: Adapter>(
    request: &SendRequest,
    qp: &Common<A>,
    card: &mut A,
    keeps_slid: bool,
    uses_vl15: bool,
) -> Result<Packet, WorkError> {
    let (mut buffer, length) = ([0; MAX_PREBUILT], request.length());
    let Some(bytes) = buffer.get_mut(..length as usize) else {
        bail!(BAD_LENGTH, "{length} bytes are too many for one packet");
    };
    gather(request, qp, card, 0, bytes)?;
    if qp.port(card).ethernet().is_some() {
        return super::frames::prebuilt(card, bytes);
    }
    let Some((lrh, grh, bth, body)) =
        split_headers(bytes).filter(|parts| parts.3.len() <= MAX_PREBUILT_BODY)
    else {
        bail!(
            MALFORMED_WQE,
            "{length} bytes do not make the headers, payload and ICRC of a packet"
        );
    };
    let port = qp.port(card);
    let slid =
        if keeps_slid { lrh.slid() } else { Lid(port.lid().0 | lrh.slid().0 & path_mask(port)) };
    let vl = if uses_vl15 { Lrh::MANAGEMENT_VL } else { port.vl_for(lrh.sl()) };
    let mut writer = Packet::begin(lrh.with_slid(slid).with_vl(vl), grh, bth);
    writer.put(body);
    let packet = writer.finish();
    if bth.dest_qp() == Qpn::GSI {
        card.watch_mad(Traffic::Sent, &packet);
    }
    Ok(packet)
}

fn split_headers(bytes: &[u8]) -> Option<(Lrh, Option<Grh>, Bth, &[u8])> {
    let (mut rest, _) = bytes.split_last_chunk::<ICRC_ROOM>()?;
    let lrh = Lrh::take(&mut rest)?;
    let grh = if lrh.is_global() { Some(Grh::take(&mut rest)?) } else { None };
    Some((lrh, grh, Bth::take(&mut rest)?, rest))
}
