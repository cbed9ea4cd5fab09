use super::{Bth, Buffer, CRC_LEN, Grh, ICRC_LEN, Lrh, Packet};
use crate::layout::Layout;

/// Builds a packet in place: extended headers in wire order, then the payload.
///
/// # Panics
///
/// If the packet grows past [`Packet::MAX_LEN`]. Callers hold the payload to the MTU.
pub struct Writer {
    buffer: Buffer,
    lrh: Lrh,
    grh: Option<Grh>,
    bth: Bth,
}

impl Writer {
    #[inline]
    pub(super) fn new(lrh: Lrh, grh: Option<Grh>, bth: Bth) -> Self {
        let mut writer = Self { buffer: Buffer::new(), lrh, grh, bth };
        writer.space(Lrh::SIZE + if grh.is_some() { Grh::SIZE } else { 0 } + Bth::SIZE);
        writer
    }

    /// Appends a header's or the payload's bytes.
    #[inline]
    pub fn put(&mut self, bytes: &[u8]) -> &mut Self {
        self.space(bytes.len()).copy_from_slice(bytes);
        self
    }

    /// Appends `len` bytes, all of which the caller must fill.
    #[inline]
    pub fn space(&mut self, len: usize) -> &mut [u8] {
        self.buffer.append(len).expect("a payload fits the largest MTU")
    }

    /// Pads the payload and completes the headers.
    #[inline]
    #[allow(clippy::cast_possible_truncation, reason = "lengths are within `Packet::MAX_LEN`")]
    pub fn finish(mut self) -> Packet {
        let pad = self.buffer.bytes().len().wrapping_neg() % 4;
        let len = self.buffer.bytes().len() + pad + ICRC_LEN;
        let tail = self.space(pad + CRC_LEN);
        tail[..4].fill(0);

        let next_header = if self.grh.is_some() { Lrh::NEXT_IS_GRH } else { Lrh::NEXT_IS_BTH };
        let lrh = self.lrh.with_next_header(next_header).with_dwords((len / 4) as u16);
        let (head, mut rest) = self.buffer.bytes_mut().split_at_mut(Lrh::SIZE);
        head.copy_from_slice(&lrh.0);
        if let Some(grh) = self.grh {
            let grh = grh
                .with_version(Grh::VERSION)
                .with_next_header(Grh::NEXT_IS_BTH)
                .with_payload_len((len - Lrh::SIZE - Grh::SIZE) as u16);
            rest[..Grh::SIZE].copy_from_slice(&grh.0);
            rest = &mut rest[Grh::SIZE..];
        }
        rest[..Bth::SIZE].copy_from_slice(&self.bth.with_pad(pad as u8).0);
        Packet(self.buffer)
    }
}
