//! The commands on QPs and DC targets, and how a context holds their attributes.

use device_model::connectx::{UNIT, static_rate, static_rate_code};
use device_model::mlx5::abi::command::{CONTEXT, Opcode, QP_CONTEXT};
use device_model::mlx5::abi::context::{
    self, DctContext, NO_USER_INDEX, QpChanges, QpContext, Receives,
};
use device_model::mlx5::abi::wqe::BLOCK;
use ib_protocol::Qpn;

use super::{OFFSET_UNIT, command};
use crate::qp::{QueuePair, Special, WorkQueue};
use crate::qp_context::{attributes_of, with_attributes};
use crate::transition::{DEFAULT_MTU, DEFAULT_RNR_TIMER, LOG_ACK_INTERVAL, NO_TRANSITION};
use crate::{Command, Error, Host, Path, Qp, QpAttributes, QpSettings, QpState, Result, Service};

/// In units: a control segment and the longest segments that come before data, as of a large send.
const OVERHEAD: u32 = 14;
const DCT_ACTIVE: u8 = 0;

/// The receive queue comes first. The send queue counts in blocks, with room for its longest WQEs
/// as far as the card allows.
pub(crate) fn work_queues(
    host: &Host<'_>,
    settings: &QpSettings,
    receives: WorkQueue,
) -> Result<(WorkQueue, WorkQueue)> {
    let data = settings.send_slices.max(settings.inline_bytes.div_ceil(16) + 1);
    let block_units = u32::try_from(BLOCK / UNIT).unwrap_or(1);
    let blocks = data.saturating_add(OVERHEAD).min(64).div_ceil(block_units);
    let most = 1_u32 << host.driver.state.mlx5.caps.log_qp_wqes().min(15);
    let size = settings.send_depth.saturating_mul(blocks).min(most).max(settings.send_depth);
    Ok((WorkQueue { start: receives.bytes(), ..WorkQueue::new(size, block_units)? }, receives))
}

pub(crate) fn create(host: &mut Host<'_>, qp: &QueuePair, special: Option<Special>) -> Result<Qpn> {
    let (state, settings) = (&host.driver.state.mlx5, &qp.settings);
    let service = match (settings.service, special) {
        (_, Some(Special { is_smi: true, .. })) => context::Service::QP0,
        (Service::Management, _) => context::Service::QP1,
        (Service::Rc, _) => context::Service::RC,
        (Service::Uc, _) => context::Service::UC,
        (Service::Ud, _) => context::Service::UD,
        (Service::Xrc, _) => context::Service::XRC,
        (Service::DcInitiator, _) => context::Service::DCI,
        (Service::DcTarget, _) => return create_target(host, qp),
        (Service::FrameSender | Service::FrameReceiver, _) => {
            return super::frames::create_queue(host, qp);
        }
        (Service::Rd, _) => return Err(Error::Invalid("mlx5 has no RD")),
    };
    let receives = match settings.srq {
        Some(_) => Receives::SHARED,
        None if qp.receives.ids.is_empty() => Receives::NONE,
        None => Receives::OWN,
    };
    let context = QpContext::default()
        .with_service(service)
        .with_migration(context::Migration::MIGRATED)
        .with_pd(qp.pd.0)
        .with_uar(state.uar)
        .with_user_index(NO_USER_INDEX)
        .with_blocks_loopback(!settings.hears_itself)
        .with_ipoib_mode(has_offloads(host, qp).into())
        .with_no_sq(settings.fetches_rendezvous)
        .with_offload(settings.fetches_rendezvous.into())
        .with_log_sq_size(qp.sends.log_size)
        .with_log_rq_size(qp.receives.log_size)
        .with_log_rq_stride(qp.receives.log_stride)
        .with_send_cq(qp.send_cq.number)
        .with_receive_cq(qp.receive_cq().number)
        .with_receives(receives)
        .with_srq(settings.srq.map_or(0, |srq| srq.number))
        .with_xrcd(settings.xrc_domain.map_or(state.spare_domain, |domain| domain.0.into()))
        .with_fast_registration(settings.privileged)
        .with_doorbell_record(qp.record)
        .with_page_offset(qp.memory.page_offset(OFFSET_UNIT));
    let mailbox = command::mailbox(QP_CONTEXT, &context.0, Some(qp.memory.buffer));
    command::create(host, Opcode::CREATE_QP, &mailbox).map(Qpn)
}

/// Whether each of a QP's WQEs has the segment for checksums and large sends.
pub(super) fn has_offloads(host: &Host<'_>, qp: &QueuePair) -> bool {
    qp.settings.service == Service::Ud && host.driver.state.mlx5.caps.ipoib_offloads()
}

fn create_target(host: &mut Host<'_>, qp: &QueuePair) -> Result<Qpn> {
    let context = DctContext::default()
        .with_pd(qp.pd.0)
        .with_cq(qp.receive_cq().number)
        .with_srq(qp.settings.srq.ok_or(Error::Invalid("a DC target needs an SRQ"))?.number)
        .with_key(qp.settings.dc_key)
        .with_user_index(NO_USER_INDEX)
        .with_counter_set(host.driver.state.mlx5.counter_set)
        .with_port(qp.port)
        .with_mtu(DEFAULT_MTU.code())
        .with_rnr_timer(DEFAULT_RNR_TIMER)
        .with_remote_read(true)
        .with_remote_write(true)
        .with_remote_atomic(true);
    command::create(host, Opcode::CREATE_DCT, &context.0).map(Qpn)
}

pub(crate) fn destroy(host: &mut Host<'_>, number: Qpn, service: Service) -> Result<()> {
    let opcode = match service {
        Service::DcTarget => Opcode::DESTROY_DCT,
        Service::FrameSender => Opcode::DESTROY_SQ,
        Service::FrameReceiver => Opcode::DESTROY_RQ,
        _ => Opcode::DESTROY_QP,
    };
    host.run(opcode, number.0)
}

fn is_target(host: &mut Host<'_>, qp: Qp) -> Result<bool> {
    Ok(host.queue_pair(qp)?.settings.service == Service::DcTarget)
}

pub(crate) fn reset(host: &mut Host<'_>, qp: Qp) -> Result<()> {
    let opcode = if is_target(host, qp)? { Opcode::DRAIN_DCT } else { Opcode::TO_RST_QP };
    host.run(opcode, qp.number.0)
}

pub(crate) fn query(host: &mut Host<'_>, qp: Qp) -> Result<(context::QpState, QpAttributes)> {
    if is_target(host, qp)? {
        let target: DctContext = host.query(Command::new(Opcode::QUERY_DCT, qp.number.0))?;
        let state = if target.state() == DCT_ACTIVE {
            context::QpState::RTR
        } else {
            context::QpState::ERROR
        };
        return Ok((state, QpAttributes::default()));
    }
    let context: QpContext =
        command::query_at(host, Command::new(Opcode::QUERY_QP, qp.number.0), QP_CONTEXT)?;
    Ok((context.state(), decode(&context)))
}

pub(crate) fn modify(
    host: &mut Host<'_>,
    qp: Qp,
    (from, to): (QpState, QpState),
    given: QpAttributes,
) -> Result<()> {
    use QpState::{Init, ReadyToReceive, ReadyToSend, Reset, SendError};
    let opcode = match (from, to) {
        (_, QpState::Error) if is_target(host, qp)? => Opcode::DRAIN_DCT,
        (_, QpState::Error) => Opcode::TO_ERR_QP,
        (Reset, Init) => Opcode::RST2INIT_QP,
        (Init, Init) => Opcode::INIT2INIT_QP,
        (Init, ReadyToReceive) => Opcode::INIT2RTR_QP,
        (ReadyToReceive, ReadyToSend) => Opcode::RTR2RTS_QP,
        (ReadyToSend, ReadyToSend) => Opcode::RTS2RTS_QP,
        (SendError, ReadyToSend) => Opcode::SQERR2RTS_QP,
        _ => return Err(NO_TRANSITION),
    };
    let context = encode(&given)?
        .with_reserved_lkey(host.queue_pair(qp)?.settings.privileged)
        .with_counter_set(host.driver.state.mlx5.counter_set)
        .with_log_message(host.driver.state.mlx5.caps.log_message());
    let changes = QpChanges::default().with_optional(given.mask());
    host.run_with(
        opcode,
        qp.number.0,
        &command::mailbox(CONTEXT, &[&changes.0[..], &context.0].concat(), None),
    )
}

/// Switches spread connections over their paths by it.
pub(super) fn udp_source(peer: Qpn) -> u16 {
    0xc000 | (peer.0 & 0x3fff) as u16
}

fn encode(given: &QpAttributes) -> Result<QpContext> {
    let path = |path: Path| {
        let link = match path.mac {
            Some(mac) => context::Path::default()
                .with_mac(mac)
                .with_priority(path.sl)
                .with_udp_source(udp_source(given.remote_qp.unwrap_or_default())),
            None => context::Path::default().with_dlid(path.dlid).with_sl(path.sl),
        };
        link.with_port(path.port)
            .with_path_bits(path.path_bits)
            .with_static_rate(static_rate_code(path.rate))
            .with_global(path.dgid.is_some())
            .with_dgid(path.dgid.unwrap_or_default())
            .with_gid_index(path.gid_index)
            .with_hop_limit(path.hop_limit)
            .with_traffic_class(path.class())
            .with_flow_label(path.flow_label)
            .with_pkey_index(given.pkey_index.unwrap_or(0).into())
            .with_ack_timeout(given.ack_timeout.unwrap_or(0))
    };
    Ok(with_attributes!(QpContext::default(), given)
        .with_path(path(given.path.unwrap_or_default()))
        .with_alternate_path(given.alternate_path.map(path).unwrap_or_default())
        .with_log_ack_interval(LOG_ACK_INTERVAL))
}

fn decode(context: &QpContext) -> QpAttributes {
    let path = |path: context::Path| {
        let local =
            Path::to(path.dlid()).port(path.port()).sl(path.sl()).path_bits(path.path_bits());
        let local = local.rate(static_rate(path.static_rate()));
        match path.global() {
            false => local,
            true => local
                .dgid(path.dgid())
                .gid_index(path.gid_index())
                .hop_limit(path.hop_limit())
                .traffic_class(path.traffic_class())
                .flow_label(path.flow_label()),
        }
    };
    attributes_of!(context, path)
}
