//! The attributes of congestion control (IBA annex A10), as `ibccquery` and OpenSM lay them out.

use super::{Attribute, Mad};
use crate::{Lid, Qpn};

crate::layout! {
    /// What a node can do.
    pub struct CongestionInfo[4] {
        features: u16 = bytes(0, 2),
        /// Blocks of the congestion control table.
        table_cap: u8 = bytes(2, 1),
    }

    /// The key that guards the class.
    pub struct CongestionKeyInfo[14] {
        key: u64 = bytes(0, 8),
        /// Whether a Get needs the key too.
        protect: bool = bits(64, 1),
        /// In seconds.
        lease: u16 = bytes(10, 2),
        violations: u16 = bytes(12, 2),
    }

    /// When a switch's ports mark packets.
    pub struct SwitchCongestionSetting[76] {
        /// Which fields a Set means.
        control_map: u32 = bytes(0, 4),
        /// The ports that mark also when they lack credit.
        victim_mask: PortMask = bytes(4, 32),
        threshold: u8 = bits(544, 4),
        packet_size: u8 = bytes(69, 1),
        marking_rate: u16 = bytes(74, 2),
    }

    /// The same for one port.
    pub struct PortCongestionSetting[4] {
        valid: bool = bits(0, 1),
        /// It is about credit starvation, and not marking.
        is_starvation: bool = bits(1, 1),
        /// From 1, which marks only behind a long queue, to 15. With 0 nothing is marked.
        threshold: u8 = bits(4, 4),
        /// Packets of fewer credits are not marked.
        packet_size: u8 = bytes(1, 1),
        /// The mean number of packets between two that are marked.
        marking_rate: u16 = bytes(2, 2),
    }

    /// A bit for each port of a switch, as one big-endian number.
    pub struct PortMask[32] {}

    /// How a CA answers BECNs. A [`CaCongestionEntry`] for each service level follows.
    pub struct CaCongestionSetting[132] {
        /// The QPs of a service level share one index.
        by_sl: bool = bits(15, 1),
        /// The service levels that a Set means.
        control_map: u16 = bytes(2, 2),
    }

    /// How a sender's index into the table moves.
    pub struct CaCongestionEntry[8] {
        /// The index falls by one after each so many 1.024 µs; never if it is 0.
        timer: u16 = bytes(0, 2),
        /// What each BECN adds.
        increase: u8 = bytes(2, 1),
        /// From this index on, BECNs are logged; never if it is 0.
        trigger_threshold: u8 = bytes(3, 1),
        min: u8 = bytes(4, 1),
    }

    /// A block of the table. Its [`TableEntry`]s follow.
    pub struct CongestionControlTable[132] {
        /// The highest index.
        limit: u16 = bytes(0, 2),
    }

    /// A delay after each packet: its own time × `multiplier` >> `shift`.
    pub struct TableEntry[2] {
        shift: u8 = bits(0, 2),
        multiplier: u16 = bits(2, 14),
    }

    /// How a switch's log starts.
    pub struct SwitchLog[40] {
        log_type: u8 = bytes(0, 1),
        events: u16 = bytes(2, 2),
        now: u32 = bytes(4, 4),
        ports: PortMask = bytes(8, 32),
    }

    /// A packet that a switch has marked.
    pub struct SwitchLogEntry[12] {
        slid: Lid = bytes(0, 2),
        dlid: Lid = bytes(2, 2),
        sl: u8 = bits(32, 4),
        timestamp: u32 = bytes(8, 4),
    }

    /// How a CA's log starts.
    pub struct CaLog[12] {
        log_type: u8 = bytes(0, 1),
        events: u16 = bytes(2, 2),
        service_levels: u16 = bytes(4, 2),
        now: u32 = bytes(8, 4),
    }

    /// A BECN that took an index to its trigger threshold.
    pub struct CaLogEntry[16] {
        local_qp: Qpn = bytes(0, 3),
        sl: u8 = bits(24, 4),
        service_type: u8 = bits(28, 4),
        remote_qp: Qpn = bytes(4, 3),
        local_lid: Lid = bytes(8, 2),
        remote_lid: Lid = bytes(10, 2),
        timestamp: u32 = bytes(12, 4),
    }
}

/// The attributes of congestion control.
#[allow(missing_docs)]
impl Attribute {
    pub const CONGESTION_INFO: Self = Self(0x0011);
    pub const CONGESTION_KEY_INFO: Self = Self(0x0012);
    pub const CONGESTION_LOG: Self = Self(0x0013);
    pub const SWITCH_CONGESTION_SETTING: Self = Self(0x0014);
    pub const SWITCH_PORT_CONGESTION_SETTING: Self = Self(0x0015);
    pub const CA_CONGESTION_SETTING: Self = Self(0x0016);
    pub const CONGESTION_CONTROL_TABLE: Self = Self(0x0017);
    pub const TIMESTAMP: Self = Self(0x0018);
}

impl Mad {
    /// The CC_Key, which lies where an SMP has its M_Key.
    pub fn cc_key(&self) -> u64 {
        self.m_key()
    }

    /// Where a congestion log lies: right behind the key.
    pub(crate) fn log_bytes_mut(&mut self) -> &mut [u8] {
        &mut self.0[32..]
    }
}

/// The bits of its control map.
#[allow(missing_docs)]
impl SwitchCongestionSetting {
    pub const VICTIM_MASK: u32 = 1;
    /// The threshold and the packet size.
    pub const THRESHOLD: u32 = 1 << 2;
    pub const MARKING_RATE: u32 = 1 << 4;
}

impl PortMask {
    /// Whether a port's bit is set.
    pub fn contains(&self, port: u8) -> bool {
        self.0[usize::from(31 - port / 8)] >> (port % 8) & 1 != 0
    }

    /// Sets a port's bit.
    pub fn insert(&mut self, port: u8) {
        self.0[usize::from(31 - port / 8)] |= 1 << (port % 8);
    }
}

impl CaCongestionSetting {
    /// The entry of a service level.
    pub fn entry(&self, sl: u8) -> CaCongestionEntry {
        CaCongestionEntry(self.0[4..].as_chunks().0[usize::from(sl & 0xf)])
    }

    /// Replaces the entry of a service level.
    pub fn set_entry(&mut self, sl: u8, entry: CaCongestionEntry) {
        self.0[4..].as_chunks_mut().0[usize::from(sl & 0xf)] = entry.0;
    }
}

impl CongestionControlTable {
    /// Entries in a block.
    pub const BLOCK: u16 = 64;
    /// Blocks in a table.
    pub const BLOCKS: u8 = 2;

    /// The entry that an index into the whole table has in its block.
    pub fn entry(&self, index: u16) -> TableEntry {
        TableEntry(self.0[4..].as_chunks().0[usize::from(index % Self::BLOCK)])
    }

    /// Replaces such an entry.
    pub fn set_entry(&mut self, index: u16, entry: TableEntry) {
        self.0[4..].as_chunks_mut().0[usize::from(index % Self::BLOCK)] = entry.0;
    }
}
