//! The SQs and RQs that raw packet QPs are, and the flow table that leads every frame to one.

use device_model::mlx5::abi::command::{HEAD, Opcode, RMP_CONTEXT};
use device_model::mlx5::abi::ethernet::{QueueState, Tir, Tis, WorkQueue};
use device_model::mlx5::abi::flow::{
    Action, DESTINATIONS, Destination, DestinationKind, FlowCommand, FlowContext, MASK,
};
use ib_protocol::Qpn;

use super::OFFSET_UNIT;
use super::command::{create, mailbox};
use crate::qp::QueuePair;
use crate::{Host, Qp, Result, Service};

/// A command on flow tables, with these parts at their offsets.
fn flow_mailbox(command: FlowCommand, parts: &[(usize, &[u8])]) -> Vec<u8> {
    let mut input = vec![0; DESTINATIONS + 8];
    for (at, part) in [(0, &command.0[..])].iter().chain(parts) {
        input[*at..][..part.len()].copy_from_slice(part);
    }
    input.split_off(HEAD)
}

/// A port's own frames stay away from the TIRs of their domain, so all queues share one.
fn transport_domain(host: &mut Host<'_>) -> Result<u32> {
    let known = host.driver.state.mlx5.transport_domain;
    let domain = known.map_or_else(|| create(host, Opcode::ALLOC_TRANSPORT_DOMAIN, &[]), Ok)?;
    Ok(*host.driver.state.mlx5.transport_domain.insert(domain))
}

pub(super) fn create_queue(host: &mut Host<'_>, qp: &QueuePair) -> Result<Qpn> {
    let sends = qp.settings.service == Service::FrameSender;
    let ring = if sends { &qp.sends } else { &qp.receives };
    let mut queue = WorkQueue::default()
        .with_state(QueueState::READY)
        .with_kind(1)
        .with_keeps_tag(true)
        .with_cq(qp.send_cq.number)
        .with_pd(qp.pd.0)
        .with_uar(host.driver.state.mlx5.uar)
        .with_doorbell_record(qp.record)
        .with_page_offset(qp.memory.page_offset(OFFSET_UNIT))
        .with_log_wqe_bytes(ring.log_stride + 4)
        .with_log_size(ring.log_size);
    if sends {
        let tis = Tis::default().with_domain(transport_domain(host)?);
        queue = queue.with_tises(1).with_tis(create(
            host,
            Opcode::CREATE_TIS,
            &mailbox(RMP_CONTEXT, &tis.0, None),
        )?);
    }
    let opcode = if sends { Opcode::CREATE_SQ } else { Opcode::CREATE_RQ };
    create(host, opcode, &mailbox(RMP_CONTEXT, &queue.0, Some(qp.memory.buffer))).map(Qpn)
}

/// What it makes on the way lasts until the card stops.
pub(crate) fn start(host: &mut Host<'_>, qp: Qp, _: u8) -> Result<()> {
    if host.queue_pair(qp)?.settings.service == Service::FrameSender {
        return Ok(());
    }
    let tir = Tir::default().with_rq(qp.number.0).with_domain(transport_domain(host)?);
    let tir = create(host, Opcode::CREATE_TIR, &mailbox(RMP_CONTEXT, &tir.0, None))?;
    let table =
        create(host, Opcode::CREATE_FLOW_TABLE, &flow_mailbox(FlowCommand::default(), &[]))?;
    let command = FlowCommand::default().with_table(table);
    let group = create(host, Opcode::CREATE_FLOW_GROUP, &flow_mailbox(command, &[]))?;
    // A frame's CQE has its flow tag where others have their QP.
    let rule = FlowContext::default()
        .with_group(group)
        .with_flow_tag(qp.number.0)
        .with_action(Action::FORWARD)
        .with_destinations(1);
    let to = Destination::default().with_kind(DestinationKind::TIR).with_number(tir);
    host.run_with(
        Opcode::SET_FLOW_TABLE_ENTRY,
        0,
        &flow_mailbox(command, &[(MASK, &rule.0), (DESTINATIONS, &to.0)]),
    )?;
    host.run_with(Opcode::SET_FLOW_TABLE_ROOT, 0, &flow_mailbox(command, &[]))
}
