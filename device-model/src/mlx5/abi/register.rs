//! Where the registers lie in the one BAR, and in the gateway.

/// Offsets in the BAR.
pub mod bar {
    pub const SIZE: u64 = 32 << 20;
    pub const VF_SIZE: u64 = 2 << 20;
    /// Device memory appears in the last this many bytes.
    pub const DEVICE_MEMORY_SPAN: u64 = 512 << 10;
    pub const QUEUE_HIGH: u64 = 0x10;
    /// A [`QueueRegister`](super::QueueRegister).
    pub const QUEUE_LOW: u64 = 0x14;
    /// A bit for each slot.
    pub const COMMAND_DOORBELL: u64 = 0x18;
    /// The free-running clock, 64 bits.
    pub const CLOCK: u64 = 0x1000;
    pub const CLOCK_LOW: u64 = 0x1004;
    pub const CLEAR_INTERRUPT: u64 = 0x100c;
    pub const HEALTH_COUNTER: u64 = 0x1010;
    pub const MSIX_TABLE: u64 = 0x2000;
    pub const MSIX_PENDING: u64 = 0x3000;
}

/// Offsets in a UAR, which is the page of the BAR that has its number.
pub mod uar {
    /// The pages below hold the other registers.
    pub const FIRST: u32 = 0x10;
    /// A [`CqArm`](super::CqArm).
    pub const CQ_ARM: u64 = 0x20;
    pub const CQ_NUMBER: u64 = 0x24;
    pub const EQ_ARM: u64 = 0x40;
    pub const EQ_UPDATE: u64 = 0x48;
    /// Buffers that each take the start of a WQE, or all of it.
    pub const SEND: u64 = 0x800;
    pub const SEND_BUFFER: u64 = 0x100;
    /// Where a buffer has the dword that names the QP.
    pub const SEND_QPN: u64 = 4;
}

pub const INTERFACE_REVISION: u16 = 5;

ib_protocol::layout! {
    /// The start of the BAR.
    pub struct InitSegment[0x240] {
        minor: u16 = bytes(0x00, 2),
        major: u16 = bytes(0x02, 2),
        interface_revision: u16 = bytes(0x04, 2),
        patch: u16 = bytes(0x06, 2),
        queue_high: u32 = bytes(0x10, 4),
        queue: QueueRegister = bytes(0x14, 4),
        initializing: bool = dword(0x1fc, 31, 31),
        offers_reset: bool = dword(0x1fc, 30, 30),
        health: HealthBuffer = bytes(0x200, 0x40),
    }

    pub struct QueueRegister[4] {
        page: u32 = dword(0, 31, 12),
        state: InterfaceState = dword(0, 10, 8),
        log_slots: u8 = dword(0, 7, 4),
        log_stride: u8 = dword(0, 3, 0),
    }

    pub struct HealthBuffer[0x40] {
        firmware: u32 = bytes(0x30, 4),
        hardware_id: u32 = bytes(0x34, 4),
        needs_reset: bool = dword(0x38, 31, 31),
        has_severity: bool = dword(0x38, 27, 27),
        severity: u8 = dword(0x38, 26, 24),
        /// The processor, the syndrome and the extended syndrome.
        cause: u32 = bytes(0x3c, 4),
        syndrome: u8 = bytes(0x3d, 1),
    }

    /// The first dword of the CQ doorbell; the second is the CQ's number.
    pub struct CqArm[4] {
        sequence: u8 = dword(0, 29, 28),
        solicited_only: bool = dword(0, 24, 24),
        consumer: u32 = dword(0, 23, 0),
    }

    pub struct EqDoorbell[4] {
        eqn: u32 = dword(0, 31, 24),
        consumer: u32 = dword(0, 23, 0),
    }

    /// What the gateway's mailbox starts with, to reach a register. The register follows.
    pub struct RegisterRequest[20] {
        status: u8 = dword(0, 14, 8),
        register: super::port::Register = dword(4, 31, 16),
        is_answer: bool = dword(4, 15, 15),
        /// 1 reads, and 2 writes.
        method: u8 = dword(4, 14, 8),
    }
}

ib_protocol::wire_enum! {
    pub struct InterfaceState(u8) {
        RUNNING = 0,
        DISABLED = 1,
        RESET = 7,
    }
}
