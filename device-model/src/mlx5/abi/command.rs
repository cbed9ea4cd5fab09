//! Firmware commands: their numbers, the slots that carry them, and how each input and output starts.

pub use crate::connectx::Status;

pub const LOG_SLOTS: u8 = 5;
pub const LOG_SLOT_BYTES: u8 = 6;
/// A slot holds this much of the input and of the output. The rest is in chains of blocks.
pub const HEAD: usize = 16;
/// The data of a block. Its [`BlockTrailer`] follows.
pub const BLOCK_DATA: usize = 512;
/// Where most commands have their context.
pub const CONTEXT: usize = 0x10;
/// Where the commands of QPs have theirs.
pub const QP_CONTEXT: usize = 0x18;
/// Where the commands of RMPs and of Ethernet's queues have theirs.
pub const RMP_CONTEXT: usize = 0x20;
/// Where a command that creates an object has its pages.
pub const PAGES: usize = 0x110;

ib_protocol::layout! {
    pub struct Slot[64] {
        kind: u8 = bytes(0x00, 1),
        input_length: u32 = bytes(0x04, 4),
        input_chain: u64 = bytes(0x08, 8),
        input: Header = bytes(0x10, 16),
        output: Answer = bytes(0x20, 16),
        output_chain: u64 = bytes(0x30, 8),
        output_length: u32 = bytes(0x38, 4),
        token: u8 = bytes(0x3c, 1),
        delivery: Delivery = byte(0x3f, 7, 1),
        is_the_cards: bool = byte(0x3f, 0, 0),
    }

    pub struct BlockTrailer[64] {
        next: u64 = bytes(0x30, 8),
        number: u32 = bytes(0x38, 4),
        token: u8 = bytes(0x3d, 1),
    }

    pub struct Header[16] {
        opcode: Opcode = bytes(0, 2),
        /// The DEVX context that the command is from.
        uid: u16 = bytes(2, 2),
        opmod: u16 = bytes(6, 2),
        /// The object that most commands are about.
        number: u32 = dword(8, 23, 0),
        high: u16 = bytes(8, 2),
        low: u16 = bytes(10, 2),
        argument: u32 = bytes(12, 4),
    }

    pub struct Answer[16] {
        status: Status = bytes(0, 1),
        syndrome: u32 = bytes(4, 4),
        /// The new object, or how many pages MANAGE_PAGES gives back.
        number: u32 = dword(8, 23, 0),
        /// Of the pages that QUERY_PAGES asks for.
        count: u32 = bytes(12, 4),
    }

    /// QUERY_ISSI's output, behind the answer.
    pub struct Revisions[0x60] {
        supported: u32 = bytes(0x5c, 4),
    }

    pub struct Adapter[0x100] {
        vendor: u32 = dword(0x18, 23, 0),
        pci_vendor: u16 = bytes(0x1e, 2),
        board_id: [u8; 16] = bytes(0xf0, 16),
    }

    pub struct SpecialKeys[20] {
        reserved_lkey: u32 = bytes(12, 4),
        null_key: u32 = bytes(16, 4),
    }

    /// All of CREATE_MKEY's input before its list, but for the context.
    pub struct NewKey[0x70] {
        /// Whether the low bits of its pages are their rights.
        has_page_rights: bool = dword(0x0c, 31, 31),
        is_in_umem: bool = dword(0x0c, 30, 30),
        others: u32 = dword(0x0c, 29, 0),
        list_units: u32 = bytes(0x60, 4),
        umem: u32 = bytes(0x64, 4),
        umem_offset: u64 = bytes(0x68, 8),
    }

    /// Behind the headers of ALLOC_MEMIC and DEALLOC_MEMIC.
    pub struct DeviceRange[16] {
        start: u64 = bytes(0, 8),
        span: u32 = bytes(8, 4),
        /// Of ALLOC_MEMIC: how much of the range is wanted.
        length: u32 = bytes(12, 4),
    }

    /// Behind the header of QUERY_Q_COUNTER.
    pub struct CounterQuery[16] {
        clear: bool = dword(8, 31, 31),
        set: u8 = bytes(15, 1),
    }
}

impl Slot {
    /// The only `kind`.
    pub const PCI: u8 = 7;
}

ib_protocol::wire_enum! {
    /// Whether a command reached the firmware.
    pub struct Delivery(u8) {
        OK = 0,
        FIRMWARE_ERROR = 6,
        BAD_INPUT_LENGTH = 7,
        BAD_OUTPUT_LENGTH = 8,
        BAD_KIND = 0x10,
    }

    pub struct Opcode(u16) {
        QUERY_HCA_CAP = 0x100,
        QUERY_ADAPTER = 0x101,
        INIT_HCA = 0x102,
        TEARDOWN_HCA = 0x103,
        ENABLE_HCA = 0x104,
        DISABLE_HCA = 0x105,
        QUERY_PAGES = 0x107,
        MANAGE_PAGES = 0x108,
        SET_HCA_CAP = 0x109,
        QUERY_ISSI = 0x10a,
        SET_ISSI = 0x10b,
        CREATE_MKEY = 0x200,
        QUERY_MKEY = 0x201,
        DESTROY_MKEY = 0x202,
        QUERY_SPECIAL_CONTEXTS = 0x203,
        PAGE_FAULT_RESUME = 0x204,
        ALLOC_MEMIC = 0x205,
        DEALLOC_MEMIC = 0x206,
        CREATE_EQ = 0x301,
        DESTROY_EQ = 0x302,
        QUERY_EQ = 0x303,
        CREATE_CQ = 0x400,
        DESTROY_CQ = 0x401,
        QUERY_CQ = 0x402,
        MODIFY_CQ = 0x403,
        CREATE_QP = 0x500,
        DESTROY_QP = 0x501,
        RST2INIT_QP = 0x502,
        INIT2RTR_QP = 0x503,
        RTR2RTS_QP = 0x504,
        RTS2RTS_QP = 0x505,
        SQERR2RTS_QP = 0x506,
        TO_ERR_QP = 0x507,
        TO_RST_QP = 0x50a,
        QUERY_QP = 0x50b,
        MAD_IFC = 0x50d,
        INIT2INIT_QP = 0x50e,
        CREATE_PSV = 0x600,
        DESTROY_PSV = 0x601,
        ARM_RQ = 0x703,
        CREATE_XRC_SRQ = 0x705,
        DESTROY_XRC_SRQ = 0x706,
        QUERY_XRC_SRQ = 0x707,
        ARM_XRC_SRQ = 0x708,
        CREATE_DCT = 0x710,
        DESTROY_DCT = 0x711,
        DRAIN_DCT = 0x712,
        QUERY_DCT = 0x713,
        CREATE_XRQ = 0x717,
        DESTROY_XRQ = 0x718,
        QUERY_XRQ = 0x719,
        ARM_XRQ = 0x71a,
        QUERY_VPORT_STATE = 0x750,
        QUERY_NIC_VPORT_CONTEXT = 0x754,
        MODIFY_NIC_VPORT_CONTEXT = 0x755,
        SET_ROCE_ADDRESS = 0x761,
        QUERY_HCA_VPORT_CONTEXT = 0x762,
        MODIFY_HCA_VPORT_CONTEXT = 0x763,
        QUERY_HCA_VPORT_GID = 0x764,
        QUERY_HCA_VPORT_PKEY = 0x765,
        QUERY_VPORT_COUNTER = 0x770,
        ALLOC_Q_COUNTER = 0x771,
        DEALLOC_Q_COUNTER = 0x772,
        QUERY_Q_COUNTER = 0x773,
        ALLOC_PD = 0x800,
        DEALLOC_PD = 0x801,
        ALLOC_UAR = 0x802,
        DEALLOC_UAR = 0x803,
        ACCESS_REG = 0x805,
        ATTACH_TO_MCG = 0x806,
        DETACH_FROM_MCG = 0x807,
        NOP = 0x80d,
        ALLOC_XRCD = 0x80e,
        DEALLOC_XRCD = 0x80f,
        ALLOC_TRANSPORT_DOMAIN = 0x816,
        DEALLOC_TRANSPORT_DOMAIN = 0x817,
        QUERY_CONG_STATISTICS = 0x826,
        QUERY_LAG = 0x842,
        CREATE_TIR = 0x900,
        MODIFY_TIR = 0x901,
        DESTROY_TIR = 0x902,
        CREATE_SQ = 0x904,
        MODIFY_SQ = 0x905,
        DESTROY_SQ = 0x906,
        QUERY_SQ = 0x907,
        CREATE_RQ = 0x908,
        MODIFY_RQ = 0x909,
        DESTROY_RQ = 0x90a,
        QUERY_RQ = 0x90b,
        CREATE_RMP = 0x90c,
        MODIFY_RMP = 0x90d,
        DESTROY_RMP = 0x90e,
        QUERY_RMP = 0x90f,
        CREATE_TIS = 0x912,
        MODIFY_TIS = 0x913,
        DESTROY_TIS = 0x914,
        CREATE_RQT = 0x916,
        MODIFY_RQT = 0x917,
        DESTROY_RQT = 0x918,
        SET_FLOW_TABLE_ROOT = 0x92f,
        CREATE_FLOW_TABLE = 0x930,
        DESTROY_FLOW_TABLE = 0x931,
        CREATE_FLOW_GROUP = 0x933,
        DESTROY_FLOW_GROUP = 0x934,
        SET_FLOW_TABLE_ENTRY = 0x936,
        DELETE_FLOW_TABLE_ENTRY = 0x938,
        ALLOC_FLOW_COUNTER = 0x939,
        DEALLOC_FLOW_COUNTER = 0x93a,
        QUERY_FLOW_COUNTER = 0x93b,
        MODIFY_FLOW_TABLE = 0x93c,
        CREATE_UCTX = 0xa04,
        DESTROY_UCTX = 0xa06,
        CREATE_UMEM = 0xa08,
        DESTROY_UMEM = 0xa0a,
    }
}

/// Opcode modifiers.
pub mod opmod {
    /// The capability commands have the group above this bit, which is clear for the maximum.
    pub const CURRENT: u16 = 1;
    pub const GENERAL: u16 = 0;
    pub const ETHERNET: u16 = 1;
    pub const PAGING: u16 = 2;
    pub const ATOMICS: u16 = 3;
    pub const ROCE: u16 = 4;
    pub const FLOW_TABLES: u16 = 7;
    pub const QOS: u16 = 0xc;
    pub const DEVICE_MEMORY: u16 = 0xf;
    pub const BOOT_PAGES: u16 = 1;
    pub const INIT_PAGES: u16 = 2;
    pub const REGULAR_PAGES: u16 = 3;
    pub const CANNOT_GIVE: u16 = 0;
    pub const GIVE: u16 = 1;
    pub const TAKE: u16 = 2;
    pub const MODIFY_CQ: u16 = 0;
    pub const RESIZE_CQ: u16 = 1;
    pub const WRITE: u16 = 0;
    pub const READ: u16 = 1;
    pub const MAD_SKIP_M_KEY: u16 = 1;
}

/// The bits of MODIFY_CQ's argument.
pub mod cq_field {
    pub const PERIOD: u32 = 1;
    pub const COUNT: u32 = 2;
    pub const IGNORE_OVERRUN: u32 = 4;
    pub const EQ: u32 = 8;
    /// The card has one mode, so this changes nothing.
    pub const PERIOD_MODE: u32 = 16;
    /// For a resize: the size, the offset and the page size.
    pub const GEOMETRY: u32 = 7;
}

impl From<Opcode> for u16 {
    fn from(opcode: Opcode) -> Self {
        opcode.0
    }
}
