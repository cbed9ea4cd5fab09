//! The commands on flow tables, which steer received frames.

use ib_protocol::Gid;
use ib_protocol::ethernet::Mac;

/// Where CREATE_FLOW_GROUP has its mask.
pub const MASK: usize = 0x40;
/// Where SET_FLOW_TABLE_ENTRY has its value, and its destinations.
pub const VALUE: usize = 0x80;
pub const DESTINATIONS: usize = 0x340;
/// A mask or a value starts with the outer [`Headers`]. The rest is for tunnels and metadata.
pub const MATCH_BYTES: usize = 0x200;

ib_protocol::layout! {
    /// How each of the commands begins.
    pub struct FlowCommand[0x3c] {
        /// 0 for received frames.
        table_kind: u8 = bytes(0x10, 1),
        table: u32 = dword(0x14, 23, 0),

        /// With 1, a frame that matches nothing goes on to `next_table`.
        on_miss: u8 = dword(0x18, 27, 24),
        level: u8 = bytes(0x19, 1),
        log_entries: u8 = bytes(0x1b, 1),
        next_table: u32 = dword(0x1c, 23, 0),

        group: u32 = bytes(0x18, 4),
        first_index: u32 = bytes(0x1c, 4),
        last_index: u32 = bytes(0x24, 4),

        index: u32 = bytes(0x20, 4),
    }

    /// Lies at 0x40 in SET_FLOW_TABLE_ENTRY.
    pub struct FlowContext[0x40] {
        group: u32 = bytes(4, 4),
        flow_tag: u32 = dword(8, 23, 0),
        /// Beside its action, it may count.
        action: Action = bytes(0x0e, 2),
        counts: bool = byte(0x0f, 3, 3),
        destinations: u32 = dword(0x10, 23, 0),
        /// They follow the destinations, in the same form.
        counters: u32 = dword(0x14, 23, 0),
    }

    /// QUERY_FLOW_COUNTER.
    pub struct FlowCounterQuery[0x20] {
        clear: bool = dword(0x18, 31, 31),
        /// How many there are from `counter` on, for a driver that has made several at once.
        bulk: u32 = dword(0x18, 29, 0),
        counter: u32 = bytes(0x1c, 4),
    }

    pub struct FlowCount[16] {
        frames: u64 = bytes(0, 8),
        bytes: u64 = bytes(8, 8),
    }

    pub struct Destination[8] {
        kind: DestinationKind = bytes(0, 1),
        number: u32 = dword(0, 23, 0),
    }

    /// An IPv4 address takes the last 4 bytes of its field.
    pub struct Headers[0x40] {
        source: Mac = bytes(0, 6),
        ether_type: u16 = bytes(6, 2),
        destination: Mac = bytes(8, 6),
        tag: u16 = bytes(0x0e, 2),
        protocol: u8 = bytes(0x10, 1),
        traffic_class: u8 = bytes(0x11, 1),
        has_tag: bool = dword(0x10, 15, 15),
        has_service_tag: bool = dword(0x10, 14, 14),
        is_fragment: bool = dword(0x10, 13, 13),
        ip_version: u8 = dword(0x10, 12, 9),
        tcp_flags: u16 = dword(0x10, 8, 0),
        tcp_ports: [u8; 4] = bytes(0x14, 4),
        hop_limit: u8 = bytes(0x1b, 1),
        udp_ports: [u8; 4] = bytes(0x1c, 4),
        source_ip: Gid = bytes(0x20, 16),
        destination_ip: Gid = bytes(0x30, 16),
    }
}

ib_protocol::wire_enum! {
    pub struct Action(u16) {
        /// The frame goes on as if it had matched nothing.
        ALLOW = 1,
        DROP = 2,
        FORWARD = 4,
    }

    pub struct DestinationKind(u8) {
        TABLE = 1,
        TIR = 2,
    }
}
