//! Ethernet switching. The switches share what they have learnt, as those of a fabric with one
//! control plane do, so that unicast can use every shortest path.

mod paths;

use std::collections::BTreeSet;
use std::hash::BuildHasher;
use std::time::Duration;

use ib_protocol::ethernet::{Frame, Mac, Tag};
use ib_protocol::{Packet, Time};
use rustc_hash::{FxBuildHasher, FxHashMap};

pub(crate) use self::paths::Paths;
use super::discard::Discard;
use super::node::Node;
use crate::{NodeId, PortId};

/// Frames for the MACs past this many are flooded.
const MAX_STATIONS: usize = 65_536;
/// A MAC that has sent nothing for so long is forgotten (IEEE 802.1Q 8.8.3).
const AGEING: Duration = Duration::from_secs(300);
const AGEING_STEP: Duration = Duration::from_secs(10);
/// Stands for the VLAN of frames that have none.
const UNTAGGED: u16 = 0;

/// The VLANs of a switch port with a host. By default it passes all frames as they are.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Vlans {
    /// Untagged frames from the host join this one, and its frames reach the host untagged.
    pub native: Option<u16>,
    /// Those that pass with their tag; `None` for all.
    pub tagged: Option<BTreeSet<u16>>,
}

impl Vlans {
    /// Whether any frame can pass both ports.
    pub fn meets(&self, other: &Self) -> bool {
        (UNTAGGED..1 << 12).any(|vlan| self.has(vlan) && other.has(vlan))
    }

    fn has(&self, vlan: u16) -> bool {
        match vlan {
            UNTAGGED => self.native.is_none(),
            _ => {
                self.native == Some(vlan)
                    || self.tagged.as_ref().is_none_or(|it| it.contains(&vlan))
            }
        }
    }
}

/// Where a switch sends a frame.
pub(super) enum Way {
    Port(u8),
    Flood,
    Nowhere,
}

#[derive(Default)]
pub(crate) struct Bridge {
    /// By VLAN and MAC: the switch port with the host, and when that last sent.
    stations: FxHashMap<(u16, Mac), (PortId, Time)>,
    aged_at: Time,
    vlans: FxHashMap<PortId, Vlans>,
    paths: Paths,
    /// Counts the changes of `paths`. A flood ends with its tree, or a host might get it twice.
    pub epoch: u32,
}

fn vlan_of(frame: &Frame<'_>) -> u16 {
    frame.tag.map_or(UNTAGGED, |tag| tag.vlan())
}

/// Whether a switch port's link leads to a host.
fn is_edge(nodes: &[Node], at: PortId) -> bool {
    let far = nodes[at.node.index()].socket(at.port).neighbor;
    far.is_some_and(|far| nodes[far.node.index()].switch.is_none())
}

fn flow_hash(frame: &Frame<'_>) -> u64 {
    let ip = frame.ip().map(|ip| {
        let ports = ip.ports(frame.bytes).map(|udp| (udp.source(), udp.destination()));
        (ip.source, ip.destination, ip.protocol, ports)
    });
    FxBuildHasher.hash_one((frame.source, frame.destination, ip))
}

impl Bridge {
    pub fn follow_link(&mut self, end: PortId, joins_switches: bool) {
        if joins_switches {
            (self.paths, self.epoch) = (Paths::default(), self.epoch.wrapping_add(1));
        }
        self.stations.retain(|_, (port, _)| *port != end);
    }

    pub fn set_vlans(&mut self, port: PortId, vlans: Vlans) {
        self.stations.retain(|_, (at, _)| *at != port);
        if vlans == Vlans::default() {
            self.vlans.remove(&port);
        } else {
            self.vlans.insert(port, vlans);
        }
    }

    pub fn vlans(&self, port: PortId) -> Option<&Vlans> {
        self.vlans.get(&port)
    }

    /// Whether a frame may arrive with another tag than it left with.
    pub fn retags(&self) -> bool {
        !self.vlans.is_empty()
    }

    pub fn station(&self, mac: Mac) -> Option<PortId> {
        self.stations.get(&(UNTAGGED, mac)).map(|&(port, _)| port)
    }

    pub fn stations(&self) -> impl Iterator<Item = (u16, Mac, PortId)> {
        self.stations.iter().map(|(&(vlan, mac), &(port, _))| (vlan, mac, port))
    }

    /// Takes a frame in at a switch port: puts it in its VLAN, and learns where its sender is.
    pub(super) fn take_in(
        &mut self,
        nodes: &[Node],
        at: PortId,
        packet: &mut Packet,
        now: Time,
    ) -> Result<(), Discard> {
        let Some(frame) = packet.frame().filter(|_| is_edge(nodes, at)) else { return Ok(()) };
        let (source, priority, mut vlan) = (frame.source, frame.priority(), vlan_of(&frame));
        if !nodes[at.node.index()].fits(at.port, frame.least_mtu()) {
            return Err(Discard::TooLongToEnter);
        }
        match self.vlans.get(&at) {
            Some(&Vlans { native: Some(native), .. }) if vlan == UNTAGGED => {
                *packet = packet
                    .retagged(Some(Tag::new(native, priority)))
                    .ok_or(Discard::TooLongToEnter)?;
                vlan = native;
            }
            Some(vlans) if !vlans.has(vlan) => return Err(Discard::WrongVlan),
            _ => {}
        }
        if now >= self.aged_at + AGEING_STEP {
            self.stations.retain(|_, (_, seen)| now < *seen + AGEING);
            self.aged_at = now;
        }
        if let Some(station) = self.stations.get_mut(&(vlan, source)) {
            *station = (at, now);
        } else if self.stations.len() < MAX_STATIONS && !source.is_group() {
            self.stations.insert((vlan, source), (at, now));
        }
        Ok(())
    }

    /// A flood starts only at a frame's first switch, so that no host gets it twice.
    pub(super) fn way(
        &mut self,
        nodes: &[Node],
        at: PortId,
        packet: &Packet,
    ) -> Result<Way, Discard> {
        let frame = packet.frame().ok_or(Discard::Malformed)?;
        match self.stations.get(&(vlan_of(&frame), frame.destination)) {
            Some(&(goal, _)) if goal == at => Ok(Way::Nowhere),
            Some(&(goal, _)) => {
                self.toward(nodes, at.node, goal, || flow_hash(&frame)).map(Way::Port)
            }
            None if frame.destination.is_link_local() => Ok(Way::Nowhere),
            None if is_edge(nodes, at) => Ok(Way::Flood),
            None => Err(Discard::NoPath),
        }
    }

    /// The port through which a switch sends a flow that is to leave the fabric through `goal`.
    pub(super) fn toward(
        &mut self,
        nodes: &[Node],
        at: NodeId,
        goal: PortId,
        hash: impl FnOnce() -> u64,
    ) -> Result<u8, Discard> {
        if at == goal.node {
            return Ok(goal.port);
        }
        let mut exits = self.paths.exits(nodes, at, goal.node);
        // Each switch mixes itself in, or all would send a flow the same way (SplitMix64's finaliser).
        let mix = |it: u64, factor: u64| (it ^ it >> 30).wrapping_mul(factor);
        let mixed =
            mix(mix(hash() ^ u64::from(at.0), 0xbf58_476d_1ce4_e5b9), 0x94d0_49bb_1331_11eb);
        let place = usize::from((mixed >> 48) as u16).checked_rem(exits.clone().count());
        place.and_then(|place| exits.nth(place)).ok_or(Discard::NoPath)
    }

    /// The ports through which a switch floods a frame that came in through `at`.
    pub(super) fn flood(&mut self, nodes: &[Node], at: PortId, packet: &Packet) -> Vec<u8> {
        let (tree, vlan) =
            (self.paths.tree(nodes), packet.frame().map_or(UNTAGGED, |it| vlan_of(&it)));
        let takes = |&(port, far): &(u8, PortId)| match nodes[far.node.index()].switch {
            Some(_) => tree[at.node.index()].1 == port || tree[far.node.index()].1 == far.port,
            None => self.vlans.get(&at.node.port(port)).is_none_or(|vlans| vlans.has(vlan)),
        };
        let links = nodes[at.node.index()].ethernet_links().filter(takes);
        links.map(|(port, _)| port).filter(|&port| port != at.port).collect()
    }

    /// Makes a frame ready to leave a switch port.
    pub(super) fn let_out(
        &self,
        nodes: &[Node],
        exit: PortId,
        packet: &mut Packet,
    ) -> Result<(), Discard> {
        let frame = packet.frame().ok_or(Discard::Malformed)?;
        if !nodes[exit.node.index()].fits(exit.port, frame.least_mtu()) {
            return Err(Discard::TooLong);
        } else if self.vlans.get(&exit).is_some_and(|vlans| vlans.native == Some(vlan_of(&frame))) {
            *packet = packet.retagged(None).ok_or(Discard::Malformed)?;
        }
        Ok(())
    }
}
