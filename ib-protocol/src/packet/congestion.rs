//! The marks of congestion control, and the packet that carries one back (IBA annex A10).

use super::{Bth, Grh, Lrh, Operation, Packet, Transport, checksum};
use crate::layout::Layout;
use crate::{PKey, Qpn};

const FECN: u8 = 0x80;
const BECN: u8 = 0x40;
/// What a CNP has behind its BTH.
const CNP_RESERVED: [u8; 16] = [0; 16];

impl Packet {
    /// The opcode of a congestion notification packet.
    pub const CNP_OPCODE: u8 = 0x80;
    /// The length of one, from LRH to VCRC.
    pub const CNP_LEN: usize = Self::MIN_LEN + CNP_RESERVED.len();

    /// The notification that answers a packet with FECN.
    pub fn cnp(lrh: Lrh, pkey: PKey, dest_qp: Qpn) -> Self {
        let bth = Bth::default()
            .with_transport(Transport(Self::CNP_OPCODE >> 5))
            .with_operation(Operation(0))
            .with_variant(BECN);
        let mut writer = Self::begin(lrh, None, bth.with_pkey(pkey).with_dest_qp(dest_qp));
        writer.put(&CNP_RESERVED);
        writer.finish()
    }

    /// Whether it is a congestion notification.
    #[inline]
    pub fn is_cnp(&self) -> bool {
        self.opcode() == Self::CNP_OPCODE
    }

    /// Whether a congested switch has marked it.
    #[inline]
    pub fn has_fecn(&self) -> bool {
        self.unchecked_bth().variant() & FECN != 0
    }

    /// Whether it tells its receiver to slow down.
    #[inline]
    pub fn has_becn(&self) -> bool {
        self.unchecked_bth().variant() & BECN != 0
    }

    /// Marks it, as a congested switch does. The ICRC does not cover the mark.
    pub fn set_fecn(&mut self) {
        let at = Lrh::SIZE + if self.lrh().is_global() { Grh::SIZE } else { 0 };
        let was_intact = self.0.is_sealed() && checksum::vcrc_holds(self.0.bytes());
        let bth = self.unchecked_bth();
        self.0.set_header(at, bth.with_variant(bth.variant() | FECN));
        if was_intact {
            checksum::write_vcrc(self.0.bytes_mut());
        }
    }
}
