//! Completion and event queue entries. In a ring of 128-byte CQEs, each is the upper half.

use ib_protocol::{Lid, Qpn};

pub use crate::connectx::{Event, Syndrome};

pub const LOG_ENTRY_BYTES: u8 = 6;

ib_protocol::layout! {
    pub struct Cqe[64] {
        hash: u32 = bytes(0x0c, 4),
        /// 1 for TCP, and 2 for UDP.
        hashed_transport: u8 = byte(0x10, 7, 6),
        /// 1 for IPv4, and 2 for IPv6.
        hashed_ip: u8 = byte(0x10, 3, 2),
        path_bits: u8 = bytes(0x11, 1),
        checksum: u16 = bytes(0x14, 2),
        slid: Lid = bytes(0x16, 2),
        global: bool = dword(0x18, 28, 28),
        sl: u8 = dword(0x18, 27, 24),
        /// On RoCE, in place of `sl`: 0 for a GRH, 1 for IPv6, and 2 for IPv4.
        roce_format: u8 = dword(0x18, 25, 24),
        source: Qpn = dword(0x18, 23, 0),
        transport_checksum_ok: bool = byte(0x1c, 2, 2),
        ip_ok: bool = byte(0x1c, 1, 1),
        /// 1 for TCP, and 2 for UDP.
        transport_header: u8 = byte(0x1d, 6, 4),
        /// 1 for IPv6, and 2 for IPv4.
        ip_header: u8 = byte(0x1d, 3, 2),
        has_tag: bool = byte(0x1d, 0, 0),
        tag: u16 = bytes(0x1e, 2),
        /// That of the QP or the XRC SRQ, or else the SRQ's number.
        user_index: u32 = dword(0x20, 23, 0),
        /// Immediate data, the key invalidated, or on QP1 the P_Key.
        immediate: u32 = bytes(0x24, 4),
        length: u32 = bytes(0x2c, 4),
        timestamp: u64 = bytes(0x30, 8),
        /// With `syndrome`, takes the place of the timestamp's end in an error CQE.
        vendor_syndrome: u8 = bytes(0x36, 1),
        syndrome: Syndrome = bytes(0x37, 1),
        send_opcode: super::wqe::SendOpcode = bytes(0x38, 1),
        /// For a received frame, the flow tag.
        qpn: Qpn = dword(0x38, 23, 0),
        wqe_counter: u16 = bytes(0x3c, 2),
        kind: CqeKind = byte(0x3f, 7, 4),
        solicited: bool = byte(0x3f, 1, 1),
        owner: bool = byte(0x3f, 0, 0),
    }

    pub struct Eqe[64] {
        event: Event = bytes(0x01, 1),
        subtype: u8 = bytes(0x03, 1),
        /// A bit for each command that has ended.
        slots: u32 = bytes(0x20, 4),
        failed_cq: u32 = dword(0x20, 23, 0),
        cq_syndrome: u8 = bytes(0x2b, 1),
        /// How many the firmware asks for. It is negative for those that it can spare.
        pages: u32 = bytes(0x24, 4),
        port: u8 = byte(0x28, 7, 4),
        /// 0 for a QP, 1 for an RQ, and 2 for an SQ.
        queue_type: u8 = bytes(0x34, 1),
        /// The CQ, QP, SRQ or DCT.
        object: u32 = dword(0x38, 23, 0),
        owner: bool = byte(0x3f, 0, 0),
    }
}

ib_protocol::wire_enum! {
    pub struct CqeKind(u8) {
        SENT = 0,
        WRITE_IMMEDIATE = 1,
        SEND = 2,
        SEND_IMMEDIATE = 3,
        SEND_INVALIDATE = 4,
        RESIZE = 5,
        /// Tag matching tells of something that is no message.
        NO_PACKET = 6,
        SIGNATURE_ERROR = 12,
        SEND_ERROR = 13,
        RECEIVE_ERROR = 14,
        /// Drivers fill a new ring with these.
        INVALID = 15,
    }
}

/// The subtypes of a port's event, beside those for down and active.
pub mod port_change {
    pub const LID: u8 = 6;
    pub const PKEY: u8 = 7;
    pub const GUID: u8 = 8;
    pub const REREGISTER: u8 = 9;
}
