//! What the programmed tables join, found by walking them.

use ib_protocol::Lid;
use rustc_hash::FxHashMap;

use super::{NO_PORT, Network, Paths};
use crate::{NodeId, PortId};

#[derive(Clone, Copy, PartialEq)]
enum Mark {
    Unknown,
    Reaches,
    /// Also marks the switches of the walk in progress, which ends a loop.
    Fails,
}

/// The switches, numbered densely and packed small: a large subnet takes millions of walks.
struct Walker<'a> {
    tables: Vec<&'a [u8]>,
    /// For each switch, by port: the switch that its link leads to, if it is Active.
    exits: Vec<Vec<Option<u16>>>,
    marks: Vec<Mark>,
    trail: Vec<usize>,
}

impl Network {
    fn cabled_ports(&self) -> impl Iterator<Item = PortId> {
        self.ids().flat_map(|id| {
            let sockets = self.node(id).sockets.iter().zip(0..=u8::MAX);
            sockets.filter(|(socket, _)| socket.peer.is_some()).map(move |(_, port)| id.port(port))
        })
    }

    /// A card keeps its state to itself, so its port counts as Active when its neighbour is.
    fn is_active(&self, port: PortId) -> bool {
        let shows_active = |port: PortId| {
            let node = self.node(port.node);
            (!node.is_card).then(|| node.agent.port(port.port).is_up())
        };
        let socket = self.node(port.node).socket(port.port);
        socket.neighbor.is_some_and(|neighbor| {
            shows_active(port).or(shows_active(neighbor)).unwrap_or(socket.is_ethernet)
        })
    }

    fn active_neighbor(&self, port: PortId) -> Option<PortId> {
        let socket = self.node(port.node).socket(port.port);
        socket
            .neighbor
            .filter(|_| !socket.is_ethernet)
            .filter(|&neighbor| self.is_active(port) && self.is_active(neighbor))
    }

    pub fn active_ports(&self) -> usize {
        self.cabled_ports().filter(|&port| self.is_active(port)).count()
    }

    /// The LIDs that must all lead to a port. A card's are those that its switch sends to it.
    fn lids(&self, port: PortId, neighbor: PortId) -> Vec<Lid> {
        let node = self.node(port.node);
        if !node.is_card {
            let port = node.agent.port(port.port);
            let lids = (0..1 << port.lmc()).map(|path| Lid(port.lid().0 | path));
            return lids.filter(|&lid| port.owns(lid)).collect();
        }
        let Some(switch) = &self.node(neighbor.node).switch else { return Vec::new() };
        let lids = (1..=switch.info.linear_top().0).map(Lid);
        lids.filter(|&lid| switch.route(lid) == neighbor.port).collect()
    }

    pub fn unreachable_pairs(&self) -> u64 {
        let ports = self.cabled_ports().filter(|port| self.node(port.node).is_ca);
        let (ethernet, infiniband): (Vec<_>, Vec<_>) =
            ports.partition(|it| self.node(it.node).socket(it.port).is_ethernet);
        self.unreachable_on_ethernet(&ethernet) + self.unreachable_by_lid(&infiniband)
    }

    fn unreachable_on_ethernet(&self, ports: &[PortId]) -> u64 {
        let (mut paths, mut sizes) = (Paths::default(), FxHashMap::<PortId, u64>::default());
        for &port in ports {
            let Some(far) = self.node(port.node).socket(port.port).neighbor else { continue };
            let root = paths.tree(&self.nodes)[far.node.index()].0.port(0);
            *sizes
                .entry(if self.node(far.node).switch.is_some() { root } else { port.min(far) })
                .or_default() += 1;
        }
        let pairs = |count: u64| count * count.saturating_sub(1);
        pairs(ports.len() as u64) - sizes.into_values().map(pairs).sum::<u64>()
    }

    /// Takes time in proportion to CA ports times switches, not to the pairs.
    fn unreachable_by_lid(&self, ports: &[PortId]) -> u64 {
        let switches: Vec<_> = self.ids().filter(|&id| self.node(id).switch.is_some()).collect();
        let number = |port: PortId| switches.binary_search(&port.node).ok();
        let mut senders = vec![0u64; switches.len()];
        let links = ports.iter().filter_map(|&port| Some((port, self.active_neighbor(port)?)));
        links.clone().filter_map(|(_, neighbor)| number(neighbor)).for_each(|at| senders[at] += 1);
        let exits_of = |&id: &NodeId| {
            let next = |port| u16::try_from(number(self.active_neighbor(id.port(port))?)?).ok();
            (0..=self.node(id).agent.port_count()).map(next).collect()
        };
        let tables = self.nodes.iter().filter_map(|node| Some(node.switch.as_ref()?.routes()));
        let mut walker = Walker {
            tables: tables.collect(),
            exits: switches.iter().map(exits_of).collect(),
            marks: vec![Mark::Unknown; switches.len()],
            trail: Vec::new(),
        };
        let leaves: Vec<_> = (0..switches.len()).filter(|&at| senders[at] != 0).collect();
        let (mut reachable, mut reaching) = (0, Vec::new());
        for (port, neighbor) in links {
            let Some(home) = number(neighbor) else {
                reachable += u64::from(self.node(neighbor.node).is_ca);
                continue;
            };
            let lids = self.lids(port, neighbor);
            reaching.clear();
            reaching.extend(leaves.iter().filter(|_| !lids.is_empty()));
            for &lid in &lids {
                walker.marks.fill(Mark::Unknown);
                reaching.retain(|&leaf| walker.reaches(leaf, lid, (home, neighbor.port)));
            }
            reachable +=
                reaching.iter().map(|&at| senders[at] - u64::from(at == home)).sum::<u64>();
        }
        let count = ports.len() as u64;
        count * count.saturating_sub(1) - reachable
    }
}

impl Walker<'_> {
    /// Whether a switch's packets for `lid` leave through `goal`, a switch and its port.
    fn reaches(&mut self, mut at: usize, lid: Lid, goal: (usize, u8)) -> bool {
        let outcome = loop {
            if self.marks[at] != Mark::Unknown {
                break self.marks[at];
            }
            self.marks[at] = Mark::Fails;
            self.trail.push(at);
            let port = self.tables[at].get(usize::from(lid.0)).copied().unwrap_or(NO_PORT);
            match self.exits[at].get(usize::from(port)) {
                _ if (at, port) == goal => break Mark::Reaches,
                Some(&Some(next)) => at = next.into(),
                _ => break Mark::Fails,
            }
        };
        self.trail.drain(..).for_each(|at| self.marks[at] = outcome);
        outcome == Mark::Reaches
    }
}
