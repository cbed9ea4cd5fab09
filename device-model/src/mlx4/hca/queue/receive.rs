//! Receive queues, a QP's own and shared ones. Drivers post with no doorbell, only a record.

use std::ops::Range;

use ib_protocol::diagnosis::Result;
use ib_protocol::layout::Layout;
use ib_protocol::{bail, ensure};
use transport::{RecvRequest, Segment, Sge};

use crate::mlx4::abi::context::{QpContext, Service, SrqContext};
use crate::mlx4::abi::entry::Event;
use crate::mlx4::abi::register::ReceiveRecord;
use crate::mlx4::abi::wqe::{DataPointer, END_OF_LIST, SrqLink};
use crate::mlx4::hca::Hca;
use crate::mlx4::inspect::WqeView;
use crate::mlx4::memory::{BusAddr, Memory, Ring};

pub(crate) struct ReceiveQueue {
    ring: Ring,
    record: BusAddr,
    /// As the record last read.
    posted: u16,
    pub consumed: u16,
}

/// Copies the WQE at `index`, whose scatter list starts `skip` bytes in.
#[inline(always)]
fn load(
    ring: &Ring,
    memory: &Memory,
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

impl ReceiveQueue {
    pub fn new(ring: Ring, record: u64) -> Self {
        Self { ring, record: BusAddr(record & !3), posted: 0, consumed: 0 }
    }

    /// Reads the record, and returns how many WQEs are waiting.
    #[inline]
    pub fn refresh(&mut self, memory: &Memory) -> Result<u16> {
        let posted = memory.bus.load::<ReceiveRecord>(self.record)?.posted();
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
    fn has_wqe(&mut self, memory: &Memory) -> Result<bool> {
        Ok(self.posted != self.consumed || self.refresh(memory)? > 0)
    }

    /// Takes the next WQE, if one is posted.
    #[inline]
    pub fn take(&mut self, memory: &Memory, wqe: &mut RecvRequest) -> Result<bool> {
        if !self.has_wqe(memory)? {
            return Ok(false);
        }
        load(&self.ring, memory, (self.consumed, 0), wqe)?;
        self.consumed = self.consumed.wrapping_add(1);
        Ok(true)
    }

    /// Takes all that are posted, unread.
    pub fn drain(&mut self, memory: &Memory) -> Result<Range<u32>> {
        let (first, waiting) = (u32::from(self.consumed), self.refresh(memory)?);
        self.consumed = self.posted;
        Ok(first..first + u32::from(waiting))
    }
}

pub(crate) struct Srq {
    pub context: SrqContext,
    queue: ReceiveQueue,
    /// WQEs form a list, since they may complete out of order.
    next: u16,
    broken: bool,
    /// The QPs that receive from it.
    pub users: u32,
}

impl Srq {
    pub fn new(context: SrqContext) -> Result<Self> {
        let start = u64::from(context.page_offset64()) * 64;
        let (log_size, log_stride) = (context.log_size(), context.log_stride() + 4);
        let ring =
            Ring::new(context.mtt_offset(), context.log_page(), start, log_size, log_stride)?;
        let queue = ReceiveQueue::new(ring, context.doorbell_record());
        Ok(Self { context, queue, next: 0, broken: false, users: 0 })
    }

    pub fn current_context(&mut self, memory: &Memory) -> SrqContext {
        let available = self.queue.refresh(memory).unwrap_or(0);
        self.context.with_available(available).with_counter(self.queue.consumed)
    }

    /// Returns whether a WQE was taken, and whether that took the queue below its limit.
    fn take(&mut self, memory: &Memory, wqe: &mut RecvRequest) -> Result<(bool, bool)> {
        if !self.queue.has_wqe(memory)? {
            return Ok((false, false));
        }
        let limit = self.context.limit();
        let below_limit = limit != 0 && self.queue.refresh(memory)? <= limit;
        load(&self.queue.ring, memory, (self.next, SrqLink::SIZE), wqe)?;
        let last = u16::try_from(self.queue.ring.entries() - 1).unwrap_or(u16::MAX);
        self.next = SrqLink::read(&wqe.data.bytes).unwrap_or_default().next() & last;
        self.queue.consumed = self.queue.consumed.wrapping_add(1);
        Ok((true, below_limit))
    }
}

impl Hca {
    /// Takes an SRQ's next WQE, if one is posted.
    pub fn take_shared(
        &mut self,
        number: u32,
        qp: &QpContext,
        wqe: &mut RecvRequest,
    ) -> Result<bool> {
        let Some(srq) = self.srqs.get_mut(number).filter(|srq| !srq.broken) else {
            bail!(BAD_OBJECT, "SRQ {number:#x} has failed or was destroyed");
        };
        wqe.pd = srq.context.pd();
        if qp.service() == Service::XRC {
            wqe.cq = srq.context.cq();
        }
        match srq.take(&self.memory, wqe) {
            Ok((taken, below_limit)) => {
                if below_limit {
                    srq.context.set_limit(0);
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
impl ReceiveQueue {
    pub fn peek_waiting(&self, memory: &Memory) -> u16 {
        Self { ring: self.ring.clone(), ..*self }.refresh(memory).unwrap_or(0)
    }

    pub fn peek(&self, memory: &Memory, most: u16) -> Vec<WqeView> {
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
