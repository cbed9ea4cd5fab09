//! The subnet as the SM and the SA know it: all of it learnt from answers to SMPs.

pub mod lanes;
pub mod tables;
pub mod trees;

use std::ops::Range;

use ib_protocol::mad::sa::Rate;
use ib_protocol::mad::{
    Address, Mad, NodeDescription, NodeInfo, NodeType, PortInfo, PortState, SmInfo, SwitchInfo,
};
use ib_protocol::{Diagnosis, Gid, Guid, Lid, PKey};
use rustc_hash::FxHashMap;

use self::tables::Tables;
use self::trees::Tree;

/// What the SM and the SA give out.
pub(crate) enum Outgoing {
    Request(Mad, Address),
    /// With the address on the request.
    Answer(Mad, Address),
    Diagnosis(Diagnosis),
}

/// The upper half of the SM's and the SA's transaction IDs.
pub(crate) const TID_HIGH: u32 = 0x6863_6173;

pub(crate) const PKEYS_PER_BLOCK: u16 = 32;

/// OpenSM's default, for SMInfo and for the SA.
pub(crate) const SM_KEY: u64 = 1;

/// The subnet timeout and every packet's lifetime: 4.096 µs × 2¹⁸, about a second.
pub(crate) const LIFETIME: u8 = 18;

/// The station that the SM runs at.
pub(crate) const OWN: usize = 0;

/// One port of a station.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Place {
    pub station: usize,
    pub port: u8,
}

#[derive(Clone, Default)]
pub(crate) struct Port {
    pub info: PortInfo,
    pub peer: Option<Place>,
    /// Up to the last entry that is set.
    pub pkeys: Vec<PKey>,
    /// How many lanes its SL-to-VL and arbitration tables are written for; zero until they are.
    pub lanes: u8,
    /// Whether routes keep off its link.
    pub is_avoided: bool,
}

/// What has a LID: a whole switch, or one port of a CA or router.
#[derive(Clone, Default)]
pub(crate) struct Station {
    pub node: NodeInfo,
    pub description: NodeDescription,
    /// The directed route from the SM.
    pub path: Vec<u8>,
    /// A switch's by number, or an end node's only one.
    pub ports: Vec<Port>,
    pub switch: SwitchInfo,
    /// What an SM there said of itself.
    pub sm: Option<SmInfo>,
    /// What the SM gives it; zero if there was none left.
    pub lid: Lid,
    pub lmc: u8,
    /// Whether it is as the SM left it, so that the next sweep need not read it again.
    pub settled: bool,
    /// Whether it failed a request in this sweep, which then leaves it alone.
    pub failed: bool,
    /// Whether its clients have yet to be told to register with the SA again.
    pub reregister: bool,
    /// Whether it has been given its settings of congestion control.
    pub controls_congestion: bool,
}

#[derive(Default)]
pub(crate) struct Subnet {
    pub stations: Vec<Station>,
    /// By station.
    pub tables: Vec<Tables>,
    /// By MLID.
    pub trees: FxHashMap<Lid, Tree>,
    pub by_guid: FxHashMap<Guid, usize>,
    /// What its ports are given, if that is not the default.
    pub arbitration: Option<crate::Arbitration>,
    by_lid: Vec<Option<usize>>,
}

impl Port {
    pub fn mbps(&self) -> u32 {
        let lanes = self.info.active_width().map_or(1, |width| width.lanes());
        u32::from(lanes) * self.info.active_speed().map_or(2_500, |speed| speed.lane_mbps())
    }

    pub fn rate(&self) -> Rate {
        Rate::at_most(self.mbps()).unwrap_or_default()
    }
}

impl Station {
    pub fn guid(&self) -> Guid {
        self.node.port_guid()
    }

    pub fn gid(&self) -> Gid {
        Gid::new(Gid::DEFAULT_PREFIX, self.guid())
    }

    #[inline]
    pub fn is_switch(&self) -> bool {
        self.node.node_type() == NodeType::SWITCH
    }

    /// The number of the port that has the LID.
    pub fn end_number(&self) -> u8 {
        if self.is_switch() { 0 } else { self.node.local_port() }
    }

    pub fn end_port(&self) -> &Port {
        &self.ports[0]
    }

    #[inline]
    pub fn port(&self, number: u8) -> &Port {
        &self.ports[if self.is_switch() { usize::from(number) } else { 0 }]
    }

    pub fn port_mut(&mut self, number: u8) -> &mut Port {
        let index = if self.is_switch() { usize::from(number) } else { 0 };
        &mut self.ports[index]
    }

    pub fn numbered_ports(&self) -> impl Iterator<Item = (u8, &Port)> {
        (self.end_number()..=u8::MAX).zip(&self.ports)
    }

    /// Each port whose link routes may take, with the station that it leads to.
    pub fn usable_peers(&self) -> impl Iterator<Item = (u8, usize)> {
        let usable = self.numbered_ports().filter(|(_, port)| !port.is_avoided);
        usable.filter_map(|(number, port)| Some((number, port.peer?.station)))
    }

    pub fn lids(&self) -> Range<u16> {
        self.lid.0..self.lid.0 + if self.lid.is_unicast() { 1 << self.lmc } else { 0 }
    }

    /// Whether its link has stayed up since an SM armed it.
    pub fn is_up(&self) -> bool {
        self.end_port().info.state() >= PortState::ARMED
    }

    pub fn is_in_partition(&self, pkey: PKey) -> bool {
        self.end_port().pkeys.iter().any(|own| own.partition() == pkey.partition())
    }

    /// This station's P_Keys with which it can talk to `other`.
    pub fn keys_shared_with(&self, other: &Self) -> impl Iterator<Item = PKey> {
        let own = self.end_port().pkeys.iter().copied();
        own.filter(|own| other.end_port().pkeys.iter().any(|&key| key.admits(*own)))
    }

    /// Whether the SA may tell this station about `other`.
    pub fn sees(&self, other: &Self) -> bool {
        self.guid() == other.guid() || self.keys_shared_with(other).next().is_some()
    }

    /// For diagnoses.
    pub fn name(&self) -> String {
        format!("{:?} (port GUID {})", self.description.text(), self.guid())
    }
}

impl Subnet {
    #[inline]
    pub fn port(&self, place: Place) -> &Port {
        self.stations[place.station].port(place.port)
    }

    pub fn port_mut(&mut self, place: Place) -> &mut Port {
        self.stations[place.station].port_mut(place.port)
    }

    pub fn with_guid(&self, guid: Guid) -> Option<usize> {
        self.by_guid.get(&guid).copied()
    }

    pub fn with_gid(&self, gid: Gid) -> Option<usize> {
        self.with_guid(gid.guid()).filter(|_| gid.prefix() == Gid::DEFAULT_PREFIX)
    }

    pub fn with_lid(&self, lid: Lid) -> Option<usize> {
        *self.by_lid.get(usize::from(lid.0))?
    }

    pub fn station_with_guid(&self, guid: Guid) -> Option<&Station> {
        self.with_guid(guid).map(|at| &self.stations[at])
    }

    pub fn station_with_lid(&self, lid: Lid) -> Option<&Station> {
        self.with_lid(lid).map(|at| &self.stations[at])
    }

    pub fn own_lid(&self) -> Lid {
        self.stations.get(OWN).map_or(Lid(0), |own| own.lid)
    }

    /// The highest LID in use.
    pub fn top_lid(&self) -> Lid {
        Lid(u16::try_from(self.by_lid.len().saturating_sub(1)).unwrap_or(0))
    }

    pub fn index_lids(&mut self) {
        let end = self.stations.iter().map(|station| station.lids().end).max().unwrap_or(0);
        self.by_lid = vec![None; end.into()];
        for (index, station) in self.stations.iter().enumerate() {
            station.lids().for_each(|lid| self.by_lid[usize::from(lid)] = Some(index));
        }
    }

    /// Drops stations, and the links to them. The tables must not be made yet.
    pub fn retain(&mut self, keep: impl Fn(&Station) -> bool) {
        let mut numbers = 0..;
        let kept = self.stations.iter().map(|station| keep(station).then(|| numbers.next())?);
        let moved: Vec<_> = kept.collect();
        self.stations.retain(keep);
        for port in self.stations.iter_mut().flat_map(|station| &mut station.ports) {
            port.peer =
                port.peer.and_then(|peer| Some(Place { station: moved[peer.station]?, ..peer }));
        }
        self.by_guid = self.stations.iter().map(Station::guid).zip(0..).collect();
    }
}

pub(crate) fn pkey_block(table: &[PKey], block: u16) -> [u8; 64] {
    let keys = table.iter().skip(usize::from(block * PKEYS_PER_BLOCK));
    ib_protocol::mad::table_block(keys.map(|key| key.0.to_be_bytes()))
}
