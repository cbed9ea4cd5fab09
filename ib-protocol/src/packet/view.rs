use std::fmt;

use super::{
    Aeth, AtomicAckEth, AtomicEth, AtomicMasks, Bth, CRC_LEN, DcEth, Deth, Grh, Immediate, Lrh,
    Malformed, Operation, Reth, Transport, VCRC_LEN, XrcEth,
};
use crate::Lid;
use crate::ethernet::Roce;
use crate::layout::Layout;

/// A checked packet. An extended header that its opcode does not call for reads as zeros.
#[derive(Clone, Copy, Default)]
#[allow(missing_docs)]
pub struct View<'a> {
    /// On RoCE it has only the priority, as its service level, and a multicast LID for a group.
    pub lrh: Lrh,
    pub roce: Option<Roce<'a>>,
    pub grh: Option<Grh>,
    pub bth: Bth,
    pub deth: Deth,
    pub xrc: XrcEth,
    pub dc: DcEth,
    pub reth: Reth,
    pub atomic: AtomicEth,
    pub masks: AtomicMasks,
    pub aeth: Aeth,
    pub atomic_ack: AtomicAckEth,
    pub immediate: Immediate,
    /// The data, without padding.
    pub payload: &'a [u8],
}

#[inline(always)]
fn take<H: Layout>(rest: &mut &[u8]) -> Result<H, Malformed> {
    H::take(rest).ok_or(Malformed::Truncated)
}

impl<'a> View<'a> {
    #[inline(always)]
    pub(super) fn fill(&mut self, packet: &'a [u8]) -> Result<(), Malformed> {
        let rest = &mut &packet[..packet.len() - CRC_LEN];
        let lrh: Lrh = take(rest)?;
        if usize::from(lrh.dwords()) * 4 + VCRC_LEN != packet.len() {
            return Err(Malformed::WrongLength);
        }
        match lrh.next_header() {
            Lrh::NEXT_IS_BTH => {}
            Lrh::NEXT_IS_GRH => self.grh = Some(Self::take_grh(rest)?),
            _ => return Err(Malformed::UnknownHeader),
        }
        self.fill_transport(lrh, rest)
    }

    pub(super) fn fill_roce(&mut self, roce: Roce<'a>, priority: u8) -> Result<(), Malformed> {
        let dlid = if roce.headers.destination.is_group() { Lid::FIRST_MULTICAST } else { Lid(0) };
        (self.roce, self.grh) = (Some(roce), Some(roce.headers.grh));
        self.fill_transport(Lrh::default().with_sl(priority).with_dlid(dlid), &mut roce.transport())
    }

    /// Its sender, for a diagnosis: a LID, or on RoCE a GID.
    pub fn sender(&self) -> String {
        match self.roce {
            Some(roce) => format!("GID {}", roce.headers.grh.sgid()),
            None => format!("LID {}", self.lrh.slid()),
        }
    }

    #[inline(always)]
    fn fill_transport(&mut self, lrh: Lrh, rest: &mut &'a [u8]) -> Result<(), Malformed> {
        let bth: Bth = take(rest)?;
        if lrh.version() != 0 || bth.version() != 0 {
            return Err(Malformed::UnknownHeader);
        }
        (self.lrh, self.bth) = (lrh, bth);
        let (transport, operation) = (bth.transport(), bth.operation());
        if transport == Transport::UD {
            self.deth = take(rest)?;
        } else if transport == Transport::XRC && !operation.is_response() {
            self.xrc = take(rest)?;
        } else if transport == Transport::DC && !operation.is_response() {
            self.dc = take(rest)?;
        }
        if operation.has_reth() {
            self.reth = take(rest)?;
        } else if operation.has_aeth() {
            self.aeth = take(rest)?;
            if operation == Operation::ATOMIC_ACKNOWLEDGE {
                self.atomic_ack = take(rest)?;
            }
        } else if operation.is_atomic() {
            self.atomic = take(rest)?;
            if operation == Operation::MASKED_COMPARE_SWAP {
                self.masks = take(rest)?;
            }
        }
        if operation.has_immediate() || operation.has_invalidate() {
            self.immediate = take(rest)?;
        }
        let len = rest.len().checked_sub(bth.pad().into()).ok_or(Malformed::Truncated)?;
        self.payload = &rest[..len];
        Ok(())
    }

    #[inline(always)]
    fn take_grh(rest: &mut &[u8]) -> Result<Grh, Malformed> {
        let grh: Grh = take(rest)?;
        if grh.version() != Grh::VERSION || grh.next_header() != Grh::NEXT_IS_BTH {
            Err(Malformed::UnknownHeader)
        } else if usize::from(grh.payload_len()) != rest.len() + super::ICRC_LEN {
            Err(Malformed::WrongLength)
        } else {
            Ok(grh)
        }
    }
}

impl fmt::Debug for View<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (lrh, bth) = (self.lrh, self.bth);
        write!(f, "{} {}", bth.transport(), bth.operation())?;
        match self.roce.map(|roce| roce.headers) {
            Some(it) => {
                write!(f, " {} {} to {}", it.format.version(), it.grh.sgid(), it.grh.dgid())?
            }
            None => write!(f, " LID {} to {}", lrh.slid(), lrh.dlid())?,
        }
        write!(f, " QP {} PSN {}", bth.dest_qp(), bth.psn())?;
        if bth.operation().has_reth() {
            write!(f, " {:?}", self.reth)?;
        }
        if bth.operation().has_aeth() {
            write!(f, " {} {}", self.aeth.kind(), self.aeth.value())?;
        }
        write!(f, ", {} bytes", self.payload.len())
    }
}
