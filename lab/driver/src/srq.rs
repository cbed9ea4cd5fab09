//! Shared receive queues, and XRC domains.

use device_model::Family;
use device_model::connectx::{ReceiveRecord, SrqLink, UNIT};
use lab_core::CardId;

use crate::ring::{Mapped, log_size};
use crate::settings::settings;
use crate::wqe::Wqe;
use crate::{Cq, Error, Host, Pd, Result, Slice, by_family};

/// A shared receive queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Srq {
    /// The host's card.
    pub card: CardId,
    /// Its number, as events and XRC senders give it.
    pub number: u32,
}

/// An XRC domain: an XRC QP delivers only to the SRQs of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct XrcDomain(pub(crate) u16);

settings! {
    /// What a new SRQ is like.
    pub struct SrqSettings {
        /// How many receives it holds at least.
        depth: u32 = 63,
        /// How many slices a receive has at most.
        slices: u32 = 3,
    } optional {
        /// For XRC: its domain, and the CQ that its receives complete on.
        xrc: (XrcDomain, Cq),
        /// On mlx5, has it match tags, with a list of 128 entries: the CQ that its receives complete on.
        tags: Cq,
    }
}

#[derive(Debug)]
pub(crate) struct SrqState {
    pub memory: Mapped,
    pub record: u64,
    pub xrc: Option<(XrcDomain, Cq)>,
    pub tags: Option<Cq>,
    stride: u64,
    /// The identifier of each WQE that the card holds.
    ids: Vec<Option<u64>>,
    /// The two ends of the list of free WQEs. The last one is never posted.
    first_free: u16,
    last_free: u16,
    posted: u16,
}

impl Host<'_> {
    /// Creates an XRC domain, which lasts until the driver unloads.
    pub fn create_xrc_domain(&mut self) -> Result<XrcDomain> {
        let number = by_family!(self, srq::create_domain())?;
        u16::try_from(number).map(XrcDomain).map_err(|_| Error::Full("the XRC domain table"))
    }

    /// Creates an SRQ.
    pub fn create_srq(&mut self, pd: Pd, settings: SrqSettings) -> Result<Srq> {
        if settings.tags.is_some() && self.driver.family == Family::Mlx4 {
            return Err(Error::Invalid("mlx4 matches no tags"));
        }
        let log_stride = log_size(settings.slices.max(1).saturating_add(1), 6)?;
        let log_size = log_size(settings.depth.saturating_add(1), 15)?;
        let (stride, last) = ((UNIT as u64) << log_stride, (1_u16 << log_size) - 1);
        self.with_queue(stride << log_size, |host, memory, record| {
            for index in 0..=last {
                let link = SrqLink::default().with_next((index + 1) & last);
                host.driver.store(memory.buffer, u64::from(index) * stride, &link.0);
            }
            let (ids, xrc) = (vec![None; 1 << log_size], settings.xrc);
            let state = SrqState {
                memory,
                record,
                stride,
                xrc,
                tags: settings.tags,
                ids,
                first_free: 0,
                last_free: last,
                posted: 0,
            };
            let number = by_family!(host, srq::create(pd, &state, (log_size, log_stride)))?;
            host.driver.state.srqs.insert(number, state);
            Ok(Srq { card: host.driver.card, number })
        })
    }

    /// Destroys an SRQ. Destroy its QPs first.
    pub fn destroy_srq(&mut self, srq: Srq) -> Result<()> {
        let &mut SrqState { memory, record, .. } = self.srq_state(srq)?;
        by_family!(self, srq::destroy(srq))?;
        self.driver.state.srqs.remove(&srq.number);
        self.free_queue(memory, record);

        Ok(())
    }

    /// Asks for one [`Event::SrqLimit`](super::Event::SrqLimit), when fewer than `limit`
    /// receives are left.
    pub fn arm_srq(&mut self, srq: Srq, limit: u16) -> Result<()> {
        self.srq_state(srq)?;
        by_family!(self, srq::arm(srq, limit))
    }

    /// The limit that an SRQ is armed with; zero if it is not armed.
    pub fn srq_limit(&mut self, srq: Srq) -> Result<u16> {
        self.srq_state(srq)?;
        by_family!(self, srq::limit(srq))
    }

    /// Posts a receive to an SRQ.
    pub fn post_shared_receive(&mut self, srq: Srq, id: u64, into: &[Slice]) -> Result<()> {
        let &mut SrqState { memory, record, stride, first_free, last_free, .. } =
            self.srq_state(srq)?;
        if first_free == last_free {
            return Err(Error::Full("the SRQ"));
        }
        let at = u64::from(first_free) * stride;
        let link: SrqLink = self.driver.load(memory.buffer, at);
        let mut wqe = Wqe::new(stride);
        wqe.put(&link.0)?;
        wqe.scatter_list(into)?;
        self.driver.store(memory.buffer, at, wqe.bytes());

        let state = self.srq_state(srq)?;
        let slot = state.ids.get_mut(usize::from(first_free));
        *slot.ok_or_else(|| Error::Card("it overwrote an SRQ's free list".into()))? = Some(id);
        state.first_free = link.next();
        state.posted = state.posted.wrapping_add(1);
        let posted = ReceiveRecord::default().with_posted(state.posted);
        self.driver.ram.store(record, &posted.0);
        Ok(())
    }

    /// Frees a completed WQE, and returns its identifier.
    pub(crate) fn retire_shared(&mut self, number: u32, index: u16) -> Option<u64> {
        let state = self.driver.state.srqs.get_mut(&number)?;
        let id = state.ids.get_mut(usize::from(index))?.take()?;
        let before = std::mem::replace(&mut state.last_free, index);
        let (buffer, at) = (state.memory.buffer, u64::from(before) * state.stride);
        self.driver.store(buffer, at, &SrqLink::default().with_next(index).0);
        Some(id)
    }

    pub(crate) fn srq_state(&mut self, srq: Srq) -> Result<&mut SrqState> {
        let ours = srq.card == self.driver.card;
        self.driver.state.srqs.get_mut(&srq.number).filter(|_| ours).ok_or(Error::NoSuch("SRQ"))
    }
}
