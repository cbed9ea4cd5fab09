//! RoCE: the transport's packets in frames (IBA annexes A16 and A17).

use std::fmt;
use std::ops::Range;

use super::{Frame, Ip, Ipv4, Mac, Tag, UDP, Udp, ether_type};
use crate::layout::Layout;
use crate::packet::{Bth, Grh, ICRC_LEN, Malformed};

/// The UDP port of RoCE v2.
pub const ROCE_PORT: u16 = 4791;

/// Whether RoCE has a GRH, or IP and UDP headers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs)]
pub enum RoceVersion {
    V1,
    V2,
}

impl fmt::Display for RoceVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "RoCE v{}", *self as u8 + 1)
    }
}

/// What lies between the Ethernet header and the BTH.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum RoceFormat {
    Grh,
    Ipv6,
    Ipv4,
}

impl RoceFormat {
    /// The version that has it.
    pub fn version(self) -> RoceVersion {
        if self == Self::Grh { RoceVersion::V1 } else { RoceVersion::V2 }
    }

    pub(crate) fn ether_type(self) -> u16 {
        [ether_type::ROCE, ether_type::IPV6, ether_type::IPV4][self as usize]
    }

    pub(crate) fn network_len(self) -> usize {
        if self == Self::Ipv4 { Ipv4::SIZE } else { Grh::SIZE }
    }

    /// With the UDP header.
    pub(crate) fn len(self) -> usize {
        self.network_len() + if self == Self::Grh { 0 } else { Udp::SIZE }
    }
}

/// All that a RoCE packet has before its BTH.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct RoceHeaders {
    pub destination: Mac,
    pub source: Mac,
    pub tag: Option<Tag>,
    pub format: RoceFormat,
    /// The addresses and the class, whatever the format.
    pub grh: Grh,
    pub udp_source: u16,
}

impl RoceHeaders {
    /// Those of an answer.
    #[must_use]
    pub fn reversed(self) -> Self {
        let grh = self.grh.with_sgid(self.grh.dgid()).with_dgid(self.grh.sgid());
        Self { destination: self.source, source: self.destination, grh, ..self }
    }
}

/// The RoCE packet in a frame.
#[derive(Clone, Copy, Debug)]
pub struct Roce<'a> {
    /// Its headers, decoded.
    pub headers: RoceHeaders,
    /// From the GRH or the IP header to the end of the ICRC.
    pub bytes: &'a [u8],
}

impl<'a> Frame<'a> {
    /// Its RoCE packet. The error is [`Malformed::NotRoce`] unless it claims to hold one.
    pub fn roce(&self) -> Result<Roce<'a>, Malformed> {
        let (format, grh, udp_source, place) =
            if self.ether_type == ether_type::ROCE { self.version_1()? } else { self.version_2()? };
        let bytes = self.bytes.get(place).ok_or(Malformed::WrongLength)?;
        if bytes.len() < format.len() + Bth::SIZE + ICRC_LEN {
            return Err(Malformed::Truncated);
        }
        let Self { destination, source, tag, .. } = *self;
        Ok(Roce {
            headers: RoceHeaders { destination, source, tag, format, grh, udp_source },
            bytes,
        })
    }

    fn version_1(&self) -> Result<(RoceFormat, Grh, u16, Range<usize>), Malformed> {
        let grh = Grh::read(&self.bytes[self.payload..]).ok_or(Malformed::Truncated)?;
        if grh.version() != Grh::VERSION || grh.next_header() != Grh::NEXT_IS_BTH {
            return Err(Malformed::UnknownHeader);
        }
        let end = self.payload + Grh::SIZE + usize::from(grh.payload_len());
        Ok((RoceFormat::Grh, grh, 0, self.payload..end))
    }

    fn version_2(&self) -> Result<(RoceFormat, Grh, u16, Range<usize>), Malformed> {
        let ip = self.ip().filter(|ip| ip.protocol == UDP).ok_or(Malformed::NotRoce)?;
        let udp = ip.ports(self.bytes).filter(|udp| udp.destination() == ROCE_PORT);
        let udp = udp.ok_or(Malformed::NotRoce)?;
        let format = if ip.is_ipv4 { RoceFormat::Ipv4 } else { RoceFormat::Ipv6 };
        if ip.payload.start != ip.start + format.network_len() {
            return Err(Malformed::UnknownHeader);
        } else if usize::from(udp.length()) != ip.payload.len() {
            return Err(Malformed::WrongLength);
        }
        let Ip { source, destination, traffic_class, hop_limit, .. } = ip;
        let grh = Grh::default().with_sgid(source).with_dgid(destination);
        let grh = grh.with_traffic_class(traffic_class).with_hop_limit(hop_limit);
        Ok((format, grh, udp.source(), ip.start..ip.payload.end))
    }
}

impl<'a> Roce<'a> {
    /// From the BTH to the end of the padding.
    pub fn transport(&self) -> &'a [u8] {
        &self.bytes[self.headers.format.len()..self.bytes.len() - ICRC_LEN]
    }

    /// What a datagram's receiver gets in place of a GRH. IPv4's header fills its second half.
    pub fn as_grh(&self) -> Grh {
        let (mut grh, len) = (Grh::default(), self.headers.format.network_len());
        grh.0[Grh::SIZE - len..].copy_from_slice(&self.bytes[..len]);
        grh
    }

    /// The ICRC that it should end with. Ones stand in for an LRH, and for what a router may change.
    pub fn icrc(&self) -> [u8; ICRC_LEN] {
        let (mut hasher, mut rest) =
            (crc32fast::Hasher::new(), &self.bytes[..self.bytes.len() - ICRC_LEN]);
        hasher.update(&[0xff; 8]);
        if self.headers.format == RoceFormat::Ipv4 {
            let ip = Ipv4::take(&mut rest).unwrap_or_default();
            hasher.update(&ip.with_traffic_class(!0).with_hop_limit(!0).with_checksum(!0).0);
        } else {
            let grh = Grh::take(&mut rest).unwrap_or_default();
            hasher.update(&grh.with_traffic_class(!0).with_flow_label(!0).with_hop_limit(!0).0);
        }
        if self.headers.format != RoceFormat::Grh {
            hasher.update(&Udp::take(&mut rest).unwrap_or_default().with_checksum(!0).0);
        }
        hasher.update(&Bth::take(&mut rest).unwrap_or_default().with_variant(!0).0);
        hasher.update(rest);
        hasher.finalize().to_le_bytes()
    }
}
