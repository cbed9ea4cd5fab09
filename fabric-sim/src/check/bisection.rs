//! The effective bisection: the share of their links' rate that hosts get when paired at random.

use std::collections::BTreeMap;

use rand::SeedableRng;
use rand::seq::SliceRandom;
use rand_chacha::ChaCha8Rng;

use super::Snapshot;
use super::snapshot::{Forwarding, Peer, mbps};
use super::walk::hops;

/// About how many flows are averaged, in no fewer and no more rounds than these.
const FLOWS: usize = 100_000;
const MIN_ROUNDS: usize = 8;
const MAX_ROUNDS: usize = 1000;

/// In each round, each host and one other of its subnet send to each other's first LID. Flows
/// share a link equally, and a flow gets its least share on the way. `None` if there is no pair.
pub(super) fn estimate(snapshot: &Snapshot, links: &Forwarding, chosen: &[bool]) -> Option<f64> {
    let mut subnets = BTreeMap::<usize, Vec<usize>>::new();
    for (index, host) in snapshot.hosts.iter().enumerate() {
        if chosen[index] && !host.is_inside && links.entry(index) != Peer::None {
            subnets.entry(host.subnet).or_default().push(index);
        }
    }
    let flows_a_round: usize = subnets.values().map(|hosts| hosts.len() & !1).sum();
    let rounds = FLOWS.checked_div(flows_a_round)?.clamp(MIN_ROUNDS, MAX_ROUNDS);
    let rate = |slot: usize| f64::from(snapshot.rates[slot].map_or(0, mbps));
    let (mut rng, mut sum) = (ChaCha8Rng::seed_from_u64(0), 0.0);
    let (mut sharers, mut slots, mut flows) =
        (vec![0u32; links.peers.len()], Vec::new(), Vec::new());
    for _ in 0..rounds {
        for hosts in subnets.values_mut() {
            hosts.shuffle(&mut rng);
            for &[a, b] in hosts.as_chunks::<2>().0 {
                for (from, to) in [(a, b), (b, a)] {
                    let start = slots.len();
                    if trace(snapshot, links, from, to, &mut slots) {
                        let full = rate(links.host_slot(from)).min(rate(links.host_slot(to)));
                        flows.push((start..slots.len(), full));
                    } else {
                        slots.truncate(start);
                    }
                }
            }
        }
        slots.iter().for_each(|&slot| sharers[slot] += 1);
        for (way, full) in flows.drain(..) {
            let shares = slots[way].iter().map(|&slot| rate(slot) / f64::from(sharers[slot]));
            sum += shares.fold(full, f64::min) / full;
        }
        slots.drain(..).for_each(|slot| sharers[slot] = 0);
    }
    Some((1000.0 * sum / (rounds * flows_a_round) as f64).round() / 1000.0)
}

/// Adds the slots that a flow leaves switches through, and says whether it arrives.
fn trace(
    snapshot: &Snapshot,
    links: &Forwarding,
    from: usize,
    to: usize,
    slots: &mut Vec<usize>,
) -> bool {
    let Some(column) = snapshot.hosts[to].columns.clone().next() else { return false };
    let mut end = links.entry(from);
    for (at, _, exit) in hops(links, end, column).take(links.switches) {
        end = links.peer(at.into(), exit);
        slots.push(links.slot(at.into(), exit));
    }
    matches!(end, Peer::Host(host) if host as usize == to)
}
