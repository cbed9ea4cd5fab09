//! The segments of work queue entries (Linux `qp.h`, `srq.h`; PRM).

use ib_protocol::ethernet::Mac;
use ib_protocol::{Lid, Qpn};

use super::context::{Rights, Route};
pub use crate::connectx::{
    Atomic, DataPointer, END_OF_LIST, INLINE_BOUNDARY, InlineHeader, RemoteAddress, SrqLink, UNIT,
};
/// A Q_Key with this bit set stands for the sending QP's own.
pub const OWN_QKEY: u32 = 1 << 31;

ib_protocol::layout! {
    pub struct Control[16] {
        owner: bool = dword(0, 31, 31),
        /// No completion if the WQE is flushed.
        no_error_completion: bool = dword(0, 29, 29),
        /// Only in a BlueFlame copy.
        counter: u16 = dword(0, 23, 8),
        opcode: SendOpcode = dword(0, 4, 0),
        /// Only in a BlueFlame copy.
        qpn: Qpn = dword(4, 31, 8),
        fence: bool = dword(4, 6, 6),
        units: u8 = dword(4, 5, 0),
        remote_srq: u32 = dword(8, 31, 8),
        strong_order: bool = dword(8, 7, 7),
        transport_checksum: bool = dword(8, 5, 5),
        ip_checksum: bool = dword(8, 4, 4),
        /// 3 asks for a CQE.
        completion: u8 = dword(8, 3, 2),
        solicited: bool = dword(8, 1, 1),
        force_loopback: bool = dword(8, 0, 0),
        /// Immediate data, or the key to invalidate.
        immediate: u32 = bytes(12, 4),
    }

    /// What differs in the control segment of QP0 and QP1.
    pub struct MlxControl[16] {
        vl15: bool = dword(8, 17, 17),
        keep_slid: bool = dword(8, 16, 16),
        sl: u8 = dword(8, 11, 8),
        dlid: Lid = dword(12, 31, 16),
    }

    /// What differs in that of a raw packet QP.
    pub struct RawControl[16] {
        tag: u16 = bytes(4, 2),
        inserts_service_tag: bool = byte(6, 7, 7),
        inserts_tag: bool = byte(6, 6, 6),
        /// With `mac_low`, the MAC for which the frame also loops back.
        mac_high: [u8; 2] = bytes(8, 2),
        mac_low: [u8; 4] = bytes(12, 4),
    }

    pub struct Datagram[48] {
        force_loopback: bool = dword(0, 31, 31),
        port: u8 = dword(0, 25, 24),
        pd: u32 = dword(0, 23, 0),
        route: Route = bytes(5, 0x1b),
        sl: u8 = dword(12, 31, 28),
        dest_qp: Qpn = dword(32, 23, 0),
        qkey: u32 = bytes(36, 4),
        /// On Ethernet. With all ones or all zeros, there is none.
        vlan: u16 = dword(40, 27, 16),
        mac: Mac = bytes(42, 6),
    }

    /// No open driver posts this.
    pub struct ReliableDatagram[16] {
        dest_qp: Qpn = dword(0, 23, 0),
        qkey: u32 = bytes(4, 4),
    }

    /// The packet headers to repeat follow, and then padding to a unit.
    pub struct LargeSend[4] {
        segment_bytes: u16 = dword(0, 31, 16),
        header_bytes: u16 = dword(0, 15, 0),
    }



    pub struct Bind[32] {
        access: Rights = dword(0, 31, 27),
        type_2: bool = dword(4, 31, 31),
        zero_based: bool = dword(4, 30, 30),
        new_key: u32 = bytes(8, 4),
        region_key: u32 = bytes(12, 4),
        start: u64 = bytes(16, 8),
        length: u64 = bytes(24, 8),
    }

    pub struct FastRegistration[48] {
        access: Rights = dword(0, 31, 27),
        bindable: bool = dword(0, 21, 21),
        key: u32 = bytes(4, 4),
        /// The bus address of a list of MTT entries.
        page_list: u64 = bytes(8, 8),
        start: u64 = bytes(16, 8),
        length: u64 = bytes(24, 8),
        log_page_bytes: u32 = bytes(36, 4),
    }

    pub struct LocalInvalidate[32] {
        key: u32 = bytes(8, 4),
    }



}

ib_protocol::wire_enum! {
    pub struct SendOpcode(u8) {
        NOP = 0x00,
        SEND_INVALIDATE = 0x01,
        WRITE = 0x08,
        WRITE_IMMEDIATE = 0x09,
        SEND = 0x0a,
        SEND_IMMEDIATE = 0x0b,
        LARGE_SEND = 0x0e,
        READ = 0x10,
        COMPARE_SWAP = 0x11,
        FETCH_ADD = 0x12,
        MASKED_COMPARE_SWAP = 0x14,
        MASKED_FETCH_ADD = 0x15,
        BIND = 0x18,
        FAST_REGISTER = 0x19,
        LOCAL_INVALIDATE = 0x1b,
    }
}

impl Control {
    /// The value of `completion` that asks for a CQE.
    pub const SIGNALED: u8 = 3;
}

impl SendOpcode {
    pub fn is_write(self) -> bool {
        matches!(self, Self::WRITE | Self::WRITE_IMMEDIATE)
    }

    pub fn is_atomic(self) -> bool {
        matches!(
            self,
            Self::COMPARE_SWAP
                | Self::FETCH_ADD
                | Self::MASKED_COMPARE_SWAP
                | Self::MASKED_FETCH_ADD
        )
    }

    /// Whether data comes back, so that no plain ACK can complete it.
    pub fn fetches(self) -> bool {
        self == Self::READ || self.is_atomic()
    }

    /// Whether it sends no packet.
    pub fn is_local(self) -> bool {
        matches!(self, Self::NOP | Self::BIND | Self::FAST_REGISTER | Self::LOCAL_INVALIDATE)
    }
}
