//! Offloads for IPoIB and Ethernet: checksums in both directions, and segmentation.
//!
//! A frame that holds no IP packet goes through untouched.

use ib_protocol::ethernet::{Frame, Ip, Ipv4, TCP, Udp, ether_type};
use ib_protocol::layout::Layout;
use ib_protocol::packet::Grh;

ib_protocol::layout! {
    /// The part of a TCP header that differs between segments (RFC 9293).
    struct Tcp[20] {
        sequence: u32 = bytes(4, 4),
        window_reduced: bool = byte(13, 7, 7),
        push: bool = byte(13, 3, 3),
        finish: bool = byte(13, 0, 0),
        checksum: u16 = bytes(16, 2),
    }
}

/// What a frame carries, and where that starts.
#[derive(Clone, Copy)]
pub(crate) struct Carried(u16, usize);

impl Carried {
    /// A datagram's payload starts with the IPoIB header (RFC 4391).
    pub fn by_ipoib(frame: &[u8]) -> Self {
        Self(frame.first_chunk().copied().map_or(0, u16::from_be_bytes), 4)
    }

    pub fn by_ethernet(frame: &[u8]) -> Self {
        let Frame { ether_type, payload, .. } = Frame::new(frame);
        Self(ether_type, payload)
    }

    fn ip(self, frame: &[u8]) -> Option<Ip> {
        Ip::parse(frame, self.0, self.1)
    }
}

/// Rewrites the header at an offset, if all of it is there.
fn change<H: Layout>(frame: &mut [u8], at: usize, change: impl FnOnce(H) -> H) {
    if let Some(header) = frame.get(at..).and_then(H::read) {
        frame[at..][..H::SIZE].copy_from_slice(change(header).as_bytes());
    }
}

pub(crate) fn insert_checksums(frame: &mut [u8], carried: Carried, header: bool, transport: bool) {
    let Some(ip) = (header || transport).then(|| carried.ip(frame)).flatten() else { return };
    if header {
        ip.write_header_checksum(frame);
    }
    let store = |frame: &mut [u8], sum: u16| match ip.protocol {
        TCP => change(frame, ip.payload.start, |tcp: Tcp| tcp.with_checksum(sum)),
        _ => change(frame, ip.payload.start, |udp: Udp| udp.with_checksum(sum)),
    };
    if transport && ip.ports(frame).is_some() {
        store(frame, 0);
        let sum = !ip.transport_sum(frame);
        // To UDP, zero means that there is no checksum.
        store(frame, if sum == 0 && ip.protocol != TCP { 0xffff } else { sum });
    }
}

/// Turns a copy of a large send's headers, and the data `offset` bytes in, into segment `index`.
#[expect(clippy::cast_possible_truncation, reason = "a frame fits an MTU, and IDs wrap")]
pub(crate) fn finish_segment(
    frame: &mut [u8],
    carried: Carried,
    (index, offset): (u32, u32),
    last: bool,
) {
    let (Carried(kind, start), length) = (carried, frame.len().saturating_sub(carried.1) as u16);
    if kind == ether_type::IPV4 {
        let id = |ip: Ipv4| ip.identification().wrapping_add(index as u16);
        change(frame, start, |ip: Ipv4| ip.with_length(length).with_identification(id(ip)));
    } else if kind == ether_type::IPV6 {
        change(frame, start, |ip: Grh| ip.with_payload_len(length - Grh::SIZE as u16));
    }
    match carried.ip(frame).filter(|ip| ip.ports(frame).is_some()) {
        Some(Ip { protocol: TCP, payload, .. }) => change(frame, payload.start, |tcp: Tcp| {
            tcp.with_sequence(tcp.sequence().wrapping_add(offset))
                .with_window_reduced(tcp.window_reduced() && index == 0)
                .with_push(tcp.push() && last)
                .with_finish(tcp.finish() && last)
        }),
        Some(Ip { payload, .. }) => {
            change(frame, payload.start, |udp: Udp| udp.with_length(payload.len() as u16));
        }
        None => {}
    }
    insert_checksums(frame, carried, true, true);
}

/// What a received frame's checksums say. A bad frame is delivered all the same.
#[derive(Clone, Copy, Debug)]
pub struct Checksums {
    pub is_ipv4: bool,
    pub ip_ok: bool,
    pub is_tcp: bool,
    /// For TCP and UDP, the sum over the pseudo header and the data, which is all ones if right.
    pub transport_sum: Option<u16>,
}

pub(crate) fn verify_checksums(frame: &[u8], carried: Carried) -> Option<Checksums> {
    let ip = carried.ip(frame)?;
    let transport_sum = ip.ports(frame).map(|_| ip.transport_sum(frame));
    Some(Checksums {
        is_ipv4: ip.is_ipv4,
        ip_ok: ip.is_header_intact(frame),
        is_tcp: ip.protocol == TCP && transport_sum.is_some(),
        transport_sum,
    })
}
