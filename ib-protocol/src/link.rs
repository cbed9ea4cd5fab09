//! What the two ends of a cable offer, and what the link trains to.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Mtu;

/// What a link carries.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(rename_all = "lowercase")]
#[allow(missing_docs)]
pub enum LinkLayer {
    #[default]
    InfiniBand,
    Ethernet,
}

impl LinkLayer {
    /// Both.
    pub const ALL: &[Self] = &[Self::InfiniBand, Self::Ethernet];

    /// Its name, as users write it.
    pub const fn name(self) -> &'static str {
        ["infiniband", "ethernet"][self as usize]
    }
}

impl fmt::Display for LinkLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["InfiniBand", "Ethernet"][*self as usize])
    }
}

/// How many lanes a link has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum Width {
    X1,
    X2,
    X4,
    X8,
    X12,
}

impl Width {
    /// Every width, narrowest first.
    pub const ALL: &[Self] = &[Self::X1, Self::X2, Self::X4, Self::X8, Self::X12];

    /// The number of lanes.
    pub const fn lanes(self) -> u8 {
        [1, 2, 4, 8, 12][self as usize]
    }

    /// The width that has this many lanes.
    pub fn from_lanes(lanes: u8) -> Option<Self> {
        Self::ALL.iter().copied().find(|width| width.lanes() == lanes)
    }

    /// Its bit in PortInfo's width fields.
    pub const fn bit(self) -> u8 {
        match self {
            Self::X1 => 1,
            Self::X4 => 2,
            Self::X8 => 4,
            Self::X12 => 8,
            Self::X2 => 16,
        }
    }
}

/// How fast each lane of a link signals.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum Speed {
    Sdr,
    Ddr,
    Qdr,
    /// Mellanox's own: QDR's clock with FDR's encoding. PortInfo shows it as QDR.
    Fdr10,
    Fdr,
    Edr,
    Hdr,
    Ndr,
    /// It has fields of its own in PortInfo, whose older ones show it as NDR.
    Xdr,
}

impl Speed {
    /// Every speed, slowest first.
    pub const ALL: &[Self] = &[
        Self::Sdr,
        Self::Ddr,
        Self::Qdr,
        Self::Fdr10,
        Self::Fdr,
        Self::Edr,
        Self::Hdr,
        Self::Ndr,
        Self::Xdr,
    ];

    /// The usual name, such as `FDR10`.
    pub const fn name(self) -> &'static str {
        ["SDR", "DDR", "QDR", "FDR10", "FDR", "EDR", "HDR", "NDR", "XDR"][self as usize]
    }

    /// The speed of that name, in either case.
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|speed| speed.name().eq_ignore_ascii_case(name))
    }

    /// The nominal rate of one lane, in Mb/s.
    pub const fn lane_mbps(self) -> u32 {
        [2_500, 5_000, 10_000, 10_000, 14_000, 25_000, 50_000, 100_000, 200_000][self as usize]
    }

    /// What is left of that for data, in kb/s: 8b/10b up to QDR, and 64b/66b for both FDRs.
    const fn lane_data_kbps(self) -> u32 {
        match self {
            Self::Sdr | Self::Ddr | Self::Qdr => self.lane_mbps() * 800,
            Self::Fdr => 14_062_500 * 64 / 66,
            _ => self.lane_mbps() * 1000,
        }
    }

    const fn bit(self) -> u16 {
        1 << self as u16
    }
}

macro_rules! sets {
    ($($(#[$meta:meta])* $set:ident($bits:ty) of $member:ident;)*) => {$(
        $(#[$meta])*
        #[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
        pub struct $set($bits);

        impl $set {
            /// Exactly these.
            pub const fn of(members: &[$member]) -> Self {
                let (mut bits, mut index) = (0, 0);
                while index < members.len() {
                    bits |= members[index].bit();
                    index += 1;
                }
                Self(bits)
            }

            /// `best` and all below it.
            pub const fn up_to(best: $member) -> Self {
                Self::of($member::ALL.split_at(best as usize + 1).0)
            }

            /// Whether `member` is one of them.
            pub const fn contains(self, member: $member) -> bool {
                self.0 & member.bit() != 0
            }

            /// Those in both sets.
            #[must_use]
            pub const fn intersection(self, other: Self) -> Self {
                Self(self.0 & other.0)
            }

            /// The members, from worst to best.
            pub fn iter(self) -> impl DoubleEndedIterator<Item = $member> {
                $member::ALL.iter().copied().filter(move |&member| self.contains(member))
            }

            /// The best member.
            pub fn best(self) -> Option<$member> {
                self.iter().next_back()
            }
        }

        impl FromIterator<$member> for $set {
            fn from_iter<I: IntoIterator<Item = $member>>(members: I) -> Self {
                Self(members.into_iter().fold(0, |bits, member| bits | member.bit()))
            }
        }

        impl fmt::Debug for $set {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_set().entries(self.iter()).finish()
            }
        }
    )*};
}

sets! {
    /// A set of widths.
    Widths(u8) of Width;
    /// A set of speeds.
    Speeds(u16) of Speed;
}

impl Widths {
    /// 1x and 4x, as most ports have.
    pub const USUAL: Self = Self::of(&[Width::X1, Width::X4]);

    /// Decodes one of PortInfo's width fields.
    pub const fn from_bits(bits: u8) -> Self {
        Self(bits & 0x1f)
    }

    /// The value for one of PortInfo's width fields.
    pub const fn bits(self) -> u8 {
        self.0
    }
}

impl Speeds {
    /// Joins the three fields that hold speeds: PortInfo's two, and Mellanox's for FDR10.
    pub const fn from_fields(base: u8, extended: u8, vendor: u8) -> Self {
        Self((base & 7 | (vendor & 1) << 3 | (extended & 0xf) << 4) as u16)
    }

    /// The same speeds, with XDR as one of PortInfo's second extended speed fields has it.
    #[must_use]
    pub const fn with_second(self, second: u8) -> Self {
        Self(self.0 & 0xff | (second as u16 & 1) << 8)
    }

    /// XDR, as PortInfo's second extended speed fields hold it.
    pub(crate) const fn second_bits(self) -> u8 {
        (self.0 >> 8 & 1) as u8
    }

    /// SDR to QDR, as PortInfo's speed fields hold them.
    pub const fn base_bits(self) -> u8 {
        (self.0 & 7) as u8
    }

    /// FDR to NDR, as PortInfo's extended speed fields hold them.
    pub(crate) const fn extended_bits(self) -> u8 {
        (self.0 >> 4 & 0xf) as u8
    }

    /// FDR10, as Mellanox's extended PortInfo holds it.
    pub(crate) const fn vendor_bits(self) -> u8 {
        (self.0 >> 3 & 1) as u8
    }
}

/// What one end of a cable is willing to train to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LinkOffer {
    /// The widths that it has enabled.
    pub widths: Widths,
    /// The speeds that it has enabled.
    pub speeds: Speeds,
    /// The largest MTU that it takes.
    pub mtu: Mtu,
    /// How many data virtual lanes it has.
    pub vls: u8,
}

impl LinkOffer {
    /// An offer of these abilities.
    pub const fn new(widths: Widths, speeds: Speeds, mtu: Mtu, vls: u8) -> Self {
        Self { widths, speeds, mtu, vls }
    }

    /// The link as this end sees it, unless the two ends share no width or no speed.
    pub fn train(self, neighbor: Self) -> Option<Link> {
        Some(Link {
            width: self.widths.intersection(neighbor.widths).best()?,
            speed: self.speeds.intersection(neighbor.speeds).best()?,
            neighbor_mtu: neighbor.mtu,
            vls: self.vls.min(neighbor.vls),
            layer: LinkLayer::InfiniBand,
        })
    }
}

/// A trained link, as one end sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Link {
    /// The active width.
    pub width: Width,
    /// The active speed.
    pub speed: Speed,
    /// The largest MTU that the other end takes.
    pub neighbor_mtu: Mtu,
    /// How many data virtual lanes both ends have.
    pub vls: u8,
    /// What it carries.
    pub layer: LinkLayer,
}

impl Link {
    /// The rate at which it carries packets, in Mb/s.
    pub const fn data_mbps(self) -> u32 {
        let kbps = match (self.layer, self.speed) {
            (LinkLayer::InfiniBand, speed) => speed.lane_data_kbps(),
            // The cables and cards of 56 Gb/s InfiniBand are those of 40 Gb/s Ethernet.
            (LinkLayer::Ethernet, Speed::Fdr) => 10_000_000,
            (LinkLayer::Ethernet, speed) => speed.lane_mbps() * 1000,
        };
        kbps * self.width.lanes() as u32 / 1000
    }

    /// How many picoseconds it takes to send so many bytes.
    pub const fn picos(self, bytes: usize) -> u64 {
        bytes as u64 * 8_000_000 / self.data_mbps() as u64
    }
}

impl fmt::Display for Width {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}x", self.lanes())
    }
}

impl fmt::Display for Speed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl fmt::Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.layer {
            LinkLayer::InfiniBand => write!(f, "{} {}", self.width, self.speed),
            LinkLayer::Ethernet => write!(f, "{}GbE", f64::from(self.data_mbps()) / 1000.0),
        }
    }
}
