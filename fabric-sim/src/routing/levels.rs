//! Finds the levels of a fat tree, and the one leaf through which the rest of the routes turn.

use std::cmp::Reverse;
use std::collections::VecDeque;

use super::{Edge, Paths};

/// A switch with fewer than a third of the fullest one's end nodes may be a spine.
const LEAF_HOST_RATIO: usize = 3;
/// A switch above the leaves has fewer: an aggregation node, and perhaps the SM's host.
const FEW_HOSTS: usize = 3;

/// Why a subnet gets no fat-tree routing.
#[derive(Clone, Copy)]
pub(crate) enum NotATree {
    Mesh,
    /// These two switches have end nodes, and no switch is above both.
    Stranded([usize; 2]),
}

impl NotATree {
    pub(super) fn map(self, renumber: impl FnMut(usize) -> usize) -> Self {
        match self {
            Self::Mesh => Self::Mesh,
            Self::Stranded(switches) => Self::Stranded(switches.map(renumber)),
        }
    }

    pub fn explain(self, name: impl FnMut(usize) -> String) -> String {
        let cause = match self {
            Self::Mesh => "most links join switches of one level".to_owned(),
            Self::Stranded(switches) => {
                let [a, b] = switches.map(name);
                format!(
                    "{a} and {b} have hosts but no switch above both, and a way round could make a credit loop"
                )
            }
        };
        format!("the routing is up-down and not fat-tree, because {cause}")
    }
}

/// The switches from the top of the tree down. Switch 0 has the most end nodes.
pub(super) fn rank(edges: &[Vec<Edge>], hosts: &[usize]) -> Result<Vec<usize>, NotATree> {
    let from_fullest = distances(edges, [0]);
    let is_leaf = |&at: &usize| {
        hosts[at] * LEAF_HOST_RATIO > hosts[0]
            || hosts[at] >= FEW_HOSTS && from_fullest[at].is_multiple_of(2)
    };
    let mut levels = distances(edges, (0..edges.len()).filter(is_leaf));
    let mut ranked = Vec::from_iter(0..edges.len());
    ranked.sort_by_key(|&at| levels[at]);
    // A leaf with few hosts seems to lie above its spines, but a true leaf has all of those too.
    for &at in &ranked {
        let is_twin = |twin: &Edge| {
            let shares = |edge: &Edge| edges[twin.to()].iter().any(|other| other.to == edge.to);
            levels[at].checked_sub(2) == Some(levels[twin.to()]) && edges[at].iter().all(shares)
        };
        if edges[at].first().is_some_and(|first| edges[first.to()].iter().any(is_twin)) {
            levels[at] -= 2;
        }
    }
    let links =
        || (0..edges.len()).flat_map(|at| edges[at].iter().map(move |edge| (at, edge.to())));
    if 2 * links().filter(|&(a, b)| levels[a] == levels[b]).count() > links().count() {
        return Err(NotATree::Mesh);
    }
    ranked.sort_by_key(|&at| (Reverse(levels[at]), at));
    Ok(ranked)
}

/// Zero also for a switch that the `starts` do not reach.
fn distances(edges: &[Vec<Edge>], starts: impl IntoIterator<Item = usize>) -> Vec<usize> {
    let (mut found, mut queue) = (vec![None; edges.len()], VecDeque::from_iter(starts));
    queue.iter().for_each(|&at| found[at] = Some(0));
    while let Some(at) = queue.pop_front() {
        for edge in &edges[at] {
            if found[edge.to()].is_none() {
                found[edge.to()] = found[at].map(|hops: usize| hops + 1);
                queue.push_back(edge.to());
            }
        }
    }
    found.into_iter().map(Option::unwrap_or_default).collect()
}

/// The switch towards which a packet goes down when it has no way up and then down, as between
/// two spines. It turns upwards as soon as it can.
///
/// If the switches above this one form a tree, those turns close no credit loop: what has gone up
/// that tree and down again has left it, and cannot come to another such turn.
pub(super) fn turning_switch(paths: &mut Paths, hosts: &[usize]) -> Result<usize, NotATree> {
    let Some(stranded) = stranded_pair(paths, hosts) else {
        // Only management packets will turn, and an SMP needs no credit.
        return Ok(0);
    };
    let with_hosts = || (0..hosts.len()).filter(|&at| hosts[at] > 0);
    let suits = |&candidate: &usize| {
        has_tree_above(paths, candidate) && {
            paths.measure(candidate);
            with_hosts().all(|at| paths.reaches(at))
        }
    };
    (0..hosts.len()).find(suits).ok_or(NotATree::Stranded(stranded))
}

fn has_tree_above(paths: &Paths, start: usize) -> bool {
    let (mut children, mut open) = (vec![None; paths.ups.len()], vec![start]);
    while let Some(at) = open.pop() {
        for edge in &paths.ups[at] {
            match children[edge.to()].replace(at) {
                None => open.push(edge.to()),
                Some(child) if child == at => {}
                Some(_) => return false,
            }
        }
    }
    true
}

/// Two switches with end nodes that have no top switch in common.
fn stranded_pair(paths: &Paths, hosts: &[usize]) -> Option<[usize; 2]> {
    let words = paths.ups.iter().filter(|ups| ups.is_empty()).count().div_ceil(64);
    let (mut tops, mut found) = (vec![Vec::new(); hosts.len()], 0);
    for &at in &paths.ranked {
        let mut own = vec![0u64; words];
        if paths.ups[at].is_empty() {
            own[found / 64] = 1 << (found % 64);
            found += 1;
        }
        for edge in &paths.ups[at] {
            own.iter_mut().zip(&tops[edge.to()]).for_each(|(word, above)| *word |= above);
        }
        tops[at] = own;
    }
    let mut unlike = Vec::from_iter((0..hosts.len()).filter(|&at| hosts[at] > 0));
    unlike.sort_by_key(|&at| &tops[at]);
    unlike.dedup_by_key(|at| &tops[*at]);
    let are_apart = |[a, b]: &[usize; 2]| tops[*a].iter().zip(&tops[*b]).all(|(a, b)| a & b == 0);
    let after = |index: usize| unlike[index + 1..].iter().map(move |&b| (index, b));
    (0..unlike.len()).flat_map(after).map(|(index, b)| [unlike[index], b]).find(are_apart)
}
