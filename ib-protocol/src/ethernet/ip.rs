//! Reading IP headers, as far as offloads, steering and switches need them.

use std::net::Ipv4Addr;
use std::ops::Range;

use etherparse::checksum::Sum16BitWords;

use super::ether_type;
use crate::Gid;
use crate::layout::Layout;
use crate::packet::Grh;

/// TCP's protocol number.
pub const TCP: u8 = 6;
/// UDP's.
pub const UDP: u8 = 17;

const HOP_BY_HOP: u8 = 0;
const ROUTING: u8 = 43;
const FRAGMENT: u8 = 44;
const DESTINATION_OPTIONS: u8 = 60;

crate::layout! {
    /// An IPv4 header without its options (RFC 791). IPv6's is laid out as a [`Grh`].
    pub struct Ipv4[20] {
        version: u8 = bits(0, 4),
        dwords: u8 = bits(4, 4),
        traffic_class: u8 = bytes(1, 1),
        length: u16 = bytes(2, 2),
        identification: u16 = bytes(4, 2),
        dont_fragment: bool = bits(49, 1),
        /// "More fragments", and the offset.
        fragment: u16 = bits(50, 14),
        hop_limit: u8 = bytes(8, 1),
        protocol: u8 = bytes(9, 1),
        checksum: u16 = bytes(10, 2),
        source: u32 = bytes(12, 4),
        destination: u32 = bytes(16, 4),
    }

    /// A UDP header (RFC 768). TCP's starts with the same ports.
    pub struct Udp[8] {
        source: u16 = bytes(0, 2),
        destination: u16 = bytes(2, 2),
        length: u16 = bytes(4, 2),
        checksum: u16 = bytes(6, 2),
    }
}

/// The sum of RFC 1071, which is all ones over what holds a right checksum. Only the last part may
/// have an odd length.
pub fn ones_complement_sum(parts: &[&[u8]]) -> u16 {
    let sum = parts.iter().fold(Sum16BitWords::new(), |sum, part| sum.add_slice(part));
    !sum.ones_complement().to_be()
}

/// An IP packet within a frame. IPv4's addresses are mapped into IPv6's, as in GIDs.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct Ip {
    pub is_ipv4: bool,
    pub source: Gid,
    /// With a routing header, the last one.
    pub destination: Gid,
    /// The DSCP, and the two bits of ECN.
    pub traffic_class: u8,
    pub hop_limit: u8,
    /// That behind the extension headers.
    pub protocol: u8,
    pub is_fragment: bool,
    /// Where it starts in the frame.
    pub start: usize,
    /// Where what it carries lies there.
    pub payload: Range<usize>,
}

impl Ip {
    /// The ECN bits of a packet that may be marked.
    pub const ECN_CAPABLE: u8 = 0b10;
    /// Those of one that has been.
    pub const ECN_MARKED: u8 = 0b11;

    /// Reads the packet that starts `start` bytes into a frame, if all of it is there.
    pub fn parse(frame: &[u8], ether_type: u16, start: usize) -> Option<Self> {
        Self::claimed(frame, ether_type, start).filter(|ip| frame.get(ip.payload.clone()).is_some())
    }

    /// Its payload may reach past the frame's end.
    pub(super) fn claimed(frame: &[u8], ether_type: u16, start: usize) -> Option<Self> {
        match ether_type {
            ether_type::IPV4 => Self::of_ipv4(Ipv4::read(frame.get(start..)?)?, start),
            ether_type::IPV6 => Self::of_ipv6(frame, start),
            _ => None,
        }
    }

    fn of_ipv4(header: Ipv4, start: usize) -> Option<Self> {
        let header_len = usize::from(header.dwords()) * 4;
        let gid = |address| Gid(Ipv4Addr::from_bits(address).to_ipv6_mapped().octets());
        (header.version() == 4 && header_len >= Ipv4::SIZE).then(|| Self {
            is_ipv4: true,
            source: gid(header.source()),
            destination: gid(header.destination()),
            traffic_class: header.traffic_class(),
            hop_limit: header.hop_limit(),
            protocol: header.protocol(),
            is_fragment: header.fragment() != 0,
            start,
            payload: start + header_len..start + usize::from(header.length()),
        })
    }

    fn of_ipv6(frame: &[u8], start: usize) -> Option<Self> {
        let header = Grh::read(frame.get(start..)?).filter(|header| header.version() == 6)?;
        let mut ip = Self {
            is_ipv4: false,
            source: header.sgid(),
            destination: header.dgid(),
            traffic_class: header.traffic_class(),
            hop_limit: header.hop_limit(),
            protocol: header.next_header(),
            is_fragment: false,
            start,
            payload: start + Grh::SIZE..start + Grh::SIZE + usize::from(header.payload_len()),
        };
        while !ip.is_fragment
            && matches!(ip.protocol, HOP_BY_HOP | ROUTING | FRAGMENT | DESTINATION_OPTIONS)
        {
            let rest = frame.get(ip.payload.clone())?;
            let &[next, qwords, _, segments_left, ..] = rest.first_chunk::<8>()?;
            if ip.protocol == ROUTING && segments_left != 0 {
                ip.destination = Gid(*rest[8..].first_chunk()?);
            }
            ip.is_fragment = ip.protocol == FRAGMENT;
            ip.payload.start += if ip.is_fragment { 8 } else { 8 + usize::from(qwords) * 8 };
            ip.protocol = next;
        }
        Some(ip)
    }

    /// The start of its TCP or UDP header, unless it is a fragment or has no whole one.
    pub fn ports(&self, frame: &[u8]) -> Option<Udp> {
        let least = match self.protocol {
            TCP => 20,
            UDP => Udp::SIZE,
            _ => return None,
        };
        let payload = frame.get(self.payload.clone())?;
        Udp::read(payload).filter(|_| payload.len() >= least && !self.is_fragment)
    }

    /// Its source and destination as the header has them, in 4 bytes or 16.
    pub fn addresses(&self) -> [&[u8]; 2] {
        [&self.source, &self.destination].map(|gid| &gid.0[if self.is_ipv4 { 12 } else { 0 }..])
    }

    /// Whether an IPv4 header's checksum is right. IPv6 has none.
    pub fn is_header_intact(&self, frame: &[u8]) -> bool {
        !self.is_ipv4 || ones_complement_sum(&[&frame[self.start..self.payload.start]]) == 0xffff
    }

    /// Gives an IPv4 header its checksum.
    pub fn write_header_checksum(&self, frame: &mut [u8]) {
        if self.is_ipv4 {
            let header = &mut frame[self.start..self.payload.start];
            header[10..12].fill(0);
            let checksum = !ones_complement_sum(&[header]);
            header[10..12].copy_from_slice(&checksum.to_be_bytes());
        }
    }

    /// The sum over the pseudo header and the payload.
    pub fn transport_sum(&self, frame: &[u8]) -> u16 {
        let ([source, destination], payload) = (self.addresses(), &frame[self.payload.clone()]);
        let length = u16::try_from(payload.len()).unwrap_or(0).to_be_bytes();
        ones_complement_sum(&[source, destination, &[0, self.protocol], &length, payload])
    }
}
