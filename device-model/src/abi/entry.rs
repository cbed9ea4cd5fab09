//! Completion and event queue entries (Linux `cq.h`, `device.h`).
//!
//! In a ring of 64-byte entries, these are the upper half.

use ib_protocol::{Lid, Qpn};

use super::command::Status;

pub const ENTRY_BYTES: usize = 32;
/// In an entry's last byte. It equals the parity of the ring's lap when the entry is valid.
pub const OWNER_BIT: u8 = 0x80;

ib_protocol::layout! {
    pub struct Cqe[32] {
        qpn: Qpn = dword(0x00, 23, 0),
        /// Immediate data, the key invalidated, or else the P_Key index.
        immediate: u32 = bytes(0x04, 4),
        global: bool = dword(0x08, 31, 31),
        path_bits: u8 = dword(0x08, 30, 24),
        /// The source QP; for XRC, the SRQ.
        source: u32 = dword(0x08, 23, 0),
        sl: u8 = dword(0x0c, 31, 28),
        slid: Lid = dword(0x0c, 15, 0),
        /// Takes the place of `sl` and `slid`. One less than the truth when the low part is zero.
        timestamp_high: u32 = bytes(0x0c, 4),
        ip_ok: bool = dword(0x10, 28, 28),
        udp: bool = dword(0x10, 27, 27),
        tcp: bool = dword(0x10, 26, 26),
        ipv6: bool = dword(0x10, 24, 24),
        ipv4: bool = dword(0x10, 22, 22),
        transport_checksum_ok: bool = dword(0x10, 2, 2),
        length: u32 = bytes(0x14, 4),
        wqe_counter: u16 = bytes(0x18, 2),
        checksum: u16 = bytes(0x1a, 2),
        /// With `syndrome`, takes the place of `checksum` in an error CQE.
        vendor_syndrome: u8 = bytes(0x1a, 1),
        syndrome: Syndrome = bytes(0x1b, 1),
        timestamp_low: u16 = bytes(0x1d, 2),
        owner: bool = byte(0x1f, 7, 7),
        is_send: bool = byte(0x1f, 6, 6),
        /// The WQE's opcode for a send, or else one of [`cqe_opcode`].
        opcode: u8 = byte(0x1f, 4, 0),
    }

    pub struct Eqe[32] {
        event: Event = bytes(0x01, 1),
        subtype: u8 = bytes(0x03, 1),
        /// The CQ, QP or SRQ.
        object: u32 = dword(0x04, 23, 0),
        cq_syndrome: u8 = bytes(0x0f, 1),

        token: u16 = bytes(0x06, 2),
        status: Status = bytes(0x0f, 1),
        output: u64 = bytes(0x10, 8),

        changed_port: u8 = dword(0x0c, 31, 28),

        managed_port: u8 = bytes(0x07, 1),
        sm_lid: Lid = bytes(0x08, 2),
        lid: Lid = bytes(0x0a, 2),
        sm_sl_changed: bool = dword(0x0c, 4, 4),
        client_reregister: bool = dword(0x0c, 3, 3),
        lid_changed: bool = dword(0x0c, 2, 2),
        prefix_changed: bool = dword(0x0c, 1, 1),
        sm_lid_changed: bool = dword(0x0c, 0, 0),
        sm_sl: u8 = bytes(0x13, 1),
        prefix: u64 = bytes(0x14, 8),
        block: u32 = bytes(0x08, 4),
        changed_entries: u32 = bytes(0x0c, 4),

        owner: bool = byte(0x1f, 7, 7),
    }
}

pub mod cqe_opcode {
    pub const RECEIVED_WRITE_IMMEDIATE: u8 = 0x00;
    pub const RECEIVED_SEND: u8 = 0x01;
    pub const RECEIVED_SEND_IMMEDIATE: u8 = 0x02;
    pub const RECEIVED_SEND_INVALIDATE: u8 = 0x03;
    pub const RESIZE: u8 = 0x16;
    pub const ERROR: u8 = 0x1e;
}

pub mod subtype {
    pub const PORT_DOWN: u8 = 1;
    pub const PORT_ACTIVE: u8 = 4;
    pub const GUID_TABLE: u8 = 0x14;
    pub const PORT_INFO: u8 = 0x15;
    pub const PKEY_TABLE: u8 = 0x16;
}

pub mod cq_syndrome {
    pub const OVERRUN: u8 = 1;
    pub const ACCESS_VIOLATION: u8 = 2;
}

ib_protocol::wire_enum! {
    pub struct Syndrome(u8) {
        LOCAL_LENGTH = 0x01,
        LOCAL_QP_OPERATION = 0x02,
        LOCAL_PROTECTION = 0x04,
        FLUSHED = 0x05,
        BIND = 0x06,
        BAD_RESPONSE = 0x10,
        LOCAL_ACCESS = 0x11,
        REMOTE_INVALID_REQUEST = 0x12,
        REMOTE_ACCESS = 0x13,
        REMOTE_OPERATION = 0x14,
        RETRIES_EXCEEDED = 0x15,
        RNR_RETRIES_EXCEEDED = 0x16,
        REMOTE_ABORTED = 0x22,
    }

    pub struct Event(u8) {
        COMPLETION = 0x00,
        PATH_MIGRATED = 0x01,
        COMMUNICATION_ESTABLISHED = 0x02,
        SQ_DRAINED = 0x03,
        CQ_ERROR = 0x04,
        QP_CATASTROPHIC = 0x05,
        PATH_MIGRATION_FAILED = 0x07,
        PORT_CHANGE = 0x09,
        COMMAND = 0x0a,
        QP_INVALID_REQUEST = 0x10,
        QP_ACCESS_ERROR = 0x11,
        SRQ_CATASTROPHIC = 0x12,
        LAST_WQE = 0x13,
        SRQ_LIMIT = 0x14,
        PORT_MANAGEMENT = 0x1d,
    }
}

/// The vendor's own codes, as people have posted them. docs/fidelity.md has the sources.
impl Syndrome {
    /// A local protection error on sending, for any other cause than an unknown key.
    pub const VENDOR_GATHER: u8 = 0x51;

    /// The code that a send WQE usually gets; zero where none was posted.
    pub fn vendor_syndrome(self) -> u8 {
        match self {
            Self::LOCAL_LENGTH => 0x69,
            Self::LOCAL_QP_OPERATION => 0x6f,
            Self::LOCAL_PROTECTION => 0x52,
            Self::FLUSHED => 0xf9,
            Self::BIND => 0x78,
            Self::REMOTE_INVALID_REQUEST => 0x8a,
            Self::REMOTE_ACCESS => 0x88,
            Self::REMOTE_OPERATION => 0x89,
            Self::RETRIES_EXCEEDED => 0x81,
            Self::RNR_RETRIES_EXCEEDED => 0x87,
            Self::REMOTE_ABORTED => 0x99,
            _ => 0,
        }
    }

    /// The code for a failure to place data that has arrived.
    pub fn vendor_syndrome_on_arrival(self) -> u8 {
        match self {
            Self::LOCAL_LENGTH => 0xd7,
            Self::LOCAL_PROTECTION => 0x33,
            _ => self.vendor_syndrome(),
        }
    }
}
