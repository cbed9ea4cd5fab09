//! Queue pairs: their rings, and their making and unmaking.

use device_model::connectx::UNIT;
use ib_protocol::{Gid, Qpn};
use lab_core::CardId;

use crate::ring::{Mapped, log_size};
use crate::settings::settings;
use crate::{Cq, Error, Host, Pd, QpAttributes, QpState, Result, Srq, XrcDomain, by_family};

/// A queue pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Qp {
    /// The host's card.
    pub card: CardId,
    /// Its number.
    pub number: Qpn,
}

/// A transport service.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Service {
    /// Reliable connection.
    Rc,
    /// Unreliable connection.
    Uc,
    /// Unreliable datagram.
    Ud,
    /// Extended reliable connection.
    Xrc,
    /// Reliable datagram, which no card offers.
    Rd,
    /// The service of QP0 and QP1.
    Management,
    /// On mlx5, the sending end of DC. Each request [names its target](crate::Work::to_target).
    DcInitiator,
    /// On mlx5, the receiving end of DC. It needs an SRQ, and is ready at once, with every right.
    DcTarget,
    /// On Ethernet, a raw packet QP that sends whole frames, after [`Host::start_frames`].
    FrameSender,
    /// One that then receives all of its port's frames but those of RoCE, with their tags.
    FrameReceiver,
}

/// QP0 or QP1, of a port.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Special {
    pub port: u8,
    pub is_smi: bool,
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
        /// On mlx5, whether it gets the multicasts that it sends itself.
        hears_itself: bool = false,
        /// For a DC target, the key that its initiators must know.
        dc_key: u64 = 0,
        /// For an RC QP whose SRQ matches tags: whether the card fetches the data of each rendezvous.
        /// The QP then has no send queue.
        fetches_rendezvous: bool = false,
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
    pub start: u64,
    pub log_size: u8,
    /// Over one unit.
    pub log_stride: u8,
    pub ids: Vec<u64>,
    pub posted: u16,
    pub completed: u16,
}

impl WorkQueue {
    pub fn new(depth: u32, units: u32) -> Result<Self> {
        let (log_stride, log_size) = (log_size(units, 6)?, log_size(depth, 15)?);
        Ok(Self { log_size, log_stride, ids: vec![0; 1 << log_size], ..Self::default() })
    }

    pub fn stride(&self) -> u64 {
        (UNIT as u64) << self.log_stride
    }

    pub fn bytes(&self) -> u64 {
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
    /// Whether it has left the reset state.
    pub is_live: bool,
    pub port: u8,
}

impl QueuePair {
    pub fn receive_cq(&self) -> Cq {
        self.settings.receive_cq.unwrap_or(self.send_cq)
    }
}

impl Host<'_> {
    /// Creates a QP in the reset state, whose work completes on `cq`.
    pub fn create_qp(&mut self, pd: Pd, cq: Cq, settings: QpSettings) -> Result<Qp> {
        self.create_qp_as(None, pd, cq, settings)
    }

    pub(crate) fn create_qp_as(
        &mut self,
        special: Option<Special>,
        pd: Pd,
        send_cq: Cq,
        settings: QpSettings,
    ) -> Result<Qp> {
        self.cq_state(send_cq)?;
        settings.receive_cq.map(|cq| self.cq_state(cq).map(drop)).transpose()?;
        settings.srq.map(|srq| self.srq_state(srq).map(drop)).transpose()?;
        let receives = match settings.srq.is_some()
            || matches!(
                settings.service,
                Service::Xrc | Service::DcInitiator | Service::FrameSender
            ) {
            true => WorkQueue::default(),
            false => WorkQueue::new(settings.receive_depth, settings.receive_slices)?,
        };
        let (sends, receives) = by_family!(self, qp::work_queues(&settings, receives))?;
        self.with_queue(sends.bytes() + receives.bytes(), |host, memory, record| {
            let (is_live, port) = (settings.service == Service::DcTarget, 1);
            let state =
                QueuePair { settings, pd, send_cq, memory, record, sends, receives, is_live, port };
            let number = by_family!(host, qp::create(&state, special))?;
            host.driver.state.qps.insert(number, state);
            let qp = Qp { card: host.driver.card, number };
            host.clear_queues(qp).map(|()| qp)
        })
    }

    /// Destroys a QP, with any completions of its that have not been polled.
    pub fn destroy_qp(&mut self, qp: Qp) -> Result<()> {
        self.modify_qp(qp, QpState::Reset, QpAttributes::default())?;
        let &mut QueuePair { memory, record, settings, .. } = self.queue_pair(qp)?;
        by_family!(self, qp::destroy(qp.number, settings.service))?;
        self.driver.state.qps.remove(&qp.number);
        self.free_queue(memory, record);
        Ok(())
    }

    /// Has a datagram QP receive what is sent to a group: with `own_too`, even what it sends
    /// itself. The fabric brings the packets only to a port that has joined the group.
    pub fn attach(&mut self, qp: Qp, mgid: Gid, own_too: bool) -> Result<()> {
        self.queue_pair(qp)?;
        by_family!(self, multicast::attach(qp, mgid, own_too))
    }

    /// Undoes [`Self::attach`].
    pub fn detach(&mut self, qp: Qp, mgid: Gid) -> Result<()> {
        by_family!(self, multicast::detach(qp, mgid))
    }

    pub(crate) fn queue_pair(&mut self, qp: Qp) -> Result<&mut QueuePair> {
        let ours = qp.card == self.driver.card;
        self.driver.state.qps.get_mut(&qp.number).filter(|_| ours).ok_or(Error::NoSuch("QP"))
    }
}
