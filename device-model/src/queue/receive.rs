//! Receive queues, a QP's own and shared ones. Drivers post with no doorbell, only a record.

use ib_protocol::diagnosis;
use ib_protocol::diagnosis::Result;
use ib_protocol::layout::Layout;

use super::data_list::DataList;
use crate::abi::context::SrqContext;
use crate::abi::entry::Event;
use crate::abi::register::ReceiveRecord;
use crate::abi::wqe::SrqLink;
use crate::hca::Hca;
use crate::inspect::WqeView;
use crate::memory::{BusAddr, Memory, Ring};

pub(crate) struct ReceiveQueue {
    ring: Ring,
    record: BusAddr,
    /// As the record last read.
    posted: u16,
    pub consumed: u16,
}

/// A WQE taken from a queue, and where its completion goes.
#[derive(Default)]
pub(crate) struct ReceiveWqe {
    bytes: Vec<u8>,
    list_start: usize,
    /// Whether it has been taken and not yet completed.
    pub held: bool,
    /// The running count in a QP's own queue, and the index in a shared one.
    pub counter: u16,
    pub cq: u32,
    pub pd: u32,
    pub srq: u32,
}

impl ReceiveWqe {
    #[inline]
    pub fn buffers(&self) -> DataList<'_> {
        DataList::of_receive(self.bytes.get(self.list_start..).unwrap_or_default())
    }

    #[inline(always)]
    fn load(
        &mut self,
        ring: &Ring,
        memory: &Memory,
        counter: u16,
        list_start: usize,
    ) -> Result<()> {
        if self.bytes.len() != ring.stride() {
            self.bytes.resize(ring.stride(), 0);
        }
        ring.read(memory, counter.into(), 0, &mut self.bytes)?;
        (self.counter, self.list_start, self.held) = (counter, list_start, true);
        Ok(())
    }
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
        if u32::from(waiting) > entries {
            return Err(diagnosis!(
                MALFORMED_WQE,
                "the doorbell record claims {waiting} receives in a ring of {entries}"
            ));
        }
        self.posted = posted;
        Ok(waiting)
    }

    #[inline(always)]
    fn has_wqe(&mut self, memory: &Memory) -> Result<bool> {
        Ok(self.posted != self.consumed || self.refresh(memory)? > 0)
    }

    /// Takes the next WQE, if one is posted.
    #[inline]
    pub fn take(&mut self, memory: &Memory, wqe: &mut ReceiveWqe) -> Result<bool> {
        if !self.has_wqe(memory)? {
            return Ok(false);
        }
        wqe.load(&self.ring, memory, self.consumed, 0)?;
        self.consumed = self.consumed.wrapping_add(1);
        Ok(true)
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
    fn take(&mut self, memory: &Memory, wqe: &mut ReceiveWqe) -> Result<(bool, bool)> {
        if !self.queue.has_wqe(memory)? {
            return Ok((false, false));
        }
        let limit = self.context.limit();
        let below_limit = limit != 0 && self.queue.refresh(memory)? <= limit;
        wqe.load(&self.queue.ring, memory, self.next, SrqLink::SIZE)?;
        (wqe.cq, wqe.pd) = (self.context.cq(), self.context.pd());
        let last = u16::try_from(self.queue.ring.entries() - 1).unwrap_or(u16::MAX);
        self.next = SrqLink::read(&wqe.bytes).unwrap_or_default().next() & last;
        self.queue.consumed = self.queue.consumed.wrapping_add(1);
        Ok((true, below_limit))
    }
}

impl Hca {
    /// Takes an SRQ's next WQE, if one is posted.
    pub fn take_shared(&mut self, number: u32, wqe: &mut ReceiveWqe) -> Result<bool> {
        let Some(srq) = self.srqs.get_mut(number).filter(|srq| !srq.broken) else {
            return Err(diagnosis!(BAD_OBJECT, "SRQ {number:#x} has failed or was destroyed"));
        };
        wqe.srq = number;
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
            (Self { ring: self.ring.clone(), ..*self }, ReceiveWqe::default());
        let next = || {
            queue.take(memory, &mut wqe).ok().filter(|&taken| taken)?;
            let mut list = wqe.buffers();
            let segments = std::iter::from_fn(|| list.next_segment());
            let segments: Vec<_> = segments.map(|segment| segment.to_string()).collect();
            Some(WqeView {
                is_send: false,
                counter: wqe.counter.into(),
                started: false,
                opcode: "RECEIVE".to_owned(),
                length: wqe.buffers().total(),
                segments: segments.join(" "),
            })
        };
        std::iter::from_fn(next).take(most.into()).collect()
    }
}
