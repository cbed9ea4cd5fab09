//! The routing engines, on a bare graph of switches. The SM writes what they give, and a
//! [check](crate::check) asks them what the SM would write.
//!
//! Distances are found once for each switch, and serve all the LIDs on it.

mod fat_tree;
mod levels;
mod paths;

use std::cmp::Reverse;
use std::collections::VecDeque;

use ib_protocol::Guid;

use self::fat_tree::FatTree;
pub(crate) use self::levels::NotATree;
pub(crate) use self::paths::Paths;
use crate::Routing;
use crate::network::NO_PORT;

/// A link to another switch.
#[derive(Clone, Copy)]
pub(crate) struct Edge {
    pub port: u8,
    /// The port at the other end.
    pub back: u8,
    pub to: u16,
}

impl Edge {
    #[inline]
    pub fn to(self) -> usize {
        self.to.into()
    }
}

/// A switch, as an engine is told of it.
pub(crate) struct Vertex {
    pub guid: Guid,
    /// How many of its ports lead to end nodes.
    pub hosts: usize,
    /// In the order of their ports.
    pub edges: Vec<Edge>,
}

/// One LID of an end node.
#[derive(Clone, Copy)]
pub(crate) struct Target {
    /// What the caller knows it by.
    pub key: usize,
    /// The port of its switch that leads there.
    pub port: u8,
    /// Which of its port's LIDs it is.
    pub path: usize,
}

/// A number for each port of each switch.
struct Tally {
    counts: Vec<u32>,
    stride: usize,
}

impl Tally {
    fn new(edges: &[Vec<Edge>]) -> Self {
        let ports = edges.iter().flatten().map(|edge| edge.port.max(edge.back));
        let stride = usize::from(ports.max().unwrap_or(0)) + 1;
        Self { counts: vec![0; edges.len() * stride], stride }
    }

    #[inline]
    fn at(&mut self, switch: usize, port: u8) -> &mut u32 {
        &mut self.counts[switch * self.stride + usize::from(port)]
    }
}

/// Routes to one switch at a time. Inside, switches are numbered breadth first from a root.
pub(crate) struct Engine {
    /// By number: the switch's index among the vertices.
    pub order: Vec<usize>,
    /// By number: the port that leads towards the root.
    pub towards_root: Vec<Option<u8>>,
    /// Why it routes up-down, though fat-tree routing was asked for.
    pub fallback: Option<NotATree>,
    paths: Paths,
    tree: Option<FatTree>,
    /// How many end nodes' LIDs leave through each port.
    loads: Tally,
}

impl Engine {
    pub fn new(vertices: &[Vertex], routing: Routing) -> Self {
        let order = order_switches(vertices);
        let mut numbers = vec![0; order.len()];
        (0..=u16::MAX).zip(&order).for_each(|(number, &index)| numbers[index] = number);
        let edges_of = |&index: &usize| {
            let edges = vertices[index].edges.iter();
            edges.map(|&edge| Edge { to: numbers[edge.to()], ..edge }).collect()
        };
        let edges: Vec<Vec<Edge>> = order.iter().map(edges_of).collect();
        let upwards = |(number, edges): (usize, &Vec<Edge>)| {
            let above = edges.iter().filter(|edge| edge.to() < number);
            above.min_by_key(|edge| edge.to).map(|edge| edge.port)
        };
        let hosts = Vec::from_iter(order.iter().map(|&index| vertices[index].hosts));
        let is_tree_wanted = routing == Routing::FatTree && hosts.iter().any(|&count| count > 0);
        let (paths, tree, fallback) = match is_tree_wanted.then(|| FatTree::new(&edges, &hosts)) {
            Some(Ok((tree, paths))) => (paths, Some(tree), None),
            None if routing == Routing::MinHop => (Paths::shortest(&edges), None, None),
            other => {
                let why = other.and_then(Result::err).map(|why| why.map(|number| order[number]));
                (Paths::up_down(&edges, (0..edges.len()).collect()), None, why)
            }
        };
        let towards_root = edges.iter().enumerate().map(upwards).collect();
        Self { order, towards_root, fallback, paths, tree, loads: Tally::new(&edges) }
    }

    /// Routes to the switch with this number: to its `own` LIDs, and to its end nodes' `targets`.
    /// `set` gets a switch's index, a LID's key and the port. Call it for each number in turn.
    #[inline]
    pub fn route(
        &mut self,
        destination: usize,
        own: &[usize],
        targets: &[Target],
        mut set: impl FnMut(usize, usize, u8),
    ) {
        let Self { order, paths, loads, tree, .. } = self;
        own.iter().for_each(|&key| set(order[destination], key, 0));
        targets.iter().for_each(|target| set(order[destination], target.key, target.port));
        paths.measure(destination);
        if let Some(tree) = tree {
            return tree
                .route(paths, loads, own, targets, |at, key, port| set(order[at], key, port));
        }
        let mut exits = Vec::new();
        for (at, &index) in order.iter().enumerate().filter(|&(at, _)| at != destination) {
            let mut ports = paths.exits(at).map(|edge| edge.port);
            exits.clear();
            exits.extend(ports.next());
            if exits.is_empty() {
                let keys = own.iter().copied().chain(targets.iter().map(|target| target.key));
                keys.for_each(|key| set(index, key, NO_PORT));
                continue;
            } else if !targets.is_empty() {
                ports.for_each(|port| exits.push(port));
            }
            if exits.len() > 1 {
                // If all switches broke ties alike, each would use one of its ports for all the
                // LIDs that the level below sends to it.
                let turn = scramble(at, destination) % exits.len();
                exits.rotate_left(turn);
                exits.sort_by_key(|&port| *loads.at(at, port));
            }
            own.iter().for_each(|&key| set(index, key, exits[0]));
            for round in targets.chunks(exits.len()) {
                for (target, &port) in round.iter().zip(&exits) {
                    set(index, target.key, port);
                    *loads.at(at, port) += 1;
                }
            }
        }
    }
}

fn scramble(a: usize, b: usize) -> usize {
    let mixed = ((a as u64) << 32 | b as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    ((mixed ^ mixed >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) as usize
}

/// The switches, breadth first from the one with the most end nodes. From a fat tree's leaf, every
/// shortest path between leaves goes up and then down; from a spine, few would.
fn order_switches(vertices: &[Vertex]) -> Vec<usize> {
    let mut roots = Vec::from_iter(0..vertices.len());
    roots.sort_by_key(|&root| (Reverse(vertices[root].hosts), vertices[root].guid));
    let (mut order, mut seen) = (Vec::new(), vec![false; vertices.len()]);
    // There are several roots only if a switch that joined the others has failed to answer.
    for root in roots {
        let mut queue = VecDeque::from([root]);
        while let Some(at) = queue.pop_front() {
            if !std::mem::replace(&mut seen[at], true) {
                order.push(at);
                queue.extend(vertices[at].edges.iter().map(|edge| edge.to()));
            }
        }
    }
    order
}
