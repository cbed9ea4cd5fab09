//! Sets of pairs of hosts, which can be millions.

use rustc_hash::FxHashMap;

use super::walk::Senders;
use super::{PairBlock, Snapshot};

/// A report lists no further block once it has so many names.
const MAX_NAMES: usize = 100_000;

pub(super) struct PairSet {
    pub count: u64,
    /// For each group of senders, a bit for each destination.
    destinations: Vec<Vec<u64>>,
}

impl PairSet {
    pub fn new(senders: &Senders) -> Self {
        Self { count: 0, destinations: vec![Vec::new(); senders.groups.len()] }
    }

    /// Adds the `pairs` from a group to a host.
    #[inline]
    pub fn add(&mut self, group: usize, host: usize, pairs: u64) {
        let words = &mut self.destinations[group];
        words.resize(words.len().max(host / 64 + 1), 0);
        words[host / 64] |= 1 << (host % 64);
        self.count += pairs;
    }

    /// Senders with the same destinations share a block. The largest comes first.
    pub fn blocks(&self, snapshot: &Snapshot, senders: &Senders, most: usize) -> Vec<PairBlock> {
        let mut alike = FxHashMap::<&[u64], Vec<usize>>::default();
        for (words, hosts) in self.destinations.iter().zip(&senders.groups) {
            if !words.is_empty() {
                alike.entry(words).or_default().extend(hosts);
            }
        }
        let has = |words: &[u64], host: usize| {
            words.get(host / 64).is_some_and(|word| word >> (host % 64) & 1 != 0)
        };
        let mut blocks = Vec::from_iter(alike.into_iter().map(|(words, mut from)| {
            let to: u64 = words.iter().map(|word| u64::from(word.count_ones())).sum();
            from.sort_unstable();
            let pairs: u64 = from.iter().map(|&host| to - u64::from(has(words, host))).sum();
            (std::cmp::Reverse(pairs), from, words)
        }));
        blocks.sort_unstable();
        let mut names = 0;
        let block = |(pairs, from, words): (std::cmp::Reverse<u64>, Vec<usize>, &[u64])| {
            (names < MAX_NAMES).then(|| {
                let to = (0..64 * words.len()).filter(|&host| has(words, host));
                let to = Vec::from_iter(to.map(|host| snapshot.host_name(host)));
                names += from.len() + to.len();
                let from = from.into_iter().map(|host| snapshot.host_name(host)).collect();
                PairBlock { pairs: pairs.0, from, to }
            })
        };
        blocks.into_iter().take(most).map_while(block).collect()
    }
}
