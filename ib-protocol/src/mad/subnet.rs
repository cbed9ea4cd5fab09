//! The attributes of subnet management (IBA 14.2.5).

use crate::link::{Speed, Speeds, Width, Widths};
use crate::{Guid, Lid};

crate::layout! {
    /// A node's name for people: UTF-8, padded with zeros (IBA 14.2.5.2).
    pub struct NodeDescription[64] {
        bytes: [u8; 64] = bytes(0, 64),
    }

    /// What a node is (IBA 14.2.5.3).
    pub struct NodeInfo[40] {
        base_version: u8 = bytes(0, 1),
        class_version: u8 = bytes(1, 1),
        node_type: NodeType = bytes(2, 1),
        ports: u8 = bytes(3, 1),
        system_guid: Guid = bytes(4, 8),
        node_guid: Guid = bytes(12, 8),
        port_guid: Guid = bytes(20, 8),
        partition_cap: u16 = bytes(28, 2),
        device_id: u16 = bytes(30, 2),
        revision: u32 = bytes(32, 4),
        local_port: u8 = bytes(36, 1),
        vendor_id: u32 = bytes(37, 3),
    }

    /// A switch's limits and settings (IBA 14.2.5.4).
    pub struct SwitchInfo[20] {
        linear_cap: u16 = bits(0, 16),
        random_cap: u16 = bits(16, 16),
        multicast_cap: u16 = bits(32, 16),
        linear_top: Lid = bits(48, 16),
        default_port: u8 = bits(64, 8),
        default_multicast_primary: u8 = bits(72, 8),
        default_multicast_other: u8 = bits(80, 8),
        life_time: u8 = bits(88, 5),
        port_state_change: bool = bits(93, 1),
        optimized_sl_to_vl: u8 = bits(94, 2),
        lids_per_port: u16 = bits(96, 16),
        enforcement_cap: u16 = bits(112, 16),
        can_enforce_inbound: bool = bits(128, 1),
        can_enforce_outbound: bool = bits(129, 1),
        can_filter_raw_inbound: bool = bits(130, 1),
        can_filter_raw_outbound: bool = bits(131, 1),
        enhanced_port0: bool = bits(132, 1),
        multicast_top: Lid = bits(144, 16),
    }

    /// A port's state and settings (IBA 14.2.5.6).
    pub struct PortInfo[64] {
        m_key: u64 = bits(0, 64),
        gid_prefix: u64 = bits(64, 64),
        lid: Lid = bits(128, 16),
        sm_lid: Lid = bits(144, 16),
        capabilities: u32 = bits(160, 32),
        diag_code: u16 = bits(192, 16),
        m_key_lease: u16 = bits(208, 16),
        local_port: u8 = bits(224, 8),
        width_enabled: u8 = bits(232, 8),
        width_supported: u8 = bits(240, 8),
        width_active: u8 = bits(248, 8),
        speed_supported: u8 = bits(256, 4),
        state: PortState = bits(260, 4),
        physical_state: PhysicalState = bits(264, 4),
        down_default: PhysicalState = bits(268, 4),
        m_key_protection: u8 = bits(272, 2),
        lmc: u8 = bits(277, 3),
        speed_active: u8 = bits(280, 4),
        speed_enabled: u8 = bits(284, 4),
        neighbor_mtu: u8 = bits(288, 4),
        sm_sl: u8 = bits(292, 4),
        vl_cap: u8 = bits(296, 4),
        init_type: u8 = bits(300, 4),
        vl_high_limit: u8 = bits(304, 8),
        arbitration_high_cap: u8 = bits(312, 8),
        arbitration_low_cap: u8 = bits(320, 8),
        init_type_reply: u8 = bits(328, 4),
        mtu_cap: u8 = bits(332, 4),
        vl_stall_count: u8 = bits(336, 3),
        hoq_life: u8 = bits(339, 5),
        operational_vls: u8 = bits(344, 4),
        enforce_inbound: bool = bits(348, 1),
        enforce_outbound: bool = bits(349, 1),
        filter_raw_inbound: bool = bits(350, 1),
        filter_raw_outbound: bool = bits(351, 1),
        m_key_violations: u16 = bits(352, 16),
        p_key_violations: u16 = bits(368, 16),
        q_key_violations: u16 = bits(384, 16),
        guid_cap: u8 = bits(400, 8),
        client_reregister: bool = bits(408, 1),
        /// McastPkeyTrapSuppressionEnabled. The erratum has one bit and libibmad two: either is on.
        multicast_trap_suppression: u8 = bits(409, 2),
        subnet_timeout: u8 = bits(411, 5),
        response_time: u8 = bits(419, 5),
        local_phy_errors: u8 = bits(424, 4),
        overrun_errors: u8 = bits(428, 4),
        max_credit_hint: u16 = bits(432, 16),
        round_trip_latency: u32 = bits(456, 24),
        capabilities2: u16 = bits(480, 16),
        extended_speed_active: u8 = bits(496, 4),
        extended_speed_supported: u8 = bits(500, 4),
        extended_speed_enabled: u8 = bits(507, 5),
        /// These three are XDR's (libibmad). They come last, as the SA's components do not count them.
        second_speed_active: u8 = bits(449, 2),
        second_speed_supported: u8 = bits(451, 2),
        second_speed_enabled: u8 = bits(453, 3),
    }

    /// A port's forward error correction (libibmad). A mode of 0 is none.
    pub struct PortInfoExtended[6] {
        capabilities: u32 = bits(0, 32),
        fec_mode_active: u16 = bits(32, 16),
    }

    /// Mellanox's addition to PortInfo, in which bit 0 of each speed field is FDR10.
    pub struct ExtendedPortInfo[16] {
        state_change_enable: u8 = bytes(3, 1),
        speed_supported: u8 = bytes(7, 1),
        speed_enabled: u8 = bytes(11, 1),
        speed_active: u8 = bytes(15, 1),
    }

    /// What subnet managers tell each other (IBA 14.2.5.13).
    pub struct SmInfo[21] {
        guid: Guid = bytes(0, 8),
        sm_key: u64 = bytes(8, 8),
        activity: u32 = bytes(16, 4),
        priority: u8 = bits(160, 4),
        state: SmState = bits(164, 4),
    }
}

crate::wire_enum! {
    /// The kinds of node.
    pub struct NodeType(u8) {
        CA = 1,
        SWITCH = 2,
        ROUTER = 3,
    }

    /// A port's logical state.
    pub struct PortState(u8) {
        /// In a Set: leave it as it is.
        UNCHANGED = 0,
        DOWN = 1,
        INIT = 2,
        ARMED = 3,
        ACTIVE = 4,
    }

    /// A port's physical state.
    pub struct PhysicalState(u8) {
        /// In a Set: leave it as it is.
        UNCHANGED = 0,
        SLEEP = 1,
        POLLING = 2,
        DISABLED = 3,
        LINK_UP = 5,
    }

    /// A subnet manager's state.
    #[derive(Default)]
    pub struct SmState(u8) {
        NOT_ACTIVE = 0,
        DISCOVERING = 1,
        STANDBY = 2,
        MASTER = 3,
    }
}

/// Bits of PortInfo's capability mask.
#[derive(Debug)]
pub struct Capabilities;

#[allow(missing_docs)]
impl Capabilities {
    pub const IS_SM: u32 = 1 << 1;
    pub(crate) const TRAPS: u32 = 1 << 3;
    pub const SL_MAPPING: u32 = 1 << 6;
    pub(crate) const EXTENDED_SPEEDS: u32 = 1 << 14;
    pub(crate) const SECOND_MASK: u32 = 1 << 15;
    pub(crate) const MASK_NOTICE: u32 = 1 << 22;
    pub const CLIENT_REREGISTRATION: u32 = 1 << 25;
    pub const MULTICAST_TRAP_SUPPRESSION: u32 = 1 << 29;
    pub(crate) const SECOND_PORT_INFO_EXTENDED: u16 = 1 << 1;
    pub(crate) const SECOND_2X: u16 = 1 << 4;
    pub(crate) const SECOND_HDR: u16 = 1 << 5;
    pub(crate) const SECOND_NDR: u16 = 1 << 10;
    /// Both the second extended speed fields, and XDR.
    pub(crate) const SECOND_XDR: u16 = 1 << 11 | 1 << 12;
}

/// One SMP's block of a table: as many of `entries` as fit, and then zeros.
pub fn table_block<const N: usize>(entries: impl IntoIterator<Item = [u8; N]>) -> [u8; 64] {
    let mut block = [0; 64];
    block.as_chunks_mut().0.iter_mut().zip(entries).for_each(|(slot, entry)| *slot = entry);
    block
}

impl NodeDescription {
    /// As much of `text` as fits, cut between characters.
    pub fn from_text(text: &str) -> Self {
        let mut description = Self::default();
        let len = text.floor_char_boundary(description.0.len());
        description.0[..len].copy_from_slice(&text.as_bytes()[..len]);
        description
    }

    /// The text, up to the first zero.
    pub fn text(&self) -> std::borrow::Cow<'_, str> {
        String::from_utf8_lossy(self.0.split(|&byte| byte == 0).next().unwrap_or_default())
    }
}

impl PortInfo {
    /// The code in `vl_cap` and `operational_vls` for at most `count` data lanes.
    pub(crate) const fn vl_code(count: u8) -> u8 {
        match count {
            0..=1 => 1,
            2..=3 => 2,
            4..=7 => 3,
            8..=14 => 4,
            _ => 5,
        }
    }

    /// How many data lanes a code in `vl_cap` or `operational_vls` stands for.
    pub const fn vl_count(code: u8) -> u8 {
        match code {
            0..=1 => 1,
            2..=4 => 1 << (code - 1),
            _ => 15,
        }
    }

    /// Whether the capability mask has one of these [`Capabilities`].
    pub fn can(&self, capabilities: u32) -> bool {
        self.capabilities() & capabilities != 0
    }

    /// The width in use.
    pub fn active_width(&self) -> Option<Width> {
        Widths::from_bits(self.width_active()).best()
    }

    /// The speed in use. FDR10 reads as QDR.
    pub fn active_speed(&self) -> Option<Speed> {
        let speeds = Speeds::from_fields(self.speed_active(), self.extended_speed_active(), 0);
        speeds.with_second(self.second_speed_active()).best()
    }

    /// The data for a Set that changes nothing: states and link abilities have a value for that.
    #[must_use]
    pub fn unchanged(self) -> Self {
        self.with_state(PortState::UNCHANGED)
            .with_physical_state(PhysicalState::UNCHANGED)
            .with_down_default(PhysicalState::UNCHANGED)
            .with_width_enabled(0)
            .with_speed_enabled(0)
            .with_extended_speed_enabled(0)
            .with_second_speed_enabled(0)
            .with_client_reregister(false)
    }
}
