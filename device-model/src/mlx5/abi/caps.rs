//! What the card says about itself, and counts.

ib_protocol::layout! {
    pub struct GeneralCaps[0x100] {
        log_srq_wqes: u8 = bytes(0x10, 1),
        log_qp_wqes: u8 = bytes(0x11, 1),
        /// Earlier cards had these bits as a part of `log_qps`.
        reserved: u8 = dword(0x10, 11, 8),
        log_qps: u8 = dword(0x10, 4, 0),
        log_srqs: u8 = dword(0x14, 20, 16),
        log_cqes: u8 = bytes(0x19, 1),
        log_cqs: u8 = dword(0x18, 4, 0),
        log_eqes: u8 = bytes(0x1c, 1),
        log_keys: u8 = dword(0x1c, 21, 16),
        log_eqs: u8 = dword(0x1c, 3, 0),
        indirection: u8 = bytes(0x20, 1),
        fixed_pieces: bool = dword(0x20, 23, 23),
        log_region_bytes: u8 = dword(0x20, 22, 16),
        log_signature_units: u8 = dword(0x20, 13, 8),
        long_list_offsets: bool = dword(0x20, 7, 7),
        null_key: bool = dword(0x20, 6, 6),
        log_list_entries: u8 = dword(0x20, 5, 0),
        log_dc_requester_reads: u8 = dword(0x24, 21, 16),
        log_dc_responder_reads: u8 = dword(0x24, 5, 0),
        crc64: bool = dword(0x28, 24, 24),
        crc32c: bool = dword(0x28, 23, 23),
        log_requester_reads: u8 = dword(0x28, 21, 16),
        log_responder_reads: u8 = dword(0x28, 5, 0),
        congestion_counters: bool = dword(0x2c, 30, 30),
        counter_set_moves: bool = dword(0x2c, 22, 22),
        /// Over 8 entries.
        log_gids: u16 = dword(0x2c, 15, 0),
        sequence_counters: bool = dword(0x30, 31, 31),
        retry_counters: bool = dword(0x30, 29, 29),
        counter_sets: u16 = dword(0x30, 25, 16),
        /// Over 128 entries.
        log_pkeys: u16 = dword(0x30, 15, 0),
        rq_counter_set_moves: bool = dword(0x30, 27, 27),
        manages_port: bool = dword(0x34, 31, 31),
        virtual_ports: bool = dword(0x34, 29, 29),
        flow_tables: bool = dword(0x34, 25, 25),
        device_memory: bool = dword(0x34, 23, 23),
        port_capabilities: bool = dword(0x34, 21, 21),
        ack_delay: u8 = dword(0x34, 20, 16),
        error_counters: bool = dword(0x34, 14, 14),
        port_type: u8 = dword(0x34, 9, 8),
        ports: u8 = dword(0x34, 7, 0),
        log_message: u8 = dword(0x38, 28, 24),
        static_rates: u16 = dword(0x3c, 31, 16),
        blocks_of_4048: bool = dword(0x3c, 15, 15),
        cqe_version: u8 = dword(0x3c, 3, 0),
        short_addresses: bool = dword(0x40, 31, 31),
        ipoib_offloads: bool = dword(0x40, 27, 27),
        fixed_page_size: bool = dword(0x40, 24, 24),
        no_indirect_keys: bool = dword(0x40, 22, 22),
        umr_fence: u8 = dword(0x40, 21, 20),
        signature_completions: bool = dword(0x40, 13, 13),
        signature: bool = dword(0x40, 8, 8),
        dc: bool = dword(0x40, 5, 5),
        qos: bool = dword(0x40, 4, 4),
        ethernet_offloads: bool = dword(0x40, 3, 3),
        roce: bool = dword(0x40, 2, 2),
        atomics: bool = dword(0x40, 1, 1),
        cq_ignore_overrun: bool = dword(0x44, 31, 31),
        cq_resize: bool = dword(0x44, 30, 30),
        cq_moderation: bool = dword(0x44, 29, 29),
        cq_period_mode: bool = dword(0x44, 28, 28),
        cq_moves: bool = dword(0x44, 25, 25),
        on_demand_paging: bool = dword(0x44, 24, 24),
        block_loopback: bool = dword(0x44, 23, 23),
        path_migration: bool = dword(0x44, 17, 17),
        memory_windows: bool = dword(0x44, 14, 14),
        qkey_counter: bool = dword(0x44, 9, 9),
        pkey_counter: bool = dword(0x44, 8, 8),
        source_qp: bool = dword(0x44, 7, 7),
        xrc: bool = dword(0x44, 3, 3),
        ud: bool = dword(0x44, 2, 2),
        uc: bool = dword(0x44, 1, 1),
        rc: bool = dword(0x44, 0, 0),
        log_uar_megabytes: u8 = dword(0x48, 21, 16),
        log_min_page: u8 = dword(0x48, 7, 0),
        blueflame: bool = dword(0x4c, 31, 31),
        log_blueflame_register: u8 = dword(0x4c, 20, 16),
        send_wqe_bytes: u16 = dword(0x50, 15, 0),
        receive_wqe_bytes: u16 = dword(0x54, 15, 0),
        dc_wqe_bytes: u16 = dword(0x58, 15, 0),
        qps_per_group: u32 = dword(0x5c, 23, 0),
        log_groups: u8 = dword(0x60, 7, 0),
        log_transport_domains: u8 = dword(0x64, 28, 24),
        log_pds: u8 = dword(0x64, 20, 16),
        log_xrcds: u8 = dword(0x64, 4, 0),
        log_rqs: u8 = dword(0x6c, 28, 24),
        log_sqs: u8 = dword(0x6c, 20, 16),
        log_tirs: u8 = dword(0x6c, 12, 8),
        log_tises: u8 = dword(0x6c, 4, 0),
        log_rmps: u8 = dword(0x70, 28, 24),
        log_rqts: u8 = dword(0x70, 20, 16),
        log_rqt_entries: u8 = dword(0x70, 12, 8),
        log_wq_wqes: u8 = dword(0x78, 4, 0),
        log_vlan_list: u8 = dword(0x7c, 20, 16),
        log_multicast_list: u8 = dword(0x7c, 12, 8),
        log_unicast_list: u8 = dword(0x7c, 4, 0),
        log_user_contexts: u8 = dword(0x8c, 28, 24),
        log_umems: u8 = dword(0x8c, 20, 16),
        signature_sides: bool = dword(0x90, 31, 31),
        /// Over 4 KiB.
        log_uar_page: u16 = dword(0x90, 15, 0),
        clock_mhz: u32 = bytes(0x98, 4),
        clock_khz: u32 = bytes(0x9c, 4),
        tag_matching: bool = dword(0xbc, 15, 15),
        rendezvous: bool = dword(0xbc, 14, 14),
        log_tags: u8 = dword(0xbc, 12, 8),
        log_xrqs: u8 = dword(0xbc, 4, 0),
        /// A user context must be granted the right to send frames.
        guards_frames: bool = dword(0xd4, 0, 0),
    }

    /// What may miss a page, from the top bit: sends, receives, writes, reads, atomics and SRQs.
    pub struct PagingCaps[0x40] {
        rc: u8 = dword(0x10, 31, 26),
        ud: u8 = dword(0x18, 31, 26),
        xrc: u8 = dword(0x1c, 31, 26),
        dc: u8 = dword(0x20, 31, 26),
    }

    pub struct DeviceMemoryCaps[0x18] {
        supported: bool = dword(0, 31, 31),
        log_least_bytes: u8 = dword(4, 20, 16),
        /// Over 64 bytes.
        log_alignment: u8 = bytes(7, 1),
        /// The part of the BAR in which it appears.
        start: u64 = bytes(8, 8),
        span: u32 = bytes(0x10, 4),
        capacity: u32 = bytes(0x14, 4),
    }

    pub struct AtomicCaps[0x100] {
        /// With 1, the results of 8-byte atomics are in the host's byte order.
        result_order: u8 = dword(0x08, 31, 30),
        has_host_order: bool = dword(0x08, 25, 25),
        /// Compare-and-swap, fetch-and-add, and the masked form of each.
        operations: u16 = dword(0x10, 15, 0),
        /// Bit n stands for 2ⁿ bytes.
        sizes: u16 = dword(0x14, 15, 0),
        dc_sizes: u16 = dword(0x18, 15, 0),
    }

    pub struct EthernetCaps[0x100] {
        checksums: bool = dword(0, 31, 31),
        strips_tags: bool = dword(0, 30, 30),
        inserts_tags: bool = dword(0, 24, 24),
        loopback_changes: bool = dword(0, 23, 23),
        log_large_send: u8 = dword(0, 20, 16),
        /// With 2, a WQE need not have its headers inline.
        inline_mode: u8 = dword(0, 13, 12),
        log_rss_entries: u8 = dword(0, 11, 8),
        /// A CQE's checksum covers all that follows the Ethernet header.
        sums_all: bool = dword(4, 28, 28),
    }

    pub struct RoceCaps[0x100] {
        takes_udp_source: bool = dword(0, 27, 27),
        /// A GRH, IPv4 and IPv6, from bit 0.
        formats: u8 = dword(0x10, 19, 16),
        /// Bit 0 is v1, and bit 2 v2.
        versions: u8 = bytes(0x13, 1),
        udp_destination: u16 = bytes(0x16, 2),
        last_udp_source: u16 = bytes(0x18, 2),
        first_udp_source: u16 = bytes(0x1a, 2),
        gids: u16 = bytes(0x1e, 2),
    }

    /// It ends with what the tables for received frames can do.
    pub struct FlowTableCaps[0x80] {
        supported: bool = dword(0x40, 31, 31),
        /// Entries, the root and misses can be changed, and a miss can lead to any table.
        chaining: u8 = dword(0x40, 28, 25),
        log_entries: u8 = dword(0x44, 29, 24),
        levels: u8 = bytes(0x47, 1),
        log_tables: u8 = bytes(0x4f, 1),
        log_destinations: u8 = bytes(0x53, 1),
        log_flows: u8 = bytes(0x57, 1),
        /// A bit for each field of the outer headers.
        fields: u32 = bytes(0x60, 4),
        maskable_fields: u32 = bytes(0x70, 4),
    }

    /// QUERY_Q_COUNTER's output, behind the answer.
    pub struct QueueCounters[0xf0] {
        writes: u32 = bytes(0x00, 4),
        reads: u32 = bytes(0x08, 4),
        atomics: u32 = bytes(0x10, 4),
        dc_connections: u32 = bytes(0x18, 4),
        out_of_buffer: u32 = bytes(0x20, 4),
        rq_out_of_sequence: u32 = bytes(0x28, 4),
        rq_duplicates: u32 = bytes(0x30, 4),
        sq_rnr_naks: u32 = bytes(0x38, 4),
        sq_out_of_sequence: u32 = bytes(0x40, 4),
        sq_timeouts: u32 = bytes(0x50, 4),
        sq_rnr_retries_exceeded: u32 = bytes(0x60, 4),
        rq_length_errors: u32 = bytes(0x68, 4),
        sq_length_errors: u32 = bytes(0x6c, 4),
        rq_operation_errors: u32 = bytes(0x70, 4),
        sq_operation_errors: u32 = bytes(0x74, 4),
        rq_protection_errors: u32 = bytes(0x78, 4),
        sq_protection_errors: u32 = bytes(0x7c, 4),
        rq_failures: u32 = bytes(0x80, 4),
        sq_failures: u32 = bytes(0x84, 4),
        sq_bind_errors: u32 = bytes(0x88, 4),
        sq_bad_responses: u32 = bytes(0x8c, 4),
        sq_invalid_requests: u32 = bytes(0x90, 4),
        rq_invalid_requests: u32 = bytes(0x94, 4),
        sq_access_errors: u32 = bytes(0x98, 4),
        rq_access_errors: u32 = bytes(0x9c, 4),
        sq_remote_operation_errors: u32 = bytes(0xa0, 4),
        sq_retries_exceeded: u32 = bytes(0xa4, 4),
        cq_overruns: u32 = bytes(0xa8, 4),
        rq_flushes: u32 = bytes(0xac, 4),
        sq_flushes: u32 = bytes(0xb0, 4),
    }
}
