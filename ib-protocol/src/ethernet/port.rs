//! What a port keeps when it runs Ethernet.

use super::{Counters, Mac, RoceVersion};
use crate::Gid;

/// An entry of a RoCE port's GID table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct GidEntry {
    pub gid: Gid,
    pub version: RoceVersion,
    /// Those of its interface, on a card that keeps them here and not in each path.
    pub mac: Option<Mac>,
    pub vlan: Option<u16>,
}

/// The pause frames that a port sends or obeys.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Pause {
    /// Those that stop the whole link.
    pub global: bool,
    /// Those of PFC, with a bit for each priority.
    pub priorities: u8,
}

impl Pause {
    /// The priorities that such frames can stand for.
    pub fn covered(self) -> u8 {
        if self.global { u8::MAX } else { self.priorities }
    }
}

/// A port's addresses, settings and counters on Ethernet.
#[derive(Clone, Debug, Default)]
#[allow(missing_docs)]
pub struct EthernetPort {
    /// The one that it was made with.
    pub mac: Mac,
    /// Those that its driver has given it.
    pub macs: Vec<Mac>,
    /// The longest payload of a frame.
    pub mtu: u16,
    /// The latest version that it takes, while RoCE is on.
    pub roce: Option<RoceVersion>,
    /// As far as it has been written.
    pub gids: Vec<Option<GidEntry>>,
    pub sends_pause: Pause,
    pub obeys_pause: Pause,
    pub counters: Counters,
}

impl EthernetPort {
    /// That of the longest frame.
    pub const MAX_MTU: u16 = 9978;

    /// A port at power-on, with PFC for these priorities or, with none, global pause.
    pub fn new(mac: Mac, lossless: u8) -> Self {
        let pause = Pause { global: lossless == 0, priorities: lossless };
        Self { mac, mtu: Self::MAX_MTU, sends_pause: pause, obeys_pause: pause, ..Self::default() }
    }

    /// An entry of the GID table, unless it is unset.
    pub fn gid(&self, index: u8) -> Option<GidEntry> {
        *self.gids.get(usize::from(index))?
    }

    /// The entries that are set, with their indexes.
    pub fn gid_entries(&self) -> impl Iterator<Item = (usize, GidEntry)> + Clone {
        self.gids.iter().enumerate().filter_map(|(index, entry)| Some((index, (*entry)?)))
    }

    /// Whether RoCE packets for this MAC are for the port.
    pub fn owns(&self, mac: Mac) -> bool {
        self.macs.contains(&mac) || self.gid_entries().any(|(_, entry)| entry.mac == Some(mac))
    }
}
