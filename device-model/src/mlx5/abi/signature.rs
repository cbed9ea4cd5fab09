//! How a key protects its data, and what the card reports of a block that is wrong.

use ib_protocol::Qpn;

/// The sizes of blocks, by their selectors from 1. The card has no blocks of 1 GiB.
pub const BLOCK_BYTES: [Option<u16>; 6] =
    [Some(512), Some(520), Some(4096), Some(4160), None, Some(4048)];

ib_protocol::layout! {
    /// It follows the list in a UMR. A mask has a bit for each byte of a field, from the top.
    pub struct ByteStreamFormat[64] {
        /// 2 for this form.
        size: u8 = byte(0, 7, 6),
        /// Both sides have the same blocks and the same kind of field.
        is_alike: bool = byte(0, 4, 4),
        check_mask: u8 = bytes(1, 1),
        /// If they are alike.
        copy_mask: u8 = bytes(2, 1),
        wire_block: u8 = bytes(2, 1),
        memory_block: u8 = bytes(3, 1),
        wire_crc: CrcFormat = bytes(8, 1),
        memory_crc: CrcFormat = bytes(12, 1),
        wire_dif: DifFormat = bytes(0x20, 16),
        memory_dif: DifFormat = bytes(0x30, 16),
    }

    pub struct CrcFormat[1] {
        kind: CrcKind = byte(0, 7, 4),
        starts_at_zero: bool = byte(0, 0, 0),
    }

    /// T10's data integrity field: a guard, an application tag and a reference tag.
    pub struct DifFormat[16] {
        is_used: bool = byte(0, 7, 7),
        application: u16 = bytes(2, 2),
        reference: u32 = bytes(4, 4),
        /// 1 for a CRC, and 2 for IP's checksum.
        guard: u8 = bytes(8, 1),
        starts_at_ones: bool = byte(9, 3, 3),
        counts_blocks: bool = byte(13, 6, 6),
        /// No block is checked whose application tag is all ones (1), or whose two tags are (2).
        escape: u8 = byte(13, 1, 0),
        application_mask: u16 = bytes(14, 2),
    }

    /// Follows the control segment of SET_PSV.
    pub struct SetVector[16] {
        number: u32 = dword(0, 23, 0),
    }

    /// The header of CREATE_PSV. The numbers follow its answer.
    pub struct NewVectors[16] {
        count: u8 = dword(8, 31, 28),
        pd: u32 = dword(8, 23, 0),
    }

    /// A CQE. Each value is a field's first four bytes, and then the rest.
    pub struct SignatureError[64] {
        expected_high: u32 = bytes(0x10, 4),
        actual_high: u32 = bytes(0x14, 4),
        expected_low: u32 = bytes(0x18, 4),
        actual_low: u32 = bytes(0x1c, 4),
        bad_guard: bool = dword(0x20, 29, 29),
        bad_application: bool = dword(0x20, 28, 28),
        bad_reference: bool = dword(0x20, 27, 27),
        in_memory: bool = dword(0x20, 0, 0),
        key: u32 = bytes(0x24, 4),
        offset: u64 = bytes(0x28, 8),
        qpn: Qpn = dword(0x38, 23, 0),
    }
}

ib_protocol::wire_enum! {
    pub struct CrcKind(u8) {
        NONE = 0,
        CRC32 = 2,
        CRC32C = 4,
        CRC64 = 5,
    }
}
