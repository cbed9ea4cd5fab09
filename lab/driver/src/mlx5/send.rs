//! Send WQEs, and their doorbells.

use device_model::connectx::Rights;
use device_model::mlx4::abi::wqe::SendOpcode as SharedOpcode;
use device_model::mlx5::abi::context::{ANY_QP, KeyContext};
use device_model::mlx5::abi::register::uar;
use device_model::mlx5::abi::wqe::{
    AddressVector, BLOCK, Control, EthernetSegment, Fence, KeyFields, Offloads, Piece, SendOpcode,
    Umr, XrcTarget,
};
use ib_protocol::Qpn;
use ib_protocol::layout::Layout;

use super::memory::covering;
use super::qp::has_offloads;
use super::write_uar;
use crate::work::{Destination, Flags, Request};
use crate::wqe::{MAX_STRIDE, MAX_WQE, Wqe};
use crate::{Error, Host, Operation, Qp, Result, Service, Slice, Work};

/// Where a QP's record has the count of its send queue.
const SEND_COUNT: u64 = 4;
const STORE: usize = 8;
/// What both a binding and a registration give a key.
const CONTENTS: KeyFields = KeyFields::FREE
    .union(KeyFields::TAG)
    .union(KeyFields::START)
    .union(KeyFields::LENGTH)
    .union(KeyFields::RIGHTS);

pub(super) fn piece(slice: Slice) -> Piece {
    Piece::default().with_address(slice.address).with_length(slice.length).with_key(slice.key)
}

fn address_vector(Destination { path, qp, qkey, dc_key }: Destination) -> AddressVector {
    let link = match path.mac {
        Some(mac) => AddressVector::default()
            .with_mac(mac)
            .with_priority(path.sl)
            .with_udp_source(super::qp::udp_source(qp)),
        None => AddressVector::default().with_dlid(path.dlid).with_sl(path.sl),
    };
    link.with_dc_key(dc_key | u64::from(qkey) << 32)
        .with_is_long(true)
        .with_dest_qp(qp)
        .with_path_bits(path.path_bits)
        .with_static_rate(device_model::connectx::static_rate_code(path.rate))
        .with_global(path.dgid.is_some())
        .with_dgid(path.dgid.unwrap_or_default())
        .with_gid_index(path.gid_index)
        .with_hop_limit(path.hop_limit)
        .with_traffic_class(path.class())
        .with_flow_label(path.flow_label)
}

/// Appends a UMR's segments, and returns the key that it changes, if the request is one.
fn lay_out_umr(
    request: &Request,
    qpn: Qpn,
    reserved_lkey: u32,
    wqe: &mut Wqe,
) -> Result<Option<u32>> {
    let (umr, unbound) = (Umr::default(), KeyContext::default().with_qpn(ANY_QP));
    let (key, umr, context) = match *request {
        Request::Bind(window, to, access) => {
            let umr = umr.with_is_inline(true).with_list_units(1).with_must_be_free(window.type_2);
            let context = unbound
                .with_free(to.length == 0)
                .with_qpn(if window.type_2 { qpn } else { ANY_QP })
                .with_rights(access.rights() & Rights::REMOTE)
                .with_start(to.address)
                .with_length(to.length.into());
            (window.key, umr.with_fields(CONTENTS | KeyFields::QPN), context)
        }
        Request::Register(region, _, access) => {
            let units = u16::try_from(region.buffer.page_count().div_ceil(2)).unwrap_or(u16::MAX);
            let umr = umr.with_must_be_free(true).with_list_units(units);
            (
                region.key,
                umr.with_fields(CONTENTS | KeyFields::PAGE_SIZE),
                covering(region.buffer, access),
            )
        }
        Request::Invalidate(key) => (
            key,
            umr.with_is_inline(true).with_fields(KeyFields::FREE | KeyFields::QPN),
            unbound.with_free(true),
        ),
        _ => return Ok(None),
    };
    wqe.put(&umr.0)?;
    wqe.put(&context.with_tag(key.to_le_bytes()[0]).0)?;
    match *request {
        Request::Bind(_, to, _) => wqe.put(&piece(to).0)?,
        Request::Register(_, list, _) => {
            let bytes = u32::try_from(list.length().next_multiple_of(16)).unwrap_or(u32::MAX);
            wqe.pointer(Slice::new(list.bus_address(0), bytes, reserved_lkey))?;
        }
        _ => {}
    }
    Ok(Some(key))
}

/// Appends all that follows the control segment, and returns the opcode.
fn lay_out(work: &Work, service: Service, offloads: bool, wqe: &mut Wqe) -> Result<SendOpcode> {
    let (opcode, segments, headers, segment_bytes) = match &work.request {
        Request::Plain(opcode, segments) => (SendOpcode(opcode.0), &segments[..], &[][..], 0),
        Request::LargeSend { headers, segment_bytes } => {
            (SendOpcode::LARGE_SEND, &[][..], &headers[..], *segment_bytes)
        }
        _ => return Ok(SendOpcode::UMR),
    };
    if service == Service::Xrc && opcode != SendOpcode::NOP {
        wqe.put(&XrcTarget::default().with_srq(work.remote_srq).0)?;
    }
    if service == Service::FrameSender {
        let checksums = work.flags.contains(Flags::CHECKSUMS);
        let segment = EthernetSegment::default()
            .with_ip_checksum(checksums)
            .with_transport_checksum(checksums)
            .with_segment_bytes(segment_bytes)
            .with_header_bytes(headers.len().try_into().unwrap_or(u16::MAX));
        wqe.put(&[&segment.0[..EthernetSegment::SIZE - 2], headers].concat())?;
    } else if let Some(destination) = work.destination {
        wqe.put(&address_vector(destination).0)?;
        if offloads {
            let checksums = work.flags.contains(Flags::CHECKSUMS);
            let segment = Offloads::default()
                .with_ip_checksum(checksums)
                .with_transport_checksum(checksums)
                .with_segment_bytes(segment_bytes)
                .with_header_bytes(headers.len().try_into().unwrap_or(u16::MAX));
            wqe.put(&[&segment.0, headers].concat())?;
        }
    }
    wqe.put(segments)?;
    wqe.inline(&work.inline, 2 * MAX_STRIDE)?;
    wqe.pointers(&work.slices).and(Ok(opcode))
}

pub(crate) fn write(host: &mut Host<'_>, qp: Qp, work: &Work) -> Result<Wqe> {
    host.queue_pair(qp)?;
    let (state, has) = (&host.driver.state.qps[&qp.number], |flag| work.flags.contains(flag));
    let mut wqe = Wqe::new(if has(Flags::BLUEFLAME) { uar::SEND_BUFFER } else { MAX_WQE });
    wqe.put(&Control::default().0)?;
    let key =
        lay_out_umr(&work.request, qp.number, host.driver.state.mlx5.reserved_lkey, &mut wqe)?;
    let opcode = lay_out(work, state.settings.service, has_offloads(host, state), &mut wqe)?;
    let is_masked =
        matches!(opcode, SendOpcode::MASKED_COMPARE_SWAP | SendOpcode::MASKED_FETCH_ADD);
    let fence = match work.request {
        Request::Bind(..) | Request::Invalidate(_) => Fence::STRONG,
        _ if has(Flags::FENCED) => Fence::READS,
        _ => Fence::NONE,
    };
    let control = Control::default()
        .with_opcode(opcode)
        .with_opmod(if is_masked { Control::MASKED_8_BYTES } else { 0 })
        .with_counter(state.sends.posted)
        .with_qpn(qp.number)
        .with_units(wqe.units())
        .with_fence(fence)
        .with_signaled(!has(Flags::UNSIGNALED))
        .with_solicited(has(Flags::SOLICITED))
        .with_immediate(key.unwrap_or(work.immediate));
    wqe.set_head(&work.force(control.0));
    let (queue, blocks) = (&state.sends, wqe.bytes().chunks(BLOCK));
    if usize::from(queue.outstanding()) + blocks.len() > queue.ids.len() {
        return Err(Error::Full("the send queue"));
    }
    let (slot, mut posted) = (queue.slot(queue.posted), queue.posted);
    for block in blocks {
        host.driver.store(state.memory.buffer, queue.offset(posted), block);
        posted = posted.wrapping_add(1);
    }
    host.driver.ram.store(state.record + SEND_COUNT, &u32::from(posted).to_be_bytes());
    let queue = &mut host.queue_pair(qp)?.sends;
    (queue.ids[slot], queue.posted) = (work.id, posted);
    Ok(wqe)
}

/// How many blocks a posted WQE takes, and what it asks for.
pub(super) fn recall(host: &Host<'_>, qpn: Qpn, counter: u16) -> Option<(u16, Option<Operation>)> {
    let qp = host.driver.state.qps.get(&qpn)?;
    let (buffer, at) = (qp.memory.buffer, qp.sends.offset(counter));
    let control: Control = host.driver.load(buffer, at);
    let operation = match control.opcode() {
        SendOpcode::UMR => {
            let umr: Umr = host.driver.load(buffer, at + Control::SIZE as u64);
            Some(match umr.fields() {
                _ if umr.has_offset() => Operation::MapPages,
                fields if fields.contains(KeyFields::SIGNATURE) => Operation::Protect,
                fields if fields.contains(KeyFields::PAGE_SIZE) => Operation::FastRegister,
                fields if fields.contains(KeyFields::START) => Operation::Bind,
                _ => Operation::LocalInvalidate,
            })
        }
        SendOpcode::TAG_LIST => Some(Operation::ChangeTags),
        SendOpcode::SET_PSV => Some(Operation::Nop),
        opcode => Operation::of_send(SharedOpcode(opcode.0)),
    };
    Some((u16::from(control.units()).div_ceil(4).max(1), operation))
}

pub(crate) fn ring_doorbell(host: &mut Host<'_>, qp: Qp) {
    write_buffer(host, &Control::default().with_qpn(qp.number).0[..STORE]);
}

pub(crate) fn copy_to_blueflame(host: &mut Host<'_>, wqe: &Wqe) {
    write_buffer(host, wqe.padded(BLOCK));
}

fn write_buffer(host: &mut Host<'_>, bytes: &[u8]) {
    let second = &mut host.driver.state.mlx5.second_buffer;
    let start = uar::SEND + u64::from(*second) * uar::SEND_BUFFER;
    *second = !*second;
    (start..)
        .step_by(STORE)
        .zip(bytes.chunks(STORE))
        .for_each(|(at, store)| write_uar(host, at, store));
}

/// The doorbell record alone says which WQEs are valid.
pub(crate) fn clear(_: &Host<'_>, _: Qp) {}
