//! IPoIB offloads: checksums in both directions, and TCP segmentation.
//!
//! A frame is a datagram's payload: the IPoIB header (RFC 4391), then an IP packet. A frame that
//! is anything else goes through untouched.

use std::ops::Range;

use ib_protocol::layout::Layout;

ib_protocol::layout! {
    struct Ipoib[4] {
        ethertype: u16 = bytes(0, 2),
    }

    /// RFC 791.
    struct Ipv4[20] {
        version: u8 = bits(0, 4),
        header_dwords: u8 = bits(4, 4),
        length: u16 = bytes(2, 2),
        id: u16 = bytes(4, 2),
        /// The more-fragments flag and the offset.
        fragment: u16 = bits(50, 14),
        protocol: u8 = bytes(9, 1),
        checksum: u16 = bytes(10, 2),
        addresses: [u8; 8] = bytes(12, 8),
    }

    /// RFC 8200.
    struct Ipv6[40] {
        payload_length: u16 = bytes(4, 2),
        protocol: u8 = bytes(6, 1),
        addresses: [u8; 32] = bytes(8, 32),
    }

    /// RFC 9293.
    struct Tcp[20] {
        sequence: u32 = bytes(4, 4),
        window_reduced: bool = byte(13, 7, 7),
        push: bool = byte(13, 3, 3),
        finish: bool = byte(13, 0, 0),
        checksum: u16 = bytes(16, 2),
    }

    /// RFC 768.
    struct Udp[8] {
        checksum: u16 = bytes(6, 2),
    }
}

const IPV4: u16 = 0x0800;
const IPV6: u16 = 0x86dd;
const TCP: u8 = 6;
const UDP: u8 = 17;
const IP_START: usize = Ipoib::SIZE;

/// The ones' complement sum (RFC 1071), on top of `start`.
fn sum(bytes: &[u8], start: u64) -> u16 {
    let (dwords, rest) = bytes.as_chunks();
    let mut last = [0; 4];
    last[..rest.len()].copy_from_slice(rest);
    let mut total = start
        + dwords
            .iter()
            .chain([&last])
            .map(|&dword| u64::from(u32::from_be_bytes(dword)))
            .sum::<u64>();
    loop {
        match u16::try_from(total) {
            Ok(folded) => return folded,
            Err(_) => total = (total & 0xffff) + (total >> 16),
        }
    }
}

fn edit<L: Layout>(frame: &mut [u8], at: usize, change: impl FnOnce(L) -> L) {
    if let Some(header) = frame.get(at..).and_then(L::read) {
        frame[at..at + L::SIZE].copy_from_slice(change(header).as_bytes());
    }
}

/// Where the parts of a frame lie.
struct Parts {
    is_ipv4: bool,
    /// The TCP or UDP header and data; the IP header ends where it starts.
    transport: Range<usize>,
    /// None for a fragment, and for other protocols.
    protocol: Option<u8>,
    pseudo_header: u64,
}

fn parts(frame: &[u8]) -> Option<Parts> {
    let ip = frame.get(IP_START..)?;
    let (is_ipv4, header, length, protocol, addresses) = match Ipoib::read(frame)?.ethertype() {
        IPV4 => {
            let ip = Ipv4::read(ip).filter(|ip| ip.version() == 4 && ip.header_dwords() >= 5)?;
            let protocol = (ip.fragment() == 0).then(|| ip.protocol());
            (
                true,
                usize::from(ip.header_dwords()) * 4,
                ip.length().into(),
                protocol,
                sum(&ip.addresses(), 0),
            )
        }
        IPV6 => {
            let ip = Ipv6::read(ip)?;
            let length = Ipv6::SIZE + usize::from(ip.payload_length());
            (false, Ipv6::SIZE, length, Some(ip.protocol()), sum(&ip.addresses(), 0))
        }
        _ => return None,
    };
    let transport = IP_START + header..IP_START + length;
    let carried = frame.get(transport.clone())?.len();
    let protocol = protocol.filter(|&protocol| {
        (protocol == TCP && carried >= Tcp::SIZE) || (protocol == UDP && carried >= Udp::SIZE)
    });
    let pseudo_header = u64::from(addresses) + u64::from(protocol.unwrap_or(0)) + carried as u64;
    Some(Parts { is_ipv4, transport, protocol, pseudo_header })
}

impl Parts {
    fn ip_sum(&self, frame: &[u8]) -> u16 {
        sum(&frame[IP_START..self.transport.start], 0)
    }

    fn transport_sum(&self, frame: &[u8]) -> u16 {
        sum(&frame[self.transport.clone()], self.pseudo_header)
    }
}

pub(crate) fn insert_checksums(frame: &mut [u8], ip: bool, transport: bool) {
    let Some(parts) = (ip || transport).then(|| parts(frame)).flatten() else { return };
    if ip && parts.is_ipv4 {
        edit(frame, IP_START, |ip: Ipv4| ip.with_checksum(0));
        let checksum = !parts.ip_sum(frame);
        edit(frame, IP_START, |ip: Ipv4| ip.with_checksum(checksum));
    }
    let store = |frame: &mut [u8], checksum: u16| match parts.protocol {
        Some(TCP) => edit(frame, parts.transport.start, |tcp: Tcp| tcp.with_checksum(checksum)),
        _ => edit(frame, parts.transport.start, |udp: Udp| udp.with_checksum(checksum)),
    };
    if transport && parts.protocol.is_some() {
        store(frame, 0);
        let checksum = !parts.transport_sum(frame);
        // To UDP, zero means that there is no checksum.
        store(frame, if checksum == 0 && parts.protocol == Some(UDP) { 0xffff } else { checksum });
    }
}

/// Turns a copy of a large send's headers, and the data `offset` bytes in, into segment `index`.
#[expect(clippy::cast_possible_truncation, reason = "a frame fits an MTU, and IDs wrap")]
pub(crate) fn finish_segment(frame: &mut [u8], index: u32, offset: u32, last: bool) {
    let length = frame.len().saturating_sub(IP_START);
    match Ipoib::read(frame).map(|header| header.ethertype()) {
        Some(IPV4) => edit(frame, IP_START, |ip: Ipv4| {
            ip.with_length(length as u16).with_id(ip.id().wrapping_add(index as u16))
        }),
        Some(IPV6) => edit(frame, IP_START, |ip: Ipv6| {
            ip.with_payload_length(length.saturating_sub(Ipv6::SIZE) as u16)
        }),
        _ => return,
    }
    if let Some(Parts { transport, protocol: Some(TCP), .. }) = parts(frame) {
        edit(frame, transport.start, |tcp: Tcp| {
            tcp.with_sequence(tcp.sequence().wrapping_add(offset))
                .with_window_reduced(tcp.window_reduced() && index == 0)
                .with_push(tcp.push() && last)
                .with_finish(tcp.finish() && last)
        });
    }
    insert_checksums(frame, true, true);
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

pub(crate) fn verify_checksums(frame: &[u8]) -> Option<Checksums> {
    let parts = parts(frame)?;
    Some(Checksums {
        is_ipv4: parts.is_ipv4,
        ip_ok: !parts.is_ipv4 || parts.ip_sum(frame) == 0xffff,
        is_tcp: parts.protocol == Some(TCP),
        transport_sum: parts.protocol.map(|_| parts.transport_sum(frame)),
    })
}
