//! The headers of a packet (IBA chapter 5).

use super::{Operation, Transport};
use crate::{Gid, Lid, PKey, Psn, Qpn};

crate::layout! {
    /// Local route header (IBA 7.7).
    pub struct Lrh[8] {
        vl: u8 = bits(0, 4),
        version: u8 = bits(4, 4),
        sl: u8 = bits(8, 4),
        next_header: u8 = bits(14, 2),
        dlid: Lid = bits(16, 16),
        /// Dwords from here to the end of the ICRC.
        dwords: u16 = bits(37, 11),
        slid: Lid = bits(48, 16),
    }

    /// Global route header (IBA 8.3).
    pub struct Grh[40] {
        version: u8 = bits(0, 4),
        traffic_class: u8 = bits(4, 8),
        flow_label: u32 = bits(12, 20),
        /// Bytes from the BTH to the end of the ICRC.
        payload_len: u16 = bits(32, 16),
        next_header: u8 = bits(48, 8),
        hop_limit: u8 = bits(56, 8),
        sgid: Gid = bytes(8, 16),
        dgid: Gid = bytes(24, 16),
    }

    /// Base transport header (IBA 9.2).
    pub struct Bth[12] {
        transport: Transport = bits(0, 3),
        operation: Operation = bits(3, 5),
        solicited: bool = bits(8, 1),
        migrated: bool = bits(9, 1),
        pad: u8 = bits(10, 2),
        version: u8 = bits(12, 4),
        pkey: PKey = bits(16, 16),
        /// Congestion marks, which switches may change.
        variant: u8 = bits(32, 8),
        dest_qp: Qpn = bits(40, 24),
        ack_request: bool = bits(64, 1),
        psn: Psn = bits(72, 24),
    }

    /// Datagram extended transport header (IBA 9.3.2).
    pub struct Deth[8] {
        qkey: u32 = bits(0, 32),
        source_qp: Qpn = bits(40, 24),
    }

    /// RDMA extended transport header (IBA 9.3.3).
    pub struct Reth[16] {
        address: u64 = bits(0, 64),
        rkey: u32 = bits(64, 32),
        length: u32 = bits(96, 32),
    }

    /// Atomic extended transport header (IBA 9.3.4).
    pub struct AtomicEth[28] {
        address: u64 = bits(0, 64),
        rkey: u32 = bits(64, 32),
        swap_or_add: u64 = bits(96, 64),
        compare: u64 = bits(160, 64),
    }

    /// What a masked compare-and-swap adds to the atomic header. Not in the IBA.
    pub struct AtomicMasks[16] {
        swap: u64 = bits(0, 64),
        compare: u64 = bits(64, 64),
    }

    /// Acknowledge extended transport header (IBA 9.3.5).
    pub struct Aeth[4] {
        kind: AckKind = bits(1, 2),
        /// A credit count, an RNR timer or a [`NakCode`], by `kind`.
        value: u8 = bits(3, 5),
        msn: u32 = bits(8, 24),
    }

    /// Atomic acknowledge extended transport header (IBA 9.3.5).
    pub struct AtomicAckEth[8] {
        original: u64 = bits(0, 64),
    }

    /// Immediate data, or the key to invalidate (IBA 9.3.6, 9.3.7).
    pub struct Immediate[4] {
        value: u32 = bits(0, 32),
    }

    /// What each DC request has behind its BTH. It is hcasim's own: Mellanox has published none.
    pub struct DcEth[24] {
        key: u64 = bits(0, 64),
        /// It grows whenever an initiator turns to a target.
        connection: u64 = bits(64, 64),
        source_qp: Qpn = bits(136, 24),
        /// Where the oldest request that has not completed begins.
        first_psn: Psn = bits(168, 24),
    }

    /// XRC extended transport header (IBA 9.3.8).
    pub struct XrcEth[4] {
        srq: u32 = bits(8, 24),
    }
}

crate::wire_enum! {
    /// What an acknowledgement says.
    pub struct AckKind(u8) {
        ACK = 0,
        RNR_NAK = 1,
        NAK = 3,
    }

    /// Why a request was refused.
    pub struct NakCode(u8) {
        SEQUENCE_ERROR = 0,
        INVALID_REQUEST = 1,
        REMOTE_ACCESS_ERROR = 2,
        REMOTE_OPERATION_ERROR = 3,
    }
}

impl Lrh {
    /// The virtual lane of subnet management packets.
    pub const MANAGEMENT_VL: u8 = 15;
    pub(super) const NEXT_IS_BTH: u8 = 2;
    pub(super) const NEXT_IS_GRH: u8 = 3;

    /// Whether a GRH follows.
    pub fn is_global(&self) -> bool {
        self.next_header() == Self::NEXT_IS_GRH
    }
}

impl Grh {
    pub(crate) const VERSION: u8 = 6;
    pub(crate) const NEXT_IS_BTH: u8 = 0x1b;
}

impl Aeth {
    /// The credit count of a responder that gives no end-to-end credits.
    pub const NO_CREDITS: u8 = 0x1f;
}
