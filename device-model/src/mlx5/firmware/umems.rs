//! The commands on user memory, and where a new queue has its rings and its doorbell record.

use ib_protocol::ensure;

use super::objects::Kind;
use super::srqs::XRQ_AS_RMP;
use super::{Executor, Outcome, created, found};
use crate::hca::work::segment;
use crate::mlx5::abi::command::{CONTEXT, Opcode, PAGES, RMP_CONTEXT};
use crate::mlx5::abi::devx::{
    CQ_MEMORY, QP_MEMORY, QUEUE_MEMORY, QueueMemory, RecordMemory, RingMemory, UMEM_PAGES,
};
use crate::mlx5::memory::{Placement, UserMemory};
use crate::refusal::{Refusal, require};

/// The user memory that a command names for a queue.
#[derive(Clone, Copy)]
pub(super) struct UserRings {
    umem: u32,
    offset: u64,
    record_umem: u32,
}

/// What a queue's context says of its memory.
#[derive(Clone, Copy)]
pub(super) struct QueuePlace {
    /// Where the command's pages start.
    pub pages: usize,
    pub log_page: u8,
    pub page_offset: u8,
    /// A bus address, or an offset in user memory.
    pub record: u64,
}

impl QueuePlace {
    pub fn new(log_page: u8, page_offset: u8, record: u64) -> Self {
        Self { pages: PAGES, log_page, page_offset, record }
    }
}

impl<'a> Executor<'a> {
    pub(super) fn create_umem(&mut self) -> Outcome {
        require(self.hca.profile.features.devx, "DEVX")?;
        let list = self.input.get(UMEM_PAGES..).unwrap_or_default();
        let memory = UserMemory::new(&self.hca.memory, self.read(CONTEXT)?, list)?;
        let number = self.free_number(Kind::Umem)?;
        self.firmware.objects.umems.insert(number, memory);
        created(number)
    }

    pub(super) fn umem(&self, number: u32) -> Result<&UserMemory, Refusal> {
        self.check(Kind::Umem, number)?;
        found(self.firmware.objects.umems.get(number))
    }

    /// For a CQ or a QP, whose command has these two parts at offsets of their own.
    pub(super) fn user_rings(&self, rings_at: usize, record_at: usize) -> Option<UserRings> {
        let (rings, record): (RingMemory, RecordMemory) =
            (segment(self.input, rings_at), segment(self.input, record_at));
        rings.is_used().then(|| UserRings {
            umem: rings.umem(),
            offset: rings.offset(),
            record_umem: record.umem(),
        })
    }

    /// For a queue whose context is laid out as an RMP's, and starts at an offset.
    pub(super) fn user_queue(&self, context_at: usize) -> Option<UserRings> {
        let queue: QueueMemory = segment(self.input, context_at + QUEUE_MEMORY);
        let (umem, offset, record_umem) = (queue.umem(), queue.offset(), queue.record_umem());
        queue.is_used().then_some(UserRings { umem, offset, record_umem })
    }

    /// Whether the command makes a queue in user memory.
    pub(super) fn is_in_umem(&self) -> bool {
        let rings = match self.opcode() {
            Opcode::CREATE_CQ => self.user_rings(CQ_MEMORY, 0),
            Opcode::CREATE_QP => self.user_rings(QP_MEMORY, 0),
            Opcode::CREATE_RMP | Opcode::CREATE_SQ | Opcode::CREATE_RQ => {
                self.user_queue(RMP_CONTEXT)
            }
            Opcode::CREATE_XRQ => self.user_queue(XRQ_AS_RMP),
            _ => None,
        };
        rings.is_some()
    }

    /// Where the rings are, and the record's bus address. The card writes only the rings of CQs.
    pub(super) fn place(
        &self,
        QueuePlace { pages, log_page, page_offset, record }: QueuePlace,
        user: Option<UserRings>,
        is_written: bool,
    ) -> Result<(Placement<'a>, u64), Refusal> {
        let Some(UserRings { umem, offset, record_umem }) = user else {
            let list = self.input.get(pages..).unwrap_or_default();
            return Ok((Placement::Listed { list, log_page, page_offset }, record));
        };
        Ok((
            self.umem(umem)?.placement(offset, is_written)?,
            self.umem(record_umem)?.record(record)?,
        ))
    }

    /// Refuses user memory for an object that cannot lie in it.
    pub(super) fn refuse_umem(&self, rings_at: usize, what: &str) -> Result<(), Refusal> {
        ensure!(
            self.user_rings(rings_at, 0).is_none(),
            UNSUPPORTED,
            "{what} cannot lie in user memory"
        );
        Ok(())
    }
}
