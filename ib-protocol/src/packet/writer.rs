use super::{Bth, Buffer, CRC_LEN, Form, Grh, ICRC_LEN, Lrh, Packet, frames};
use crate::ethernet::{
    Frame, Ipv4, ROCE_PORT, RoceFormat, RoceHeaders, UDP, Udp, ones_complement_sum,
};
use crate::layout::Layout;

/// Builds a packet in place: extended headers in wire order, then the payload.
///
/// # Panics
///
/// If the packet grows past [`Packet::MAX_LEN`]. Callers hold the payload to the MTU.
pub struct Writer {
    buffer: Buffer,
    headers: Headers,
}

/// What lies before the BTH.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Headers {
    Local,
    Global,
    Roce(RoceFormat),
}

impl Writer {
    #[inline(always)]
    pub(super) fn new(lrh: Lrh, grh: Option<Grh>, bth: Bth) -> Self {
        let headers = if grh.is_some() { Headers::Global } else { Headers::Local };
        let mut writer = Self { buffer: Buffer::new(Form::InfiniBand), headers };
        if let Some(grh) = grh {
            let grh = grh.with_version(Grh::VERSION).with_next_header(Grh::NEXT_IS_BTH);
            writer.put(&lrh.with_next_header(Lrh::NEXT_IS_GRH).0).put(&grh.0);
        } else {
            writer.put(&lrh.with_next_header(Lrh::NEXT_IS_BTH).0);
        }
        writer.put(&bth.with_pad(0).0);
        writer
    }

    pub(super) fn roce(headers: &RoceHeaders, bth: Bth) -> Self {
        let RoceHeaders { destination, source, tag, format, grh, udp_source } = *headers;
        let (tag, ether_type) = (tag.as_ref().map_or(&[][..], |tag| &tag.0), format.ether_type());
        let buffer =
            Buffer::of(Form::Roce, &[&destination.0, &source.0, tag, &ether_type.to_be_bytes()]);
        let (mut writer, grh) =
            (Self { buffer, headers: Headers::Roce(format) }, grh.with_version(Grh::VERSION));
        let address = |gid: crate::Gid| gid.ipv4().map_or(0, u32::from);
        let ipv4 = Ipv4::default()
            .with_version(4)
            .with_dwords(5)
            .with_dont_fragment(true)
            .with_protocol(UDP);
        let ipv4 = ipv4.with_traffic_class(grh.traffic_class()).with_hop_limit(grh.hop_limit());
        let udp = Udp::default().with_source(udp_source).with_destination(ROCE_PORT);
        match format {
            RoceFormat::Grh => writer.put(&grh.with_next_header(Grh::NEXT_IS_BTH).0),
            RoceFormat::Ipv6 => writer.put(&grh.with_next_header(UDP).0).put(&udp.0),
            RoceFormat::Ipv4 => writer
                .put(&ipv4.with_source(address(grh.sgid())).with_destination(address(grh.dgid())).0)
                .put(&udp.0),
        };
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
        if let Headers::Roce(format) = self.headers {
            return self.finish_roce(format);
        }
        let pad = self.buffer.len().wrapping_neg() % 4;
        let len = self.buffer.len() + pad + ICRC_LEN;
        self.space(pad + CRC_LEN)[..4].fill(0);

        let (buffer, mut at) = (&mut self.buffer, Lrh::SIZE);
        buffer.set_header(0, buffer.header::<Lrh>(0).with_dwords((len / 4) as u16));
        if self.headers == Headers::Global {
            let payload_len = (len - Lrh::SIZE - Grh::SIZE) as u16;
            buffer.set_header(at, buffer.header::<Grh>(at).with_payload_len(payload_len));
            at += Grh::SIZE;
        }
        if pad != 0 {
            buffer.set_header(at, buffer.header::<Bth>(at).with_pad(pad as u8));
        }
        Packet(self.buffer)
    }

    #[inline(never)]
    #[allow(clippy::cast_possible_truncation, reason = "lengths are within `Frame::MAX_LEN`")]
    fn finish_roce(mut self, format: RoceFormat) -> Packet {
        let start = Frame::new(self.buffer.bytes()).payload;
        let (udp, bth) = (start + format.network_len(), start + format.len());
        let pad = (self.buffer.len() - bth).wrapping_neg() % 4;
        self.space(pad + ICRC_LEN).fill(0);
        let (buffer, end) =
            (&mut self.buffer, |buffer: &Buffer, at: usize| (buffer.len() - at) as u16);
        if format == RoceFormat::Ipv4 {
            let ip = buffer.header::<Ipv4>(start).with_length(end(buffer, start));
            buffer.set_header(start, ip.with_checksum(!ones_complement_sum(&[&ip.0])));
        } else {
            buffer
                .set_header(start, buffer.header::<Grh>(start).with_payload_len(end(buffer, udp)));
        }
        if format != RoceFormat::Grh {
            buffer.set_header(udp, buffer.header::<Udp>(udp).with_length(end(buffer, udp)));
        }
        buffer.set_header(bth, buffer.header::<Bth>(bth).with_pad(pad as u8));
        frames::finish(self.buffer)
    }
}
