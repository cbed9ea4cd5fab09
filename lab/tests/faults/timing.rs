use crate::bench::*;

/// Which of so many commands, a millisecond apart, a fault fails.
fn failures(seed: u64, timing: &str, count: u32) -> Vec<u32> {
    let mut lab = lab_of("star:2");
    lab.seed = seed;
    let mut bench = Bench::with(&lab, Options::default());
    bench.inject(&format!("command-fails node1 {timing}"));
    let fails = |_: &u32| {
        bench.pass(ms(1));
        bench.nop().is_err()
    };
    let failures: Vec<_> = (1..=count).filter(fails).collect();
    assert_eq!(bench.fired(), failures.len() as u64);
    failures
}

#[test]
fn timings_choose_the_occasions() {
    for (timing, expected) in [
        ("", &[1, 2, 3, 4, 5, 6][..]),
        ("nth=3", &[3]),
        ("times=2", &[1, 2]),
        ("nth=3 times=2", &[3, 4]),
        ("after=4.5ms", &[5, 6]),
        ("for=2500us", &[1, 2]),
        ("after=1.5ms duration=2ms", &[2, 3]),
        ("after=1.5ms nth=2", &[3]),
        ("rate=0", &[]),
        ("rate=100% times=3", &[1, 2, 3]),
    ] {
        assert_eq!(failures(0, timing, 6), expected, "{timing}");
    }
}

#[test]
fn a_rate_is_met_and_only_the_seed_chooses() {
    let [first, again, other] = [1, 1, 2].map(|seed| failures(seed, "rate=25%", 2000));
    assert!((430..570).contains(&first.len()), "{}", first.len());
    assert!(first == again && first != other);
}

#[test]
fn a_fault_is_listed_through_its_whole_life() {
    let mut bench = Bench::new();
    assert_eq!(bench.ctl("inject command-fails node1 after=1s times=1"), json!({"id": 1}));
    let state = |bench: &mut Bench| bench.ctl("faults")[0]["state"].clone();
    assert_eq!(state(&mut bench), "waiting");
    bench.pass(ms(1000));
    assert_eq!(state(&mut bench), "active");
    bench.nop().unwrap_err();
    assert_eq!(state(&mut bench), "spent");
    assert_eq!([(); 2].map(|()| bench.ctl("clear 1")["cleared"].clone()), [json!([1]), json!([])]);
    let text = "command-fails node=node1 after=1s times=1";
    assert_eq!(
        bench.ctl("faults"),
        json!([{"id": 1, "fault": "command-fails", "state": "ended", "fired": 1, "text": text}])
    );
}

#[test]
fn a_fault_cleared_before_its_start_never_fires_and_leaves_no_timer() {
    let mut bench = Bench::new();
    bench.pass(ms(60_000));
    bench.inject("link-down node1 after=1s for=1s");
    bench.ctl("clear");
    assert_eq!((bench.bed.lab().next_deadline(), bench.fired()), (None, 0));
}

#[test]
fn clear_picks_by_node_and_port() {
    let mut bench = Bench::new();
    for place in ["switch1 1", "switch1 2", "node3"] {
        bench.inject(&format!("link-down {place}"));
    }
    assert_eq!(bench.ctl("clear node=switch1 port=2")["cleared"], json!([2]));
    assert_eq!(bench.ctl("clear node=switch1")["cleared"], json!([1]));
    assert_eq!(bench.ctl("clear")["cleared"], json!([3]));
}

#[test]
fn the_table_is_bounded_and_forgets_only_what_is_over() {
    let mut bench = Bench::new();
    (0..4096).for_each(|_| bench.inject("link-down node3 after=1h"));
    assert!(bench.refusal("inject link-down node3").contains("4096 faults at most"));
    bench.ctl("clear 7");
    assert_eq!(bench.ctl("inject link-down node3")["id"], 4097);
    assert_eq!(bench.bed.lab().faults().count(), 4096);
}
