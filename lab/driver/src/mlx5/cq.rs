//! Completion queues, and their entries.

use device_model::connectx::CqContext;
use device_model::mlx5::abi::command::{CONTEXT, Opcode, cq_field, opmod};
use device_model::mlx5::abi::context::RingSettings;
use device_model::mlx5::abi::entry::{Cqe, CqeKind, LOG_ENTRY_BYTES};
use device_model::mlx5::abi::register::{CqArm, uar};
use device_model::mlx5::abi::signature::SignatureError;
use device_model::mlx5::abi::tags::{TagCompletion, TagOutcome};

use super::{OFFSET_UNIT, command, send, write_uar};
use crate::cq::{CqState, Polled};
use crate::ring::EntryRing;
use crate::{Command, Completion, Cq, Host, Operation, Result};

/// Marks every entry of a new ring invalid, and returns the mailbox that describes it.
fn describe(host: &Host<'_>, ring: EntryRing, context: CqContext) -> Vec<u8> {
    let blank = Cqe::default().with_kind(CqeKind::INVALID).0;
    (0..1 << ring.log_size)
        .for_each(|slot| host.driver.store(ring.memory.buffer, slot << LOG_ENTRY_BYTES, &blank));
    let settings = RingSettings(context.with_log_size(ring.log_size).0)
        .with_page_offset(ring.memory.page_offset(OFFSET_UNIT));
    command::mailbox(CONTEXT, &settings.0, Some(ring.memory.buffer))
}

pub(crate) fn entry_bytes(_: &Host<'_>) -> u64 {
    1 << LOG_ENTRY_BYTES
}

pub(crate) fn create(host: &mut Host<'_>, cq: &CqState, eq: u32) -> Result<u32> {
    let context = CqContext::default().with_uar(host.driver.state.mlx5.uar).with_eq(eq);
    let mailbox = describe(host, cq.ring, context.with_doorbell_record(cq.record));
    command::create(host, Opcode::CREATE_CQ, &mailbox)
}

pub(crate) fn destroy(host: &mut Host<'_>, number: u32) -> Result<()> {
    host.run(Opcode::DESTROY_CQ, number)
}

pub(crate) fn arm(host: &mut Host<'_>, cq: Cq, solicited_only: bool) -> Result<()> {
    let &mut CqState { ring, record, arm_sequence, .. } = host.cq_state(cq)?;
    let arm = CqArm::default()
        .with_sequence(arm_sequence)
        .with_solicited_only(solicited_only)
        .with_consumer(ring.consumer);
    host.driver.ram.store(record + 4, &arm.0);
    write_uar(host, uar::CQ_ARM, [arm.0, cq.number.to_be_bytes()].as_flattened());
    Ok(())
}

pub(crate) fn moderate(host: &mut Host<'_>, number: u32, context: &CqContext) -> Result<()> {
    let command =
        Command::new(Opcode::MODIFY_CQ, number).input((cq_field::PERIOD | cq_field::COUNT).into());
    host.command(command.mailbox(&context.0)).map(drop)
}

pub(crate) fn resize(host: &mut Host<'_>, number: u32, ring: EntryRing) -> Result<()> {
    let mailbox = describe(host, ring, CqContext::default());
    let command = Command::new(Opcode::MODIFY_CQ, number).opmod(opmod::RESIZE_CQ.to_le_bytes()[0]);
    host.command(command.input(cq_field::GEOMETRY.into()).mailbox(&mailbox)).map(drop)
}

pub(crate) fn take(host: &mut Host<'_>, ring: &mut EntryRing, timestamps: bool) -> Result<Polled> {
    let owner = |cqe: &Cqe| (cqe.kind() != CqeKind::INVALID).then(|| cqe.owner());
    let Some(cqe) = ring.take(host.driver, owner) else { return Ok(Polled::Empty) };
    let (qpn, counter) = (cqe.qpn(), cqe.wqe_counter());
    let tag = TagCompletion(cqe.0);
    let took_no_wqe =
        tag.is_tagged() && !matches!(tag.outcome(), TagOutcome::UNEXPECTED | TagOutcome::NO_TAG);
    let (id, operation) = match cqe.kind() {
        CqeKind::RESIZE => return Ok(Polled::Resized),
        CqeKind::SIGNATURE_ERROR => {
            (SignatureError(cqe.0).key().into(), Some(Operation::SignatureError))
        }
        CqeKind::SEND | CqeKind::SEND_IMMEDIATE | CqeKind::NO_PACKET if took_no_wqe => {
            (tag.index().into(), Some(Operation::Tag))
        }
        _ if cqe.is_send() => {
            let (blocks, operation) = send::recall(host, qpn, counter).unwrap_or((1, None));
            (host.retire_send(qpn, counter, blocks)?, operation)
        }
        kind => {
            let operation = match kind {
                CqeKind::WRITE_IMMEDIATE => Some(Operation::ReceiveWrite),
                CqeKind::SEND | CqeKind::SEND_IMMEDIATE | CqeKind::SEND_INVALIDATE => {
                    Some(Operation::Receive)
                }
                _ => None,
            };
            (host.retire_receive(qpn, counter, cqe.user_index())?, operation)
        }
    };
    let outcome =
        if cqe.is_error() { Err((cqe.syndrome(), cqe.vendor_syndrome())) } else { Ok(operation) };
    let carried = |kinds: &[CqeKind]| kinds.contains(&cqe.kind()).then(|| cqe.immediate());
    Ok(Polled::Done(Completion {
        length: cqe.length(),
        immediate: carried(&[CqeKind::SEND_IMMEDIATE, CqeKind::WRITE_IMMEDIATE]),
        invalidated: carried(&[CqeKind::SEND_INVALIDATE]),
        source_qp: cqe.source(),
        source_lid: cqe.slid(),
        sl: cqe.sl(),
        has_grh: cqe.global(),
        checksums_ok: cqe.ip_ok() && cqe.transport_checksum_ok(),
        timestamp: timestamps.then(|| cqe.timestamp()),
        ..Completion::new((id, qpn, cqe.is_send()), outcome, &cqe.0)?
    }))
}
