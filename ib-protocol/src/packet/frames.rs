//! Packets that are Ethernet frames.

use super::buffer::{Buffer, Form};
use super::{Bth, ICRC_LEN, Malformed, Operation, Packet, View, Writer, checksum};
use crate::ethernet::{Frame, Ip, RoceHeaders, Tag};
use crate::layout::Layout;

/// Pads a frame, and adds the room for its FCS.
pub(super) fn finish(mut buffer: Buffer) -> Packet {
    let missing = Frame::MIN_LEN.saturating_sub(buffer.len()) + Frame::FCS_LEN;
    buffer.append(missing).expect("a frame leaves room for its FCS").fill(0);
    Packet(buffer)
}

impl Packet {
    /// Starts a RoCE packet. The writer fills in lengths, checksums and padding.
    pub fn begin_roce(headers: &RoceHeaders, bth: Bth) -> Writer {
        Writer::roce(headers, bth)
    }

    /// Makes a frame of `len` bytes, all of which `fill` must write. It is at most [`Frame::MAX_LEN`].
    pub fn build_frame<E>(
        len: usize,
        fill: impl FnOnce(&mut [u8]) -> Result<(), E>,
    ) -> Result<Self, E> {
        let mut buffer = Buffer::new(Form::Frame);
        fill(buffer.append(len.min(Frame::MAX_LEN)).unwrap_or_default())?;
        Ok(finish(buffer))
    }

    /// Takes a frame without its FCS.
    pub fn from_frame(bytes: &[u8]) -> Result<Self, Malformed> {
        match bytes.len() {
            ..Frame::HEADER_LEN => Err(Malformed::Truncated),
            Frame::HEADER_LEN..=Frame::MAX_LEN => Ok(finish(Buffer::of(Form::Frame, &[bytes]))),
            _ => Err(Malformed::TooLong),
        }
    }

    /// Takes a frame that ends in its RoCE packet, with room for the ICRC.
    pub fn from_roce(bytes: &[u8]) -> Result<Self, Malformed> {
        Frame::new(&bytes[..bytes.len().min(Frame::MAX_LEN)]).roce()?;
        Ok(finish(Buffer::of(Form::Roce, &[&bytes[..bytes.len().min(Frame::MAX_LEN)]])))
    }

    /// Whether it is an Ethernet frame.
    #[inline(always)]
    pub fn is_frame(&self) -> bool {
        self.0.form() != Form::InfiniBand
    }

    /// The frame that it is. A card's RoCE packet has its ICRC there only once it is sealed.
    #[inline]
    pub fn frame(&self) -> Option<Frame<'_>> {
        self.is_frame().then(|| Frame::new(&self.0.bytes()[..self.wire_len() - Frame::FCS_LEN]))
    }

    /// The same frame with this outer tag in place of its own, unless that makes it too long.
    pub fn retagged(&self, tag: Option<Tag>) -> Option<Self> {
        let frame = self.frame()?;
        let (macs, rest) = frame.bytes.split_at(Frame::TAG_AT);
        let parts = [
            macs,
            tag.as_ref().map_or(&[], |tag| &tag.0),
            &rest[frame.tag.map_or(0, |_| Tag::SIZE)..],
        ];
        let fits = parts.iter().map(|part| part.len()).sum::<usize>() <= Frame::MAX_LEN;
        // What has been sealed may since have been damaged, so its ICRC must stay as it is.
        let form = if self.is_sealed() { Form::Frame } else { self.0.form() };
        let mut packet = fits.then(|| finish(Buffer::of(form, &parts)))?;
        if self.is_sealed() {
            packet.seal();
        }
        Some(packet)
    }

    /// Marks an IP packet that takes ECN, and says whether it is one.
    pub(super) fn mark_frame(&mut self) -> bool {
        let was_intact = self.is_sealed() && self.check_crcs().is_ok();
        let Some(ip) = self.frame().and_then(|frame| frame.ip()) else { return false };
        if ip.traffic_class & Ip::ECN_MARKED == 0 {
            return false;
        }
        let bytes = self.0.bytes_mut();
        bytes[ip.start + 1] |= Ip::ECN_MARKED << if ip.is_ipv4 { 0 } else { 4 };
        ip.write_header_checksum(bytes);
        if was_intact {
            checksum::write_fcs(bytes);
        }
        true
    }

    /// Any other frame counts as a message of one packet.
    #[inline(never)]
    pub(super) fn roce_bth(&self) -> Bth {
        let bth = self.frame().and_then(|frame| Bth::read(frame.roce().ok()?.transport()));
        bth.unwrap_or(Bth::default().with_operation(Operation::SEND_ONLY))
    }

    /// Where a card's RoCE packet has its ICRC, and what that is to be.
    fn own_icrc(&self) -> Option<(usize, crate::ethernet::Roce<'_>)> {
        let frame = self.frame().filter(|_| self.0.form() == Form::Roce)?;
        frame.roce().ok().map(|roce| (frame.payload + roce.bytes.len() - ICRC_LEN, roce))
    }

    pub(super) fn frame_contents(&self) -> usize {
        self.own_icrc().map_or(self.wire_len() - Frame::FCS_LEN, |(at, _)| at)
    }

    pub(super) fn write_frame_crcs(&mut self) {
        if let Some((at, icrc)) = self.own_icrc().map(|(at, roce)| (at, roce.icrc())) {
            self.0.bytes_mut()[at..at + ICRC_LEN].copy_from_slice(&icrc);
        }
        checksum::write_fcs(self.0.bytes_mut());
    }

    #[inline(never)]
    pub(super) fn parse_roce<'a>(&'a self, blank: &mut View<'a>) -> Result<(), Malformed> {
        self.check_crcs()?;
        let frame = self.frame().ok_or(Malformed::NotRoce)?;
        let roce = frame.roce()?;
        let has_icrc = self.is_sealed() || self.0.form() != Form::Roce;
        if has_icrc && !roce.bytes.ends_with(&roce.icrc()) {
            return Err(Malformed::BadIcrc);
        }
        blank.fill_roce(roce, frame.priority())
    }
}
