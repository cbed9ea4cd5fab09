//! Random topologies, traffic and faults, fixed by a seed.
//!
//! No data is lost, doubled or altered without an error, and every request completes once the
//! faults stop.

mod storm;
mod stream;
mod world;

use std::ops::Range;
use std::panic::catch_unwind;

use world::{Tally, World};

const ROUNDS: usize = 3;

fn soak(seeds: Range<u64>) -> Tally {
    let (mut tally, mut failed) = (Tally::default(), Vec::new());
    for seed in seeds {
        let run = || {
            let mut world = World::new(seed);
            (0..ROUNDS).for_each(|_| world.weather_a_storm());
            world.check_calm();
            std::mem::take(&mut world.tally)
        };
        catch_unwind(run).map_or_else(|_| failed.push(seed), |one| tally.add(one));
    }
    assert!(failed.is_empty(), "these seeds fail: {failed:?}");
    tally
}

#[test]
fn hundreds_of_seeds() {
    let tally = soak(0..300);
    let idle: Vec<_> = storm::FAULTS.iter().filter(|it| !tally.fired.contains_key(*it)).collect();
    assert!(idle.is_empty(), "these faults never fired: {idle:?}");
    assert!(tally.failed * 50 > tally.succeeded && tally.failed < tally.succeeded, "{tally:?}");
}

/// `HCASIM_SOAK=17..18` repeats one seed.
#[test]
#[ignore = "takes minutes"]
#[allow(clippy::disallowed_methods, reason = "the seeds are chosen from outside")]
fn thousands_of_seeds() {
    let seeds = std::env::var("HCASIM_SOAK").unwrap_or_else(|_| "300..10000".to_owned());
    let (first, end) = seeds.split_once("..").expect("HCASIM_SOAK is FIRST..END");
    println!("{:?}", soak(first.parse().unwrap()..end.parse().unwrap()));
}
