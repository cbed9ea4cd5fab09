//! The mailboxes of an Ethernet port (Linux `port.c`, `en_port.c`; PRM).

use ib_protocol::ethernet::Mac;
use ib_protocol::{Gid, Qpn};

/// The entries of the tables of MACs, VLANs and GIDs, which are always written whole.
pub const TABLE_ENTRIES: usize = 128;
/// What the card's MTU has beside an interface's: the header, two tags and the FCS.
pub const FRAMING: u16 = 26;
/// The `protocol` of a multicast table's entry for a MAC.
pub const ETHERNET_GROUP: u8 = 1;

ib_protocol::layout! {
    pub struct PortGeneral[0x10] {
        change_roce: bool = byte(3, 4, 4),
        change_sending: bool = byte(3, 2, 2),
        change_obeying: bool = byte(3, 1, 1),
        change_mtu: bool = byte(3, 0, 0),
        mtu: u16 = bytes(6, 2),
        sends_global: bool = byte(8, 7, 7),
        sends: u8 = bytes(9, 1),
        obeys_global: bool = byte(12, 7, 7),
        obeys: u8 = bytes(13, 1),
    }

    /// Steering without the multicast table: a frame goes to `base` plus its MAC's index.
    pub struct ReceiveQps[0x20] {
        base: Qpn = dword(0, 23, 0),
        log_macs: u8 = byte(5, 3, 0),
        takes_others: bool = dword(0x14, 31, 31),
        others: Qpn = dword(0x14, 23, 0),
        takes_groups: u8 = dword(0x18, 31, 30),
        groups: Qpn = dword(0x18, 23, 0),
    }

    pub struct MacEntry[8] {
        is_valid: bool = bits(0, 1),
        mac: Mac = bytes(2, 6),
    }

    pub struct VlanEntry[4] {
        is_valid: bool = bits(0, 1),
        vlan: u16 = dword(0, 11, 0),
    }

    /// An entry of the GID table on a card with RoCE v2. On others, it is the GID alone.
    pub struct RoceAddress[0x20] {
        gid: Gid = bytes(0, 16),
        /// 0 for v1, and 2 for v2.
        version: u8 = bytes(0x1b, 1),
    }

    /// What stands for a MAC in the multicast table.
    pub struct MacKey[16] {
        port: u8 = bytes(5, 1),
        is_unicast: bool = byte(7, 1, 1),
        mac: Mac = bytes(10, 6),
    }

    /// The modifier with which WRITE_MCG names the QPs for frames that match nothing.
    pub struct DefaultEntry[4] {
        port: u8 = bytes(1, 1),
        is_unicast: bool = byte(3, 1, 1),
    }

    pub struct ConfigDev[0x18] {
        fields: u32 = bytes(0, 4),
        roce_port: u16 = bytes(0x16, 2),
    }

    /// It lies over the context of a QP that spreads its frames over others.
    pub struct Rss[0xf8] {
        log_qps: u8 = dword(0x3c, 27, 24),
        base: Qpn = dword(0x3c, 23, 0),
        unhashed: Qpn = dword(0x40, 23, 0),
        is_toeplitz: bool = byte(0x46, 0, 0),
        ipv4: bool = byte(0x47, 5, 5),
        tcp_ipv4: bool = byte(0x47, 4, 4),
        ipv6: bool = byte(0x47, 3, 3),
        tcp_ipv6: bool = byte(0x47, 2, 2),
        udp_ipv4: bool = byte(0x47, 1, 1),
        udp_ipv6: bool = byte(0x47, 0, 0),
        key: [u8; 40] = bytes(0x48, 40),
    }
}

ib_protocol::wire_enum! {
    /// What SET_PORT writes.
    pub struct PortTable(u8) {
        GENERAL = 0,
        RECEIVE_QPS = 1,
        MACS = 2,
        VLANS = 3,
        GIDS = 5,
        ROCE_ADDRESSES = 0x0d,
    }
}

impl ConfigDev {
    /// The bit of `fields` for `roce_port`.
    pub const ROCE_PORT: u32 = 1 << 3;
}
