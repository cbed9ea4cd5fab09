//! IPoIB offloads: checksums in both directions, and TCP segmentation.
//!
//! A frame is a datagram's payload: the IPoIB header (RFC 4391), then an IP packet. A frame that
//! is anything else goes through untouched.

use std::ops::Range;

use etherparse::checksum::Sum16BitWords;
use etherparse::{EtherType, IpNumber, Ipv4Header, Ipv6Header, TcpHeader, UdpHeader};

const IP_START: usize = 4;
/// Where each header has its checksum.
const IPV4_CHECKSUM: usize = 10;
const TCP_CHECKSUM: usize = 16;
const UDP_CHECKSUM: usize = 6;

fn ether_type(frame: &[u8]) -> Option<EtherType> {
    frame.first_chunk::<IP_START>().map(|&[high, low, ..]| u16::from_be_bytes([high, low]).into())
}

/// Where the parts of a frame lie.
struct Parts {
    is_ipv4: bool,
    /// The TCP or UDP header and data; the IP header ends where it starts.
    transport: Range<usize>,
    /// It is `None` for a fragment, and for other protocols.
    protocol: Option<IpNumber>,
    pseudo_header: Sum16BitWords,
}

fn parts(frame: &[u8]) -> Option<Parts> {
    let (kind, sum) = (ether_type(frame)?, Sum16BitWords::new());
    let (header, carried, protocol, sum) = match kind {
        EtherType::IPV4 => {
            let (ip, _) = Ipv4Header::from_slice(&frame[IP_START..]).ok()?;
            let protocol = (!ip.is_fragmenting_payload()).then_some(ip.protocol);
            (
                ip.header_len(),
                ip.payload_len().ok()?,
                protocol,
                sum.add_slice(&ip.source).add_slice(&ip.destination),
            )
        }
        EtherType::IPV6 => {
            let (ip, _) = Ipv6Header::from_slice(&frame[IP_START..]).ok()?;
            (
                Ipv6Header::LEN,
                ip.payload_length,
                Some(ip.next_header),
                sum.add_slice(&ip.source).add_slice(&ip.destination),
            )
        }
        _ => return None,
    };
    let transport = IP_START + header..IP_START + header + usize::from(carried);
    frame.get(transport.clone())?;
    let protocol = protocol.filter(|&protocol| match protocol {
        IpNumber::TCP => transport.len() >= TcpHeader::MIN_LEN,
        _ => protocol == IpNumber::UDP && transport.len() >= UdpHeader::LEN,
    });
    let pseudo_header =
        sum.add_2bytes([0, protocol.map_or(0, u8::from)]).add_2bytes(carried.to_be_bytes());
    Some(Parts { is_ipv4: kind == EtherType::IPV4, transport, protocol, pseudo_header })
}

/// Each checksum is zero over a header that is right.
impl Parts {
    fn ip_checksum(&self, frame: &[u8]) -> u16 {
        Sum16BitWords::new()
            .add_slice(&frame[IP_START..self.transport.start])
            .ones_complement()
            .to_be()
    }

    fn transport_checksum(&self, frame: &[u8]) -> u16 {
        self.pseudo_header
            .clone()
            .add_slice(&frame[self.transport.clone()])
            .ones_complement()
            .to_be()
    }
}

fn store(frame: &mut [u8], at: usize, checksum: impl FnOnce(&[u8]) -> u16) {
    frame[at..at + 2].fill(0);
    let checksum = checksum(frame);
    frame[at..at + 2].copy_from_slice(&checksum.to_be_bytes());
}

pub(crate) fn insert_checksums(frame: &mut [u8], ip: bool, transport: bool) {
    let Some(parts) = (ip || transport).then(|| parts(frame)).flatten() else { return };
    if ip && parts.is_ipv4 {
        store(frame, IP_START + IPV4_CHECKSUM, |frame| parts.ip_checksum(frame));
    }
    let (start, checksum) = (parts.transport.start, |frame: &[u8]| parts.transport_checksum(frame));
    match parts.protocol.filter(|_| transport) {
        Some(IpNumber::TCP) => store(frame, start + TCP_CHECKSUM, checksum),
        // To UDP, zero means that there is no checksum.
        Some(_) => store(frame, start + UDP_CHECKSUM, |it| {
            Some(checksum(it)).filter(|&sum| sum != 0).unwrap_or(0xffff)
        }),
        None => {}
    }
}

/// Turns a copy of a large send's headers, and the data `offset` bytes in, into segment `index`.
#[expect(clippy::cast_possible_truncation, reason = "a frame fits an MTU, and IDs wrap")]
pub(crate) fn finish_segment(frame: &mut [u8], index: u32, offset: u32, last: bool) {
    let Some(kind) = ether_type(frame) else { return };
    let ip = &mut frame[IP_START..];
    if let (EtherType::IPV4, Ok((mut header, _))) = (kind, Ipv4Header::from_slice(ip)) {
        header.total_len = ip.len() as u16;
        header.identification = header.identification.wrapping_add(index as u16);
        ip[..header.header_len()].copy_from_slice(&header.to_bytes());
    } else if let (EtherType::IPV6, Ok((mut header, rest))) = (kind, Ipv6Header::from_slice(ip)) {
        header.payload_length = rest.len() as u16;
        ip[..Ipv6Header::LEN].copy_from_slice(&header.to_bytes());
    }
    if let Some(Parts { transport, protocol: Some(IpNumber::TCP), .. }) = parts(frame)
        && let Ok((mut tcp, _)) = TcpHeader::from_slice(&frame[transport.clone()])
    {
        tcp.sequence_number = tcp.sequence_number.wrapping_add(offset);
        (tcp.cwr, tcp.psh, tcp.fin) = (tcp.cwr && index == 0, tcp.psh && last, tcp.fin && last);
        frame[transport][..tcp.header_len()].copy_from_slice(&tcp.to_bytes());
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
        ip_ok: !parts.is_ipv4 || parts.ip_checksum(frame) == 0,
        is_tcp: parts.protocol == Some(IpNumber::TCP),
        transport_sum: parts.protocol.map(|_| !parts.transport_checksum(frame)),
    })
}
