//! The contexts that commands carry. A `log_page` is over 4 KiB, a `page_offset` counts 64ths of a
//! page, and a `log_stride` is over 16 bytes.

use ib_protocol::ethernet::Mac;
use ib_protocol::{Gid, Lid, Psn, Qpn};

pub use crate::connectx::{CqContext, EqContext, Migration, Optional, QpState, Rights};

/// As a user index: completions give the SRQ's number instead.
pub const NO_USER_INDEX: u32 = 0xff_ffff;
/// As a key's QP: any may use it.
pub const ANY_QP: Qpn = Qpn(0xff_ffff);

ib_protocol::layout! {
    /// Precedes the context in a QP's transition.
    pub struct QpChanges[8] {
        optional: Optional = bytes(0, 4),
    }

    pub struct QpContext[0xe8] {
        state: QpState = dword(0x00, 31, 28),
        service: Service = dword(0x00, 23, 16),
        migration: Migration = dword(0x00, 12, 11),
        /// With 1, the card sends on it by itself, to fetch the data of a rendezvous.
        offload: u8 = dword(0x00, 7, 4),
        signs_wqes: bool = dword(0x04, 31, 31),
        blocks_loopback: bool = dword(0x04, 30, 30),
        pd: u32 = dword(0x04, 23, 0),
        mtu: u8 = dword(0x08, 31, 29),
        log_message: u8 = dword(0x08, 28, 24),
        log_rq_size: u8 = dword(0x08, 22, 19),
        log_rq_stride: u8 = dword(0x08, 18, 16),
        no_sq: bool = dword(0x08, 15, 15),
        /// In blocks.
        log_sq_size: u8 = dword(0x08, 14, 11),
        reserved_lkey: bool = dword(0x08, 4, 4),
        /// With 1, each datagram's WQE has an [`Offloads`](super::wqe::Offloads) segment.
        ipoib_mode: u8 = dword(0x08, 3, 0),
        counter_set: u8 = dword(0x0c, 31, 24),
        uar: u32 = dword(0x0c, 23, 0),
        user_index: u32 = dword(0x10, 23, 0),
        log_page: u8 = dword(0x14, 28, 24),
        remote_qpn: Qpn = dword(0x14, 23, 0),
        path: Path = bytes(0x18, 0x2c),
        alternate_path: Path = bytes(0x44, 0x2c),
        log_ack_interval: u8 = dword(0x70, 31, 28),
        log_requester_reads: u8 = dword(0x70, 23, 21),
        retries: u8 = dword(0x70, 18, 16),
        rnr_retries: u8 = dword(0x70, 15, 13),
        /// Whether it may give a key pages, as a kernel's QP may.
        fast_registration: bool = dword(0x70, 11, 11),
        send_psn: Psn = dword(0x78, 23, 0),
        log_dc_streams: u8 = dword(0x7c, 28, 24),
        send_cq: u32 = dword(0x7c, 23, 0),
        /// What its datagrams give as their source, unless zero.
        source_qp: Qpn = dword(0x80, 23, 0),
        last_acked_psn: Psn = dword(0x88, 23, 0),
        log_responder_reads: u8 = dword(0x90, 23, 21),
        remote_read: bool = dword(0x90, 15, 15),
        remote_write: bool = dword(0x90, 14, 14),
        remote_atomic: bool = dword(0x90, 13, 13),
        page_offset: u8 = dword(0x90, 11, 6),
        cross_channel: u8 = dword(0x90, 2, 0),
        rnr_timer: u8 = dword(0x94, 28, 24),
        receive_psn: Psn = dword(0x94, 23, 0),
        xrcd: u32 = dword(0x98, 23, 0),
        receive_cq: u32 = dword(0x9c, 23, 0),
        doorbell_record: u64 = bytes(0xa0, 8),
        qkey: u32 = bytes(0xa8, 4),
        receives: Receives = dword(0xac, 26, 24),
        srq: u32 = dword(0xac, 23, 0),
        msn: u32 = dword(0xb0, 23, 0),
        sq_counter: u16 = dword(0xb4, 31, 16),
        rq_counter: u32 = bytes(0xb8, 4),
        dc_key: u64 = bytes(0xc8, 8),
    }

    pub struct Path[0x2c] {
        pkey_index: u16 = bytes(0x02, 2),
        global: bool = dword(0x04, 23, 23),
        path_bits: u8 = dword(0x04, 22, 16),
        dlid: Lid = bytes(0x06, 2),
        ack_timeout: u8 = dword(0x08, 31, 27),
        gid_index: u8 = bytes(0x09, 1),
        static_rate: u8 = dword(0x08, 11, 8),
        hop_limit: u8 = bytes(0x0b, 1),
        traffic_class: u8 = dword(0x0c, 27, 20),
        flow_label: u32 = dword(0x0c, 19, 0),
        dgid: Gid = bytes(0x10, 16),
        udp_source: u16 = bytes(0x22, 2),
        priority: u8 = dword(0x24, 30, 28),
        sl: u8 = dword(0x24, 27, 24),
        port: u8 = bytes(0x25, 1),
        mac: Mac = bytes(0x26, 6),
    }

    pub struct DctContext[0x40] {
        /// 0 is active, and 2 drained.
        state: u8 = dword(0x00, 27, 24),
        user_index: u32 = dword(0x04, 23, 0),
        cq: u32 = dword(0x08, 23, 0),
        counter_set: u8 = bytes(0x0c, 1),
        remote_read: bool = dword(0x0c, 19, 19),
        remote_write: bool = dword(0x0c, 18, 18),
        remote_atomic: bool = dword(0x0c, 17, 17),
        rnr_timer: u8 = dword(0x10, 12, 8),
        srq: u32 = dword(0x14, 23, 0),
        pd: u32 = dword(0x18, 23, 0),
        traffic_class: u8 = bytes(0x1c, 1),
        flow_label: u32 = dword(0x1c, 19, 0),
        key: u64 = bytes(0x20, 8),
        mtu: u8 = dword(0x28, 26, 24),
        port: u8 = bytes(0x29, 1),
        pkey_index: u16 = bytes(0x2a, 2),
        gid_index: u8 = bytes(0x2d, 1),
        hop_limit: u8 = bytes(0x2f, 1),
    }

    /// The bits in which a CQ's or an EQ's context differs from [`CqContext`] and [`EqContext`].
    pub struct RingSettings[0x40] {
        /// 0 for 64 bytes, and 1 for 128.
        entry_size: u8 = dword(0x00, 23, 21),
        collapsed: bool = dword(0x00, 20, 20),
        period_from_entry: u8 = dword(0x00, 16, 15),
        compressed: bool = dword(0x00, 14, 14),
        page_offset: u8 = dword(0x08, 11, 6),
        uar: u32 = dword(0x0c, 23, 0),
    }

    /// Follows an EQ's context.
    pub struct EventMask[0x10] {
        events: u64 = bytes(8, 8),
    }

    /// An SRQ for XRC.
    pub struct XrcSrqContext[0x40] {
        state: u8 = dword(0x00, 31, 28),
        log_size: u8 = dword(0x00, 27, 24),
        signs_wqes: bool = dword(0x04, 31, 31),
        is_cyclic: bool = dword(0x04, 27, 27),
        log_stride: u8 = dword(0x04, 26, 24),
        xrcd: u32 = dword(0x04, 23, 0),
        page_offset: u8 = dword(0x08, 31, 26),
        cq: u32 = dword(0x08, 23, 0),
        log_page: u8 = dword(0x10, 29, 24),
        user_index: u32 = dword(0x10, 23, 0),
        pd: u32 = dword(0x18, 23, 0),
        limit: u16 = bytes(0x1c, 2),
        available: u16 = bytes(0x1e, 2),
        doorbell_record: u64 = bytes(0x28, 8),
    }

    /// Any other SRQ: a receive memory pool.
    pub struct RmpContext[0xf0] {
        /// 1 is ready, and 3 failed.
        state: u8 = dword(0x00, 23, 20),
        /// Its WQEs have no link segment.
        is_basic: bool = dword(0x04, 31, 31),
        /// 0 is a linked list, and 1 is cyclic.
        kind: u8 = dword(0x30, 31, 28),
        signs_wqes: bool = dword(0x30, 27, 27),
        page_offset: u8 = dword(0x34, 20, 16),
        limit: u16 = bytes(0x36, 2),
        pd: u32 = dword(0x38, 23, 0),
        doorbell_record: u64 = bytes(0x40, 8),
        /// Over one byte.
        log_wqe_bytes: u8 = dword(0x50, 19, 16),
        log_page: u8 = dword(0x50, 12, 8),
        log_size: u8 = dword(0x50, 4, 0),
    }

    /// A memory key: a region, a window, or room for either.
    pub struct KeyContext[0x40] {
        free: bool = dword(0x00, 30, 30),
        mode_high: u8 = dword(0x00, 28, 26),
        /// Whether a UMR may change it.
        changeable: bool = dword(0x00, 15, 15),
        rights: Rights = dword(0x00, 14, 10),
        mode: KeyMode = dword(0x00, 9, 8),
        qpn: Qpn = dword(0x04, 31, 8),
        tag: u8 = dword(0x04, 7, 0),
        whole_address_space: bool = dword(0x0c, 31, 31),
        has_signature: bool = dword(0x0c, 30, 30),
        remote_invalidate: bool = dword(0x0c, 24, 24),
        pd: u32 = dword(0x0c, 23, 0),
        start: u64 = bytes(0x10, 8),
        length: u64 = bytes(0x18, 8),
        /// The room for its list, in units.
        list_units: u32 = bytes(0x34, 4),
        /// Over one byte.
        log_page_bytes: u8 = dword(0x38, 5, 0),
    }
}

ib_protocol::wire_enum! {
    pub struct Service(u8) {
        RC = 0,
        UC = 1,
        UD = 2,
        XRC = 3,
        DCI = 5,
        /// Only the card gives a context this.
        DCT = 6,
        QP0 = 7,
        QP1 = 8,
        /// It has no peer, and changes the keys of every PD.
        UMR = 0xc,
        /// The card keeps an SQ or an RQ as a QP with this.
        RAW = 0x80,
    }

    /// Where a QP's receives are.
    pub struct Receives(u8) {
        OWN = 0,
        SHARED = 1,
        NONE = 3,
    }

    pub struct KeyMode(u8) {
        PHYSICAL = 0,
        /// Its list has pages (MTTs).
        PAGED = 1,
        /// Its list has pieces of other keys (KLMs).
        INDIRECT = 2,
        /// Its pieces are each one page long (KSMs).
        FIXED = 3,
        /// It covers device memory. Only [`KeyContext::full_mode`] has room for this.
        DEVICE = 5,
    }
}

impl KeyContext {
    pub fn full_mode(&self) -> KeyMode {
        KeyMode(self.mode_high() << 2 | self.mode().0)
    }
}

impl Service {
    pub fn is_datagram(self) -> bool {
        matches!(self, Self::UD | Self::QP0 | Self::QP1)
    }
}
