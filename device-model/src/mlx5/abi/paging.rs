//! Page faults, and the driver's answer to them.

use ib_protocol::Qpn;

/// The rights in the low bits of a page's address.
pub const PAGE_READ: u64 = 1;
pub const PAGE_WRITE: u64 = 2;
/// In the list of a key with pieces of one size, it stands for a piece that is not there yet.
pub const NULL_KEY: u32 = 0x101;

ib_protocol::layout! {
    /// An EQE. Unless it `is_remote`, it names a WQE for the driver to read.
    pub struct FaultEvent[64] {
        is_remote: bool = byte(0x03, 0, 0),
        /// Real cards leave this reserved. Faults and the event log find the QP by it.
        qpn: Qpn = dword(0x1c, 23, 0),
        wqe: u16 = bytes(0x26, 2),
        wqe_token: u32 = bytes(0x2c, 4),
        rkey: u32 = bytes(0x24, 4),
        length: u32 = bytes(0x2c, 4),
        address: u64 = bytes(0x30, 8),
        kind: FaultKind = dword(0x38, 26, 24),
        /// The QP or the SRQ, or the token of a remote access.
        number: u32 = dword(0x38, 23, 0),
    }

    /// The header of PAGE_FAULT_RESUME.
    pub struct Resume[16] {
        has_failed: bool = dword(8, 31, 31),
        token: u32 = dword(12, 23, 0),
    }
}

ib_protocol::wire_enum! {
    pub struct FaultKind(u8) {
        SRQ = 0,
        GATHER = 1,
        RECEIVE = 2,
        FETCH = 3,
        REMOTE_READ = 4,
        REMOTE_WRITE = 6,
    }
}

impl FaultEvent {
    /// What the driver hands back.
    pub fn token(&self) -> u32 {
        if self.is_remote() { self.number() } else { self.wqe_token() }
    }
}
