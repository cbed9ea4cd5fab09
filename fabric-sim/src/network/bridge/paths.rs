//! The ways between Ethernet switches: all shortest ones for unicast, and a tree for floods.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use crate::NodeId;
use crate::network::node::Node;

const FAR: u16 = u16::MAX;
/// Past so many distances in all, they are found anew.
const MAX_KEPT: usize = 1 << 25;

/// Each part is worked out when a frame first needs it. A change of a link between switches voids it all.
#[derive(Default)]
pub(crate) struct Paths {
    /// By destination, and then by node.
    distances: FxHashMap<NodeId, Box<[u16]>>,
    tree: Vec<(NodeId, u8)>,
}

/// Visits the switches that `first` reaches, nearest first, each with the switch before it and its
/// own port to that. `visit` says whether the switch is new.
fn search(nodes: &[Node], first: NodeId, mut visit: impl FnMut(NodeId, NodeId, u8) -> bool) {
    let mut open = VecDeque::from([first]);
    while let Some(at) = open.pop_front() {
        let links = nodes[at.index()].ethernet_links().map(|(_, far)| far);
        let switches = links.filter(|far| nodes[far.node.index()].switch.is_some());
        open.extend(switches.filter(|far| visit(far.node, at, far.port)).map(|far| far.node));
    }
}

impl Paths {
    /// The ports of a switch that lie on a shortest way to another.
    pub fn exits(
        &mut self,
        nodes: &[Node],
        at: NodeId,
        goal: NodeId,
    ) -> impl Iterator<Item = u8> + Clone {
        if self.distances.len() * nodes.len() > MAX_KEPT {
            self.distances.clear();
        }
        let distances: &[u16] = self.distances.entry(goal).or_insert_with(|| {
            let mut distances = vec![FAR; nodes.len()];
            distances[goal.index()] = 0;
            search(nodes, goal, |next, before, _| {
                let distance = distances[before.index()].saturating_add(1);
                let is_new = distance < distances[next.index()];
                distances[next.index()] = distances[next.index()].min(distance);
                is_new
            });
            distances.into()
        });
        let links = nodes[at.index()].ethernet_links();
        links
            .filter(move |(_, far)| distances[far.node.index()] < distances[at.index()])
            .map(|(port, _)| port)
    }

    /// By node: the root of its tree, and its port that leads there. An end node is a tree by itself.
    pub fn tree(&mut self, nodes: &[Node]) -> &[(NodeId, u8)] {
        if self.tree.is_empty() {
            let ids = (0..).map(NodeId).take(nodes.len());
            self.tree.extend(ids.clone().map(|id| (id, 0)));
            for root in ids.filter(|id| nodes[id.index()].switch.is_some()) {
                if self.tree[root.index()].0 == root {
                    search(nodes, root, |next, _, port| {
                        let is_new = self.tree[next.index()].0 != root;
                        if is_new {
                            self.tree[next.index()] = (root, port);
                        }
                        is_new
                    });
                }
            }
        }
        &self.tree
    }
}
