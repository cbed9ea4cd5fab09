//! Firmware command numbers and statuses (Linux `cmd.h`, `cmd.c`).

pub use crate::connectx::Status;

ib_protocol::wire_enum! {
    pub struct Opcode(u16) {
        QUERY_DEV_CAP = 0x03,
        QUERY_FW = 0x04,
        QUERY_ADAPTER = 0x06,
        INIT_HCA = 0x07,
        CLOSE_HCA = 0x08,
        INIT_PORT = 0x09,
        CLOSE_PORT = 0x0a,
        QUERY_HCA = 0x0b,
        SET_PORT = 0x0c,
        SW2HW_MPT = 0x0d,
        QUERY_MPT = 0x0e,
        HW2SW_MPT = 0x0f,
        READ_MTT = 0x10,
        WRITE_MTT = 0x11,
        MAP_EQ = 0x12,
        SW2HW_EQ = 0x13,
        HW2SW_EQ = 0x14,
        QUERY_EQ = 0x15,
        SW2HW_CQ = 0x16,
        HW2SW_CQ = 0x17,
        QUERY_CQ = 0x18,
        RST2INIT_QP = 0x19,
        INIT2RTR_QP = 0x1a,
        RTR2RTS_QP = 0x1b,
        RTS2RTS_QP = 0x1c,
        SQERR2RTS_QP = 0x1d,
        TO_ERR_QP = 0x1e,
        RTS2SQD_QP = 0x1f,
        SQD2RTS_QP = 0x20,
        TO_RST_QP = 0x21,
        QUERY_QP = 0x22,
        CONF_SPECIAL_QP = 0x23,
        MAD_IFC = 0x24,
        READ_MCG = 0x25,
        WRITE_MCG = 0x26,
        MGID_HASH = 0x27,
        MODIFY_CQ = 0x2c,
        INIT2INIT_QP = 0x2d,
        SYNC_TPT = 0x2f,
        DIAG_RPRT = 0x30,
        NOP = 0x31,
        MOD_STAT_CFG = 0x34,
        SW2HW_SRQ = 0x35,
        HW2SW_SRQ = 0x36,
        QUERY_SRQ = 0x37,
        SQD2SQD_QP = 0x38,
        CONFIG_DEV = 0x3a,
        ARM_SRQ = 0x40,
        QUERY_PORT = 0x43,
        SET_VLAN_FLTR = 0x47,
        SET_MCAST_FLTR = 0x48,
        DUMP_ETH_STATS = 0x49,
        SENSE_PORT = 0x4d,
        HW_HEALTH_CHECK = 0x50,
        QUERY_IF_STAT = 0x54,
        SET_NODE = 0x5a,
        RUN_FW = 0xff6,
        UNMAP_ICM = 0xff9,
        MAP_ICM = 0xffa,
        UNMAP_ICM_AUX = 0xffb,
        MAP_ICM_AUX = 0xffc,
        SET_ICM_SIZE = 0xffd,
        UNMAP_FA = 0xffe,
        MAP_FA = 0xfff,
    }

}

/// A mailbox's size in bytes.
pub const MAILBOX: usize = 4096;
/// The modifier's top bit: unmap in MAP_EQ, report the drain in RTS2SQD, clear in QUERY_IF_STAT.
pub const MODIFIER_FLAG: u32 = 1 << 31;

/// Opcode modifiers.
pub mod opmod {
    /// HW2SW commands: return no context.
    pub const NO_OUTPUT: u8 = 1;
    /// SW2HW_CQ: the driver has set the owner bits.
    pub const RING_READY: u8 = 1;
    pub const RESIZE_CQ: u8 = 0;
    pub const MODERATE_CQ: u8 = 1;
    pub const MOVE_CQ: u8 = 2;
    /// 2RST: do not pass through the error state, and so flush nothing.
    pub const DIRECT_RESET: u8 = 2;
    pub const MAD_SKIP_M_KEY: u8 = 1;
    pub const STAT_CFG_SET: u8 = 0;
    pub const STAT_CFG_QUERY: u8 = 2;
    pub const SET_PORT_INFINIBAND: u8 = 0;
    pub const SET_PORT_ETHERNET: u8 = 1;
    /// WRITE_MCG: the QPs for frames that match no entry.
    pub const DEFAULT_ENTRY: u8 = 1;
    pub const TRANSPORT_COUNTERS: u8 = 2;
}

impl From<Opcode> for u16 {
    fn from(opcode: Opcode) -> Self {
        opcode.0
    }
}
