//! Which ports lead one hop nearer to a switch.

use super::Edge;

const UNREACHED: u16 = u16::MAX;

/// The shortest paths that never go up after going down.
pub(crate) struct Paths {
    /// By switch. Where any path will do, each link counts as both.
    pub(super) ups: Vec<Vec<Edge>>,
    pub(super) downs: Vec<Vec<Edge>>,
    /// The switches from the top down.
    pub(super) ranked: Vec<usize>,
    pub(super) destination: usize,
    /// Each switch's hops to the destination.
    hops: Vec<u16>,
    /// Whether it gets there by going only down.
    descends: Vec<bool>,
    queue: Vec<usize>,
}

impl Paths {
    pub fn shortest(edges: &[Vec<Edge>]) -> Self {
        Self::new(edges.to_vec(), edges.to_vec(), Vec::new())
    }

    /// "Up" is towards the start of `ranked`.
    pub fn up_down(edges: &[Vec<Edge>], ranked: Vec<usize>) -> Self {
        let mut ranks = vec![0; edges.len()];
        ranked.iter().enumerate().for_each(|(rank, &at)| ranks[at] = rank);
        let towards = |way| {
            let of = |at: usize| {
                let edges = edges[at].iter().copied();
                Vec::from_iter(edges.filter(|edge| ranks[edge.to()].cmp(&ranks[at]) == way))
            };
            (0..edges.len()).map(of).collect()
        };
        Self::new(towards(std::cmp::Ordering::Less), towards(std::cmp::Ordering::Greater), ranked)
    }

    fn new(ups: Vec<Vec<Edge>>, downs: Vec<Vec<Edge>>, ranked: Vec<usize>) -> Self {
        let (hops, descends) = (vec![UNREACHED; ups.len()], vec![false; ups.len()]);
        Self { ups, downs, ranked, destination: 0, hops, descends, queue: Vec::new() }
    }

    pub fn measure(&mut self, destination: usize) {
        self.destination = destination;
        let Self { ups, ranked, hops, descends, queue, .. } = self;
        hops.fill(UNREACHED);
        descends.fill(false);
        (hops[destination], descends[destination]) = (0, true);
        queue.clear();
        queue.push(destination);
        let mut next = 0;
        while next < queue.len() && queue.len() < hops.len() {
            let at = queue[next];
            for edge in &ups[at] {
                if !descends[edge.to()] {
                    (hops[edge.to()], descends[edge.to()]) = (hops[at] + 1, true);
                    queue.push(edge.to());
                }
            }
            next += 1;
        }
        // A switch that can go down must, as it cannot tell whether a packet already has.
        for &at in ranked.iter().filter(|&&at| !descends[at]) {
            let nearest = ups[at].iter().map(|edge| hops[edge.to()]).min();
            hops[at] = nearest.unwrap_or(UNREACHED).saturating_add(1);
        }
    }

    /// The links of a switch that lead one hop nearer.
    #[inline]
    pub fn exits(&self, at: usize) -> impl Iterator<Item = Edge> {
        let (descends, nearer) = (self.descends[at], self.hops[at].wrapping_sub(1));
        let edges = if descends { &self.downs[at] } else { &self.ups[at] };
        edges.iter().copied().filter(move |edge| {
            self.hops[edge.to()] == nearer && (!descends || self.descends[edge.to()])
        })
    }

    /// The ports of those, as far as there is room for them.
    #[inline]
    pub fn list_exits<'a>(&self, at: usize, room: &'a mut [u8]) -> &'a mut [u8] {
        let count =
            room.iter_mut().zip(self.exits(at)).map(|(port, edge)| *port = edge.port).count();
        &mut room[..count]
    }

    #[inline]
    pub(super) fn reaches(&self, at: usize) -> bool {
        self.hops[at] != UNREACHED
    }

    /// Whether `far` is one hop further away than `near`, and gets there by going down or not.
    #[inline]
    pub(super) fn is_behind(&self, far: usize, near: usize, descends: bool) -> bool {
        self.hops[far] == self.hops[near].wrapping_add(1) && self.descends[far] == descends
    }
}
