//! The contexts that live in ICM (Linux `qp.h`, `mlx4.h`; PRM).
//!
//! An `mtt_offset` counts bytes from the MTT base. A `log_page` is over 4 KiB, and a `log_stride`
//! over 16 bytes.

use ib_protocol::ethernet::Mac;
use ib_protocol::{Gid, Lid, Psn, Qpn};

pub use crate::connectx::{
    ArmState, CqContext, EqContext, Migration, Optional, QpState, QueueStatus, Rights,
};

ib_protocol::layout! {
    /// The mailbox of the QP transitions and of QUERY_QP.
    pub struct QpMailbox[0x100] {
        /// A mask of [`optional`] fields.
        optional: Optional = bytes(0, 4),
        context: QpContext = bytes(8, 0xf8),
    }

    pub struct QpContext[0xf8] {
        state: QpState = dword(0x00, 31, 28),
        service: Service = dword(0x00, 19, 16),
        rss: bool = dword(0x00, 13, 13),
        migration: Migration = dword(0x00, 12, 11),
        pd: u32 = dword(0x04, 23, 0),
        mtu: u8 = dword(0x08, 31, 29),
        log_message: u8 = dword(0x08, 28, 24),
        log_rq_size: u8 = dword(0x08, 22, 19),
        log_rq_stride: u8 = dword(0x08, 18, 16),
        log_sq_size: u8 = dword(0x08, 14, 11),
        log_sq_stride: u8 = dword(0x08, 10, 8),
        /// 2 for RoCE v2.
        roce_mode: u8 = dword(0x08, 7, 6),
        reserved_lkey: bool = dword(0x08, 4, 4),
        uar: u32 = dword(0x0c, 23, 0),
        qpn: Qpn = dword(0x10, 23, 0),
        remote_qpn: Qpn = dword(0x14, 23, 0),
        path: Path = bytes(0x18, 0x2c),
        alternate_path: Path = bytes(0x44, 0x2c),
        log_ack_interval: u8 = dword(0x70, 31, 28),
        log_requester_reads: u8 = dword(0x70, 23, 21),
        retries: u8 = dword(0x70, 18, 16),
        rnr_retries: u8 = dword(0x70, 15, 13),
        fast_registration: bool = dword(0x70, 11, 11),
        send_psn: Psn = dword(0x78, 23, 0),
        send_cq: u32 = dword(0x7c, 23, 0),
        udp_source: u16 = bytes(0x80, 2),
        last_acked_psn: Psn = dword(0x88, 23, 0),
        log_responder_reads: u8 = dword(0x90, 23, 21),
        remote_read: bool = dword(0x90, 15, 15),
        remote_write: bool = dword(0x90, 14, 14),
        remote_atomic: bool = dword(0x90, 13, 13),
        page_offset64: u8 = dword(0x90, 11, 6),
        rnr_timer: u8 = dword(0x94, 28, 24),
        receive_psn: Psn = dword(0x94, 23, 0),
        xrcd: u16 = dword(0x98, 15, 0),
        receive_cq: u32 = dword(0x9c, 23, 0),
        doorbell_record: u64 = bytes(0xa0, 8),
        qkey: u32 = bytes(0xa8, 4),
        has_srq: bool = dword(0xac, 24, 24),
        srq: u32 = dword(0xac, 23, 0),
        msn: u32 = dword(0xb0, 23, 0),
        rq_counter: u16 = dword(0xb4, 31, 16),
        sq_counter: u16 = dword(0xb4, 15, 0),
        keeps_tag: bool = dword(0xc0, 30, 30),
        log_page: u8 = dword(0xc8, 29, 24),
        mtt_offset: u64 = bytes(0xcb, 5),
    }

    pub struct Path[0x2c] {
        has_vlan: bool = byte(0x00, 6, 6),
        pkey_index: u8 = byte(0x03, 6, 0),
        counter_set: u8 = bytes(0x04, 1),
        route: Route = bytes(0x05, 0x1b),
        second_port: bool = byte(0x20, 6, 6),
        sl: u8 = byte(0x20, 5, 2),
        schedule: u8 = bytes(0x20, 1),
        ack_timeout: u8 = byte(0x08, 7, 3),
        vlan_index: u8 = byte(0x21, 6, 0),
        mac: Mac = bytes(0x26, 6),
    }

    /// The part that a QP's path and a UD address vector share. Both start it at byte 5.
    pub struct Route[0x1b] {
        global: bool = byte(0x00, 7, 7),
        /// On Ethernet, the index of the source's MAC.
        path_bits: u8 = byte(0x00, 6, 0),
        dlid: Lid = bytes(0x01, 2),
        gid_index: u8 = byte(0x04, 6, 0),
        static_rate: u8 = byte(0x05, 3, 0),
        hop_limit: u8 = bytes(0x06, 1),
        traffic_class: u8 = dword(0x07, 27, 20),
        flow_label: u32 = dword(0x07, 19, 0),
        dgid: Gid = bytes(0x0b, 16),
    }



    pub struct SrqContext[0x30] {
        log_size: u8 = dword(0x00, 27, 24),
        number: u32 = dword(0x00, 23, 0),
        log_stride: u8 = dword(0x04, 26, 24),
        xrcd: u16 = dword(0x04, 15, 0),
        page_offset64: u8 = dword(0x08, 29, 24),
        cq: u32 = dword(0x08, 23, 0),
        log_page: u8 = dword(0x10, 29, 24),
        mtt_offset: u64 = bytes(0x13, 5),
        pd: u32 = dword(0x18, 23, 0),
        limit: u16 = dword(0x1c, 31, 16),
        available: u16 = dword(0x1c, 15, 0),
        counter: u16 = dword(0x20, 15, 0),
        doorbell_record: u64 = bytes(0x28, 8),
    }

    /// A memory region or window.
    pub struct Mpt[0x40] {
        status: MptStatus = dword(0x00, 31, 28),
        bindable: bool = dword(0x00, 15, 15),
        /// A mask of [`access`] rights.
        access: Rights = dword(0x00, 14, 10),
        physical: bool = dword(0x00, 9, 9),
        region: bool = dword(0x00, 8, 8),
        qpn: Qpn = dword(0x04, 31, 8),
        /// Set for a window of type 2.
        tied_to_qp: bool = dword(0x04, 7, 7),
        stored_key: u32 = bytes(0x08, 4),
        remote_access_allowed: bool = dword(0x0c, 28, 28),
        fast_registration: bool = dword(0x0c, 27, 27),
        local_invalidate: bool = dword(0x0c, 25, 25),
        remote_invalidate: bool = dword(0x0c, 24, 24),
        pd: u32 = dword(0x0c, 23, 0),
        start: u64 = bytes(0x10, 8),
        length: u64 = bytes(0x18, 8),
        /// The region that a window is bound to.
        region_key: u32 = bytes(0x20, 4),
        windows: u32 = dword(0x24, 23, 0),
        /// The card's own mark on a window whose addresses start at zero. A driver sets it on a
        /// region to give the first byte's offset apart from its address.
        zero_based: bool = dword(0x28, 23, 23),
        whole_address_space: bool = dword(0x28, 22, 22),
        block_list: bool = dword(0x28, 21, 21),
        mtt_copies: u8 = dword(0x28, 3, 0),
        mtt_offset: u64 = bytes(0x2f, 5),
        mtt_entries: u32 = bytes(0x34, 4),
        /// Over one byte, not over 4 KiB.
        log_page_bytes: u32 = dword(0x38, 20, 0),
    }

    pub struct Mtt[8] {
        address8: u64 = bits(0, 61),
        present: bool = bits(63, 1),
    }
}

ib_protocol::wire_enum! {

    pub struct Service(u8) {
        RC = 0,
        UC = 1,
        RD = 2,
        UD = 3,
        XRC = 6,
        /// The driver builds the headers: QP0, QP1 and raw packet QPs.
        MLX = 7,
    }




    pub struct MptStatus(u8) {
        VALID = 0,
        FREE = 3,
        SOFTWARE = 15,
    }
}

impl Path {
    pub fn port(&self) -> u8 {
        1 + u8::from(self.second_port())
    }
}

impl Route {
    /// On Ethernet, the top three bits of `sl` are the priority.
    pub(crate) fn native(
        &self,
        sl: u8,
        ethernet: Option<transport::EthernetRoute>,
    ) -> transport::Route {
        let global = (self.global() || ethernet.is_some()).then(|| transport::GlobalRoute {
            dgid: self.dgid(),
            gid_index: self.gid_index(),
            traffic_class: self.traffic_class(),
            hop_limit: self.hop_limit(),
            flow_label: self.flow_label(),
            ethernet,
        });
        let rate = crate::connectx::static_rate(self.static_rate());
        let (dlid, sl) = ethernet.map_or((self.dlid(), sl), |_| (Lid(0), sl >> 1));
        transport::Route { dlid, sl, path_bits: self.path_bits(), rate, global }
    }
}

impl Mtt {
    pub fn pointing_at(address: u64) -> Self {
        Self::default().with_address8(address >> 3).with_present(true)
    }

    pub fn address(&self) -> u64 {
        self.address8() << 3
    }
}
