//! Random topologies, traffic and faults, fixed by a seed.
//!
//! No data is lost, doubled or altered without an error, every request completes once the faults
//! stop, and memory stays flat. This is a binary of its own, because it replaces the allocator.

mod heap;
#[path = "../card/message.rs"]
mod message;
mod storm;
mod stream;
mod world;

use std::panic::catch_unwind;

use fabric_sim::Links;
use lab::LinkLayer::{self, Ethernet, InfiniBand};
use world::{Tally, World};

const ROUNDS: usize = 3;
const MODELS: [&str; 2] = ["connectx3", "connectx5"];

fn soak(model: &str, links: (LinkLayer, Links), seeds: impl Iterator<Item = u64>) -> Tally {
    let (mut tally, mut failed) = (Tally::default(), Vec::new());
    for seed in seeds {
        let run = || {
            let mut world = World::new(model, links, seed);
            (0..ROUNDS).for_each(|_| world.weather_a_storm());
            world.check_calm();
            std::mem::take(&mut world.tally)
        };
        catch_unwind(run).map_or_else(|_| failed.push(seed), |one| tally.add(one));
    }
    assert!(failed.is_empty(), "on {model} with {links:?}, these seeds fail: {failed:?}");
    tally
}

#[test]
fn hundreds_of_seeds() {
    check_breadth(&soak(MODELS[0], (InfiniBand, Links::Instant), 0..200), &[]);
}

#[test]
fn hundreds_of_seeds_on_mlx5() {
    // The card answers its SM by itself, so a storm has no command to hold.
    check_breadth(
        &soak(MODELS[1], (InfiniBand, Links::Instant), 0..200),
        &["command-late", "command-hangs"],
    );
}

#[test]
fn a_hundred_seeds_on_timed_links() {
    let mut tally = soak(MODELS[0], (InfiniBand, Links::Timed), 0..60);
    tally.add(soak(MODELS[1], (InfiniBand, Links::Timed), 60..100));
    check_breadth(&tally, &[]);
    assert!(storm::TIMED_FAULTS.iter().all(|it| tally.fired.contains_key(*it)), "{tally:?}");
}

#[test]
fn a_hundred_seeds_on_ethernet() {
    let mut tally = Tally::default();
    for (first, model) in [(0, MODELS[0]), (50, MODELS[1])] {
        tally.add(soak(model, (Ethernet, Links::Instant), first..first + 25));
        tally.add(soak(model, (Ethernet, Links::Timed), first + 25..first + 50));
    }
    let fired = |name| tally.fired.contains_key(name);
    assert!(
        ["pause-storm", "slow-receiver", "packet-corrupt", "switch-reboot", "recable"]
            .into_iter()
            .all(fired),
        "{tally:?}"
    );
    assert!(tally.failed > 0 && tally.failed < tally.succeeded, "{tally:?}");
}

fn check_breadth(tally: &Tally, unfired: &[&str]) {
    let idle: Vec<_> =
        storm::FAULTS.iter().copied().filter(|it| !tally.fired.contains_key(*it)).collect();
    assert_eq!(idle, unfired, "these faults never fired");
    assert!(tally.failed * 50 > tally.succeeded && tally.failed < tally.succeeded, "{tally:?}");
}

#[test]
fn a_recabling_that_restores_a_cable_does_not_lose_it() {
    soak(MODELS[0], (InfiniBand, Links::Instant), 4847..4848);
}

#[test]
fn a_flood_that_outlives_its_tree_reaches_no_host_twice() {
    soak(MODELS[1], (Ethernet, Links::Timed), 80..81);
}

#[test]
fn no_packet_overtakes_another_between_hosts_that_the_switches_know() {
    soak(MODELS[0], (Ethernet, Links::Timed), 4675..4676);
}

#[test]
fn a_fabric_without_pfc_loses_only_what_its_buffers_drop() {
    soak(MODELS[0], (Ethernet, Links::Timed), 861..862);
}

#[test]
fn kilometres_of_cable_lose_nothing() {
    for seed in [217, 444, 1571, 3456, 4142, 4341, 4513, 4605, 4697, 4856, 4890] {
        soak(MODELS[0], (InfiniBand, Links::Timed), seed..seed + 1);
    }
}

#[test]
fn a_new_sm_takes_no_late_answer_to_the_old_one_for_its_own() {
    soak(MODELS[0], (InfiniBand, Links::Instant), [16_128, 29_432, 71_872, 76_360].into_iter());
}

#[test]
fn tables_that_went_astray_over_a_cable_that_is_back_in_place_are_written_again() {
    soak(MODELS[0], (InfiniBand, Links::Instant), 43_808..43_809);
}

#[test]
fn copies_of_a_packet_in_a_loop_do_not_multiply_for_ever() {
    soak(MODELS[1], (InfiniBand, Links::Instant), 87_593..87_594);
}

#[test]
fn a_watchdog_lets_go_in_time_on_an_idle_fabric() {
    soak(MODELS[1], (Ethernet, Links::Timed), 57_847..57_848);
}

/// A seed also chooses the card, the link layer and the kind of link. `HCASIM_SOAK=17..18` repeats one.
#[test]
#[ignore = "takes minutes"]
#[allow(clippy::disallowed_methods, reason = "the seeds are chosen from outside")]
fn thousands_of_seeds() {
    let seeds = std::env::var("HCASIM_SOAK").unwrap_or_else(|_| "200..10200".to_owned());
    let (first, end) = seeds.split_once("..").expect("HCASIM_SOAK is FIRST..END");
    let seeds = first.parse().unwrap()..end.parse().unwrap();
    std::thread::scope(|scope| {
        for kind in 0..8 {
            let layer = [InfiniBand, Ethernet][kind / 2 % 2];
            let links = (layer, [Links::Instant, Links::Timed][kind / 4]);
            let seeds = seeds.clone().filter(move |seed| seed % 8 == kind as u64);
            scope.spawn(move || println!("{:?}", soak(MODELS[kind % 2], links, seeds)));
        }
    });
}

#[test]
fn memory_stays_flat() {
    for (seed, model) in (0..).zip(MODELS) {
        let mut world = World::new(model, (InfiniBand, Links::Instant), seed);
        world.reach_bounds();
        let mut live_after = |rounds| {
            (0..rounds).for_each(|_| world.weather_a_storm());
            heap::LIVE.get() - world.host_ram()
        };
        let (warm, later) = (live_after(150), live_after(300).max(live_after(300)));
        assert!(later - warm < 256 << 10, "seed {seed}: from {warm} bytes to {later}");
    }
}
