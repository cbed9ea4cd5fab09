//! What traps and reports carry.

use super::{Attribute, Method};
use crate::{Gid, Lid, PKey, Qpn};

crate::layout! {
    /// A notice, as far as an SMP holds it (IBA 13.4.8.2). The details overlap: which of them
    /// count depends on the trap number (IBA 14.2.5.1).
    pub struct Notice[64] {
        is_generic: bool = bits(0, 1),
        kind: u8 = bits(1, 7),
        /// The sender's node type, or 4 for a class manager.
        producer: u32 = bits(8, 24),
        trap: TrapNumber = bytes(4, 2),
        issuer_lid: Lid = bytes(6, 2),
        /// Traps 64 to 67: the port or group.
        subject_gid: Gid = bytes(16, 16),
        /// Trap 128.
        switch_lid: Lid = bytes(10, 2),
        /// Traps 129 to 131 and 144: the port that it is about. Traps 256 to 259: the offender.
        lid: Lid = bytes(12, 2),
        /// Traps 129 to 131.
        port: u8 = bytes(14, 1),
        other_local_changes: bool = byte(15, 0, 0),
        capabilities: u32 = bytes(16, 4),
        description_changed: bool = byte(21, 0, 0),
        capabilities2: u16 = bytes(22, 2),
        /// Trap 256.
        dr_slid: Lid = bytes(14, 2),
        method: Method = bytes(16, 1),
        attribute: Attribute = bytes(18, 2),
        modifier: u32 = bytes(20, 4),
        m_key: u64 = bytes(24, 8),
        is_directed: bool = byte(33, 7, 7),
        path_truncated: bool = byte(33, 6, 6),
        hop_count: u8 = byte(33, 5, 0),
        return_path: [u8; 30] = bytes(34, 30),
        /// Traps 257 to 259.
        dlid: Lid = bytes(14, 2),
        key: u32 = bytes(16, 4),
        sl: u8 = byte(20, 7, 4),
        source_qp: Qpn = bytes(21, 3),
        dest_qp: Qpn = bytes(25, 3),
        sgid: Gid = bytes(28, 16),
        dgid: Gid = bytes(44, 16),
        /// Trap 259: a bit for each detail that is filled in.
        valid_details: u16 = bytes(10, 2),
        switch_pkey: PKey = bytes(16, 2),
        enforcing_lid: Lid = bytes(60, 2),
        enforcing_port: u8 = bytes(62, 1),
    }
}

crate::wire_enum! {
    /// What a generic notice is about.
    pub struct TrapNumber(u16) {
        GID_IN_SERVICE = 64,
        GID_OUT_OF_SERVICE = 65,
        GROUP_CREATED = 66,
        GROUP_DELETED = 67,
        LINK_STATE_CHANGED = 128,
        LINK_INTEGRITY = 129,
        BUFFER_OVERRUN = 130,
        FLOW_CONTROL_WATCHDOG = 131,
        LOCAL_CHANGE = 144,
        BAD_M_KEY = 256,
        BAD_P_KEY = 257,
        BAD_Q_KEY = 258,
        BAD_P_KEY_AT_SWITCH = 259,
    }
}

impl TrapNumber {
    /// Whether it is one of 129 to 131, which tell of trouble on one port's link.
    pub fn is_about_link_errors(self) -> bool {
        (Self::LINK_INTEGRITY..=Self::FLOW_CONTROL_WATCHDOG).contains(&self)
    }
}

impl Notice {
    /// A generic notice of the kind that the IBA gives this trap, with no details yet.
    pub fn generic(trap: TrapNumber) -> Self {
        let (urgent, security, subnet_management, informational) = (1, 2, 3, 4);
        let kind = match trap.0 {
            64..=67 => subnet_management,
            128..=131 => urgent,
            256..=259 => security,
            _ => informational,
        };
        Self::default().with_is_generic(true).with_kind(kind).with_trap(trap)
    }
}
