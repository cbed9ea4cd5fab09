//! The identifiers and small quantities of the architecture.

use std::fmt;

use serde::{Deserialize, Serialize};
use std::net::{Ipv4Addr, Ipv6Addr};

/// A local identifier: a port's or multicast group's address within a subnet.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Lid(pub u16);

impl Lid {
    /// Accepted by every port; used on directed routes.
    pub const PERMISSIVE: Self = Self(0xffff);
    /// The lowest multicast LID.
    pub const FIRST_MULTICAST: Self = Self(0xc000);

    /// Whether this names one port.
    pub const fn is_unicast(self) -> bool {
        self.0 != 0 && self.0 < Self::FIRST_MULTICAST.0
    }

    /// Whether this names a multicast group.
    pub const fn is_multicast(self) -> bool {
        self.0 >= Self::FIRST_MULTICAST.0 && self.0 != Self::PERMISSIVE.0
    }
}

/// A 24-bit queue pair number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Qpn(pub u32);

impl Qpn {
    /// QP0, for subnet management.
    pub const SMI: Self = Self(0);
    /// QP1, for all other management.
    pub const GSI: Self = Self(1);
    /// The destination of every multicast packet.
    pub const MULTICAST: Self = Self(0xff_ffff);

    /// As diagnoses give it: in hexadecimal as drivers log it, and in decimal as `rdma res` does.
    pub fn in_full(self) -> impl fmt::Display {
        fmt::from_fn(move |f| write!(f, "{self} ({})", self.0))
    }
}

/// A 24-bit packet sequence number. It wraps, so it has no plain order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Psn(pub u32);

impl Psn {
    const MASK: u32 = 0xff_ffff;
    /// Half the number space: the most that may be unacknowledged.
    pub const WINDOW: u32 = 1 << 23;

    /// The PSN `count` packets later.
    #[must_use]
    pub const fn plus(self, count: u32) -> Self {
        Self(self.0.wrapping_add(count) & Self::MASK)
    }

    /// The PSN one packet earlier.
    #[must_use]
    pub const fn previous(self) -> Self {
        self.plus(Self::MASK)
    }

    /// How many packets this lies after `earlier`, going forwards.
    pub const fn since(self, earlier: Self) -> u32 {
        self.0.wrapping_sub(earlier.0) & Self::MASK
    }

    /// Whether this lies in the half of the number space before `other`.
    pub const fn is_before(self, other: Self) -> bool {
        self.since(other) >= Self::WINDOW
    }
}

/// A partition key. The top bit marks a full member.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PKey(pub u16);

impl PKey {
    /// Full membership of the default partition.
    pub const DEFAULT: Self = Self(0xffff);

    /// The partition's number, without the membership bit. Zero is no partition.
    pub const fn partition(self) -> u16 {
        self.0 & 0x7fff
    }

    /// Whether the holder is a full member.
    pub const fn is_full(self) -> bool {
        self.0 & 0x8000 != 0
    }

    /// Whether the two holders may talk: one partition, and not both limited members.
    pub const fn admits(self, other: Self) -> bool {
        self.partition() != 0
            && self.partition() == other.partition()
            && (self.is_full() || other.is_full())
    }
}

/// A node's or port's globally unique identifier.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Guid(pub u64);

/// A global identifier: a subnet prefix and a GUID, or a multicast group.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Gid(pub [u8; 16]);

impl Gid {
    /// The link-local subnet prefix.
    pub const DEFAULT_PREFIX: u64 = 0xfe80 << 48;

    /// The GID of a port.
    pub const fn new(prefix: u64, guid: Guid) -> Self {
        Self(((prefix as u128) << 64 | guid.0 as u128).to_be_bytes())
    }

    /// The upper half.
    pub fn prefix(self) -> u64 {
        crate::layout::bytes(0, 8).get(&self.0)
    }

    /// The lower half.
    pub fn guid(self) -> Guid {
        Guid(crate::layout::bytes(8, 8).get(&self.0))
    }

    /// Whether this names a multicast group.
    pub const fn is_multicast(self) -> bool {
        self.0[0] == 0xff
    }

    /// The IPv4 address that it stands for on RoCE, if it does.
    pub const fn ipv4(self) -> Option<Ipv4Addr> {
        Ipv6Addr::from_octets(self.0).to_ipv4_mapped()
    }
}

/// The largest payload of one packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[allow(missing_docs)]
pub enum Mtu {
    B256 = 1,
    B512,
    B1024,
    B2048,
    B4096,
}

impl Mtu {
    /// Decodes the value used in MADs and QP contexts.
    pub const fn from_code(code: u8) -> Option<Self> {
        match code {
            1 => Some(Self::B256),
            2 => Some(Self::B512),
            3 => Some(Self::B1024),
            4 => Some(Self::B2048),
            5 => Some(Self::B4096),
            _ => None,
        }
    }

    /// The value used in MADs and QP contexts.
    pub const fn code(self) -> u8 {
        self as u8
    }

    /// The size in bytes.
    pub const fn bytes(self) -> u32 {
        128 << self.code()
    }
}

crate::newtype_field!(Lid(u16), Qpn(u32), Psn(u32), PKey(u16), Guid(u64), Gid([u8; 16]));

macro_rules! display_as {
    ($($name:ident => $format:literal),*) => {$(
        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, $format, self.0)
            }
        }
    )*};
}
display_as!(Lid => "{:#x}", Qpn => "{:#x}", Psn => "{:#x}", PKey => "{:#06x}", Guid => "{:#018x}");

impl fmt::Display for Gid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Ipv6Addr::from(self.0).fmt(f)
    }
}
