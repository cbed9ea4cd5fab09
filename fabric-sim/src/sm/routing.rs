//! Unicast routes. Distances are found once for each switch, and serve all the LIDs on it.

use std::collections::VecDeque;

use ib_protocol::Lid;

use crate::Routing;
use crate::network::NO_PORT;
use crate::subnet::Subnet;

const UNREACHED: u16 = u16::MAX;
/// About how many ports one step looks at.
const PORTS_PER_STEP: usize = 1 << 18;

/// A link to another switch.
#[derive(Clone, Copy)]
struct Edge {
    port: u8,
    to: usize,
}

/// Fills in the linear tables, a few destinations at a time.
///
/// Switches are numbered breadth first from a root, so "up" is towards a lower number.
pub(super) struct Router {
    routing: Routing,
    /// Each switch's station.
    stations: Vec<usize>,
    edges: Vec<Vec<Edge>>,
    /// For each switch, by port: how many end nodes' LIDs leave through it.
    loads: Vec<Vec<u32>>,
    /// Each switch's hops to the destination in hand.
    hops: Vec<u16>,
    /// Whether it gets there by going only down.
    descends: Vec<bool>,
    next_destination: usize,
}

impl Router {
    pub fn new(subnet: &mut Subnet, routing: Routing) -> Self {
        let stations = order_switches(subnet);
        let mut numbers = vec![None; subnet.stations.len()];
        stations.iter().enumerate().for_each(|(number, &station)| numbers[station] = Some(number));
        let edges_of = |&station: &usize| {
            let peers = subnet.stations[station].usable_peers();
            peers.filter_map(|(port, peer)| Some(Edge { port, to: numbers[peer]? })).collect()
        };
        let edges: Vec<Vec<Edge>> = stations.iter().map(edges_of).collect();
        let top = subnet.top_lid();
        let unused: Vec<_> =
            (0..=top.0 | 63).filter(|&lid| subnet.with_lid(Lid(lid)).is_none()).collect();
        for (number, &station) in stations.iter().enumerate() {
            let tables = &mut subnet.tables[station];
            tables.set_top(top);
            unused.iter().for_each(|&lid| tables.set_route(lid, NO_PORT));
            let upwards = edges[number].iter().filter(|edge| edge.to < number);
            tables.towards_root = upwards.min_by_key(|edge| edge.to).map(|edge| edge.port);
        }
        Self {
            routing,
            loads: stations.iter().map(|&at| vec![0; subnet.stations[at].ports.len()]).collect(),
            hops: vec![UNREACHED; stations.len()],
            descends: vec![false; stations.len()],
            stations,
            edges,
            next_destination: 0,
        }
    }

    /// Does a bounded part of the work, and says whether that was the last.
    pub fn step(&mut self, subnet: &mut Subnet) -> bool {
        let ports: usize = self.loads.iter().map(Vec::len).sum();
        let end = self.stations.len().min(self.next_destination + PORTS_PER_STEP / (ports + 1) + 1);
        for destination in std::mem::replace(&mut self.next_destination, end)..end {
            self.measure(destination);
            self.route_to(destination, subnet);
        }
        end == self.stations.len()
    }

    fn measure(&mut self, destination: usize) {
        let any_way = self.routing == Routing::MinHop;
        self.hops.fill(UNREACHED);
        self.descends.fill(false);
        (self.hops[destination], self.descends[destination]) = (0, true);
        let mut queue = VecDeque::from([destination]);
        while let Some(at) = queue.pop_front() {
            for &Edge { to, .. } in &self.edges[at] {
                if self.hops[to] == UNREACHED && (any_way || to < at) {
                    (self.hops[to], self.descends[to]) = (self.hops[at] + 1, true);
                    queue.push_back(to);
                }
            }
        }
        // A switch that can go down must, as it cannot tell whether a packet already has.
        for at in (0..self.hops.len()).filter(|&at| !self.descends[at]) {
            let above = self.edges[at].iter().filter(|edge| edge.to < at);
            let nearest = above.map(|edge| self.hops[edge.to]).min();
            self.hops[at] = nearest.unwrap_or(UNREACHED).saturating_add(1);
        }
    }

    /// The ports of a switch that lead one hop nearer.
    fn exits(&self, at: usize) -> impl Iterator<Item = u8> {
        let (any_way, descends) = (self.routing == Routing::MinHop, self.descends[at]);
        let allowed = move |to: usize| {
            any_way || if descends { to > at && self.descends[to] } else { to < at }
        };
        let nearer = self.hops[at].wrapping_sub(1);
        let edges = self.edges[at]
            .iter()
            .filter(move |edge| self.hops[edge.to] == nearer && allowed(edge.to));
        edges.map(|edge| edge.port)
    }

    fn route_to(&mut self, destination: usize, subnet: &mut Subnet) {
        let home = &subnet.stations[self.stations[destination]];
        let mut hosts = Vec::new();
        for (port, state) in home.numbered_ports() {
            let Some(peer) = state.peer.map(|peer| &subnet.stations[peer.station]) else {
                continue;
            };
            hosts.extend(peer.lids().filter(|_| !peer.is_switch()).map(|lid| (lid, port)));
        }
        let mut exits = Vec::new();
        for (at, &station) in self.stations.iter().enumerate() {
            let tables = &mut subnet.tables[station];
            if at == destination {
                home.lids().for_each(|lid| tables.set_route(lid, 0));
                hosts.iter().for_each(|&(lid, port)| tables.set_route(lid, port));
                continue;
            }
            exits.clear();
            exits.extend(self.exits(at));
            let loads = &mut self.loads[at];
            if exits.is_empty() {
                exits.push(NO_PORT);
            } else if !hosts.is_empty() {
                // If all switches broke ties alike, each would use one of its ports for all the
                // LIDs that the level below sends to it.
                let turn = scramble(at, destination) % exits.len();
                exits.rotate_left(turn);
                exits.sort_by_key(|&port| loads[usize::from(port)]);
            }
            home.lids().for_each(|lid| tables.set_route(lid, exits[0]));
            for (&(lid, _), &port) in hosts.iter().zip(exits.iter().cycle()) {
                tables.set_route(lid, port);
                loads.get_mut(usize::from(port)).into_iter().for_each(|load| *load += 1);
            }
        }
    }
}

fn scramble(a: usize, b: usize) -> usize {
    let mixed = ((a as u64) << 32 | b as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    ((mixed ^ mixed >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) as usize
}

/// The switches' stations, breadth first from the one with the most end nodes. From a fat tree's
/// leaf, every shortest path between leaves goes up and then down; from a spine, few would.
fn order_switches(subnet: &Subnet) -> Vec<usize> {
    let is_switch = |&station: &usize| subnet.stations[station].is_switch();
    let peers = |station: usize| subnet.stations[station].usable_peers().map(|(_, peer)| peer);
    let mut roots: Vec<_> = (0..subnet.stations.len()).filter(is_switch).collect();
    roots.sort_by_cached_key(|&root| {
        let hosts = peers(root).filter(|peer| !is_switch(peer)).count();
        (std::cmp::Reverse(hosts), subnet.stations[root].guid())
    });
    let (mut order, mut seen) = (Vec::new(), vec![false; subnet.stations.len()]);
    // There are several roots only if a switch that joined the others has failed to answer.
    for root in roots {
        let mut queue = VecDeque::from([root]);
        while let Some(at) = queue.pop_front() {
            if !std::mem::replace(&mut seen[at], true) {
                order.push(at);
                queue.extend(peers(at).filter(is_switch));
            }
        }
    }
    order
}
