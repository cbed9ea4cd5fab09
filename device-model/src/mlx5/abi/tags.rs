//! Tag matching: the queue, the requests that change its list, and the headers of messages.

/// Where an XRQ's context has what an RMP's has from [`RMP_QUEUE`] on.
pub const XRQ_QUEUE: usize = 0x80;
pub const RMP_QUEUE: usize = 0x30;
/// Where CREATE_XRQ has its pages.
pub const XRQ_PAGES: usize = 0x150;
/// A rendezvous request has both headers, and may have bytes of the program's up to this length.
pub const MAX_RENDEZVOUS: usize = 64;
pub const LOG_TAGS: u8 = 7;
/// The topology of an XRQ.
pub const TAG_MATCHING: u8 = 1;

ib_protocol::layout! {
    pub struct XrqContext[0x80] {
        has_failed: bool = dword(0x00, 28, 28),
        topology: u8 = dword(0x00, 11, 8),
        user_index: u32 = dword(0x04, 23, 0),
        cq: u32 = dword(0x08, 23, 0),
        log_tags: u8 = dword(0x20, 31, 28),
        next_tag: u16 = bytes(0x22, 2),
        /// The unexpected messages that the program has seen, and those that have come.
        seen: u16 = bytes(0x24, 2),
        unexpected: u16 = bytes(0x26, 2),
    }

    /// Follows the control segment. A new tag's buffer follows in turn.
    pub struct ListChange[32] {
        change: Change = byte(0, 7, 4),
        signaled: bool = byte(1, 7, 7),
        has_count: bool = byte(1, 6, 6),
        /// The tag to remove, or the one that will be appended after this.
        index: u16 = bytes(2, 2),
        seen: u16 = bytes(6, 2),
        tag: u64 = bytes(16, 8),
        mask: u64 = bytes(24, 8),
    }

    /// Starts a message.
    pub struct TagHeader[16] {
        kind: MessageKind = bytes(0, 1),
        context: u32 = bytes(4, 4),
        tag: u64 = bytes(8, 8),
    }

    /// Follows it in a rendezvous request.
    pub struct RendezvousHeader[16] {
        address: u64 = bytes(0, 8),
        rkey: u32 = bytes(8, 4),
        length: u32 = bytes(12, 4),
    }

    /// What a CQE has beside its usual fields.
    pub struct TagCompletion[64] {
        /// For a match.
        header: TagHeader = bytes(0, 16),
        /// For a change of the list.
        has_succeeded: bool = dword(0, 31, 31),
        unexpected: u16 = bytes(4, 2),
        is_tagged: bool = byte(0x28, 0, 0),
        outcome: TagOutcome = bytes(0x29, 1),
        index: u16 = bytes(0x2a, 2),
    }
}

ib_protocol::wire_enum! {
    pub struct Change(u8) {
        SYNC = 0,
        APPEND = 1,
        REMOVE = 2,
    }

    pub struct MessageKind(u8) {
        NO_TAG = 0,
        RENDEZVOUS = 1,
        FINISHED = 2,
        EAGER = 3,
    }

    pub struct TagOutcome(u8) {
        /// A tag has matched, and its data is still to come.
        MATCHED = 1,
        ARRIVED = 2,
        UNEXPECTED = 3,
        NO_TAG = 4,
        APPENDED = 5,
        REMOVED = 6,
        SYNCED = 7,
        MATCHED_AND_ARRIVED = 0xa,
        /// The buffer has the rendezvous request, and the program must fetch the data.
        LEFT_TO_PROGRAM = 0xb,
        CANCELED = 0xc,
    }
}
