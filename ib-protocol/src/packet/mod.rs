//! Packets as they cross a link: LRH to VCRC on InfiniBand, and MACs to FCS on Ethernet.

mod buffer;
mod checksum;
mod congestion;
mod frames;
mod headers;
mod opcode;
mod view;
mod writer;

use buffer::{Buffer, Form};
pub use headers::{
    AckKind, Aeth, AtomicAckEth, AtomicEth, AtomicMasks, Bth, DcEth, Deth, Grh, Immediate, Lrh,
    NakCode, Reth, XrcEth,
};
pub use opcode::{Operation, Transport};
pub use view::View;
pub use writer::Writer;

use crate::layout::Layout;

pub(crate) const ICRC_LEN: usize = 4;
const VCRC_LEN: usize = 2;
const CRC_LEN: usize = ICRC_LEN + VCRC_LEN;

/// Why bytes are not a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs)]
pub enum Malformed {
    #[error("the packet ends inside its headers")]
    Truncated,
    #[error("the packet is longer than the largest MTU allows")]
    TooLong,
    #[error("a header's length field disagrees with the packet's length")]
    WrongLength,
    #[error("the packet is not an InfiniBand transport packet of a known version")]
    UnknownHeader,
    #[error("the invariant CRC is wrong")]
    BadIcrc,
    #[error("the variant CRC is wrong")]
    BadVcrc,
    #[error("the frame check sequence is wrong")]
    BadFcs,
    #[error("the frame holds no RoCE packet")]
    NotRoce,
}

/// One packet or [frame](Self::frame), in a recycled buffer.
///
/// CRCs cost more than the rest of a packet's journey, so a packet has none until it is
/// [sealed](Self::seal). One that was never sealed cannot have been damaged, and counts as correct.
#[derive(Clone)]
pub struct Packet(Buffer);

impl Packet {
    /// The longest InfiniBand packet: a 4096-byte payload under the longest headers.
    pub const MAX_LEN: usize = 4096 + 128;
    const MIN_LEN: usize = Lrh::SIZE + Bth::SIZE + CRC_LEN;

    /// Starts a packet. The writer fills in versions, next-header fields, lengths and padding.
    #[inline(always)]
    pub fn begin(lrh: Lrh, grh: Option<Grh>, bth: Bth) -> Writer {
        Writer::new(lrh, grh, bth)
    }

    /// Takes bytes from LRH to VCRC as they are; their CRCs count.
    pub fn from_wire(bytes: &[u8]) -> Result<Self, Malformed> {
        if bytes.len() < Self::MIN_LEN {
            return Err(Malformed::Truncated);
        } else if bytes.len() > Self::MAX_LEN {
            return Err(Malformed::TooLong);
        }
        let mut buffer = Buffer::of(Form::InfiniBand, &[bytes]);
        buffer.set_sealed();
        Ok(Self(buffer))
    }

    /// Its length, with its CRCs.
    #[inline]
    pub fn wire_len(&self) -> usize {
        self.0.len()
    }

    /// The local route header, which is all that a switch needs. It means nothing in a frame.
    #[inline]
    pub fn lrh(&self) -> Lrh {
        self.0.header(0)
    }

    /// Its virtual lane, or a frame's priority.
    pub fn lane(&self) -> u8 {
        self.frame().map_or(self.lrh().vl(), |frame| frame.priority())
    }

    /// The P_Key, unchecked, for a switch that enforces partitions. Zero if the packet ends first.
    #[inline]
    pub fn pkey(&self) -> crate::PKey {
        self.unchecked_bth().pkey()
    }

    /// The BTH's opcode, unchecked.
    #[inline(always)]
    pub fn opcode(&self) -> u8 {
        let bth = self.unchecked_bth();
        bth.transport().0 << 5 | bth.operation().0
    }

    /// Whether it says that it is neither the first nor the last packet of its message.
    #[inline]
    pub fn is_middle(&self) -> bool {
        matches!(
            self.unchecked_bth().operation(),
            Operation::SEND_MIDDLE | Operation::WRITE_MIDDLE | Operation::READ_RESPONSE_MIDDLE
        )
    }

    #[inline(always)]
    fn unchecked_bth(&self) -> Bth {
        if self.is_frame() {
            return self.roce_bth();
        } else if self.lrh().next_header() != Lrh::NEXT_IS_GRH {
            return self.0.header(Lrh::SIZE);
        }
        self.0.bytes().get(Lrh::SIZE + Grh::SIZE..).and_then(Bth::read).unwrap_or_default()
    }

    /// Its bytes without the CRCs, which are the same whether or not it is sealed.
    pub fn contents(&self) -> &[u8] {
        let end = if self.is_frame() { self.frame_contents() } else { self.wire_len() - CRC_LEN };
        &self.0.bytes()[..end]
    }

    /// The middle packet that would follow this one, and want no ACK. `payload` is as long as its own.
    #[must_use]
    pub fn followed_by(&self, payload: &[u8]) -> Self {
        let (contents, bth) = (self.contents(), self.unchecked_bth());
        let (headers, crcs) = (&contents[..contents.len() - payload.len()], &[0; 8]);
        let crcs = &crcs[..self.wire_len() - contents.len()];
        let mut buffer = Buffer::of(self.0.form(), &[headers, payload, crcs]);
        let at = match self.frame().and_then(|frame| Some((frame, frame.roce().ok()?))) {
            Some((frame, roce)) => frame.payload + roce.headers.format.len(),
            None => Lrh::SIZE + if self.lrh().is_global() { Grh::SIZE } else { 0 },
        };
        buffer.set_header(at, bth.with_psn(bth.psn().plus(1)).with_ack_request(false));
        Self(buffer)
    }

    /// Moves the packet to another virtual lane, as a switch does.
    #[inline]
    pub fn set_vl(&mut self, vl: u8) {
        let lrh = self.lrh();
        if lrh.vl() != vl && !self.is_frame() {
            let was_intact = self.0.is_sealed() && checksum::vcrc_holds(self.0.bytes());
            self.0.bytes_mut()[..Lrh::SIZE].copy_from_slice(&lrh.with_vl(vl).0);
            if was_intact {
                checksum::write_vcrc(self.0.bytes_mut());
            }
        }
    }

    /// Checks the headers, and the CRCs if it has them.
    #[inline]
    pub fn parse(&self) -> Result<View<'_>, Malformed> {
        let mut view = View::default();
        self.parse_into(&mut view).map(|()| view)
    }

    /// [`Self::parse`] into a blank view. Returning one would cost more than filling it in.
    #[inline(always)]
    pub fn parse_into<'a>(&'a self, blank: &mut View<'a>) -> Result<(), Malformed> {
        if self.is_frame() {
            return self.parse_roce(blank);
        }
        self.check_crcs()?;
        blank.fill(self.0.bytes())
    }

    /// Checks the VCRC and then the ICRC, or a frame's FCS.
    #[inline]
    pub fn check_crcs(&self) -> Result<(), Malformed> {
        if self.0.is_sealed() { checksum::check(self.0.bytes(), self.is_frame()) } else { Ok(()) }
    }

    /// Whether the packet has its CRCs.
    #[inline]
    pub fn is_sealed(&self) -> bool {
        self.0.is_sealed()
    }

    /// Gives the packet its CRCs, unless it has them, and returns all its bytes.
    ///
    /// A change to these bytes is damage on the wire: the next check finds it.
    pub fn seal(&mut self) -> &mut [u8] {
        if !self.0.is_sealed() {
            if self.is_frame() {
                self.write_frame_crcs();
            } else {
                checksum::write_icrc(self.0.bytes_mut());
                checksum::write_vcrc(self.0.bytes_mut());
            }
            self.0.set_sealed();
        }
        self.0.bytes_mut()
    }
}

impl std::fmt::Debug for Packet {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match (self.parse(), self.frame()) {
            (Ok(view), _) => view.fmt(f),
            (Err(Malformed::NotRoce), Some(frame)) => frame.fmt(f),
            (Err(why), _) => write!(f, "{} bytes: {why}", self.wire_len()),
        }
    }
}
