//! Completion and event queue entries (Linux `cq.h`, `device.h`).
//!
//! In a ring of 64-byte entries, these are the upper half.

use ib_protocol::ethernet::Mac;
use ib_protocol::{Lid, Qpn};

use super::command::Status;
pub use crate::connectx::{Event, Syndrome, cq_syndrome, subtype};

pub const ENTRY_BYTES: usize = 32;
/// In an entry's last byte. It equals the parity of the ring's lap when the entry is valid.
pub const OWNER_BIT: u8 = 0x80;

ib_protocol::layout! {
    pub struct Cqe[32] {
        has_tag: bool = dword(0x00, 29, 29),
        qpn: Qpn = dword(0x00, 23, 0),
        /// Immediate data, the key invalidated, a frame's hash, or else the P_Key index.
        immediate: u32 = bytes(0x04, 4),
        global: bool = dword(0x08, 31, 31),
        path_bits: u8 = dword(0x08, 30, 24),
        /// The source QP; for XRC, the SRQ.
        source: u32 = dword(0x08, 23, 0),
        sl: u8 = dword(0x0c, 31, 28),
        slid: Lid = dword(0x0c, 15, 0),
        /// On Ethernet, in place of `sl`.
        tag: u16 = bytes(0x0c, 2),
        /// On RoCE, in place of `slid` and of what the checksums say.
        source_mac: Mac = bytes(0x0e, 6),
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
