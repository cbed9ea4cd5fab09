//! Who sends to whom, and after what.

use rand::Rng;
use rand::seq::SliceRandom;

use crate::args::Word;

/// A pattern of traffic among hosts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::VariantArray, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum Pattern {
    /// Each sender writes to the receiver at the same place in its list.
    Flow,
    /// All senders write to one receiver.
    Incast,
    /// Each host writes to a random other, and no two to the same.
    Permutation,
    /// The hosts pair off at random, and the two of a pair write to each other.
    Pairs,
    /// The same, where only one of each pair writes.
    Bisection,
    /// Each host writes to the one that is a distance further on in the list.
    Shift,
    /// Each host writes to every other in turn, starting with the next.
    AllToAll,
    /// A ring all-reduce: each host passes a share on to the next as soon as it has it.
    AllReduce,
}

impl Word for Pattern {
    const WHAT: &str = "pattern";
}

/// One flow. Its ends are places in the list of hosts, and it follows earlier flows of its pattern.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Transfer {
    pub ends: [usize; 2],
    pub after: [Option<usize>; 2],
}

impl Pattern {
    /// Whether the lab's seed chooses who writes to whom.
    pub fn is_random(self) -> bool {
        matches!(self, Self::Permutation | Self::Pairs | Self::Bisection)
    }

    /// How many flows it makes. The hosts of `Flow` and `Incast` are the senders, then the receivers.
    pub(super) fn count(self, hosts: usize) -> usize {
        match self {
            Self::Flow | Self::Bisection => hosts / 2,
            Self::Incast => hosts - 1,
            Self::Pairs => hosts / 2 * 2,
            Self::Permutation | Self::Shift => hosts,
            Self::AllToAll => hosts * (hosts - 1),
            Self::AllReduce => 2 * hosts * (hosts - 1),
        }
    }

    /// There are at least two hosts.
    pub(super) fn transfers(
        self,
        hosts: usize,
        distance: usize,
        rng: &mut impl Rng,
    ) -> impl Iterator<Item = Transfer> {
        let mut order = Vec::from_iter(0..hosts);
        match self {
            Self::Pairs | Self::Bisection => order.shuffle(rng),
            // It takes three shuffles on average.
            Self::Permutation => {
                while order.iter().enumerate().any(|(place, &host)| place == host) {
                    order.shuffle(rng);
                }
            }
            _ => {}
        }
        (0..self.count(hosts)).map(move |index| {
            let (step, host) = (index / hosts, index % hosts);
            let sent_by = |host| step.checked_sub(1).map(|earlier| earlier * hosts + host % hosts);
            let (ends, after) = match self {
                Self::Flow => ([index, hosts / 2 + index], [None; 2]),
                Self::Incast => ([index, hosts - 1], [None; 2]),
                Self::Permutation => ([index, order[index]], [None; 2]),
                Self::Pairs => ([order[index], order[index ^ 1]], [None; 2]),
                Self::Bisection => ([order[2 * index], order[2 * index + 1]], [None; 2]),
                Self::Shift => ([index, (index + distance) % hosts], [None; 2]),
                Self::AllToAll => ([host, (host + step + 1) % hosts], [sent_by(host), None]),
                Self::AllReduce => {
                    ([host, (host + 1) % hosts], [sent_by(host), sent_by(host + hosts - 1)])
                }
            };
            Transfer { ends, after }
        })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use rand::SeedableRng;

    use super::*;

    fn transfers(pattern: Pattern, hosts: usize) -> Vec<Transfer> {
        pattern.transfers(hosts, 1, &mut rand_chacha::ChaCha8Rng::seed_from_u64(1)).collect()
    }

    #[test]
    fn nobody_writes_to_itself_or_waits_for_a_later_flow() {
        for (&pattern, hosts) in Pattern::ALL.iter().flat_map(|it| (2..9).map(move |n| (it, n))) {
            for (index, Transfer { ends, after }) in (0..).zip(transfers(pattern, hosts)) {
                assert!(ends[0] != ends[1] && ends[0].max(ends[1]) < hosts, "{pattern:?}");
                assert!(after.into_iter().flatten().all(|earlier| earlier < index), "{pattern:?}");
            }
        }
    }

    #[test]
    fn a_permutation_reaches_each_host_and_all_to_all_each_pair() {
        let receivers = transfers(Pattern::Permutation, 50).into_iter().map(|it| it.ends[1]);
        assert_eq!(BTreeSet::from_iter(receivers).len(), 50);
        let pairs = transfers(Pattern::AllToAll, 7).into_iter().map(|it| it.ends);
        assert_eq!(BTreeSet::from_iter(pairs).len(), 42);
    }

    #[test]
    fn a_step_of_an_all_reduce_waits_for_the_share_that_it_passes_on() {
        let all = transfers(Pattern::AllReduce, 5);
        assert_eq!(all.len(), 40);
        assert!(all[5..].iter().all(|it| all[it.after[1].unwrap()].ends[1] == it.ends[0]));
    }
}
