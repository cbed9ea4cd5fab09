//! What the card says about itself (Linux `fw.c`, `device.h`).

use ib_protocol::ethernet::Mac;

ib_protocol::layout! {
    pub struct QueryFw[0x100] {
        pages: u16 = bytes(0x00, 2),
        major: u16 = bytes(0x02, 2),
        patch: u16 = bytes(0x04, 2),
        minor: u16 = bytes(0x06, 2),
        interface_revision: u16 = bytes(0x0a, 2),
        log_commands: u8 = bytes(0x0f, 1),
        clear_interrupt: u64 = bytes(0x20, 8),
        error_buffer: u64 = bytes(0x30, 8),
        error_buffer_dwords: u32 = bytes(0x38, 4),
        clock: u64 = bytes(0x50, 8),
    }

    pub struct QueryAdapter[0x100] {
        inta_pin: u8 = bytes(0x10, 1),
        /// Text, with the bytes of each dword reversed.
        board_id: [u8; 16] = bytes(0xf0, 16),
    }

    pub struct QueryPort[0x100] {
        link_up: bool = byte(0x00, 7, 7),
        prefers_ethernet: bool = byte(0x00, 3, 3),
        ethernet: bool = byte(0x00, 1, 1),
        infiniband: bool = byte(0x00, 0, 0),
        mtu: u8 = byte(0x01, 3, 0),
        ethernet_mtu: u16 = bytes(0x02, 2),
        speeds: u8 = byte(0x04, 3, 0),
        /// 0x01 for 10 Gb/s, 0x08 for 20, 0x40 for 40, and 0x0f for any other.
        ethernet_speed: u8 = bytes(0x05, 1),
        widths: u8 = byte(0x06, 3, 0),
        log_gids: u8 = byte(0x07, 7, 4),
        log_pkeys: u8 = byte(0x07, 3, 0),
        log_vlans: u8 = byte(0x0a, 7, 4),
        log_macs: u8 = byte(0x0a, 3, 0),
        vls: u8 = byte(0x0b, 3, 0),
        mac: Mac = bytes(0x12, 6),
    }

    pub struct QueryDevCap[0x100] {
        log_srq_wqes: u8 = bytes(0x10, 1),
        log_qp_wqes: u8 = bytes(0x11, 1),
        log_reserved_qps: u8 = byte(0x12, 3, 0),
        log_qps: u8 = byte(0x13, 4, 0),
        log_reserved_srqs: u8 = byte(0x14, 7, 4),
        log_srqs: u8 = byte(0x15, 4, 0),
        reserved_eqs: u32 = bytes(0x18, 1),
        log_cqes: u8 = bytes(0x19, 1),
        log_reserved_cqs: u8 = byte(0x1a, 3, 0),
        log_cqs: u8 = byte(0x1b, 4, 0),
        log_eqes: u8 = bytes(0x1c, 1),
        log_mpts: u8 = byte(0x1d, 5, 0),
        log_reserved_eqs: u8 = byte(0x1e, 3, 0),
        log_eqs: u8 = byte(0x1f, 3, 0),
        log_reserved_mtts: u8 = byte(0x20, 7, 4),
        log_region_bytes: u8 = byte(0x21, 6, 0),
        log_reserved_mpts: u8 = byte(0x22, 3, 0),
        log_mtts: u8 = byte(0x23, 5, 0),
        log_requester_reads: u8 = byte(0x29, 5, 0),
        log_responder_reads: u8 = byte(0x2b, 5, 0),
        log_gso: u8 = byte(0x2d, 4, 0),
        rss_xor: bool = byte(0x2e, 5, 5),
        rss_toeplitz: bool = byte(0x2e, 4, 4),
        log_rss_qps: u8 = byte(0x2e, 3, 0),
        log_all_reads: u8 = byte(0x2f, 5, 0),
        ack_delay: u8 = byte(0x35, 4, 0),
        ports: u8 = byte(0x37, 3, 0),
        log_message: u8 = byte(0x38, 4, 0),
        pause_counters: bool = byte(0x70, 4, 4),
        static_rates: u16 = bytes(0x3c, 2),
        timestamps: bool = byte(0x3e, 7, 7),
        cqe_64: bool = dword(0x40, 30, 30),
        eqe_64: bool = dword(0x40, 29, 29),
        port_management_events: bool = dword(0x40, 27, 27),
        counters: bool = dword(0x40, 16, 16),
        multicast_steering: bool = dword(0x40, 10, 10),
        unicast_steering: bool = dword(0x40, 9, 9),
        udp_rss: bool = dword(0x40, 8, 8),
        unicast_loopback: bool = dword(0x40, 0, 0),
        roce: bool = dword(0x44, 30, 30),
        ud_multicast: bool = dword(0x44, 21, 21),
        address_vector_port_check: bool = dword(0x44, 20, 20),
        atomics: bool = dword(0x44, 18, 18),
        path_migration: bool = dword(0x44, 17, 17),
        memory_windows: bool = dword(0x44, 16, 16),
        big_lso_headers: bool = dword(0x44, 15, 15),
        mixed_ports: bool = dword(0x44, 12, 12),
        qkey_counter: bool = dword(0x44, 9, 9),
        pkey_counter: bool = dword(0x44, 8, 8),
        ipoib_checksum: bool = dword(0x44, 7, 7),
        srq: bool = dword(0x44, 6, 6),
        xrc: bool = dword(0x44, 3, 3),
        ud: bool = dword(0x44, 2, 2),
        uc: bool = dword(0x44, 1, 1),
        rc: bool = dword(0x44, 0, 0),
        reserved_uars: u8 = byte(0x48, 7, 4),
        log_uar_megabytes: u8 = byte(0x49, 5, 0),
        log_min_page: u8 = bytes(0x4b, 1),
        blueflame: bool = byte(0x4c, 7, 7),
        log_blueflame_register: u8 = byte(0x4d, 4, 0),
        log_blueflame_per_page: u8 = byte(0x4e, 5, 0),
        send_entries: u8 = bytes(0x51, 1),
        send_wqe_bytes: u16 = bytes(0x52, 2),
        receive_entries: u8 = bytes(0x55, 1),
        receive_wqe_bytes: u16 = bytes(0x56, 2),
        log_qps_per_group: u8 = bytes(0x61, 1),
        log_groups: u8 = bytes(0x63, 1),
        reserved_pds: u8 = byte(0x64, 7, 4),
        log_pds: u8 = byte(0x65, 5, 0),
        log_xrcds: u8 = byte(0x67, 4, 0),
        counter_sets: u32 = bytes(0x68, 4),
        rdmarc_entry: u16 = bytes(0x80, 2),
        qp_entry: u16 = bytes(0x82, 2),
        aux_entry: u16 = bytes(0x84, 2),
        altc_entry: u16 = bytes(0x86, 2),
        eq_entry: u16 = bytes(0x88, 2),
        cq_entry: u16 = bytes(0x8a, 2),
        srq_entry: u16 = bytes(0x8c, 2),
        cmpt_entry: u16 = bytes(0x8e, 2),
        mtt_entry: u16 = bytes(0x90, 2),
        mpt_entry: u16 = bytes(0x92, 2),
        roce_v2: bool = dword(0x94, 19, 19),
        fast_registration: bool = dword(0x94, 11, 11),
        has_reserved_lkey: bool = dword(0x94, 10, 10),
        type_2_windows: bool = dword(0x94, 9, 9),
        remote_invalidate: bool = dword(0x94, 7, 7),
        local_invalidate: bool = dword(0x94, 6, 6),
        type_2b_windows: bool = dword(0x94, 1, 1),
        reserved_lkey: u32 = bytes(0x98, 4),
        port_diagnostics: bool = dword(0x9c, 17, 17),
        icm_bytes: u64 = bytes(0xa0, 8),
        clock_for_users: bool = byte(0xc1, 7, 7),
    }

    /// DIAG_RPRT's transport counters (Linux `infiniband/hw/mlx4/main.c`).
    pub struct Diagnostics[0x200] {
        rq_length_errors: u32 = bytes(0x00, 4),
        sq_length_errors: u32 = bytes(0x04, 4),
        rq_operation_errors: u32 = bytes(0x08, 4),
        sq_operation_errors: u32 = bytes(0x0c, 4),
        rq_protection_errors: u32 = bytes(0x18, 4),
        sq_protection_errors: u32 = bytes(0x1c, 4),
        rq_flushes: u32 = bytes(0x20, 4),
        sq_flushes: u32 = bytes(0x24, 4),
        sq_bind_errors: u32 = bytes(0x2c, 4),
        sq_bad_responses: u32 = bytes(0x34, 4),
        sq_invalid_requests: u32 = bytes(0x44, 4),
        rq_invalid_requests: u32 = bytes(0x48, 4),
        sq_access_errors: u32 = bytes(0x4c, 4),
        rq_access_errors: u32 = bytes(0x50, 4),
        sq_remote_operation_errors: u32 = bytes(0x54, 4),
        sq_retries_exceeded: u32 = bytes(0x5c, 4),
        sq_rnr_retries_exceeded: u32 = bytes(0x64, 4),
        rq_rnr_naks: u32 = bytes(0x68, 4),
        sq_rnr_naks: u32 = bytes(0x6c, 4),
        rq_out_of_sequence: u32 = bytes(0x100, 4),
        sq_out_of_sequence: u32 = bytes(0x104, 4),
        rq_datagrams_dropped: u32 = bytes(0x118, 4),
        rq_duplicates: u32 = bytes(0x130, 4),
        sq_timeouts: u32 = bytes(0x134, 4),
        cq_overruns: u32 = bytes(0x1a0, 4),
    }

    /// One counter set of QUERY_IF_STAT.
    pub struct InterfaceCounters[0x30] {
        received_packets: u64 = bytes(0x10, 8),
        received_bytes: u64 = bytes(0x18, 8),
        sent_packets: u64 = bytes(0x20, 8),
        sent_bytes: u64 = bytes(0x28, 8),
    }
}

/// Bytes of ICM for each entry of a table.
pub mod entry_bytes {
    pub const QP: u16 = 256;
    pub const CQ: u16 = 128;
    pub const EQ: u16 = 128;
    pub const SRQ: u16 = 128;
    pub const MPT: u16 = 64;
    pub const CMPT: u16 = 64;
    pub const ALTC: u16 = 64;
    pub const AUX: u16 = 128;
    pub const RDMARC: u16 = 32;
    pub const MTT: u16 = 8;
}
