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
    fn of(&mut self, switch: usize) -> &mut [u32] {
        &mut self.counts[switch * self.stride..][..self.stride]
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

    /// Routes to the switch with this number: to so many LIDs of its `own`, and to its end nodes'
    /// `targets`. `set` gets a switch's index, the place of a LID among all those, and the ports
    /// from that LID on. Call it for each number in turn.
    #[inline]
    pub fn route(
        &mut self,
        destination: usize,
        own: usize,
        targets: &[Target],
        mut set: impl FnMut(usize, usize, &[u8]),
    ) {
        let Self { order, paths, loads, tree, .. } = self;
        let mut row = vec![0; own];
        row.extend(targets.iter().map(|target| target.port));
        set(order[destination], 0, &row);
        paths.measure(destination);
        if let Some(tree) = tree {
            return tree.route(paths, loads, own, targets, |at, place, port| {
                set(order[at], place, &[port])
            });
        }
        let mut found = [NO_PORT; 256];
        for (at, &index) in order.iter().enumerate().filter(|&(at, _)| at != destination) {
            let most = if targets.is_empty() { 1 } else { found.len() };
            let exits = paths.list_exits(at, &mut found[..most]);
            let loads = loads.of(at);
            if exits.len() > 1 {
                // If all switches broke ties alike, each would use one of its ports for all the
                // LIDs that the level below sends to it.
                exits.rotate_left(scramble(at, destination) % exits.len());
                if !exits.is_sorted_by_key(|&port| loads[usize::from(port)]) {
                    exits.sort_by_key(|&port| loads[usize::from(port)]);
                }
                row[..own].fill(exits[0]);
                for round in row[own..].chunks_mut(exits.len()) {
                    round.copy_from_slice(&exits[..round.len()]);
                    round.iter().for_each(|&port| loads[usize::from(port)] += 1);
                }
            } else if let [only] = *exits {
                row.fill(only);
                loads[usize::from(only)] += u32::try_from(targets.len()).unwrap_or(0);
            } else {
                row.fill(NO_PORT);
            }
            set(index, 0, &row);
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
