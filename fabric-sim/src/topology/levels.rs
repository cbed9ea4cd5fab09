//! Works out from the cables alone which switches are leaves, spines and so on.

use std::cmp::Reverse;
use std::collections::VecDeque;

use super::{Node, NodeId, NodeKind, Topology};

/// A switch with hosts is still a spine if a neighbouring leaf has this many times more.
const LEAF_HOST_RATIO: usize = 3;
const AGGREGATION_NODE_ID: u16 = 0xcf09;

/// Where each node stands in its topology.
#[derive(Clone, Debug)]
pub struct Levels {
    /// By node: 0 for an end node, and from 1 for a switch.
    levels: Vec<usize>,
    is_tree: bool,
    islands: usize,
}

impl Levels {
    /// A node's level. End nodes are at 0. In a tree, leaves are at 1, their spines at 2 and so
    /// on. In a mesh, a switch's level is 1 more than its distance from the first switch.
    pub fn of(&self, node: NodeId) -> usize {
        self.levels[node.index()]
    }

    /// Whether most cables between switches join different levels, as they do not in a torus.
    pub fn is_tree(&self) -> bool {
        self.is_tree
    }

    /// How many switches each level has, from level 1 up.
    pub fn switch_counts(&self) -> Vec<usize> {
        let mut counts = vec![0; self.levels.iter().copied().max().unwrap_or(0)];
        self.levels.iter().filter(|&&level| level > 0).for_each(|level| counts[level - 1] += 1);
        counts
    }

    /// Into how many parts the topology falls, with no cable between them.
    pub fn islands(&self) -> usize {
        self.islands
    }
}

impl Topology {
    /// The CAs that are in hosts, in order. Others are parts of switches, as SHARP's aggregation
    /// nodes and gateways are.
    pub fn host_cas(&self) -> impl Iterator<Item = NodeId> {
        let mut is_inside: Vec<_> = self.nodes.iter().map(is_aggregation_node).collect();
        for [a, b] in self.cables.iter().map(|cable| cable.ends.map(|end| end.node)) {
            for (switch, other) in [(self.node(a), b), (self.node(b), a)] {
                is_inside[other.index()] |=
                    switch.is_switch() && !is_host_of(switch, self.node(other));
            }
        }
        self.nodes_of(NodeKind::Ca).filter(move |ca| !is_inside[ca.index()])
    }

    /// Sorts the switches into levels.
    pub fn levels(&self) -> Levels {
        let graph = Graph::new(self);
        let switches =
            || self.iter().filter(|(_, node)| node.is_switch()).map(|(id, _)| id.index());
        let mut levels = vec![0; self.nodes.len()];
        spread(&graph.trunks, &mut levels, graph.leaves());
        graph.lower_empty_switches(&mut levels);

        let trunks = || switches().flat_map(|a| graph.trunks[a].iter().map(move |&b| (a, b)));
        let flat = trunks().filter(|&(a, b)| levels[a] == levels[b]).count();
        let is_tree = 2 * flat <= trunks().count() || switches().count() <= 2;
        if !is_tree {
            levels.fill(0);
        }
        switches().for_each(|switch| spread(&graph.trunks, &mut levels, [switch]));

        let mut seen = vec![0; self.nodes.len()];
        let mut islands = 0;
        for node in 0..seen.len() {
            islands += usize::from(seen[node] == 0);
            spread(&graph.neighbors, &mut seen, [node]);
        }
        Levels { levels, is_tree, islands }
    }
}

/// By node index; each list is sorted, and names a node once.
struct Graph {
    neighbors: Vec<Vec<usize>>,
    /// The switches next to each switch.
    trunks: Vec<Vec<usize>>,
    hosts: Vec<usize>,
}

impl Graph {
    fn new(topology: &Topology) -> Self {
        let nodes = topology.nodes();
        let mut neighbors = vec![Vec::new(); nodes.len()];
        for [a, b] in topology.cables().iter().map(|cable| cable.ends.map(|end| end.node.index())) {
            if a != b {
                neighbors[a].push(b);
                neighbors[b].push(a);
            }
        }
        let (mut trunks, mut hosts) = (vec![Vec::new(); nodes.len()], vec![0; nodes.len()]);
        for (index, list) in neighbors.iter_mut().enumerate().filter(|(n, _)| nodes[*n].is_switch())
        {
            list.sort_unstable();
            list.dedup();
            trunks[index] =
                list.iter().copied().filter(|&other| nodes[other].is_switch()).collect();
            hosts[index] =
                list.iter().filter(|&&other| is_host_of(&nodes[index], &nodes[other])).count();
        }
        Self { neighbors, trunks, hosts }
    }

    fn leaves(&self) -> Vec<usize> {
        let mut candidates: Vec<_> = (0..self.hosts.len()).filter(|&n| self.hosts[n] > 0).collect();
        candidates.sort_by_key(|&switch| Reverse(self.hosts[switch]));
        let mut is_leaf = vec![false; self.hosts.len()];
        candidates.retain(|&switch| {
            let outweighs = |&other: &usize| {
                is_leaf[other] && self.hosts[other] >= LEAF_HOST_RATIO * self.hosts[switch]
            };
            is_leaf[switch] = !self.trunks[switch].iter().any(outweighs);
            is_leaf[switch]
        });
        candidates
    }

    /// A leaf with no hosts seems to lie above its spines. It gives itself away by having no
    /// neighbour that a true leaf lacks. The same holds for the spines of a pod with no hosts.
    fn lower_empty_switches(&self, levels: &mut [usize]) {
        for switch in 0..levels.len() {
            let (level, around) = (levels[switch], &self.trunks[switch]);
            let is_twin = |&other: &usize| {
                levels[other] + 2 == level
                    && around.iter().all(|next| self.trunks[other].binary_search(next).is_ok())
            };
            if level > 2 && self.trunks[around[0]].iter().any(is_twin) {
                levels[switch] -= 2;
            }
        }
    }
}

/// Gives level 1 to the `starts` that have none, and counts up from them breadth first.
fn spread(neighbors: &[Vec<usize>], levels: &mut [usize], starts: impl IntoIterator<Item = usize>) {
    let mut queue: VecDeque<_> = starts.into_iter().filter(|&node| levels[node] == 0).collect();
    queue.iter().for_each(|&node| levels[node] = 1);
    while let Some(node) = queue.pop_front() {
        for &next in &neighbors[node] {
            if levels[next] == 0 {
                levels[next] = levels[node] + 1;
                queue.push_back(next);
            }
        }
    }
}

/// Whether `other` is an end node, and not one inside the switch, as SHARP's aggregation node is.
pub(super) fn is_host_of(switch: &Node, other: &Node) -> bool {
    let is_inside = other.system_guid.is_some() && other.system_guid == switch.system_guid;
    !other.is_switch() && !is_inside && !is_aggregation_node(other)
}

fn is_aggregation_node(node: &Node) -> bool {
    node.device_id == Some(AGGREGATION_NODE_ID) || node.description.contains("Aggregation Node")
}
