//! The inputs of commands that carry no context (Linux `fw.c`, `port.c`, `mcg.c`; PRM).

use ib_protocol::{Gid, Guid, Lid, Qpn};

ib_protocol::layout! {
    /// One entry of MAP_FA, MAP_ICM_AUX or MAP_ICM.
    pub struct MapEntry[16] {
        icm_page: u64 = bits(0, 52),
        bus_page: u64 = bits(64, 52),
        log_pages: u8 = dword(0x0c, 4, 0),
    }

    /// INIT_HCA's input and QUERY_HCA's output. A `_base32` is an ICM address in 32-byte units.
    pub struct InitHca[0x200] {
        version: u8 = bytes(0x00, 1),
        /// Only in QUERY_HCA.
        clock_mhz: u16 = bytes(0x0c, 2),
        router: bool = dword(0x10, 31, 31),
        managed_steering: bool = dword(0x14, 6, 6),
        ipoib_checksum: bool = dword(0x14, 3, 3),
        /// The byte order of atomics' operands in memory.
        big_endian_host: bool = dword(0x14, 1, 1),
        address_vector_port_check: bool = dword(0x14, 0, 0),
        qp_base32: u64 = bits(0x30 * 8, 59),
        log_qps: u8 = byte(0x37, 4, 0),
        srq_base32: u64 = bits(0x48 * 8, 59),
        log_srqs: u8 = byte(0x4f, 4, 0),
        cq_base32: u64 = bits(0x50 * 8, 59),
        log_cqs: u8 = byte(0x57, 4, 0),
        cqe_64: bool = dword(0x58, 30, 30),
        eqe_64: bool = dword(0x58, 29, 29),
        eq_base32: u64 = bits(0x80 * 8, 59),
        log_eqs: u8 = byte(0x87, 4, 0),
        log_reads_per_qp: u8 = byte(0x97, 2, 0),
        group_base: u64 = bytes(0xc0, 8),
        log_group_entry_bytes: u8 = byte(0xd3, 4, 0),
        log_group_buckets: u8 = byte(0xd7, 4, 0),
        log_groups: u8 = byte(0xdb, 4, 0),
        mpt_base: u64 = bytes(0xf0, 8),
        log_mpts: u8 = byte(0xfb, 5, 0),
        mtt_base: u64 = bytes(0x100, 8),
        /// The UAR page size, over 4 KiB.
        log_uar_page: u8 = bytes(0x12b, 1),
    }

    /// SET_PORT for an InfiniBand port. Each `change_` bit makes its field count.
    pub struct SetPort[0x80] {
        reserved_high: u8 = dword(0, 31, 29),
        change_speeds: bool = dword(0, 28, 28),
        change_widths: bool = dword(0, 27, 27),
        reserved_low: u8 = dword(0, 26, 23),
        change_mtu: bool = dword(0, 22, 22),
        change_vls: bool = dword(0, 21, 21),
        change_pkeys: bool = dword(0, 20, 20),
        change_gids: bool = dword(0, 19, 19),
        change_system_guid: bool = dword(0, 18, 18),
        change_node_guid: bool = dword(0, 17, 17),
        change_port_guid: bool = dword(0, 16, 16),
        mtu: u8 = dword(0, 15, 12),
        /// A count, not the code that PortInfo uses.
        vls: u8 = dword(0, 7, 4),
        /// Takes the card's own capability mask, not the one given.
        reset_capabilities: bool = dword(0, 1, 1),
        reset_qkey_violations: bool = dword(0, 0, 0),
        capability_mask: u32 = bytes(0x04, 4),
        system_guid: Guid = bytes(0x08, 8),
        port_guid: Guid = bytes(0x10, 8),
        node_guid: Guid = bytes(0x18, 8),
        egress_sniffer: u8 = dword(0x20, 25, 24),
        ingress_sniffer: u8 = dword(0x24, 25, 24),
        pkeys: u16 = dword(0x28, 31, 16),
        gids: u16 = dword(0x28, 15, 0),
        /// As in PortInfo: SDR, DDR and QDR.
        speeds: u8 = dword(0x70, 7, 4),
        widths: u8 = dword(0x70, 3, 0),
    }

    /// The modifier of MAD_IFC.
    pub struct MadModifier[4] {
        slid: Lid = dword(0, 31, 16),
        port: u8 = dword(0, 7, 0),
    }

    /// The modifier of MOD_STAT_CFG.
    pub struct StaticConfigModifier[4] {
        port: u8 = dword(0, 15, 8),
    }

    pub struct StaticConfig[0x100] {
        change_page_size: bool = byte(0x02, 0, 0),
        log_page_size: u8 = bytes(0x03, 1),
        guid_high: u32 = bytes(0x14, 4),
        guid_low: u32 = bytes(0x1c, 4),
    }

    /// Precedes the entries in WRITE_MTT.
    pub struct WriteMtt[16] {
        byte_offset: u64 = bytes(0, 8),
    }

    /// A multicast table entry. Its [`GroupMember`]s follow.
    pub struct GroupEntry[32] {
        next: u32 = dword(0, 31, 6),
        protocol: u8 = dword(4, 31, 30),
        members: u32 = dword(4, 23, 0),
        mgid: Gid = bytes(16, 16),
    }

    pub struct GroupMember[4] {
        block_loopback: bool = dword(0, 30, 30),
        qpn: Qpn = dword(0, 23, 0),
    }
}

impl StaticConfig {
    #[must_use]
    pub fn with_guid(self, guid: Guid) -> Self {
        let [a, b, c, d, e, f, g, h] = guid.0.to_be_bytes();
        self.with_guid_high(u32::from_be_bytes([a, b, c, d]))
            .with_guid_low(u32::from_be_bytes([e, f, g, h]))
    }
}

/// What SENSE_PORT answers for an InfiniBand link. For Ethernet it is one more.
pub const SENSED_INFINIBAND: u64 = 1;
