//! What a lab asks of its guests' machines.

use lab::{CardId, GuestId, Input};

use crate::bench::*;

/// node1 and node2 are two cards of one guest.
fn one_guest() -> Bench {
    let mut bench = Bench::new();
    [0, 1]
        .map(CardId)
        .into_iter()
        .for_each(|it| bench.bed.lab().give(Input::InGuest(it, GuestId(7))));
    bench
}

/// Whether it is off and frozen, and its counts of cuts and starts, if any of that has changed.
fn news(bench: &mut Bench) -> Option<(bool, bool, u64, u64)> {
    let (guest, power) = bench.bed.lab().poll_power()?;
    assert_eq!((guest, bench.bed.lab().poll_power()), (GuestId(7), None));
    Some((power.is_off, power.is_frozen, power.cuts, power.starts))
}

#[test]
fn a_cut_keeps_its_times_and_takes_the_links_of_all_the_guests_cards_down() {
    let mut bench = one_guest();
    bench.inject("guest-off node2 after=1s for=2s");
    bench.pass(ms(999));
    assert_eq!(news(&mut bench), None);
    bench.pass(ms(2));
    assert_eq!(news(&mut bench), Some((true, false, 1, 0)));
    assert_eq!(["node1 1", "node2 1"].map(|port| bench.port(port, "state")), ["DOWN"; 2]);
    bench.pass(ms(3000));
    assert_eq!(news(&mut bench), Some((false, false, 1, 0)));
    assert_eq!(bench.port("node1 1", "state"), "ACTIVE");
}

#[test]
fn an_owner_that_looks_late_still_sees_a_cut() {
    let mut bench = one_guest();
    bench.ctl("power-off node1");
    bench.ctl("clear");
    assert_eq!(news(&mut bench), Some((false, false, 1, 0)));
}

#[test]
fn each_command_ends_its_own_kind_of_outage_and_spares_one_that_is_to_come() {
    let mut bench = one_guest();
    for command in ["freeze node1", "power-off node1", "power-off node2"] {
        bench.ctl(command);
    }
    bench.inject("guest-off node1 after=1h");
    assert_eq!(bench.ctl("power-on node2"), json!({"cleared": [2, 3]}));
    assert_eq!(news(&mut bench), Some((false, true, 2, 1)));
    bench.pass(ms(1000));
    assert_eq!(bench.port("node1 1", "state"), "ACTIVE", "a frozen guest's cards work on");
    assert_eq!(bench.ctl("thaw node1"), json!({"cleared": [1]}));
    assert_eq!(news(&mut bench), Some((false, false, 2, 1)));
    assert_eq!(
        column(&bench.ctl("faults"), "state"),
        json!(["ended", "ended", "ended", "waiting"])
    );
}

#[test]
fn only_a_guest_that_hcasim_has_booted_has_a_power_switch() {
    let mut bench = Bench::new();
    for command in ["power-off", "power-on", "freeze", "thaw", "inject guest-off"] {
        let refusal = bench.refusal(&format!("{command} node1"));
        assert!(
            refusal.ends_with("node1 is not a Linux guest that hcasim has booted"),
            "{refusal}"
        );
        assert!(bench.refusal(&format!("{command} switch1")).ends_with("switch1 has no card"));
    }
    assert_eq!((bench.ctl("faults"), bench.bed.lab().poll_power()), (json!([]), None));
}

#[test]
fn the_status_counts_what_clear_does_not_undo() {
    let mut bench = one_guest();
    for (command, count) in [
        ("inject link-down node3", 0),
        ("freeze node1", 0),
        ("inject command-fails node1 opcode=NOP", 0),
        ("inject catastrophic-error node2", 1),
        ("set-guid node3 0x77", 2),
        ("inject switch-down switch1", 2),
        ("load-partitions text=Default=0x7fff:ALL=full;", 3),
        ("clear", 3),
    ] {
        bench.ctl(command);
        assert_eq!(bench.ctl("status")["lasting_changes"], count, "{command}");
    }
}
