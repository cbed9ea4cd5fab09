//! Ethernet frames, the IP and RoCE packets in them, and what a port keeps when it runs Ethernet.

mod counters;
mod dcqcn;
mod frame;
mod ip;
mod port;
mod roce;

use std::fmt;

pub use counters::{Cast, Counters, FrameClass, PortEvent, PriorityCounters, Tally, Traffic};
pub use dcqcn::Dcqcn;
pub use frame::{Frame, Neighbor, ether_type};
pub use ip::{Ip, Ipv4, TCP, UDP, Udp, ones_complement_sum};
pub use port::{EthernetPort, GidEntry, Pause};
pub use roce::{ROCE_PORT, Roce, RoceFormat, RoceHeaders, RoceVersion};

use crate::Guid;

/// How many priorities a link has.
pub const PRIORITIES: usize = 8;

/// A port's or a group's address on Ethernet.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Mac(pub [u8; 6]);
crate::newtype_field!(Mac([u8; 6]));

impl Mac {
    /// Every port's.
    pub const BROADCAST: Self = Self([0xff; 6]);

    /// The one that goes with a port's GUID. Mellanox makes a GUID from a MAC by putting `0x0300` in
    /// its middle; any other middle is folded into the vendor's part.
    pub fn of(guid: Guid) -> Self {
        let [a, b, c, d, e, f, g, h] = guid.0.to_be_bytes();
        Self([a & !1, b ^ d ^ 3, c ^ e, f, g, h])
    }

    /// Whether it is a multicast or broadcast address.
    pub const fn is_group(self) -> bool {
        self.0[0] & 1 != 0
    }

    /// Whether it is for the next port alone, as pause frames, LACP and LLDP are (IEEE 802.1Q 8.6.3).
    pub const fn is_link_local(self) -> bool {
        matches!(self.0, [0x01, 0x80, 0xc2, 0, 0, ..=0x0f])
    }

    /// Reads six bytes in hexadecimal, with colons between them.
    pub fn parse(text: &str) -> Option<Self> {
        let bytes = text.split(':').map(|byte| u8::from_str_radix(byte, 16).ok());
        bytes.collect::<Option<Vec<_>>>()?.try_into().ok().map(Self)
    }
}

impl fmt::Display for Mac {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.map(|byte| format!("{byte:02x}")).join(":"))
    }
}

impl fmt::Debug for Mac {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

crate::layout! {
    /// A VLAN tag (IEEE 802.1Q 9.5).
    pub struct Tag[4] {
        ether_type: u16 = bytes(0, 2),
        /// The priority and the VLAN together, as queues give them.
        control: u16 = bytes(2, 2),
        priority: u8 = bits(16, 3),
        /// With 0, the tag gives only a priority.
        vlan: u16 = bits(20, 12),
    }
}

impl Tag {
    /// The highest VLAN.
    pub const MAX_VLAN: u16 = 4094;

    /// A customer's tag, which is the usual kind.
    pub fn new(vlan: u16, priority: u8) -> Self {
        Self::default().with_ether_type(ether_type::VLAN).with_vlan(vlan).with_priority(priority)
    }
}

#[test]
fn a_mac_is_the_guid_without_its_middle() {
    assert_eq!(Mac::of(Guid(0x0002_c903_00a1_b2c1)).to_string(), "00:02:c9:a1:b2:c1");
    assert_ne!(Mac::of(Guid(0x0002_c903_01a1_b2c1)), Mac::of(Guid(0x0002_c903_00a1_b2c1)));
    assert!(!Mac::of(Guid(u64::MAX)).is_group());
    assert_eq!(Mac::parse("ff:ff:ff:ff:ff:FF"), Some(Mac::BROADCAST));
    assert_eq!([Mac::parse("ff:ff"), Mac::parse("0:0:0:0:0:100")], [None; 2]);
}
