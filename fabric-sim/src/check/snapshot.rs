//! A fabric's cables and tables at one moment, packed for millions of walks.

use std::collections::BTreeMap;
use std::ops::Range;

use ib_protocol::link::{Speed, Width};
use rustc_hash::{FxHashMap, FxHashSet};

use super::CheckError;
use super::lanes::{Lanes, PathSls};
use crate::network::NO_PORT;
use crate::topology::NodeKind;
use crate::{NodeId, PortId, Routing, Topology};

/// The most LIDs of hosts times switches: a full subnet, twice over.
const MAX_ENTRIES: usize = 1 << 30;
/// The most subnets that one machine can make into rails of each other.
const MAX_RAILS: usize = 64;

pub(crate) type Rate = (Width, Speed);

pub(super) fn mbps((width, speed): Rate) -> u32 {
    u32::from(width.lanes()) * speed.lane_mbps()
}

/// A cable.
#[derive(Clone, Copy)]
pub(crate) struct Wire {
    pub ends: [PortId; 2],
    /// What it runs at, unless it is not Active.
    pub rate: Option<Rate>,
    /// What both of its ends support.
    pub best: Rate,
}

/// A cabled port of a CA or router.
pub(crate) struct Host {
    pub port: PortId,
    /// Its LIDs' places among those of all hosts.
    pub columns: Range<usize>,
    pub subnet: usize,
    /// Not so on a rail that the dumps leave out.
    pub has_tables: bool,
    /// Whether it is part of its switch, as SHARP's aggregation nodes are.
    pub is_inside: bool,
}

/// Where an Active link leads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Peer {
    None,
    Switch { index: u16, port: u8 },
    Host(u32),
}

/// All that a failure changes.
///
/// Each port has a *slot*: first `stride` of them for each switch, then one for each host. A slot
/// also stands for the direction of the link that leaves through that port.
#[derive(Clone)]
pub(crate) struct Forwarding {
    pub switches: usize,
    pub stride: usize,
    /// By slot.
    pub peers: Vec<Peer>,
    /// For each LID of a host, a *column* with each switch's port.
    pub routes: Vec<u8>,
}

impl Forwarding {
    #[inline]
    pub fn slot(&self, switch: usize, port: u8) -> usize {
        switch * self.stride + usize::from(port)
    }

    #[inline]
    pub fn host_slot(&self, host: usize) -> usize {
        self.switches * self.stride + host
    }

    #[inline]
    pub fn peer(&self, switch: usize, port: u8) -> Peer {
        if usize::from(port) < self.stride {
            self.peers[self.slot(switch, port)]
        } else {
            Peer::None
        }
    }

    /// Where a host's link leads.
    #[inline]
    pub fn entry(&self, host: usize) -> Peer {
        self.peers[self.host_slot(host)]
    }

    #[inline]
    pub fn column(&self, column: usize) -> &[u8] {
        &self.routes[column * self.switches..][..self.switches]
    }

    /// Each port of a switch, with where it leads.
    pub fn ports(&self, switch: usize) -> impl Iterator<Item = (u8, Peer)> {
        (0..=u8::MAX).zip(self.peers[switch * self.stride..][..self.stride].iter().copied())
    }

    /// The slots of the links between switches.
    pub fn trunks(&self) -> impl Iterator<Item = usize> {
        (0..self.host_slot(0)).filter(|&slot| matches!(self.peers[slot], Peer::Switch { .. }))
    }

    /// The slot at the other end of a link.
    pub fn far_slot(&self, slot: usize) -> Option<usize> {
        match self.peers[slot] {
            Peer::None => None,
            Peer::Switch { index, port } => Some(self.slot(index.into(), port)),
            Peer::Host(host) => Some(self.host_slot(host as usize)),
        }
    }
}

/// The cables, forwarding tables and lanes of a fabric, for a [`Check`](super::Check).
pub struct Snapshot {
    /// For its nodes. The cables are in `wires`.
    pub(super) topology: Topology,
    pub(super) labels: Vec<String>,
    pub(super) wires: Vec<Wire>,
    pub(crate) switches: Vec<NodeId>,
    /// By switch.
    pub(super) subnets: Vec<usize>,
    /// In the order of their ports.
    pub(crate) hosts: Vec<Host>,
    /// By column.
    pub(super) lids: Vec<u16>,
    pub(crate) forwarding: Forwarding,
    /// By slot.
    pub(super) rates: Vec<Option<Rate>>,
    pub(crate) lanes: Lanes,
    pub(super) path_sls: PathSls,
    /// By subnet and MLID: the switches with an entry, and their ports.
    pub(super) groups: BTreeMap<(usize, u16), BTreeMap<usize, Vec<u8>>>,
    /// The pairs of subnets that one machine has ports on.
    rails: FxHashSet<(usize, usize)>,
    /// How the built-in SM routes, if it is the master.
    pub(crate) routing: Option<Routing>,
    /// Why that SM has routed up-down instead.
    pub(crate) fallback: Option<String>,
    /// False for dumps among which is none of multicast.
    pub(super) has_multicast_tables: bool,
    pub(crate) notes: Vec<String>,
}

impl Snapshot {
    /// A snapshot with no LIDs or tables yet.
    pub(crate) fn new(topology: &Topology, labels: Vec<String>, wires: Vec<Wire>) -> Self {
        Self::leaving_out(topology, labels, wires, |_| false)
    }

    /// The same without the cables at some ports.
    pub(crate) fn leaving_out(
        topology: &Topology,
        labels: Vec<String>,
        wires: Vec<Wire>,
        is_left_out: impl Fn(PortId) -> bool,
    ) -> Self {
        let is_switch = |node: NodeId| topology.node(node).is_switch();
        let switches = Vec::from_iter(topology.iter().map(|it| it.0).filter(|&id| is_switch(id)));
        // A port whose cable has gone elsewhere is still a host, and still of its subnet.
        let laid =
            topology.cables().iter().map(|cable| cable.ends).filter(|ends| !is_left_out(ends[0]));
        let cables = Vec::from_iter(laid.chain(wires.iter().map(|wire| wire.ends)));
        let mut ports = Vec::from_iter(cables.iter().flatten().filter(|end| !is_switch(end.node)));
        ports.sort_unstable();
        ports.dedup();
        let mut inside = FxHashSet::from_iter(topology.nodes_of(NodeKind::Ca));
        topology.host_cas().for_each(|ca| _ = inside.remove(&ca));
        let host = |&&port: &&PortId| {
            let is_inside = inside.contains(&port.node);
            Host { port, columns: 0..0, subnet: 0, has_tables: true, is_inside }
        };
        let widest = switches.iter().map(|&id| topology.node(id).ports).max();
        let stride = usize::from(widest.unwrap_or(0)) + 1;
        let slots = switches.len() * stride + ports.len();
        let (peers, routes) = (vec![Peer::None; slots], Vec::new());
        let mut snapshot = Self {
            topology: topology.clone(),
            labels,
            wires: Vec::new(),
            forwarding: Forwarding { switches: switches.len(), stride, peers, routes },
            switches,
            subnets: Vec::new(),
            hosts: ports.iter().map(host).collect(),
            lids: Vec::new(),
            rates: vec![None; slots],
            lanes: Lanes::new(slots, stride),
            path_sls: PathSls::default(),
            groups: BTreeMap::new(),
            rails: FxHashSet::default(),
            routing: None,
            fallback: None,
            has_multicast_tables: true,
            notes: Vec::new(),
        };
        for wire in wires.iter().filter(|wire| wire.rate.is_some()) {
            for (near, far) in [(wire.ends[0], wire.ends[1]), (wire.ends[1], wire.ends[0])] {
                let slot = snapshot.slot(near);
                snapshot.forwarding.peers[slot] = snapshot.as_peer(far);
                snapshot.rates[slot] = wire.rate;
            }
        }
        snapshot.wires = wires;
        snapshot.find_subnets(&cables);
        snapshot
    }

    /// A node to run an SM at in each subnet of a topology, a switch wherever there is one.
    pub fn sm_places(topology: &Topology) -> Vec<NodeId> {
        let Self { switches, subnets, hosts, .. } = Self::new(topology, Vec::new(), Vec::new());
        let hosts = hosts.iter().map(|host| (host.port.node, host.subnet));
        let mut seen = FxHashSet::default();
        let firsts = switches.into_iter().zip(subnets).chain(hosts).filter(|it| seen.insert(it.1));
        firsts.map(|(node, _)| node).collect()
    }

    /// What output calls each node.
    pub fn labels(&self) -> &[String] {
        &self.labels
    }

    /// Takes each host's LIDs, and each switch's linear table.
    pub(crate) fn set_tables(
        &mut self,
        lids: Vec<Vec<u16>>,
        tables: &[&[u8]],
    ) -> Result<(), CheckError> {
        let count: usize = lids.iter().map(Vec::len).sum();
        if count * tables.len().max(1) > MAX_ENTRIES {
            let switches = tables.len();
            return Err(CheckError::Refused(format!(
                "{count} LIDs at {switches} switches are more than the {MAX_ENTRIES} entries that a check takes"
            )));
        }
        for (host, lids) in self.hosts.iter_mut().zip(lids) {
            host.columns = self.lids.len()..self.lids.len() + lids.len();
            self.lids.extend(lids);
        }
        self.forwarding.routes.reserve_exact(count * tables.len());
        for &lid in &self.lids {
            let port = |table: &&[u8]| table.get(usize::from(lid)).copied().unwrap_or(NO_PORT);
            self.forwarding.routes.extend(tables.iter().map(port));
        }
        Ok(())
    }

    /// Adds to the ports through which a switch copies a multicast LID.
    pub(crate) fn add_copies(&mut self, switch: usize, mlid: u16, ports: Vec<u8>) {
        if !ports.is_empty() {
            let group = self.groups.entry((self.subnets[switch], mlid)).or_default();
            let known = group.entry(switch).or_default();
            known.extend(ports);
            known.sort_unstable();
            known.dedup();
        }
    }

    pub(super) fn switch_at(&self, node: NodeId) -> Option<usize> {
        self.switches.binary_search(&node).ok()
    }

    pub(super) fn host_at(&self, port: PortId) -> Option<usize> {
        self.hosts.binary_search_by_key(&port, |host| host.port).ok()
    }

    /// The hosts that are ports of one node.
    pub(super) fn hosts_of(&self, node: NodeId) -> Range<usize> {
        let start = self.hosts.partition_point(|host| host.port.node < node);
        start..self.hosts.partition_point(|host| host.port.node <= node)
    }

    /// The slot of a switch's port, or of a host.
    pub(crate) fn slot(&self, port: PortId) -> usize {
        match self.switch_at(port.node) {
            Some(switch) => self.forwarding.slot(switch, port.port),
            None => self.forwarding.host_slot(self.host_at(port).unwrap_or_default()),
        }
    }

    pub(super) fn port(&self, slot: usize) -> PortId {
        let stride = self.forwarding.stride;
        match slot.checked_sub(self.forwarding.host_slot(0)) {
            Some(host) => self.hosts[host].port,
            None => self.switches[slot / stride].port(u8::try_from(slot % stride).unwrap_or(0)),
        }
    }

    fn as_peer(&self, port: PortId) -> Peer {
        let switch = self.switch_at(port.node).and_then(|index| index.try_into().ok());
        let host = || self.host_at(port)?.try_into().ok().map(Peer::Host);
        let peer = switch.map(|index| Peer::Switch { index, port: port.port });
        peer.or_else(host).unwrap_or(Peer::None)
    }

    /// Whether two hosts are meant to reach each other, as those on two rails are not.
    #[inline]
    pub(super) fn are_a_pair(&self, subnet: usize, other: usize) -> bool {
        subnet == other || !self.rails.contains(&(subnet, other))
    }

    /// A subnet is what cables join through switches, whether or not they are up.
    fn find_subnets(&mut self, cables: &[[PortId; 2]]) {
        let member = |port: PortId| {
            let host = || self.switches.len() + self.host_at(port).unwrap_or_default();
            self.switch_at(port.node).unwrap_or_else(host)
        };
        let links = cables.iter().map(|ends| ends.map(member));
        let mut subnets = components(self.switches.len() + self.hosts.len(), links);
        let of_hosts = subnets.split_off(self.switches.len());
        self.hosts.iter_mut().zip(of_hosts).for_each(|(host, subnet)| host.subnet = subnet);
        self.subnets = subnets;

        let mut named = FxHashMap::<_, Vec<NodeId>>::default();
        for (id, node) in self.topology.iter().filter(|(_, node)| !node.is_switch()) {
            named.entry(node.host_name()).or_default().push(id);
        }
        let mut rails = FxHashSet::default();
        for (name, nodes) in &named {
            let is_one = name.is_some() && self.topology.is_one_machine(nodes);
            for machine in nodes.chunks(if is_one { nodes.len() } else { 1 }) {
                let hosts = machine.iter().flat_map(|&node| self.hosts_of(node));
                let mut subnets = Vec::from_iter(hosts.map(|host| self.hosts[host].subnet));
                subnets.sort_unstable();
                subnets.dedup();
                subnets.truncate(MAX_RAILS);
                rails.extend(subnets.iter().flat_map(|&a| subnets.iter().map(move |&b| (a, b))));
            }
        }
        self.rails = rails;
    }
}

/// For each of `count` things, the first that `links` join it to.
pub(super) fn components(count: usize, links: impl Iterator<Item = [usize; 2]>) -> Vec<usize> {
    let mut firsts = Vec::from_iter(0..count);
    for ends in links {
        let [a, b] = ends.map(|mut at| {
            while firsts[at] != at {
                firsts[at] = firsts[firsts[at]];
                at = firsts[at];
            }
            at
        });
        firsts[a.max(b)] = a.min(b);
    }
    (0..count).for_each(|at| firsts[at] = firsts[firsts[at]]);
    firsts
}
