//! Reading a frame's Ethernet header.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::{Ip, Mac, Tag};
use crate::layout::Layout;

/// What a frame carries.
#[allow(missing_docs)]
pub mod ether_type {
    pub const IPV4: u16 = 0x0800;
    pub const ARP: u16 = 0x0806;
    pub const VLAN: u16 = 0x8100;
    pub const IPV6: u16 = 0x86dd;
    /// A provider's tag.
    pub const SERVICE_VLAN: u16 = 0x88a8;
    pub const ROCE: u16 = 0x8915;
}

const ICMPV6: u8 = 58;
const SOLICITATION: u8 = 135;
const ADVERTISEMENT: u8 = 136;

crate::layout! {
    struct Header[14] {
        destination: Mac = bytes(0, 6),
        source: Mac = bytes(6, 6),
    }

    /// For IPv4 on Ethernet (RFC 826).
    struct Arp[28] {
        is_request: bool = bits(63, 1),
        sender: u32 = bytes(14, 4),
        target: u32 = bytes(24, 4),
    }
}

/// A frame without its FCS. One that ends inside a tag carries nothing.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub struct Frame<'a> {
    pub bytes: &'a [u8],
    pub destination: Mac,
    pub source: Mac,
    /// The outer one.
    pub tag: Option<Tag>,
    /// That behind two tags at most.
    pub ether_type: u16,
    /// Where what it carries starts.
    pub payload: usize,
}

/// A step of finding the MAC for an address, by ARP or neighbour discovery.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Neighbor {
    /// Who has this address?
    Wanted(IpAddr),
    /// The sender has.
    Found(IpAddr),
}

impl<'a> Frame<'a> {
    /// Two MACs and a type.
    pub const HEADER_LEN: usize = Header::SIZE;
    /// Where a tag goes.
    pub const TAG_AT: usize = 12;
    /// Shorter ones are padded.
    pub const MIN_LEN: usize = 60;
    /// The longest that any port takes.
    pub const MAX_LEN: usize = 9996;
    /// The size of the checksum that follows it on the wire.
    pub const FCS_LEN: usize = 4;

    /// Reads the header.
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        let header = Header::read(bytes).unwrap_or_default();
        let tag_at = |at: usize| bytes.get(at..).and_then(Tag::read).unwrap_or_default();
        let is_tag =
            |tag: Tag| matches!(tag.ether_type(), ether_type::VLAN | ether_type::SERVICE_VLAN);
        let (mut at, tag) = (Self::TAG_AT, Some(tag_at(Self::TAG_AT)).filter(|&tag| is_tag(tag)));
        while at < Self::TAG_AT + 2 * Tag::SIZE && is_tag(tag_at(at)) {
            at += Tag::SIZE;
        }
        let (destination, source) = (header.destination(), header.source());
        let (ether_type, payload) = (tag_at(at).ether_type(), bytes.len().min(at + 2));
        Self { bytes, destination, source, tag, ether_type, payload }
    }

    /// Its IP packet, if it has a whole one.
    #[inline]
    pub fn ip(&self) -> Option<Ip> {
        Ip::parse(self.bytes, self.ether_type, self.payload)
    }

    /// The same for steering, which minds only the headers: a packet that claims too much is cut.
    pub fn ip_headers(&self) -> Option<Ip> {
        let mut ip = Ip::claimed(self.bytes, self.ether_type, self.payload)?;
        ip.payload.end = ip.payload.end.min(self.bytes.len());
        (ip.payload.start <= ip.payload.end).then_some(ip)
    }

    /// That of its tag, or else the top three bits of its DSCP.
    pub fn priority(&self) -> u8 {
        match (self.tag, &self.bytes[self.payload..]) {
            (Some(tag), _) => tag.priority(),
            (None, &[_, class, ..]) if self.ether_type == ether_type::IPV4 => class >> 5,
            (None, &[first, ..])
                if matches!(self.ether_type, ether_type::IPV6 | ether_type::ROCE) =>
            {
                first >> 1 & 7
            }
            _ => 0,
        }
    }

    /// The least MTU of a port that takes it. Cards leave room for a tag even where it has none.
    pub fn least_mtu(&self) -> usize {
        self.bytes.len().saturating_sub(self.payload.max(Self::HEADER_LEN + Tag::SIZE))
    }

    /// Probes for a duplicate address and announcements want no answer, and are left out.
    pub fn neighbor(&self) -> Option<Neighbor> {
        if self.ether_type == ether_type::ARP {
            let arp = Arp::read(&self.bytes[self.payload..])?;
            let [sender, target] = [arp.sender(), arp.target()].map(Ipv4Addr::from);
            return match arp.is_request() && sender != target {
                true => (!sender.is_unspecified()).then_some(Neighbor::Wanted(target.into())),
                false => Some(Neighbor::Found(sender.into())),
            };
        }
        let ip =
            self.ip().filter(|ip| ip.protocol == ICMPV6 && ip.source != crate::Gid::default())?;
        let message = &self.bytes[ip.payload];
        let target = Ipv6Addr::from(*message.get(8..)?.first_chunk::<16>()?).into();
        match message[0] {
            SOLICITATION => Some(Neighbor::Wanted(target)),
            ADVERTISEMENT => Some(Neighbor::Found(target)),
            _ => None,
        }
    }

    /// What it carries, in a word.
    pub fn protocol(&self) -> String {
        let name = match (self.ether_type, self.ip().map(|ip| ip.protocol)) {
            (ether_type::ARP, _) => "ARP",
            (_, Some(super::TCP)) => "TCP",
            (_, Some(super::UDP)) => "UDP",
            (_, Some(1 | ICMPV6)) => "ICMP",
            (_, Some(_)) => "IP",
            (other, None) => return format!("{other:#06x}"),
        };
        name.to_owned()
    }
}

impl fmt::Debug for Frame<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} to {}", self.protocol(), self.source, self.destination)?;
        if let Some(tag) = self.tag {
            write!(f, " VLAN {}", tag.vlan())?;
        }
        write!(f, ", {} bytes", self.bytes.len())
    }
}
