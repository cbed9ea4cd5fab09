//! Decides which nodes share a box, so that a picture of any size stays legible.

use std::collections::{BTreeMap, BTreeSet};

use ib_protocol::link::{Speed, Width};

use super::load::CableLoad;
use crate::topology::levels::is_host_of;
use crate::topology::{Levels, Node, NodeId, Topology};

/// The most hosts that are drawn one by one, and the most boxes of switches in a column.
const MAX_BOXES: usize = 48;

/// Nodes that are drawn as one box.
pub struct Group {
    pub members: Vec<NodeId>,
    /// The level whose column it stands in.
    pub level: usize,
    pub is_switch: bool,
    /// End nodes that get no box: those inside a switch, and in a large mesh all.
    pub hidden: Vec<NodeId>,
}

/// What is known of a cable beside its rate.
#[derive(Clone, Copy)]
pub enum Mark {
    Plain,
    Down,
    Loaded(CableLoad),
}

/// The cables of one rate, state and band of load between two boxes.
pub struct Bundle {
    pub ends: [usize; 2],
    pub rate: (Width, Speed),
    pub is_down: bool,
    /// That of the busiest.
    pub load: Option<CableLoad>,
    pub cables: usize,
}

pub struct Diagram {
    pub groups: Vec<Group>,
    pub bundles: Vec<Bundle>,
    group_of: Vec<Option<usize>>,
}

impl Diagram {
    pub fn new(topology: &Topology, levels: &Levels, marks: &[Mark]) -> Self {
        let mut neighbors = vec![Vec::new(); topology.nodes().len()];
        for [a, b] in topology.cables().iter().map(|cable| cable.ends.map(|end| end.node)) {
            neighbors[a.index()].push(b);
            neighbors[b.index()].push(a);
        }
        let mut rows = vec![Vec::new(); levels.switch_counts().len() + 1];
        topology.iter().for_each(|(id, _)| rows[levels.of(id)].push(id));
        for row in &mut rows {
            row.sort_by_cached_key(|&id| order_of(name_of(topology.node(id))));
        }
        let group_of = vec![None; neighbors.len()];
        let mut diagram = Self { groups: Vec::new(), bundles: Vec::new(), group_of };
        diagram.add_switches(&rows, levels, &neighbors);
        diagram.add_hosts(topology, &rows[0], levels, &neighbors);
        diagram.add_bundles(topology, marks);
        diagram
    }

    fn add(&mut self, members: Vec<NodeId>, level: usize, is_switch: bool) {
        members.iter().for_each(|node| self.group_of[node.index()] = Some(self.groups.len()));
        self.groups.push(Group { members, level, is_switch, hidden: Vec::new() });
    }

    /// Leaves fold by the spines that they share, and higher switches by the boxes below them.
    fn add_switches(&mut self, rows: &[Vec<NodeId>], levels: &Levels, neighbors: &[Vec<NodeId>]) {
        let is_crowded = rows[1..].iter().any(|row| row.len() > MAX_BOXES);
        for (level, row) in rows.iter().enumerate().skip(1) {
            let peers = |switch: NodeId| {
                let around = neighbors[switch.index()].iter();
                if level == 1 {
                    return around.filter(|&&n| levels.of(n) > 0).map(|n| n.index()).collect();
                }
                let below = around.filter(|&&n| levels.of(n) + 1 == level);
                below.filter_map(|n| self.group_of[n.index()]).collect()
            };
            let alike = (is_crowded && levels.is_tree()).then(|| cluster(row, peers)).flatten();
            let in_order =
                || row.chunks(row.len().div_ceil(MAX_BOXES).max(1)).map(Vec::from).collect();
            for members in alike.unwrap_or_else(in_order) {
                self.add(members, level, true);
            }
        }
    }

    /// Hosts fold by the boxes that they are cabled to.
    fn add_hosts(
        &mut self,
        topology: &Topology,
        end_nodes: &[NodeId],
        levels: &Levels,
        neighbors: &[Vec<NodeId>],
    ) {
        let mut hosts = Vec::new();
        for &id in end_nodes {
            let node = topology.node(id);
            let switches = neighbors[id.index()].iter().filter(|&&next| levels.of(next) > 0);
            let boxes: BTreeSet<_> =
                switches.clone().filter_map(|n| self.group_of[n.index()]).collect();
            let is_inside =
                switches.clone().any(|&switch| !is_host_of(topology.node(switch), node));
            match boxes.first() {
                Some(&first) if is_inside && boxes.len() == 1 => self.groups[first].hidden.push(id),
                _ => hosts.push((id, boxes)),
            }
        }
        let is_few = hosts.len() <= if levels.is_tree() { MAX_BOXES } else { MAX_BOXES / 4 };
        let kinds = hosts.iter().map(|(_, boxes)| boxes).collect::<BTreeSet<_>>().len();
        let mut folded: BTreeMap<BTreeSet<usize>, Vec<NodeId>> = BTreeMap::new();
        for (id, mut boxes) in hosts {
            match boxes.first().copied() {
                _ if is_few => self.add(vec![id], self.level_below(&boxes), false),
                Some(first) if !levels.is_tree() => self.groups[first].hidden.push(id),
                _ => {
                    // Dual-port hosts may be cabled in too many ways to give each way a box.
                    while kinds > 2 * MAX_BOXES && boxes.len() > 1 {
                        boxes.pop_last();
                    }
                    folded.entry(boxes).or_default().push(id);
                }
            }
        }
        for (boxes, members) in folded {
            self.add(members, self.level_below(&boxes), false);
        }
    }

    fn level_below(&self, boxes: &BTreeSet<usize>) -> usize {
        boxes.iter().map(|&group| self.groups[group].level - 1).min().unwrap_or(0)
    }

    fn add_bundles(&mut self, topology: &Topology, marks: &[Mark]) {
        let mut bundles = BTreeMap::new();
        for (index, cable) in topology.cables().iter().enumerate() {
            let (is_down, load) = match marks.get(index) {
                None | Some(Mark::Plain) => (false, None),
                Some(Mark::Down) => (true, None),
                Some(&Mark::Loaded(load)) => (false, Some(load)),
            };
            if let [Some(a), Some(b)] = cable.ends.map(|end| self.group_of[end.node.index()]) {
                let (ends, rate) = ([a.min(b), a.max(b)], cable.rate());
                let bundle = bundles.entry((ends, rate, is_down, load.map(CableLoad::band)));
                let bundle = bundle.or_insert(Bundle { ends, rate, is_down, load, cables: 0 });
                bundle.cables += 1;
                if load.map(|it| it.routes) > bundle.load.map(|it| it.routes) {
                    bundle.load = load;
                }
            }
        }
        self.bundles = bundles.into_values().collect();
    }
}

/// Gathers switches that have most of their peers in common, since real trees lack a cable here
/// and there. Gives `None` if that leaves too many boxes.
fn cluster(row: &[NodeId], peers: impl Fn(NodeId) -> BTreeSet<usize>) -> Option<Vec<Vec<NodeId>>> {
    let mut clusters: Vec<(BTreeSet<usize>, Vec<NodeId>)> = Vec::new();
    for &switch in row {
        let own = peers(switch);
        let is_alike = |theirs: &BTreeSet<usize>| {
            3 * theirs.intersection(&own).count() >= 2 * theirs.len().max(own.len())
        };
        match clusters.iter().position(|(theirs, _)| is_alike(theirs)) {
            Some(index) => clusters[index].1.push(switch),
            None if clusters.len() == MAX_BOXES => return None,
            None => clusters.push((own, vec![switch])),
        }
    }
    Some(clusters.into_iter().map(|(_, members)| members).collect())
}

/// A key that sorts `node9` before `node10`.
pub fn order_of(name: &str) -> Vec<(usize, &[u8])> {
    let runs = name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
    runs.map(|run| (if run[0].is_ascii_digit() { run.len() } else { 0 }, run)).collect()
}

pub fn name_of(node: &Node) -> &str {
    if node.description.trim().is_empty() { &node.name } else { &node.description }
}
