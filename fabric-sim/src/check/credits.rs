//! Credit loops: cycles of buffers in which each can wait for the next.
//!
//! A *channel* is one lane of one direction of a link.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use super::Snapshot;
use super::lanes::bits;
use super::snapshot::{Forwarding, Peer};
use super::traffic::{Dependency, Traffic};

const LANES: usize = 16;

/// A link's slot, and a VL.
pub(super) type Channel = (usize, u8);

/// The channels that wait for others, numbered as they are met.
struct Graph<'a> {
    links: &'a Forwarding,
    /// By slot and VL: 1 more than the channel's number, or 0.
    numbers: Vec<u32>,
    channels: Vec<Channel>,
    /// For each channel and each port of the switch that it leads to, the VLs that it waits for.
    waits: Vec<u16>,
}

/// The traffic of the chosen hosts, and up to `most` of its credit loops, which share no channel.
pub(super) fn find_loops(
    snapshot: &Snapshot,
    links: &Forwarding,
    chosen: &[bool],
    most: usize,
) -> (Traffic, Vec<Vec<Channel>>) {
    let numbers = vec![0; links.host_slot(0) * LANES];
    let mut graph = Graph { links, numbers, channels: Vec::new(), waits: Vec::new() };
    let traffic = Traffic::new(snapshot, links, chosen, |dependency| graph.add(dependency));
    let next = Vec::from_iter((0..graph.channels.len()).map(|number| graph.next(number)));
    let channels = |cycle: Vec<usize>| cycle.iter().map(|&it| graph.channels[it]).collect();
    (traffic, cycles(&next, most).into_iter().map(channels).collect())
}

/// For each channel of the `loops`, a route that goes from it to the next.
pub(super) fn witnesses(
    snapshot: &Snapshot,
    links: &Forwarding,
    chosen: &[bool],
    loops: &[Vec<Channel>],
) -> Vec<Vec<Dependency>> {
    let mut wanted = FxHashMap::default();
    for cycle in loops {
        for (&channel, &(slot, vl)) in cycle.iter().zip(cycle.iter().cycle().skip(1)) {
            wanted.insert(channel, ((snapshot.port(slot).port, vl), None));
        }
    }
    if !loops.is_empty() {
        Traffic::new(snapshot, links, chosen, |it| match wanted.get_mut(&(it.slot, it.vl)) {
            Some((next, found @ None)) if *next == (it.next_port, it.next_vl) => *found = Some(it),
            _ => {}
        });
    }
    loops.iter().map(|cycle| cycle.iter().filter_map(|it| wanted[it].1).collect()).collect()
}

impl Graph<'_> {
    #[inline]
    fn add(&mut self, Dependency { slot, vl, next_port, next_vl, .. }: Dependency) {
        let (number, stride) =
            (&mut self.numbers[slot * LANES + usize::from(vl)], self.links.stride);
        if *number == 0 {
            self.channels.push((slot, vl));
            self.waits.resize(self.channels.len() * stride, 0);
            *number = u32::try_from(self.channels.len()).unwrap_or(u32::MAX);
        }
        self.waits[(*number as usize - 1) * stride + usize::from(next_port)] |= 1 << next_vl;
    }

    /// The channels that one waits for, and that wait in their turn.
    fn next(&self, number: usize) -> Vec<usize> {
        let (mut next, stride) = (Vec::new(), self.links.stride);
        if let Peer::Switch { index, .. } = self.links.peers[self.channels[number].0] {
            for (port, &vls) in (0..=u8::MAX).zip(&self.waits[number * stride..][..stride]) {
                let lanes = &self.numbers[self.links.slot(index.into(), port) * LANES..];
                next.extend(
                    bits(vls).filter_map(|vl| (lanes[usize::from(vl)] as usize).checked_sub(1)),
                );
            }
        }
        next
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Mark {
    New,
    OnPath,
    /// It is in no cycle that is left to find.
    Done,
}

fn cycles(next: &[Vec<usize>], most: usize) -> Vec<Vec<usize>> {
    let (mut marks, mut found) = (vec![Mark::New; next.len()], Vec::new());
    for start in 0..next.len() {
        while found.len() < most
            && let Some(member) = find_member(next, &mut marks, start)
        {
            let cycle = shortest_cycle(next, &marks, member);
            cycle.iter().for_each(|&at| marks[at] = Mark::Done);
            found.push(cycle);
        }
    }
    found
}

/// Searches depth first for a channel that is in a cycle.
fn find_member(next: &[Vec<usize>], marks: &mut [Mark], start: usize) -> Option<usize> {
    let mut path = Vec::from_iter((marks[start] == Mark::New).then(|| (start, next[start].iter())));
    while let Some((at, untried)) = path.last_mut() {
        marks[*at] = Mark::OnPath;
        match untried.find(|&&other| marks[other] != Mark::Done) {
            Some(&other) if marks[other] == Mark::New => path.push((other, next[other].iter())),
            Some(&other) => {
                path.iter().for_each(|&(at, _)| marks[at] = Mark::New);
                return Some(other);
            }
            None => {
                marks[*at] = Mark::Done;
                path.pop();
            }
        }
    }
    None
}

fn shortest_cycle(next: &[Vec<usize>], marks: &[Mark], member: usize) -> Vec<usize> {
    let (mut before, mut queue) = (vec![None; next.len()], VecDeque::from([member]));
    while let Some(at) = queue.pop_front().filter(|_| before[member].is_none()) {
        for &other in next[at].iter().filter(|&&other| marks[other] != Mark::Done) {
            if before[other].is_none() {
                before[other] = Some(at);
                queue.push_back(other);
            }
        }
    }
    let back = |&at: &usize| before[at].filter(|_| at != member);
    let mut cycle = Vec::from_iter(std::iter::successors(before[member], back));
    cycle.reverse();
    cycle
}
