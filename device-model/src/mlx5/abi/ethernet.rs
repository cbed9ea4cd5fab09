//! The contexts of an Ethernet function: its virtual port, its GIDs, and its queues for frames.

use ib_protocol::ethernet::Mac;
use ib_protocol::{Gid, Guid};

/// Where MODIFY_NIC_VPORT_CONTEXT has the context.
pub const NEW_VPORT: usize = 0x100;

/// What the card's MTU has beside an interface's: the header, a tag and the FCS.
pub const FRAMING: u16 = 22;

ib_protocol::layout! {
    /// Its list follows, with 8 bytes for each MAC or VLAN.
    pub struct NicVport[0x100] {
        roce: bool = dword(0, 0, 0),
        mtu: u16 = bytes(0x26, 2),
        system_guid: Guid = bytes(0x28, 8),
        port_guid: Guid = bytes(0x30, 8),
        node_guid: Guid = bytes(0x38, 8),
        qkey_violations: u16 = bytes(0x68, 2),
        promiscuous: u8 = dword(0xf0, 31, 29),
        /// 0 for unicast addresses.
        list_kind: u8 = dword(0xf0, 26, 24),
        list_entries: u16 = dword(0xf0, 11, 0),
        mac: Mac = bytes(0xf6, 6),
    }

    /// The header of MODIFY_NIC_VPORT_CONTEXT.
    pub struct VportChanges[16] {
        others: u32 = dword(12, 31, 7),
        mtu: bool = dword(12, 6, 6),
        promiscuous: bool = dword(12, 4, 4),
        mac: bool = dword(12, 3, 3),
        list: bool = dword(12, 2, 2),
        roce: bool = dword(12, 1, 1),
    }

    pub struct ListedMac[8] {
        mac: Mac = bytes(2, 6),
    }

    pub struct RoceAddress[0x20] {
        gid: Gid = bytes(0, 16),
        has_vlan: bool = dword(0x10, 28, 28),
        vlan: u16 = dword(0x10, 27, 16),
        mac: Mac = bytes(0x12, 6),
        /// 0 for v1, and 2 for v2.
        version: u8 = bytes(0x1b, 1),
    }

    /// QUERY_CONG_STATISTICS's whole output.
    pub struct CongestionCounters[0x110] {
        cnps_ignored: u64 = bytes(0x18, 8),
        cnps_handled: u64 = bytes(0x20, 8),
        marked: u64 = bytes(0x54, 8),
        cnps_sent: u64 = bytes(0x5c, 8),
    }

    /// How the commands that modify an SQ, an RQ, a TIR or an RQT begin.
    pub struct Changes[0x18] {
        state: QueueState = dword(8, 31, 28),
        fields: u64 = bytes(0x10, 8),
    }

    /// An SQ or an RQ.
    pub struct WorkQueue[0xf0] {
        keeps_fcs: bool = dword(0, 29, 29),
        keeps_tag: bool = dword(0, 28, 28),
        /// With 1, an RQ takes its WQEs from an RMP.
        memory: u8 = dword(0, 27, 24),
        state: QueueState = dword(0, 23, 20),
        user_index: u32 = dword(4, 23, 0),
        cq: u32 = dword(8, 23, 0),
        counter_set: u8 = bytes(0x0c, 1),
        /// An SQ with none sends only NOPs.
        tises: u16 = bytes(0x20, 2),
        tis: u32 = dword(0x2c, 23, 0),
        /// 1 is a plain ring.
        kind: u8 = dword(0x30, 31, 28),
        signs_wqes: bool = dword(0x30, 27, 27),
        page_offset: u8 = dword(0x34, 20, 16),
        pd: u32 = dword(0x38, 23, 0),
        uar: u32 = dword(0x3c, 23, 0),
        doorbell_record: u64 = bytes(0x40, 8),
        /// Over one byte.
        log_wqe_bytes: u8 = dword(0x50, 19, 16),
        log_page: u8 = dword(0x50, 12, 8),
        log_size: u8 = dword(0x50, 4, 0),
    }

    /// A transport interface for sending.
    pub struct Tis[0xa0] {
        domain: u32 = dword(0x24, 23, 0),
    }

    /// One for receiving: it gives a frame to one RQ, or spreads frames over those of an RQT.
    pub struct Tir[0xf0] {
        spreads: bool = dword(4, 28, 28),
        merges: u8 = dword(0x10, 11, 8),
        rq: u32 = dword(0x1c, 23, 0),
        is_symmetric: bool = dword(0x20, 31, 31),
        rqt: u32 = dword(0x20, 23, 0),
        hash: Hash = dword(0x24, 31, 28),
        /// Whether it takes unicast frames from its own transport domain, and in bit 1 multicast.
        loopback: u8 = dword(0x24, 25, 24),
        domain: u32 = dword(0x24, 23, 0),
        key: [u8; 40] = bytes(0x28, 40),
        /// The source and destination addresses, and those ports, from bit 0.
        hashed: u8 = dword(0x50, 3, 0),
    }

    /// A table of RQs. Their numbers follow, each in 4 bytes.
    pub struct Rqt[0xf0] {
        room: u16 = bytes(0x16, 2),
        entries: u16 = bytes(0x1a, 2),
    }
}

ib_protocol::wire_enum! {
    pub struct QueueState(u8) {
        RESET = 0,
        READY = 1,
        ERROR = 3,
    }

    pub struct Hash(u8) {
        NONE = 0,
        XOR = 1,
        TOEPLITZ = 2,
    }
}

/// The bits of [`Changes::fields`].
pub mod field {
    pub const RQ_KEEPS_TAG: u64 = 1 << 1;
    pub const RQ_COUNTER_SET: u64 = 1 << 3;
    pub const TIR_HASH: u64 = 1 << 2;
    pub const TIR_LOOPBACK: u64 = 1 << 4;
}
