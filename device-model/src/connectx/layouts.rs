//! The contexts, segments and codes that mlx4 and mlx5 lay out alike.
//!
//! mlx5 has no `mtt_offset`, as a queue's pages come with the command that creates it. It keeps
//! `collapsed` elsewhere, and always has `timestamps`.

/// Ends a receive WQE's scatter list early.
pub const END_OF_LIST: u32 = 0x100;

ib_protocol::layout! {
    pub struct CqContext[0x40] {
        status: QueueStatus = dword(0x00, 31, 28),
        timestamps: bool = dword(0x00, 19, 19),
        collapsed: bool = dword(0x00, 18, 18),
        ignore_overrun: bool = dword(0x00, 17, 17),
        state: ArmState = dword(0x00, 11, 8),
        page_offset32: u8 = dword(0x08, 11, 5),
        log_size: u8 = dword(0x0c, 28, 24),
        uar: u32 = dword(0x0c, 23, 0),
        period_micros: u16 = dword(0x10, 31, 16),
        max_count: u16 = dword(0x10, 15, 0),
        eq: u32 = dword(0x14, 8, 0),
        log_page: u8 = dword(0x18, 29, 24),
        mtt_offset: u64 = bytes(0x1b, 5),
        consumer: u32 = dword(0x28, 23, 0),
        producer: u32 = dword(0x2c, 23, 0),
        doorbell_record: u64 = bytes(0x38, 8),
    }

    pub struct EqContext[0x40] {
        status: QueueStatus = dword(0x00, 31, 28),
        ignore_overrun: bool = dword(0x00, 17, 17),
        state: ArmState = dword(0x00, 11, 8),
        page_offset32: u8 = dword(0x08, 11, 5),
        log_size: u8 = dword(0x0c, 28, 24),
        /// A period and a count.
        moderation: u32 = bytes(0x10, 4),
        vector: u16 = dword(0x14, 9, 0),
        log_page: u8 = dword(0x18, 29, 24),
        mtt_offset: u64 = bytes(0x1b, 5),
        consumer: u32 = dword(0x28, 23, 0),
        producer: u32 = dword(0x2c, 23, 0),
    }

    /// The doorbell record of an RQ or SRQ.
    pub struct ReceiveRecord[4] {
        posted: u16 = dword(0, 15, 0),
    }

    pub struct RemoteAddress[16] {
        address: u64 = bytes(0, 8),
        rkey: u32 = bytes(8, 4),
    }

    /// For a masked fetch-and-add, `compare` marks the top bit of each field. A masked
    /// compare-and-swap has a second segment of this shape, with the two masks.
    pub struct Atomic[16] {
        swap_or_add: u64 = bytes(0, 8),
        compare: u64 = bytes(8, 8),
    }

    pub struct DataPointer[16] {
        /// In a send WQE, zero stands for 2 GiB.
        length: u32 = dword(0, 30, 0),
        lkey: u32 = bytes(4, 4),
        address: u64 = bytes(8, 8),
    }

    /// The data follows, and then padding to a unit.
    pub struct InlineHeader[4] {
        inline: bool = dword(0, 31, 31),
        length: u16 = dword(0, 9, 0),
    }

    /// Heads each WQE of an SRQ.
    pub struct SrqLink[16] {
        next: u16 = bytes(2, 2),
    }
}

ib_protocol::wire_enum! {
    pub struct QpState(u8) {
        RESET = 0,
        INIT = 1,
        RTR = 2,
        RTS = 3,
        SQ_ERROR = 4,
        SQ_DRAINED = 5,
        ERROR = 6,
        SQ_DRAINING = 7,
    }

    pub struct Migration(u8) {
        ARMED = 0,
        REARM = 1,
        MIGRATED = 3,
    }

    pub struct QueueStatus(u8) {
        OK = 0,
        OVERRUN = 9,
        WRITE_FAILED = 10,
    }

    pub struct ArmState(u8) {
        ARMED_SOLICITED = 6,
        ARMED = 9,
        FIRED = 10,
        ALWAYS_ARMED = 11,
    }

    /// How a firmware command ended.
    pub struct Status(u8) {
        OK = 0x00,
        INTERNAL_ERROR = 0x01,
        BAD_OPCODE = 0x02,
        BAD_PARAMETER = 0x03,
        BAD_SYSTEM_STATE = 0x04,
        BAD_RESOURCE = 0x05,
        RESOURCE_BUSY = 0x06,
        EXCEEDS_LIMIT = 0x08,
        BAD_RESOURCE_STATE = 0x09,
        BAD_INDEX = 0x0a,
        ICM_ERROR = 0x0c,
        NO_RESOURCES = 0x0f,
        BAD_QP_STATE = 0x10,
        REGION_BOUND = 0x21,
        BAD_PACKET = 0x30,
        BAD_SIZE = 0x40,
        BAD_INPUT_LENGTH = 0x50,
        BAD_OUTPUT_LENGTH = 0x51,
    }
}

pub mod cq_syndrome {
    pub const OVERRUN: u8 = 1;
    pub const ACCESS_VIOLATION: u8 = 2;
}

bitflags::bitflags! {
    /// The rights of a region or window, as key contexts and WQEs order them.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Rights: u8 {
        const LOCAL_READ = 1;
        const LOCAL_WRITE = 2;
        const REMOTE_READ = 4;
        const REMOTE_WRITE = 8;
        const ATOMIC = 16;
        const REMOTE = 4 | 8 | 16;
    }

    /// The fields that a QP transition changes only when asked.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Optional: u32 {
        const ALTERNATE_PATH = 1 << 0;
        const REMOTE_READ = 1 << 1;
        const REMOTE_ATOMIC = 1 << 2;
        const REMOTE_WRITE = 1 << 3;
        const PKEY_INDEX = 1 << 4;
        const QKEY = 1 << 5;
        const RNR_TIMER = 1 << 6;
        const ROUTE = 1 << 7;
        const REQUESTER_READS = 1 << 8;
        const RESPONDER_READS = 1 << 9;
        const MIGRATION = 1 << 10;
        const RETRIES = 1 << 12;
        const RNR_RETRIES = 1 << 13;
        const ACK_TIMEOUT = 1 << 14;
        /// On mlx5, the port.
        const SCHEDULE = 1 << 16;
        /// The hash, the SRQ and the receive CQ of a QP that spreads its receives.
        const RSS = 7 << 17;
        const COUNTER_SET = 1 << 20;
        const MLX5_COUNTER_SET = 1 << 25;
    }
}
ib_protocol::flag_fields!(Rights(u8), Optional(u32));

impl Rights {
    /// The right that an access needs.
    #[inline(always)]
    pub(crate) fn needed_for(purpose: transport::Access) -> Self {
        match purpose {
            transport::Access::Gather => Self::LOCAL_READ,
            transport::Access::Scatter | transport::Access::Fetch => Self::LOCAL_WRITE,
            transport::Access::RemoteRead => Self::REMOTE_READ,
            transport::Access::RemoteWrite => Self::REMOTE_WRITE,
            transport::Access::Atomic => Self::ATOMIC,
        }
    }
}
