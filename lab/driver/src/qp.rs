//! Queue pairs: their rings, and their making and unmaking.

use device_model::mlx4::abi::context::{self, QpContext};
use device_model::mlx4::abi::wqe::UNIT;
use ib_protocol::Qpn;
use lab_core::CardId;

use crate::icm::{Kind, Mapped};
use crate::ring::log_size;
use crate::settings::{named_codes, settings};
use crate::{Cq, Error, Host, Pd, QpAttributes, QpState, Result, Srq, UAR, XrcDomain};

type ServiceCode = context::Service;

/// Marks the number of a QP that receives XRC.
const XRC_TARGET: u32 = 1 << 23;
/// In units: a control segment and the longest segments that come before data, for each service.
const CONNECTED_OVERHEAD: u32 = 4;
const DATAGRAM_OVERHEAD: u32 = 4;
/// The headers of a large send.
const LARGE_SEND_OVERHEAD: u32 = 8;

/// A queue pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Qp {
    /// The host's card.
    pub card: CardId,
    /// Its number.
    pub number: Qpn,
}

named_codes! {
    /// A transport service.
    pub enum Service from ServiceCode {
        /// Reliable connection.
        Rc = ServiceCode::RC,
        /// Unreliable connection.
        Uc = ServiceCode::UC,
        /// Unreliable datagram.
        Ud = ServiceCode::UD,
        /// Extended reliable connection.
        Xrc = ServiceCode::XRC,
        /// Reliable datagram, which the card does not offer.
        Rd = ServiceCode::RD,
        /// The service of QP0 and QP1, whose headers the driver builds.
        Management = ServiceCode::MLX,
    }
}

settings! {
    /// What a new QP is like. Sizes are rounded up.
    pub struct QpSettings {
        /// Its transport service.
        service: Service = Service::Rc,
        /// How many requests its send queue holds.
        send_depth: u32 = 64,
        /// How many receives its own receive queue holds.
        receive_depth: u32 = 64,
        /// How many slices a send has at most.
        send_slices: u32 = 4,
        /// How many slices a receive has at most.
        receive_slices: u32 = 4,
        /// How many bytes a send holds inline at most.
        inline_bytes: u32 = 0,
        /// Whether it may register, and use the reserved L_Key, as a kernel's QP may.
        privileged: bool = true,
    } optional {
        /// Where receives complete, if not on the CQ of its sends.
        receive_cq: Cq,
        /// The SRQ that it uses in place of a receive queue.
        srq: Srq,
        /// For the receiving end of XRC: the domain whose SRQs it fills.
        xrc_domain: XrcDomain,
    }
}

/// The driver's side of a send or receive queue.
#[derive(Debug, Default)]
pub(crate) struct WorkQueue {
    /// Where it starts in the QP's buffer.
    start: u64,
    log_size: u8,
    /// Over one unit.
    log_stride: u8,
    pub ids: Vec<u64>,
    pub posted: u16,
    pub completed: u16,
}

impl WorkQueue {
    fn new(depth: u32, units: u32) -> Result<Self> {
        let (log_stride, log_size) = (log_size(units, 6)?, log_size(depth, 15)?);
        Ok(Self { log_size, log_stride, ids: vec![0; 1 << log_size], ..Self::default() })
    }

    pub fn stride(&self) -> u64 {
        (UNIT as u64) << self.log_stride
    }

    fn bytes(&self) -> u64 {
        self.stride() * self.ids.len() as u64
    }

    pub fn outstanding(&self) -> u16 {
        self.posted.wrapping_sub(self.completed)
    }

    pub fn slot(&self, counter: u16) -> usize {
        usize::from(counter) % (1 << self.log_size)
    }

    pub fn offset(&self, counter: u16) -> u64 {
        self.start + self.slot(counter) as u64 * self.stride()
    }

    pub fn is_odd_lap(&self, counter: u16) -> bool {
        counter >> self.log_size & 1 != 0
    }
}

#[derive(Debug)]
pub(crate) struct QueuePair {
    pub settings: QpSettings,
    pub pd: Pd,
    pub send_cq: Cq,
    pub memory: Mapped,
    pub record: u64,
    pub sends: WorkQueue,
    /// It has no slots where an SRQ takes its place.
    pub receives: WorkQueue,
    /// Whether the card has its context.
    pub is_live: bool,
    pub port: u8,
}

impl QueuePair {
    pub fn receive_cq(&self) -> Cq {
        self.settings.receive_cq.unwrap_or(self.send_cq)
    }

    /// What every transition says about the QP.
    pub fn context(&self, number: Qpn) -> QpContext {
        QpContext::default()
            .with_service(self.settings.service.code())
            .with_qpn(number)
            .with_pd(self.pd.0)
            .with_uar(UAR)
            .with_log_sq_size(self.sends.log_size)
            .with_log_sq_stride(self.sends.log_stride)
            .with_log_rq_size(self.receives.log_size)
            .with_log_rq_stride(self.receives.log_stride)
            .with_send_cq(self.send_cq.number)
            .with_receive_cq(self.receive_cq().number)
            .with_has_srq(self.settings.srq.is_some())
            .with_srq(self.settings.srq.map_or(0, |srq| srq.number))
            .with_xrcd(self.settings.xrc_domain.map_or(0, |domain| domain.0))
            .with_reserved_lkey(self.settings.privileged)
            .with_fast_registration(self.settings.privileged)
            .with_doorbell_record(self.record)
            .with_page_offset64(self.memory.page_offset(64))
            .with_mtt_offset(self.memory.mtt_offset())
    }
}

/// A send queue and a receive queue, placed as the card expects: the larger stride first.
fn work_queues(settings: &QpSettings) -> Result<(WorkQueue, WorkQueue)> {
    let overhead = match settings.service {
        Service::Ud => DATAGRAM_OVERHEAD + LARGE_SEND_OVERHEAD,
        _ => CONNECTED_OVERHEAD,
    };
    // Each 64 bytes of a WQE hold 60 of inline data.
    let data = settings.send_slices.max(settings.inline_bytes.div_ceil(15));
    let mut sends = WorkQueue::new(settings.send_depth, data.saturating_add(overhead).min(64))?;
    let mut receives = match settings.srq.is_some() || settings.service == Service::Xrc {
        true => WorkQueue::default(),
        false => WorkQueue::new(settings.receive_depth, settings.receive_slices)?,
    };
    if receives.log_stride > sends.log_stride {
        sends.start = receives.bytes();
    } else {
        receives.start = sends.bytes();
    }
    Ok((sends, receives))
}

impl Host<'_> {
    /// Creates a QP in the reset state, whose work completes on `cq`.
    pub fn create_qp(&mut self, pd: Pd, cq: Cq, settings: QpSettings) -> Result<Qp> {
        self.with_entry(Kind::Qp, |host, index| {
            let target = if settings.xrc_domain.is_some() { XRC_TARGET } else { 0 };
            let number = host.driver.state.tagged(index, 16) & (XRC_TARGET - 1) | target;
            host.create_numbered_qp(Qpn(number), pd, cq, settings)
        })
    }

    pub(crate) fn create_numbered_qp(
        &mut self,
        number: Qpn,
        pd: Pd,
        send_cq: Cq,
        settings: QpSettings,
    ) -> Result<Qp> {
        self.cq_state(send_cq)?;
        settings.receive_cq.map(|cq| self.cq_state(cq).map(drop)).transpose()?;
        settings.srq.map(|srq| self.srq_state(srq).map(drop)).transpose()?;
        let (sends, receives) = work_queues(&settings)?;
        self.with_queue(sends.bytes() + receives.bytes(), |host, memory, record| {
            let (is_live, port) = (false, 1);
            let state =
                QueuePair { settings, pd, send_cq, memory, record, sends, receives, is_live, port };
            host.driver.state.qps.insert(number, state);
            let qp = Qp { card: host.driver.card, number };
            host.clear_queues(qp).map(|()| qp)
        })
    }

    /// Destroys a QP, with any completions of its that have not been polled.
    pub fn destroy_qp(&mut self, qp: Qp) -> Result<()> {
        self.modify_qp(qp, QpState::Reset, QpAttributes::default())?;
        let &mut QueuePair { memory, record, settings, .. } = self.queue_pair(qp)?;
        self.driver.state.qps.remove(&qp.number);
        self.free_queue(memory, record);
        if settings.service != Service::Management {
            self.free_entry(Kind::Qp, qp.number.0);
        }
        Ok(())
    }

    pub(crate) fn queue_pair(&mut self, qp: Qp) -> Result<&mut QueuePair> {
        let ours = qp.card == self.driver.card;
        self.driver.state.qps.get_mut(&qp.number).filter(|_| ours).ok_or(Error::NoSuch("QP"))
    }
}
