//! The segments of send WQEs. A WQE takes whole blocks, and may wrap at the end of any.

use ib_protocol::ethernet::Mac;
use ib_protocol::{Gid, Lid, Qpn};

pub const LOG_BLOCK: u8 = 6;
pub const BLOCK: usize = 1 << LOG_BLOCK;

ib_protocol::layout! {
    pub struct Control[16] {
        opmod: u8 = bytes(0, 1),
        counter: u16 = bytes(1, 2),
        opcode: SendOpcode = bytes(3, 1),
        qpn: Qpn = dword(4, 31, 8),
        units: u8 = dword(4, 5, 0),
        fence: Fence = dword(8, 7, 5),
        signaled: bool = dword(8, 3, 3),
        solicited: bool = dword(8, 1, 1),
        /// Immediate data, or the key to invalidate or to change.
        immediate: u32 = bytes(12, 4),
    }

    pub struct XrcTarget[16] {
        srq: u32 = dword(0, 23, 0),
    }

    /// For UD and DC. Unless it `is_long`, it ends after one unit.
    pub struct AddressVector[48] {
        qkey: u32 = bytes(0, 4),
        dc_key: u64 = bytes(0, 8),
        is_long: bool = dword(8, 31, 31),
        dest_qp: Qpn = dword(8, 23, 0),
        static_rate: u8 = dword(12, 31, 28),
        sl: u8 = dword(12, 27, 24),
        force_loopback: bool = dword(12, 23, 23),
        path_bits: u8 = dword(12, 22, 16),
        dlid: Lid = bytes(14, 2),
        /// On RoCE, in place of `sl` and `dlid`.
        priority: u8 = dword(12, 27, 25),
        udp_source: u16 = bytes(14, 2),
        mac: Mac = bytes(20, 6),
        traffic_class: u8 = bytes(26, 1),
        hop_limit: u8 = bytes(27, 1),
        global: bool = dword(28, 30, 30),
        gid_index: u8 = dword(28, 27, 20),
        flow_label: u32 = dword(28, 19, 0),
        dgid: Gid = bytes(32, 16),
    }

    /// For IPoIB: a unit of padding, and the Ethernet segment up to its inline headers.
    pub struct Offloads[30] {
        transport_checksum: bool = byte(20, 7, 7),
        ip_checksum: bool = byte(20, 6, 6),
        segment_bytes: u16 = bytes(22, 2),
        header_bytes: u16 = bytes(28, 2),
    }

    /// Follows the control segment in an SQ. Its last two bytes are the tag or the first inline ones.
    pub struct EthernetSegment[16] {
        transport_checksum: bool = byte(4, 7, 7),
        ip_checksum: bool = byte(4, 6, 6),
        segment_bytes: u16 = bytes(6, 2),
        inserts_tag: bool = byte(12, 7, 7),
        is_service_tag: bool = byte(13, 0, 0),
        header_bytes: u16 = dword(12, 25, 16),
        tag: u16 = bytes(14, 2),
    }

    /// Begins a UMR. A key's context follows, and then the list or a pointer to it.
    pub struct Umr[48] {
        is_inline: bool = byte(0, 7, 7),
        must_be_in_use: bool = byte(0, 6, 6),
        must_be_free: bool = byte(0, 5, 5),
        has_offset: bool = byte(0, 4, 4),
        must_be_own: bool = byte(0, 3, 3),
        list_units: u16 = bytes(4, 2),
        offset_low: u16 = bytes(6, 2),
        /// Without an offset: the size of the signature's format, which follows the list.
        format_units: u16 = bytes(6, 2),
        fields: KeyFields = bytes(8, 8),
        offset_high: u32 = bytes(16, 4),
    }

    /// An entry of an indirect key's list.
    pub struct Piece[16] {
        length: u32 = bytes(0, 4),
        key: u32 = bytes(4, 4),
        address: u64 = bytes(8, 8),
    }

    /// A list that starts with this has [`StridedPiece`]s, and goes through them again and again.
    pub struct Repeat[16] {
        /// [`Repeat::MARK`], where a piece has its key.
        mark: u32 = bytes(4, 4),
        rounds: u32 = bytes(8, 4),
        pieces: u16 = bytes(14, 2),
    }

    /// Its address grows by the stride with each round.
    pub struct StridedPiece[16] {
        stride: u16 = bytes(0, 2),
        length: u16 = bytes(2, 2),
        key: u32 = bytes(4, 4),
        address: u64 = bytes(8, 8),
    }
}

bitflags::bitflags! {
    /// The fields of a key that a UMR changes.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct KeyFields: u64 {
        const LENGTH = 1 << 0;
        const PAGE_SIZE = 1 << 1;
        const START = 1 << 6;
        const PD = 1 << 7;
        const REMOTE_INVALIDATE = 1 << 8;
        /// The key reports one signature error, and then none until a UMR has this.
        const REARM = 1 << 9;
        const SIGNATURE = 1 << 12;
        const TAG = 1 << 13;
        const QPN = 1 << 14;
        /// One for each of the [`Rights`](crate::connectx::Rights), in their order.
        const RIGHTS = 0x1f << 17;
        /// It orders what is in order here anyway.
        const SMALL_FENCE = 1 << 23;
        const FREE = 1 << 29;
    }
}
ib_protocol::flag_fields!(KeyFields(u64));

ib_protocol::wire_enum! {
    pub struct SendOpcode(u8) {
        NOP = 0x00,
        SEND_INVALIDATE = 0x01,
        WRITE = 0x08,
        WRITE_IMMEDIATE = 0x09,
        SEND = 0x0a,
        SEND_IMMEDIATE = 0x0b,
        LARGE_SEND = 0x0e,
        READ = 0x10,
        COMPARE_SWAP = 0x11,
        FETCH_ADD = 0x12,
        MASKED_COMPARE_SWAP = 0x14,
        MASKED_FETCH_ADD = 0x15,
        SET_PSV = 0x20,
        UMR = 0x25,
        TAG_LIST = 0x28,
    }

    pub struct Fence(u8) {
        NONE = 0,
        /// It waits for earlier UMRs.
        SMALL = 1,
        READS = 2,
        STRONG = 3,
        SMALL_AND_READS = 4,
    }
}

impl Repeat {
    pub const MARK: u32 = 0x400;
}

impl Control {
    /// The opcode modifier of a masked atomic on 8 bytes.
    pub const MASKED_8_BYTES: u8 = 9;
}
