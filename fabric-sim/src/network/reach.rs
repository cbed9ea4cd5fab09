//! What the programmed tables join, found by walking them.

use ib_protocol::Lid;

use super::{NO_PORT, Network};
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
            (!node.is_card).then(|| node.agent.port(port.port).is_active())
        };
        let neighbor = self.node(port.node).socket(port.port).neighbor;
        neighbor.is_some_and(|neighbor| shows_active(port).or(shows_active(neighbor)) == Some(true))
    }

    fn active_neighbor(&self, port: PortId) -> Option<PortId> {
        let neighbor = self.node(port.node).socket(port.port).neighbor;
        neighbor.filter(|&neighbor| self.is_active(port) && self.is_active(neighbor))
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

    /// Takes time in proportion to CA ports times switches, not to the pairs.
    pub fn unreachable_pairs(&self) -> u64 {
        let ports: Vec<_> = self.cabled_ports().filter(|port| self.node(port.node).is_ca).collect();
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
