//! MADs in and out of UD packets.

use super::Mad;
use crate::packet::{Bth, Deth, Grh, Lrh, Operation, Transport, View};
use crate::{Lid, PKey, Packet, Qpn};

/// The Q_Key of every QP1.
pub const GSI_QKEY: u32 = 0x8001_0000;

/// Where a MAD comes from and goes to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Address {
    pub slid: Lid,
    pub dlid: Lid,
    pub sl: u8,
    pub source_qp: Qpn,
    pub dest_qp: Qpn,
    pub pkey: PKey,
    pub qkey: u32,
    pub grh: Option<Grh>,
}

impl Address {
    /// Between the QP0s at the ends of a directed route.
    pub const DIRECTED: Self = Self::smp(Lid::PERMISSIVE, Lid::PERMISSIVE);

    /// From QP0 to QP0.
    pub const fn smp(slid: Lid, dlid: Lid) -> Self {
        let (source_qp, dest_qp) = (Qpn::SMI, Qpn::SMI);
        Self { slid, dlid, sl: 0, source_qp, dest_qp, pkey: PKey::DEFAULT, qkey: 0, grh: None }
    }

    /// From QP1 to QP1, in the default partition.
    pub const fn gmp(slid: Lid, dlid: Lid) -> Self {
        Self { source_qp: Qpn::GSI, dest_qp: Qpn::GSI, qkey: GSI_QKEY, ..Self::smp(slid, dlid) }
    }

    /// The address on a UD packet.
    pub fn of(packet: &View<'_>) -> Self {
        Self {
            slid: packet.lrh.slid(),
            dlid: packet.lrh.dlid(),
            sl: packet.lrh.sl(),
            source_qp: packet.deth.source_qp(),
            dest_qp: packet.bth.dest_qp(),
            pkey: packet.bth.pkey(),
            qkey: packet.deth.qkey(),
            grh: packet.grh,
        }
    }

    /// The way back to the sender.
    #[must_use]
    pub fn reversed(self) -> Self {
        Self {
            slid: self.dlid,
            dlid: self.slid,
            source_qp: self.dest_qp,
            dest_qp: self.source_qp,
            grh: self.grh.map(|grh| grh.with_sgid(grh.dgid()).with_dgid(grh.sgid())),
            ..self
        }
    }
}

impl Mad {
    /// Wraps the MAD in a UD packet: on VL15 if it is for QP0, and otherwise on VL0.
    pub fn to_packet(&self, address: &Address) -> Packet {
        let lrh = Lrh::default()
            .with_vl(if address.dest_qp == Qpn::SMI { Lrh::MANAGEMENT_VL } else { 0 })
            .with_sl(address.sl)
            .with_dlid(address.dlid)
            .with_slid(address.slid);
        let bth = Bth::default()
            .with_transport(Transport::UD)
            .with_operation(Operation::SEND_ONLY)
            .with_pkey(address.pkey)
            .with_dest_qp(address.dest_qp);
        let deth = Deth::default().with_qkey(address.qkey).with_source_qp(address.source_qp);
        let mut writer = Packet::begin(lrh, address.grh, bth);
        writer.put(&deth.0).put(&self.0);
        writer.finish()
    }

    /// The MAD that a packet carries, if it is a UD send of a MAD's length.
    pub fn from_packet(packet: &View<'_>) -> Option<Self> {
        let is_datagram = packet.bth.transport() == Transport::UD
            && packet.bth.operation() == Operation::SEND_ONLY;
        packet.payload.try_into().ok().filter(|_| is_datagram).map(Self)
    }
}
