//! The engine's completions as CQEs.

use ib_protocol::Qpn;
use ib_protocol::ethernet::Tag;
use transport::{Arrival, Checksums, Origin, Received, ReceivedFrame, Status, WorkCompletion};

use super::Queues;
use crate::hca::CompletionEntry;
use crate::hca::work::{send_opcode, syndrome, vendor_syndrome};
use crate::mlx5::abi::context::{NO_USER_INDEX, Service};
use crate::mlx5::abi::entry::{Cqe, CqeKind, Syndrome};
use crate::mlx5::abi::wqe::SendOpcode;
use crate::mlx5::{Hca, PORT};

/// Returns the CQ's number, the CQE, and whether it is solicited.
#[inline(always)]
#[expect(clippy::cast_possible_truncation, reason = "a CQE has the low 16 bits of an index")]
pub(super) fn encode(
    hca: &Hca,
    Queues { qpn, context, matches_tags, .. }: &Queues,
    done: &WorkCompletion<'_>,
) -> (u32, Cqe, bool) {
    let blank = |index: u32, srq: Option<u32>| {
        let has_index = |_: &u32| *matches_tags || context.service() == Service::XRC;
        let shared = srq.filter(has_index).and_then(|srq| hca.srqs.get(srq));
        let user_index = match shared.map_or(context.user_index(), |srq| srq.context.user_index()) {
            NO_USER_INDEX => srq.unwrap_or(0),
            user_index => user_index,
        };
        Cqe::default().with_qpn(*qpn).with_wqe_counter(index as u16).with_user_index(user_index)
    };
    match *done {
        WorkCompletion::Sent { index, opcode, length } => {
            let cqe = blank(index, None).with_send_opcode(SendOpcode(send_opcode(opcode)));
            (context.send_cq(), cqe.with_length(length), false)
        }
        WorkCompletion::SendFailed { index, status, cause, opcode } => {
            let cqe =
                blank(index, None).with_send_opcode(SendOpcode(opcode.map_or(0, send_opcode)));
            (
                context.send_cq(),
                cqe.failed(syndrome(status), vendor_syndrome(status, cause, opcode)),
                true,
            )
        }
        WorkCompletion::Received(request, ref received) => {
            let mut cqe = with_arrival(blank(request.index, request.srq), received);
            match context.service() {
                Service::QP1 => cqe
                    .set_immediate(hca.agent.port(PORT).pkey(received.pkey_index.into()).0.into()),
                // The flag says that the buffer starts with the GRH.
                Service::RC | Service::UC | Service::XRC => cqe.set_global(false),
                _ => {}
            }
            (request.cq, cqe, received.solicited)
        }
        WorkCompletion::ReceivedFrame(request, frame) => {
            (request.cq, with_frame(blank(request.index, None), frame), false)
        }
        WorkCompletion::ReceiveFailed { request, index, status } => {
            // A DC target goes on when one of its initiators gives a message up.
            let is_given_up = context.service() == Service::DCT && status == Status::Flushed;
            let syndrome = if is_given_up { Syndrome::REMOTE_ABORTED } else { syndrome(status) };
            let cqe = blank(index, request.and_then(|request| request.srq))
                .with_kind(CqeKind::RECEIVE_ERROR);
            let cq = request.map_or(context.receive_cq(), |request| request.cq);
            (cq, cqe.failed(syndrome, syndrome.vendor_syndrome_on_arrival()), true)
        }
    }
}

#[inline(always)]
fn with_arrival(cqe: Cqe, received: &Received) -> Cqe {
    let (kind, immediate) = match received.arrival {
        Arrival::Send => (CqeKind::SEND, 0),
        Arrival::SendImmediate(value) => (CqeKind::SEND_IMMEDIATE, value),
        Arrival::SendInvalidate(key) => (CqeKind::SEND_INVALIDATE, key),
        Arrival::WriteImmediate(value) => (CqeKind::WRITE_IMMEDIATE, value),
    };
    let cqe = cqe
        .with_kind(kind)
        .with_solicited(received.solicited)
        .with_immediate(immediate)
        .with_length(received.length)
        .with_source(received.source_qp)
        .with_global(received.has_grh)
        .with_path_bits(received.path_bits)
        .with_sl(received.sl)
        .with_slid(received.slid);
    match received.origin {
        Some(Origin { tag, format, .. }) => {
            with_tag(cqe, tag).with_sl(0).with_roce_format(format as u8)
        }
        None => with_checksums(cqe, received.checksums),
    }
}

#[inline(never)]
fn with_frame(cqe: Cqe, frame: &ReceivedFrame) -> Cqe {
    let cqe = with_checksums(with_tag(cqe, frame.tag), frame.checksums)
        .with_kind(CqeKind::SEND)
        .with_length(frame.length)
        .with_checksum(frame.sum)
        .with_qpn(Qpn(frame.recipient.flow_tag));
    let Some(((hash, has_ports), checksums)) = frame.recipient.hash.zip(frame.checksums) else {
        return cqe;
    };
    cqe.with_hash(hash)
        .with_hashed_ip(2 - u8::from(checksums.is_ipv4))
        .with_hashed_transport(if has_ports { cqe.transport_header() } else { 0 })
}

fn with_tag(cqe: Cqe, tag: Option<Tag>) -> Cqe {
    cqe.with_has_tag(tag.is_some()).with_tag(tag.map_or(0, |tag| tag.control()))
}

#[inline(always)]
fn with_checksums(cqe: Cqe, checksums: Option<Checksums>) -> Cqe {
    let Some(Checksums { is_ipv4, ip_ok, is_tcp, transport_sum }) = checksums else {
        return cqe;
    };
    cqe.with_ip_header(1 + u8::from(is_ipv4))
        .with_ip_ok(ip_ok)
        .with_transport_header(transport_sum.map_or(0, |_| 2 - u8::from(is_tcp)))
        .with_transport_checksum_ok(transport_sum == Some(0xffff))
}
