//! User contexts, and the user memory that a process's own queues and keys lie in.

/// The `uid` of objects that every process may name.
pub const SHARED: u16 = 0xffff;
/// Where CREATE_UMEM has its pages. Their two low bits are rights.
pub const UMEM_PAGES: usize = 0x30;
/// Where CREATE_CQ and CREATE_QP have a [`RingMemory`].
pub const CQ_MEMORY: usize = 0x50;
pub const QP_MEMORY: usize = 0x100;
/// Where the contexts of CQs and QPs name the memory that has their doorbell record.
pub const CQ_RECORD: usize = 0x04;
pub const QP_RECORD: usize = 0xe4;
/// Where the contexts of RMPs, SQs and RQs have a [`QueueMemory`].
pub const QUEUE_MEMORY: usize = 0x54;

ib_protocol::layout! {
    pub struct UserContext[4] {
        may_send_frames: bool = dword(0, 0, 0),
    }

    pub struct Umem[0x20] {
        /// Over 4 KiB.
        log_page: u8 = dword(0x10, 4, 0),
        page_offset: u32 = bytes(0x14, 4),
        pages: u64 = bytes(0x18, 8),
    }

    /// The kernel sets `is_used` in whatever a process sends, so that the card ignores its pages.
    pub struct RingMemory[16] {
        offset: u64 = bytes(0, 8),
        umem: u32 = bytes(8, 4),
        is_used: bool = dword(12, 31, 31),
    }

    pub struct QueueMemory[20] {
        is_used: bool = dword(0, 30, 30),
        record_umem: u32 = bytes(4, 4),
        umem: u32 = bytes(8, 4),
        offset: u64 = bytes(12, 8),
    }

    pub struct RecordMemory[4] {
        umem: u32 = bytes(0, 4),
    }
}
