//! The engine's completions as CQEs.

use ib_protocol::ethernet::Tag;
use transport::{Arrival, Checksums, Origin, Received, WorkCompletion};

use crate::hca::work::{send_opcode, syndrome, vendor_syndrome};
use crate::mlx4::abi::context::{QpContext, Service};
use crate::mlx4::abi::entry::{Cqe, cqe_opcode};

#[inline(always)]
#[expect(clippy::cast_possible_truncation, reason = "a CQE has the low 16 bits of an index")]
pub(super) fn encode(context: &QpContext, done: &WorkCompletion<'_>) -> (u32, Cqe, bool) {
    let blank = |index: u32| Cqe::default().with_qpn(context.qpn()).with_wqe_counter(index as u16);
    let failed = |index, syndrome, vendor| {
        blank(index)
            .with_opcode(cqe_opcode::ERROR)
            .with_syndrome(syndrome)
            .with_vendor_syndrome(vendor)
    };
    let xrc_srq = |srq: Option<u32>| srq.filter(|_| context.service() == Service::XRC);
    match *done {
        WorkCompletion::Sent { index, opcode, length } => {
            let cqe = blank(index).with_opcode(send_opcode(opcode)).with_length(length);
            (context.send_cq(), cqe.with_is_send(true), false)
        }
        WorkCompletion::SendFailed { index, status, cause, opcode } => {
            let vendor = vendor_syndrome(status, cause, opcode);
            (context.send_cq(), failed(index, syndrome(status), vendor).with_is_send(true), true)
        }
        WorkCompletion::Received(request, ref received) => {
            let source = xrc_srq(request.srq).unwrap_or(received.source_qp.0);
            let cqe = with_arrival(blank(request.index), received).with_source(source);
            (request.cq, cqe, received.solicited)
        }
        WorkCompletion::ReceivedFrame(request, frame) => {
            let cqe = with_checksums(with_tag(blank(request.index), frame.tag), frame.checksums);
            let cqe = cqe.with_opcode(cqe_opcode::RECEIVED_SEND).with_length(frame.length);
            (request.cq, cqe.with_immediate(frame.recipient.hash.map_or(0, |hash| hash.0)), false)
        }
        WorkCompletion::ReceiveFailed { request, index, status } => {
            let cqe =
                failed(index, syndrome(status), syndrome(status).vendor_syndrome_on_arrival());
            let source = xrc_srq(request.and_then(|request| request.srq)).unwrap_or(0);
            (
                request.map_or(context.receive_cq(), |request| request.cq),
                cqe.with_source(source),
                true,
            )
        }
    }
}

#[inline(always)]
fn with_arrival(cqe: Cqe, received: &Received) -> Cqe {
    let (opcode, immediate) = match received.arrival {
        Arrival::Send => (cqe_opcode::RECEIVED_SEND, received.pkey_index.into()),
        Arrival::SendImmediate(value) => (cqe_opcode::RECEIVED_SEND_IMMEDIATE, value),
        Arrival::SendInvalidate(key) => (cqe_opcode::RECEIVED_SEND_INVALIDATE, key),
        Arrival::WriteImmediate(value) => (cqe_opcode::RECEIVED_WRITE_IMMEDIATE, value),
    };
    let cqe = cqe
        .with_opcode(opcode)
        .with_immediate(immediate)
        .with_length(received.length)
        .with_global(received.has_grh)
        .with_path_bits(received.path_bits)
        .with_sl(received.sl)
        .with_slid(received.slid);
    match received.origin {
        Some(Origin { source, tag, .. }) => with_tag(cqe, tag).with_source_mac(source),
        None => with_checksums(cqe, received.checksums),
    }
}

fn with_tag(cqe: Cqe, tag: Option<Tag>) -> Cqe {
    cqe.with_has_tag(tag.is_some()).with_tag(tag.map_or(0, |tag| tag.control()))
}

#[inline(always)]
fn with_checksums(cqe: Cqe, checksums: Option<Checksums>) -> Cqe {
    let Some(Checksums { is_ipv4, ip_ok, is_tcp, transport_sum }) = checksums else {
        return cqe;
    };
    cqe.with_ipv4(is_ipv4)
        .with_ipv6(!is_ipv4)
        .with_ip_ok(ip_ok)
        .with_tcp(is_tcp)
        .with_udp(transport_sum.is_some() && !is_tcp)
        .with_checksum(transport_sum.unwrap_or(0))
        .with_transport_checksum_ok(ip_ok && transport_sum == Some(0xffff))
}
