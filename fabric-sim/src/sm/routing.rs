//! Unicast routes: gives the subnet to an [engine](crate::routing), and keeps what that answers.

use ib_protocol::Lid;

use crate::Routing;
use crate::network::{LINEAR_BLOCK, NO_PORT};
use crate::routing::{Edge, Engine, Target, Vertex};
use crate::subnet::Subnet;

/// About how many ports one step looks at.
const PORTS_PER_STEP: usize = 1 << 18;

/// Fills in the linear tables, a few destinations at a time.
pub(super) struct Router {
    engine: Engine,
    /// Each switch's station.
    stations: Vec<usize>,
    destinations_per_step: usize,
    next_destination: usize,
}

impl Router {
    pub fn new(subnet: &mut Subnet, routing: Routing) -> Self {
        let is_switch = |&station: &usize| subnet.stations[station].is_switch();
        let stations = Vec::from_iter((0..subnet.stations.len()).filter(is_switch));
        let mut indexes = vec![None; subnet.stations.len()];
        (0..=u16::MAX).zip(&stations).for_each(|(index, &station)| indexes[station] = Some(index));
        let vertex = |&at: &usize| {
            let station = &subnet.stations[at];
            let edge = |(port, peer): (u8, usize)| {
                Some(Edge { port, back: station.port(port).peer?.port, to: indexes[peer]? })
            };
            Vertex {
                guid: station.guid(),
                hosts: station.usable_peers().filter(|(_, peer)| !is_switch(peer)).count(),
                edges: station.usable_peers().filter_map(edge).collect(),
            }
        };
        let engine = Engine::new(&Vec::from_iter(stations.iter().map(vertex)), routing);
        let top = subnet.top_lid();
        let unused: Vec<_> =
            (0..=top.0 | 63).filter(|&lid| subnet.with_lid(Lid(lid)).is_none()).collect();
        for (&index, &towards_root) in engine.order.iter().zip(&engine.towards_root) {
            let tables = &mut subnet.tables[stations[index]];
            tables.set_top(top);
            unused.iter().for_each(|&lid| tables.set_routes(lid.into(), &[NO_PORT]));
            tables.towards_root = towards_root;
        }
        let ports: usize = stations.iter().map(|&at| subnet.stations[at].ports.len()).sum();
        let destinations_per_step = PORTS_PER_STEP / (ports + 1) + 1;
        Self { engine, stations, destinations_per_step, next_destination: 0 }
    }

    /// Why it does not route as it was asked to.
    pub fn fallback(&self, subnet: &Subnet) -> Option<String> {
        Some(self.engine.fallback?.explain(|index| subnet.stations[self.stations[index]].name()))
    }

    /// Does a bounded part of the work, and says whether that was the last.
    pub fn step(&mut self, subnet: &mut Subnet) -> bool {
        let end = self.stations.len().min(self.next_destination + self.destinations_per_step);
        for destination in std::mem::replace(&mut self.next_destination, end)..end {
            self.route_to(destination, subnet);
        }
        end == self.stations.len()
    }

    fn route_to(&mut self, destination: usize, subnet: &mut Subnet) {
        let home = &subnet.stations[self.stations[self.engine.order[destination]]];
        let (mut lids, mut targets) = (Vec::from_iter(home.lids().map(usize::from)), Vec::new());
        let own = lids.len();
        for (port, state) in home.numbered_ports() {
            let peer = state.peer.map(|peer| &subnet.stations[peer.station]);
            let theirs = peer.filter(|peer| !peer.is_switch()).map_or(0..0, |peer| peer.lids());
            targets.extend((0..theirs.len()).map(|path| Target { port, path }));
            lids.extend(theirs.map(usize::from));
        }
        // For each LID, how many from there on lie side by side in a block of the tables.
        let runs = lids.chunk_by(|&a, &b| a + 1 == b && !b.is_multiple_of(LINEAR_BLOCK));
        let runs = Vec::from_iter(runs.flat_map(|run| (1..=run.len()).rev()));
        let (stations, tables) = (&self.stations[..], &mut subnet.tables[..]);
        self.engine.route(destination, own, &targets, |index, mut place, mut ports| {
            let table = &mut tables[stations[index]];
            while !ports.is_empty() {
                let run;
                (run, ports) = ports.split_at(runs[place].min(ports.len()));
                table.set_routes(lids[place], run);
                place += run.len();
            }
        });
    }
}
