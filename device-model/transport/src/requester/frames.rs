//! The frames of a raw packet QP's request.

use ib_protocol::ethernet::{Frame, Tag};
use ib_protocol::layout::Layout;
use ib_protocol::{Packet, bail};

use super::InFlight;
use super::packets::gather;
use crate::common::Common;
use crate::offload::{Carried, finish_segment, insert_checksums};
use crate::{Adapter, FrameOptions, Opcode, SendRequest, Traffic, WorkError};

/// How many frames a request makes: one, unless it is a large send.
pub(super) fn count(opcode: Opcode, length: u32, options: &FrameOptions) -> Result<u32, WorkError> {
    let (mut longest, mut frames) = (length as usize, 1);
    if opcode == Opcode::LargeSend {
        if options.segment_bytes == 0 || options.headers.len() < Frame::HEADER_LEN {
            bail!(MALFORMED_WQE, "a large send has a segment size of zero, or no Ethernet header");
        }
        longest = options.headers.len() + longest.min(options.segment_bytes.into());
        frames = length.div_ceil(options.segment_bytes.into()).max(1);
    }
    let (least, most) = (Frame::HEADER_LEN, Frame::MAX_LEN - options.tag.map_or(0, |_| Tag::SIZE));
    if !(least..=most).contains(&longest) {
        bail!(BAD_LENGTH, "a frame has from {least} to {most} bytes, and this has {longest}");
    }
    Ok(frames)
}

/// Frame `number` of a request.
#[inline(never)]
pub(super) fn frame<A: Adapter>(
    request: &SendRequest,
    qp: &Common<A>,
    card: &mut A,
    (work, number): (&InFlight, u32),
    options: &FrameOptions,
) -> Result<Packet, WorkError> {
    // The guest may have rewritten the WQE since its frames were counted.
    count(work.opcode, work.length, options)?;
    let is_large = work.opcode == Opcode::LargeSend;
    let (headers, offset, length) = if is_large {
        let offset = number.saturating_mul(options.segment_bytes.into());
        let headers = request.data.bytes.get(options.headers.clone()).unwrap_or_default();
        (headers, offset, work.length.saturating_sub(offset).min(options.segment_bytes.into()))
    } else {
        (&[][..], 0, work.length)
    };
    let room = options.tag.map_or(0, |_| Tag::SIZE);
    Packet::build_frame(room + headers.len() + length as usize, |frame| {
        let (head, data) = frame[room..].split_at_mut(headers.len());
        head.copy_from_slice(headers);
        gather(request, qp, card, offset, data)?;
        if let Some(tag) = options.tag.filter(|_| frame.len() >= room + Frame::TAG_AT) {
            frame.copy_within(room..room + Frame::TAG_AT, 0);
            frame[Frame::TAG_AT..][..room].copy_from_slice(&tag.0);
        }
        let carried = Carried::by_ethernet(frame);
        if is_large {
            finish_segment(frame, carried, (number, offset), number + 1 == work.packets);
        } else {
            insert_checksums(frame, carried, options.ip_checksum, options.transport_checksum);
        }
        Ok(())
    })
}

/// A MAD whose headers the driver has built, from Ethernet's on.
pub(super) fn prebuilt(card: &mut impl Adapter, bytes: &[u8]) -> Result<Packet, WorkError> {
    match Packet::from_roce(bytes) {
        Ok(packet) => {
            card.watch_mad(Traffic::Sent, &packet);
            Ok(packet)
        }
        Err(why) => bail!(MALFORMED_WQE, "{} bytes do not make a RoCE packet: {why}", bytes.len()),
    }
}
