//! The commands on QPs.

use device_model::mlx4::abi::command::{MODIFIER_FLAG, Opcode, opmod};
use device_model::mlx4::abi::context::{self, QpContext, QpMailbox};
use ib_protocol::{Mtu, Qpn};

use super::UAR;
use super::icm::Kind;
use crate::qp::{QueuePair, Special, WorkQueue};
use crate::transition::{LOG_ACK_INTERVAL, NO_TRANSITION};
use crate::{Command, Error, Host, Qp, QpAttributes, QpSettings, QpState, Result, Service};

/// Marks the number of a QP that receives XRC.
const XRC_TARGET: u32 = 1 << 23;
/// In units: a control segment and the longest segments that come before data, for each service.
const CONNECTED_OVERHEAD: u32 = 4;
const DATAGRAM_OVERHEAD: u32 = 4;
/// The headers of a large send.
const LARGE_SEND_OVERHEAD: u32 = 8;

const RAW_MTU: u8 = 7;
const LOG_DATAGRAM_BYTES: u8 = 12;

/// A send queue and a receive queue, placed as the card expects: the larger stride first.
pub(crate) fn work_queues(
    _: &Host<'_>,
    settings: &QpSettings,
    mut receives: WorkQueue,
) -> Result<(WorkQueue, WorkQueue)> {
    let overhead = match settings.service {
        Service::Ud | Service::FrameSender => DATAGRAM_OVERHEAD + LARGE_SEND_OVERHEAD,
        _ => CONNECTED_OVERHEAD,
    };
    // Each 64 bytes of a WQE hold 60 of inline data.
    let data = settings.send_slices.max(settings.inline_bytes.div_ceil(15));
    let mut sends = WorkQueue::new(settings.send_depth, data.saturating_add(overhead).min(64))?;
    if receives.log_stride > sends.log_stride {
        sends.start = receives.bytes();
    } else {
        receives.start = sends.bytes();
    }
    Ok((sends, receives))
}

fn service_code(service: Service) -> Result<context::Service> {
    Ok(match service {
        Service::Rc => context::Service::RC,
        Service::Uc => context::Service::UC,
        Service::Ud => context::Service::UD,
        Service::Xrc => context::Service::XRC,
        Service::Rd => context::Service::RD,
        Service::Management | Service::FrameSender | Service::FrameReceiver => {
            context::Service::MLX
        }
        Service::DcInitiator | Service::DcTarget => return Err(Error::Invalid("mlx4 has no DC")),
    })
}

/// Only a number: the card first hears of a QP on its way to INIT.
pub(crate) fn create(host: &mut Host<'_>, qp: &QueuePair, special: Option<Special>) -> Result<Qpn> {
    service_code(qp.settings.service)?;
    if let Some(Special { port, is_smi }) = special {
        return Ok(Qpn(host.driver.state.mlx4.special_qps
            + if is_smi { 0 } else { 2 }
            + u32::from(port - 1)));
    }
    let target = if qp.settings.xrc_domain.is_some() { XRC_TARGET } else { 0 };
    host.with_entry(Kind::Qp, |host, index| {
        Ok(Qpn(host.driver.state.tagged(index, 16) & (XRC_TARGET - 1) | target))
    })
}

pub(crate) fn destroy(host: &mut Host<'_>, number: Qpn, service: Service) -> Result<()> {
    if service != Service::Management {
        host.free_entry(Kind::Qp, number.0);
    }
    Ok(())
}

pub(crate) fn query(host: &mut Host<'_>, qp: Qp) -> Result<(context::QpState, QpAttributes)> {
    let context = host.query::<QpMailbox>(Command::new(Opcode::QUERY_QP, qp.number.0))?.context();
    Ok((context.state(), QpAttributes::decode(&context)))
}

pub(crate) fn reset(host: &mut Host<'_>, qp: Qp) -> Result<()> {
    host.command(Command::new(Opcode::TO_RST_QP, qp.number.0).opmod(opmod::DIRECT_RESET)).map(drop)
}

pub(crate) fn modify(
    host: &mut Host<'_>,
    qp: Qp,
    (from, to): (QpState, QpState),
    given: QpAttributes,
) -> Result<()> {
    let opcode = opcode(from, to).ok_or(NO_TRANSITION)?;
    let flag = if opcode == Opcode::RTS2SQD_QP { MODIFIER_FLAG } else { 0 };
    let mailbox = host.qp_mailbox(qp, to, given)?;
    host.run_with(opcode, qp.number.0 | flag, &mailbox.0)
}

fn opcode(from: QpState, to: QpState) -> Option<Opcode> {
    use QpState::{Drained, Draining, Init, ReadyToReceive, ReadyToSend, Reset, SendError};
    Some(match (from, to) {
        (_, QpState::Error) => Opcode::TO_ERR_QP,
        (Reset, Init) => Opcode::RST2INIT_QP,
        (Init, Init) => Opcode::INIT2INIT_QP,
        (Init, ReadyToReceive) => Opcode::INIT2RTR_QP,
        (ReadyToReceive, ReadyToSend) => Opcode::RTR2RTS_QP,
        (ReadyToSend, ReadyToSend) => Opcode::RTS2RTS_QP,
        (SendError, ReadyToSend) => Opcode::SQERR2RTS_QP,
        (ReadyToSend, Drained) => Opcode::RTS2SQD_QP,
        (Draining | Drained, Drained) => Opcode::SQD2SQD_QP,
        (Draining | Drained, ReadyToSend) => Opcode::SQD2RTS_QP,
        _ => return None,
    })
}

/// What every transition says about the QP.
fn usual_context(qp: &QueuePair, number: Qpn) -> QpContext {
    QpContext::default()
        .with_qpn(number)
        .with_udp_source((number.0 & 0xffff) as u16)
        .with_pd(qp.pd.0)
        .with_uar(UAR)
        .with_log_sq_size(qp.sends.log_size)
        .with_log_sq_stride(qp.sends.log_stride)
        .with_log_rq_size(qp.receives.log_size)
        .with_log_rq_stride(qp.receives.log_stride)
        .with_send_cq(qp.send_cq.number)
        .with_receive_cq(qp.receive_cq().number)
        .with_has_srq(qp.settings.srq.is_some())
        .with_srq(qp.settings.srq.map_or(0, |srq| srq.number))
        .with_xrcd(qp.settings.xrc_domain.map_or(0, |domain| domain.0))
        .with_reserved_lkey(qp.settings.privileged)
        .with_fast_registration(qp.settings.privileged)
        .with_doorbell_record(qp.record)
        .with_page_offset64(qp.memory.page_offset(64))
        .with_mtt_offset(qp.memory.mtt_offset())
}

impl Host<'_> {
    /// The mailbox of a transition on mlx4.
    pub fn qp_mailbox(&mut self, qp: Qp, to: QpState, given: QpAttributes) -> Result<QpMailbox> {
        let caps = self.driver.state.mlx4.caps;
        if [given.path, given.alternate_path].iter().flatten().any(|p| !matches!(p.port, 1 | 2)) {
            return Err(Error::NoSuch("port"));
        }
        let state = self.queue_pair(qp)?;
        let context = usual_context(state, qp.number)
            .with_service(service_code(state.settings.service)?)
            .with_state(to.code());
        let context = context.with_log_ack_interval(LOG_ACK_INTERVAL);
        let context = match state.settings.service {
            Service::Ud | Service::Management => context
                .with_mtu(Mtu::B4096.code())
                .with_log_message(caps.log_gso().max(LOG_DATAGRAM_BYTES)),
            Service::FrameSender | Service::FrameReceiver => {
                context.with_mtu(RAW_MTU).with_log_message(caps.log_message()).with_keeps_tag(true)
            }
            _ => context.with_log_message(caps.log_message()),
        };
        given.encode(context, state.port)
    }
}
