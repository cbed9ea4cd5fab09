use super::{Bth, Buffer, CRC_LEN, Grh, ICRC_LEN, Lrh, Packet};
use crate::layout::Layout;

/// Builds a packet in place: extended headers in wire order, then the payload.
///
/// # Panics
///
/// If the packet grows past [`Packet::MAX_LEN`]. Callers hold the payload to the MTU.
pub struct Writer {
    buffer: Buffer,
    is_global: bool,
}

impl Writer {
    #[inline(always)]
    pub(super) fn new(lrh: Lrh, grh: Option<Grh>, bth: Bth) -> Self {
        let mut writer = Self { buffer: Buffer::new(), is_global: grh.is_some() };
        if let Some(grh) = grh {
            let grh = grh.with_version(Grh::VERSION).with_next_header(Grh::NEXT_IS_BTH);
            writer.put(&lrh.with_next_header(Lrh::NEXT_IS_GRH).0).put(&grh.0);
        } else {
            writer.put(&lrh.with_next_header(Lrh::NEXT_IS_BTH).0);
        }
        writer.put(&bth.with_pad(0).0);
        writer
    }

    /// Appends a header's or the payload's bytes.
    #[inline(always)]
    pub fn put(&mut self, bytes: &[u8]) -> &mut Self {
        self.space(bytes.len()).copy_from_slice(bytes);
        self
    }

    /// Appends `len` bytes, all of which the caller must fill.
    #[inline(always)]
    pub fn space(&mut self, len: usize) -> &mut [u8] {
        self.buffer.append(len).expect("a payload fits the largest MTU")
    }

    /// Pads the payload and completes the headers.
    #[inline(always)]
    #[allow(clippy::cast_possible_truncation, reason = "lengths are within `Packet::MAX_LEN`")]
    pub fn finish(mut self) -> Packet {
        let pad = self.buffer.len().wrapping_neg() % 4;
        let len = self.buffer.len() + pad + ICRC_LEN;
        self.space(pad + CRC_LEN)[..4].fill(0);

        let (buffer, mut at) = (&mut self.buffer, Lrh::SIZE);
        buffer.set_header(0, buffer.header::<Lrh>(0).with_dwords((len / 4) as u16));
        if self.is_global {
            let payload_len = (len - Lrh::SIZE - Grh::SIZE) as u16;
            buffer.set_header(at, buffer.header::<Grh>(at).with_payload_len(payload_len));
            at += Grh::SIZE;
        }
        if pad != 0 {
            buffer.set_header(at, buffer.header::<Bth>(at).with_pad(pad as u8));
        }
        Packet(self.buffer)
    }
}
