//! The marks of congestion control, and the packet that carries one back (IBA annexes A10 and A17).

use super::{Bth, Grh, Lrh, Operation, Packet, Transport, checksum};
use crate::ethernet::{Ip, RoceHeaders, RoceVersion};
use crate::layout::Layout;
use crate::{PKey, Qpn};

/// The opcode of a CNP on RoCE.
const ROCE_CNP: u8 = 0x81;
const CNP_DSCP: u8 = 48;
const FECN: u8 = 0x80;
const BECN: u8 = 0x40;
/// What a CNP has behind its BTH.
const CNP_RESERVED: [u8; 16] = [0; 16];

fn cnp_header(opcode: u8, pkey: PKey, dest_qp: Qpn) -> Bth {
    let bth = Bth::default()
        .with_transport(Transport(opcode >> 5))
        .with_operation(Operation(opcode & 0x1f));
    bth.with_variant(BECN).with_pkey(pkey).with_dest_qp(dest_qp)
}

impl Packet {
    /// The opcode of a congestion notification packet.
    pub const CNP_OPCODE: u8 = 0x80;
    /// The length of one, from LRH to VCRC.
    pub const CNP_LEN: usize = Self::MIN_LEN + CNP_RESERVED.len();

    /// The notification that answers a packet with FECN.
    pub fn cnp(lrh: Lrh, pkey: PKey, dest_qp: Qpn) -> Self {
        let mut writer = Self::begin(lrh, None, cnp_header(Self::CNP_OPCODE, pkey, dest_qp));
        writer.put(&CNP_RESERVED);
        writer.finish()
    }

    /// The notification that answers a marked RoCE packet with these headers.
    pub fn roce_cnp(marked: RoceHeaders, dest_qp: Qpn) -> Self {
        let (back, class) = (marked.reversed(), CNP_DSCP << 2 | Ip::ECN_CAPABLE);
        let (grh, tag) =
            (back.grh.with_traffic_class(class), back.tag.map(|tag| tag.with_priority(class >> 5)));
        let bth = cnp_header(ROCE_CNP, PKey::DEFAULT, dest_qp);
        let mut writer = Self::begin_roce(&RoceHeaders { grh, tag, ..back }, bth);
        writer.put(&CNP_RESERVED);
        writer.finish()
    }

    /// Whether it is a congestion notification.
    #[inline]
    pub fn is_cnp(&self) -> bool {
        self.opcode() == if self.is_frame() { ROCE_CNP } else { Self::CNP_OPCODE }
    }

    /// Whether a congested switch has marked it.
    #[inline]
    pub fn has_fecn(&self) -> bool {
        let Some(frame) = self.frame() else { return self.unchecked_bth().variant() & FECN != 0 };
        frame.roce().is_ok_and(|roce| {
            roce.headers.format.version() == RoceVersion::V2
                && roce.headers.grh.traffic_class() & Ip::ECN_MARKED == Ip::ECN_MARKED
        })
    }

    /// Whether it tells its receiver to slow down.
    #[inline]
    pub fn has_becn(&self) -> bool {
        self.unchecked_bth().variant() & BECN != 0
    }

    /// Marks it, as a congested switch does. The ICRC does not cover the mark. Returns false for a
    /// frame that takes none.
    pub fn set_fecn(&mut self) -> bool {
        if self.is_frame() {
            return self.mark_frame();
        }
        let at = Lrh::SIZE + if self.lrh().is_global() { Grh::SIZE } else { 0 };
        let was_intact = self.0.is_sealed() && checksum::vcrc_holds(self.0.bytes());
        let bth = self.unchecked_bth();
        self.0.set_header(at, bth.with_variant(bth.variant() | FECN));
        if was_intact {
            checksum::write_vcrc(self.0.bytes_mut());
        }
        true
    }
}
