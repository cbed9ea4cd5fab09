//! Fat-tree routing. Each LID has one way down from the top, and all routes to it join that way.
//!
//! Neighbouring LIDs come down different links, so in a full tree no two flows of a shift
//! pattern share a link.

use super::levels::{self, NotATree};
use super::{Edge, Paths, Tally, Target};
use crate::network::NO_PORT;

pub(super) struct FatTree {
    /// The switches with end nodes.
    senders: Vec<usize>,
    /// The switch of [`levels::turning_switch`], and each switch's link towards it.
    turning: usize,
    towards_turning: Vec<Option<Edge>>,
    /// How many LIDs' ways come down through each link, by its lower end, and through each switch.
    ways: Tally,
    ways_through: Vec<u32>,
    /// By switch: the links to choose from for the destination in hand.
    exits: Vec<Vec<Edge>>,
    /// By switch: its link for the LID in hand if one is chosen, and whether any host's route takes it.
    chosen: Vec<Option<Edge>>,
    carries: Vec<bool>,
}

impl FatTree {
    pub fn new(edges: &[Vec<Edge>], hosts: &[usize]) -> Result<(Self, Paths), NotATree> {
        let mut paths = Paths::up_down(edges, levels::rank(edges, hosts)?);
        let turning = levels::turning_switch(&mut paths, hosts)?;
        paths.measure(turning);
        let all = || 0..edges.len();
        let tree = Self {
            senders: all().filter(|&at| hosts[at] > 0).collect(),
            turning,
            towards_turning: all().map(|at| paths.exits(at).next()).collect(),
            ways: Tally::new(edges),
            ways_through: vec![0; edges.len()],
            exits: vec![Vec::new(); edges.len()],
            chosen: vec![None; edges.len()],
            carries: vec![false; edges.len()],
        };
        Ok((tree, paths))
    }

    /// Sets the ports of every switch but the destination, which `paths` has just measured.
    #[inline]
    pub fn route(
        &mut self,
        paths: &Paths,
        loads: &mut Tally,
        own: usize,
        targets: &[Target],
        mut set: impl FnMut(usize, usize, u8),
    ) {
        self.list_exits(paths, if targets.is_empty() { 1 } else { usize::MAX });
        let others = |count: usize| (0..count).filter(|&at| at != paths.destination);
        let port = |edge: Option<&Edge>| edge.map_or(NO_PORT, |edge| edge.port);
        for at in others(self.exits.len()) {
            (0..own).for_each(|place| set(at, place, port(self.exits[at].first())));
        }
        // Most traffic goes to ports' first LIDs, so those are spread out among themselves.
        let mut targets = Vec::from_iter((own..).zip(targets));
        targets.sort_by_key(|(_, target)| target.path);
        // The LIDs that are left over get no way, as each would double up with another's.
        let links = paths.ups[paths.destination].len().clamp(1, targets.len().max(1));
        let with_ways = targets.len() / links * links;
        for (index, (place, target)) in targets.into_iter().enumerate() {
            self.chosen.fill(None);
            if index < with_ways {
                let way = self.choose_way_down(paths, target.path);
                self.join(way, paths, loads);
            }
            let spread = (index >= with_ways).then_some(paths.destination + index);
            self.finish_routes(paths, loads, spread);
            for at in others(self.exits.len()) {
                set(at, place, port(self.chosen[at].as_ref().or(self.exits[at].first())));
            }
        }
    }

    fn list_exits(&mut self, paths: &Paths, most: usize) {
        let turns = paths.reaches(self.turning);
        let mut lost = Vec::new();
        for (at, exits) in self.exits.iter_mut().enumerate() {
            exits.clear();
            match paths.reaches(at) {
                true => exits.extend(paths.exits(at).take(most)),
                false => exits.extend(self.towards_turning[at].filter(|_| turns)),
            }
            lost.extend((exits.is_empty() && at != paths.destination).then_some(at));
        }
        // What is left is management traffic in a damaged tree, for which any way will do.
        while !lost.is_empty() {
            let before = lost.len();
            lost.retain(|&at| {
                let has_route = |edge: &&Edge| {
                    edge.to() == paths.destination || !self.exits[edge.to()].is_empty()
                };
                let exit = paths.ups[at].iter().chain(&paths.downs[at]).find(has_route).copied();
                self.exits[at].extend(exit);
                exit.is_none()
            });
            if lost.len() == before {
                return;
            }
        }
    }

    /// Climbs from the destination by the links that the fewest ways take. Returns the switches.
    fn choose_way_down(&mut self, paths: &Paths, path: usize) -> Vec<usize> {
        let (mut way, mut at) = (Vec::new(), paths.destination);
        loop {
            let (skipped, first) = paths.ups[at].split_at(path % paths.ups[at].len().max(1));
            let ups = first.iter().chain(skipped).filter(|up| paths.is_behind(up.to(), at, true));
            let uses = |up: &&Edge| (*self.ways.at(at, up.port), self.ways_through[up.to()]);
            let Some(&up) = ups.min_by_key(uses) else { return way };
            *self.ways.at(at, up.port) += 1;
            self.ways_through[up.to()] += 1;
            self.chosen[up.to()] = Some(reversed(up, at));
            at = up.to();
            way.push(at);
        }
    }

    /// Sends the switches below the way up towards it, wherever that is as short as any route.
    fn join(&mut self, mut joined: Vec<usize>, paths: &Paths, loads: &mut Tally) {
        let mut next = 0;
        while let Some(&at) = joined.get(next) {
            for &down in paths.downs[at].iter().filter(|it| paths.is_behind(it.to(), at, false)) {
                let (below, up) = (down.to(), reversed(down, at));
                // There is a choice where links are parallel, or a core has several spines of a pod.
                let mut load = |up: Edge| {
                    let onwards = self.chosen[up.to()].map(|next| *loads.at(up.to(), next.port));
                    *loads.at(below, up.port) + onwards.unwrap_or(0)
                };
                match self.chosen[below] {
                    None => joined.push(below),
                    Some(other) if load(up) < load(other) => {}
                    Some(_) => continue,
                }
                self.chosen[below] = Some(up);
            }
            next += 1;
        }
    }

    /// Follows each sender's route, and counts its links. Where it has not joined the way, it takes
    /// the link that carries the least, or for a LID to `spread` each link in turn.
    fn finish_routes(&mut self, paths: &Paths, loads: &mut Tally, spread: Option<usize>) {
        self.carries.fill(false);
        for (index, &sender) in self.senders.iter().enumerate() {
            let (mut at, mut turn) = (sender, spread.map(|start| start + index));
            while at != paths.destination && !std::mem::replace(&mut self.carries[at], true) {
                let exits = &self.exits[at];
                let exit = self.chosen[at].or_else(|| match &mut turn {
                    Some(turn) => {
                        let rest = turn.checked_div(exits.len())?;
                        Some(exits[std::mem::replace(turn, rest) % exits.len()])
                    }
                    None => exits.iter().copied().min_by_key(|edge| *loads.at(at, edge.port)),
                });
                let Some(exit) = exit else { break };
                *loads.at(at, exit.port) += 1;
                self.chosen[at] = Some(exit);
                at = exit.to();
            }
        }
    }
}

/// The same link, seen from the other end than `from`.
#[inline]
fn reversed(edge: Edge, from: usize) -> Edge {
    Edge { port: edge.back, back: edge.port, to: u16::try_from(from).unwrap_or(u16::MAX) }
}
