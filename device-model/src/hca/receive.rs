//! Receive queues, a QP's own and shared ones. Drivers post with no doorbell, only a record.

use std::ops::Range;

use ib_protocol::diagnosis::Result;
use ib_protocol::layout::Layout;
use ib_protocol::{bail, diagnosis, ensure};
use transport::{RecvRequest, Segment, Sge};

use super::{Generation, Hca, Memory, PagesOf, Ring};
use crate::BusAddr;
use crate::connectx::{DataPointer, END_OF_LIST, Event, ReceiveRecord, SrqLink};
use crate::inspect::WqeView;

pub(crate) struct ReceiveQueue<P> {
    ring: Ring<P>,
    record: BusAddr,
    /// As the record last read.
    posted: u16,
    pub consumed: u16,
}

/// Copies the WQE at `index`, whose scatter list starts `skip` bytes in.
#[inline(always)]
fn load<P>(
    ring: &Ring<P>,
    memory: &impl Memory<Pages = P>,
    (index, skip): (u16, usize),
    out: &mut RecvRequest,
) -> Result<()> {
    let (data, stride) = (&mut out.data, ring.stride());
    if data.bytes.len() != stride {
        data.bytes.resize(stride, 0);
    }
    ring.read(memory, index.into(), 0, &mut data.bytes)?;
    data.clear();
    let mut at = skip;
    while let Some(pointer) = data.bytes.get(at..).and_then(DataPointer::read)
        && pointer.lkey() != END_OF_LIST
    {
        let (address, length, key) = (pointer.address(), pointer.length(), pointer.lkey());
        data.push(Segment::Memory(Sge { address, length, key }));
        at += DataPointer::SIZE;
    }
    out.index = index.into();
    Ok(())
}

impl<P> ReceiveQueue<P> {
    pub fn new(ring: Ring<P>, record: u64) -> Self {
        Self { ring, record: BusAddr(record & !3), posted: 0, consumed: 0 }
    }

    /// Empties it, for a QP that has been reset.
    pub fn rewind(&mut self) {
        (self.posted, self.consumed) = (0, 0);
    }

    /// Reads the record, and returns how many WQEs are waiting.
    #[inline]
    pub fn refresh(&mut self, memory: &impl Memory<Pages = P>) -> Result<u16> {
        let posted = memory.bus().load::<ReceiveRecord>(self.record)?.posted();
        let (waiting, entries) = (posted.wrapping_sub(self.consumed), self.ring.entries());
        ensure!(
            u32::from(waiting) <= entries,
            MALFORMED_WQE,
            "the doorbell record claims {waiting} receives in a ring of {entries}"
        );
        self.posted = posted;
        Ok(waiting)
    }

    #[inline(always)]
    fn has_wqe(&mut self, memory: &impl Memory<Pages = P>) -> Result<bool> {
        Ok(self.posted != self.consumed || self.refresh(memory)? > 0)
    }

    /// Takes the next WQE, if one is posted.
    #[inline]
    pub fn take(&mut self, memory: &impl Memory<Pages = P>, wqe: &mut RecvRequest) -> Result<bool> {
        if !self.has_wqe(memory)? {
            return Ok(false);
        }
        load(&self.ring, memory, (self.consumed, 0), wqe)?;
        self.consumed = self.consumed.wrapping_add(1);
        Ok(true)
    }

    /// Takes all that are posted, unread.
    pub fn drain(&mut self, memory: &impl Memory<Pages = P>) -> Result<Range<u32>> {
        let (first, waiting) = (u32::from(self.consumed), self.refresh(memory)?);
        self.consumed = self.posted;
        Ok(first..first + u32::from(waiting))
    }
}

pub(crate) struct Srq<G: Generation> {
    /// As the driver gave it.
    pub context: G::SrqContext,
    pub pd: u32,
    /// For XRC: its domain, and the CQ that its receives complete on.
    pub xrc: Option<(u32, u32)>,
    /// Zero unless it is armed.
    pub limit: u16,
    pub queue: ReceiveQueue<PagesOf<G>>,
    /// WQEs form a list, since they may complete out of order.
    next: u16,
    /// Its WQEs are taken in the ring's order, whatever their links say.
    pub is_cyclic: bool,
    pub broken: bool,
    /// The QPs that receive from it.
    pub users: u32,
}

impl<G: Generation> Srq<G> {
    pub fn new(
        context: G::SrqContext,
        (pd, xrc): (u32, Option<(u32, u32)>),
        limit: u16,
        queue: ReceiveQueue<PagesOf<G>>,
    ) -> Self {
        Self { context, pd, xrc, limit, queue, next: 0, is_cyclic: false, broken: false, users: 0 }
    }

    pub fn arm(&mut self, limit: u64) -> Result<()> {
        let fits = u16::try_from(limit).ok().filter(|_| limit < self.queue.ring.entries().into());
        self.limit = fits.ok_or_else(|| {
            diagnosis!(BAD_PARAMETER, "a limit of {limit} is more than the SRQ holds")
        })?;
        Ok(())
    }

    /// Returns whether a WQE was taken, and whether that took the queue below its limit.
    fn take(&mut self, memory: &G::Memory, wqe: &mut RecvRequest) -> Result<(bool, bool)> {
        if !self.queue.has_wqe(memory)? {
            return Ok((false, false));
        }
        let limit = self.limit;
        let below_limit = limit != 0 && self.queue.refresh(memory)? <= limit;
        load(&self.queue.ring, memory, (self.next, SrqLink::SIZE), wqe)?;
        let last = u16::try_from(self.queue.ring.entries() - 1).unwrap_or(u16::MAX);
        let link = SrqLink::read(&wqe.data.bytes).unwrap_or_default().next();
        self.next = if self.is_cyclic { self.next.wrapping_add(1) } else { link } & last;
        self.queue.consumed = self.queue.consumed.wrapping_add(1);
        Ok((true, below_limit))
    }
}

impl<G: Generation> Hca<G> {
    /// The PD of an SRQ, if it is in the XRC domain.
    pub fn pd_of_shared(&self, domain: u32, number: u32) -> Result<u32> {
        let srq = self.srqs.get(number).filter(|srq| srq.xrc.is_some_and(|xrc| xrc.0 == domain));
        let missing = || diagnosis!(WRONG_DOMAIN, "XRC domain {domain} has no SRQ {number:#x}");
        srq.map(|srq| srq.pd).ok_or_else(missing)
    }

    /// Counts a QP as a user of its CQs and SRQ, or no longer.
    pub fn count_uses(&mut self, cqs: [u32; 2], srq: Option<u32>, change: i32) {
        for cqn in cqs {
            if let Some(cq) = self.cqs.get_mut(cqn) {
                cq.users = cq.users.saturating_add_signed(change);
            }
        }
        if let Some(srq) = srq.and_then(|number| self.srqs.get_mut(number)) {
            srq.users = srq.users.saturating_add_signed(change);
        }
    }

    /// Takes an SRQ's next WQE, if one is posted.
    pub fn take_shared(
        &mut self,
        number: u32,
        is_xrc: bool,
        wqe: &mut RecvRequest,
    ) -> Result<bool> {
        let Some(srq) = self.srqs.get_mut(number).filter(|srq| !srq.broken) else {
            bail!(BAD_OBJECT, "SRQ {number:#x} has failed or was destroyed");
        };
        wqe.pd = srq.pd;
        if let Some((_, cq)) = srq.xrc.filter(|_| is_xrc) {
            wqe.cq = cq;
        }
        match srq.take(&self.memory, wqe) {
            Ok((taken, below_limit)) => {
                if below_limit {
                    srq.limit = 0;
                    self.raise_about(Event::SRQ_LIMIT, number);
                }
                Ok(taken)
            }
            Err(diagnosis) => {
                srq.broken = true;
                self.raise_about(Event::SRQ_CATASTROPHIC, number);
                Err(diagnosis)
            }
        }
    }
}

/// For inspection.
impl<P: Clone> ReceiveQueue<P> {
    pub fn peek_waiting(&self, memory: &impl Memory<Pages = P>) -> u16 {
        Self { ring: self.ring.clone(), ..*self }.refresh(memory).unwrap_or(0)
    }

    pub fn peek(&self, memory: &impl Memory<Pages = P>, most: u16) -> Vec<WqeView> {
        let (mut queue, mut wqe) =
            (Self { ring: self.ring.clone(), ..*self }, RecvRequest::default());
        let next = || {
            queue.take(memory, &mut wqe).ok().filter(|&taken| taken)?;
            Some(WqeView {
                is_send: false,
                counter: wqe.index,
                started: false,
                opcode: "RECEIVE".to_owned(),
                length: wqe.data.total(),
                segments: wqe.data.to_string().trim_start().to_owned(),
            })
        };
        std::iter::from_fn(next).take(most.into()).collect()
    }
}
