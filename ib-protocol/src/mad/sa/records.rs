//! The records, with their fields in the order of the component mask (IBA 15.2.5).

use super::Rate;
use crate::layout::Layout;
use crate::mad::{
    Attribute, NodeDescription, NodeInfo, Notice, PortInfo, SmInfo, SwitchInfo, TrapNumber,
};
use crate::{Gid, Guid, Lid, PKey, Qpn};

/// What an SA attribute holds.
pub trait Record: Layout {
    /// The attribute's number.
    const ATTRIBUTE: Attribute;
}

/// Declares layouts that also have a constant for each field: its bit in the component mask.
macro_rules! records {
    ($(
        $(#[$meta:meta])*
        $name:ident[$size:expr] = $attribute:literal {
            $($(#[$field_meta:meta])* $field:ident: $ty:ty = $unit:ident($($at:expr),+)),* $(,)?
        }
    )*) => {$(
        crate::layout! {
            $(#[$meta])*
            pub struct $name[$size] { $($(#[$field_meta])* $field: $ty = $unit($($at),+)),* }
        }

        impl Record for $name {
            const ATTRIBUTE: Attribute = Attribute($attribute);
        }

        crate::layout::paste! {
            enum [<$name Field>] { $([<$field:camel>]),* }

            #[allow(missing_docs)]
            impl $name {
                $(pub const [<$field:upper>]: u64 = 1 << [<$name Field>]::[<$field:camel>] as u32;)*
            }
        }
    )*
        /// The name of the record that an SA attribute holds.
        pub fn record_name(attribute: Attribute) -> Option<&'static str> {
            match attribute.0 {
                $($attribute => Some(stringify!($name)),)*
                _ => None,
            }
        }
    };
}

records! {
    /// A notice as the SA reports it.
    NoticeRecord[80] = 0x02 {
        notice: Notice = bytes(0, 64),
        issuer_gid: Gid = bytes(64, 16),
    }

    /// A subscription to notices (IBA 13.4.8.3). All ones in a field means any.
    InformInfo[36] = 0x03 {
        gid: Gid = bytes(0, 16),
        first_lid: Lid = bytes(16, 2),
        last_lid: Lid = bytes(18, 2),
        reserved: u16 = bytes(20, 2),
        is_generic: u8 = bytes(22, 1),
        subscribe: u8 = bytes(23, 1),
        kind: u16 = bytes(24, 2),
        trap: TrapNumber = bytes(26, 2),
        qp: Qpn = bytes(28, 3),
        reserved2: u8 = byte(31, 7, 5),
        response_time: u8 = byte(31, 4, 0),
        reserved3: u8 = bytes(32, 1),
        producer: u32 = bytes(33, 3),
    }

    /// An end port's node. NodeInfo's fields are components 2 to 13, and the description 14.
    NodeRecord[108] = 0x11 {
        lid: Lid = bytes(0, 2),
        reserved: u16 = bytes(2, 2),
        info: NodeInfo = bytes(4, 40),
        text: NodeDescription = bytes(44, 64),
    }

    /// A port. PortInfo's fields are the components from 3 on.
    PortInfoRecord[68] = 0x12 {
        lid: Lid = bytes(0, 2),
        port: u8 = bytes(2, 1),
        options: u8 = bytes(3, 1),
        info: PortInfo = bytes(4, 64),
    }

    /// An SL-to-VL table.
    SlToVlRecord[16] = 0x13 {
        lid: Lid = bytes(0, 2),
        input_port: u8 = bytes(2, 1),
        output_port: u8 = bytes(3, 1),
        reserved: u32 = bytes(4, 4),
        table: u64 = bytes(8, 8),
    }

    /// A switch. SwitchInfo's fields are the components from 2 on.
    SwitchInfoRecord[24] = 0x14 {
        lid: Lid = bytes(0, 2),
        reserved: u16 = bytes(2, 2),
        info: SwitchInfo = bytes(4, 20),
    }

    /// A block of a linear forwarding table.
    LinearTableRecord[72] = 0x15 {
        lid: Lid = bytes(0, 2),
        block: u16 = bytes(2, 2),
        reserved: u32 = bytes(4, 4),
        table: [u8; 64] = bytes(8, 64),
    }

    /// A block of a multicast forwarding table, for 16 ports.
    MulticastTableRecord[72] = 0x17 {
        lid: Lid = bytes(0, 2),
        position: u8 = bits(16, 4),
        reserved: u8 = bits(20, 3),
        block: u16 = bits(23, 9),
        reserved2: u32 = bytes(4, 4),
        table: [u8; 64] = bytes(8, 64),
    }

    /// A subnet manager. SMInfo's fields are the components from 2 on.
    SmInfoRecord[25] = 0x18 {
        lid: Lid = bytes(0, 2),
        reserved: u16 = bytes(2, 2),
        info: SmInfo = bytes(4, 21),
    }

    /// One direction of a link.
    LinkRecord[8] = 0x20 {
        from_lid: Lid = bytes(0, 2),
        from_port: u8 = bytes(2, 1),
        to_port: u8 = bytes(3, 1),
        to_lid: Lid = bytes(4, 2),
    }

    /// A block of a GUID table. Its eight GUIDs are components 4 to 11.
    GuidInfoRecord[72] = 0x30 {
        lid: Lid = bytes(0, 2),
        block: u8 = bytes(2, 1),
        reserved: u8 = bytes(3, 1),
        reserved2: u32 = bytes(4, 4),
        first_guid: Guid = bytes(8, 8),
    }

    /// A service that a port offers. The data is components 7 to 36: 16 bytes, 8 words, 4 dwords
    /// and 2 qwords.
    ServiceRecord[176] = 0x31 {
        id: u64 = bytes(0, 8),
        gid: Gid = bytes(8, 16),
        pkey: PKey = bytes(24, 2),
        reserved: u16 = bytes(26, 2),
        /// In seconds; all ones for ever.
        lease: u32 = bytes(28, 4),
        key: [u8; 16] = bytes(32, 16),
        name: [u8; 64] = bytes(48, 64),
        data: [u8; 64] = bytes(112, 64),
    }

    /// A block of a P_Key table.
    PKeyTableRecord[72] = 0x33 {
        lid: Lid = bytes(0, 2),
        block: u16 = bytes(2, 2),
        port: u8 = bytes(4, 1),
        reserved: u32 = bytes(5, 3),
        table: [u8; 64] = bytes(8, 64),
    }

    /// A path between two ports, or to a multicast group.
    PathRecord[64] = 0x35 {
        service_id_high: u32 = bytes(0, 4),
        service_id_low: u32 = bytes(4, 4),
        dgid: Gid = bytes(8, 16),
        sgid: Gid = bytes(24, 16),
        dlid: Lid = bytes(40, 2),
        slid: Lid = bytes(42, 2),
        raw: bool = bits(352, 1),
        reserved: u8 = bits(353, 3),
        flow_label: u32 = bits(356, 20),
        hop_limit: u8 = bits(376, 8),
        traffic_class: u8 = bits(384, 8),
        reversible: bool = bits(392, 1),
        paths: u8 = bits(393, 7),
        pkey: PKey = bits(400, 16),
        qos_class: u16 = bits(416, 12),
        sl: u8 = bits(428, 4),
        mtu_selector: Selector = bits(432, 2),
        mtu: u8 = bits(434, 6),
        rate_selector: Selector = bits(440, 2),
        rate: Rate = bits(442, 6),
        lifetime_selector: Selector = bits(448, 2),
        lifetime: u8 = bits(450, 6),
        preference: u8 = bits(456, 8),
    }

    /// A block of a VL arbitration table.
    VlArbitrationRecord[72] = 0x36 {
        lid: Lid = bytes(0, 2),
        port: u8 = bytes(2, 1),
        block: u8 = bytes(3, 1),
        reserved: u32 = bytes(4, 4),
        table: [u8; 64] = bytes(8, 64),
    }

    /// A multicast group, or one port's membership of it.
    McMemberRecord[56] = 0x38 {
        mgid: Gid = bytes(0, 16),
        port_gid: Gid = bytes(16, 16),
        qkey: u32 = bytes(32, 4),
        mlid: Lid = bytes(36, 2),
        mtu_selector: Selector = bits(304, 2),
        mtu: u8 = bits(306, 6),
        traffic_class: u8 = bits(312, 8),
        pkey: PKey = bits(320, 16),
        rate_selector: Selector = bits(336, 2),
        rate: Rate = bits(338, 6),
        lifetime_selector: Selector = bits(344, 2),
        lifetime: u8 = bits(346, 6),
        sl: u8 = bits(352, 4),
        flow_label: u32 = bits(356, 20),
        hop_limit: u8 = bits(376, 8),
        scope: u8 = bits(384, 4),
        /// [`JoinState`] bits.
        join_state: u8 = bits(388, 4),
        proxy_join: bool = bits(392, 1),
    }

    /// A request for paths between several ports. The source GIDs follow it, and then the
    /// destinations'.
    MultiPathRecord[24] = 0x3a {
        raw: bool = bits(0, 1),
        reserved: u8 = bits(1, 3),
        flow_label: u32 = bits(4, 20),
        hop_limit: u8 = bits(24, 8),
        traffic_class: u8 = bits(32, 8),
        reversible: bool = bits(40, 1),
        paths: u8 = bits(41, 7),
        pkey: PKey = bits(48, 16),
        qos_class: u16 = bits(64, 12),
        sl: u8 = bits(76, 4),
        mtu_selector: Selector = bits(80, 2),
        mtu: u8 = bits(82, 6),
        rate_selector: Selector = bits(88, 2),
        rate: Rate = bits(90, 6),
        lifetime_selector: Selector = bits(96, 2),
        lifetime: u8 = bits(98, 6),
        service_id_high: u8 = bytes(13, 1),
        independence: u8 = byte(14, 7, 6),
        reserved2: u8 = byte(14, 5, 0),
        sgid_count: u8 = bytes(15, 1),
        dgid_count: u8 = bytes(16, 1),
        service_id_low: u64 = bytes(17, 7),
    }

    /// A subscription that the SA holds. InformInfo's fields are the components from 3 on.
    InformInfoRecord[64] = 0xf3 {
        subscriber: Gid = bytes(0, 16),
        number: u16 = bytes(16, 2),
        reserved: u64 = bytes(18, 6),
        info: InformInfo = bytes(24, 36),
    }
}

crate::wire_enum! {
    /// How a request's MTU, rate or packet lifetime limits the answer's.
    pub struct Selector(u8) {
        GREATER = 0,
        LESS = 1,
        EXACTLY = 2,
        BEST = 3,
    }
}

/// The bits of a join state.
#[derive(Debug)]
pub struct JoinState;

impl JoinState {
    /// Sends and receives, and keeps the group alive.
    pub const FULL: u8 = 1;
    /// Sends and receives.
    pub const NON_MEMBER: u8 = 2;
    /// Sends.
    pub const SEND_ONLY: u8 = 4;
    /// Sends, and keeps the group alive.
    pub const SEND_ONLY_FULL: u8 = 8;
}
