//! Withheld credits and slow receivers, on timed links.

use crate::bench::*;

fn timed() -> Bench {
    let mut lab = lab_of("star:3,speed=QDR");
    lab.time_links(1, &Default::default());
    Bench::with(&lab, Options::default())
}

/// The Gb/s of a new flow to `node2`, once it has filled the buffers on its way.
fn rate(bench: &mut Bench, sl: u8) -> f64 {
    let id = bench.ctl(&format!("start-traffic flow from=node3 to=node2 sl={sl}"))["id"].clone();
    let mut delivered_after = |wait| {
        bench.pass(wait);
        bench.ctl(&format!("flows id={id}"))[0]["delivered"].as_f64().unwrap()
    };
    let before = delivered_after(ms(1));
    let gbps = (delivered_after(ms(2)) - before) * 4e-6;
    bench.ctl("stop-traffic");
    gbps
}

#[track_caller]
fn assert_near(gbps: f64, expected: f64) {
    assert!((gbps / expected - 1.0).abs() < 0.03, "{gbps} Gb/s is not near {expected}");
}

#[test]
fn withheld_credits_stop_their_lane_until_the_last_fault_ends_and_lose_nothing() {
    let mut bench = timed();
    bench.inject("credits-withheld node2 vl=1 after=1s");
    bench.inject("credits-withheld node2 vl=1");
    bench.inject("credits-withheld node2 vl=1");
    assert_near(rate(&mut bench, 0), 31.8);
    for id in [1, 2, 3] {
        assert_eq!(rate(&mut bench, 1), 0.0);
        bench.ctl(&format!("clear id={id}"));
    }
    assert_near(rate(&mut bench, 1), 31.8);
    assert_eq!(column(&bench.ctl("traffic"), "lost"), json!([0, 0, 0, 0, 0]));
    let told = bench.ctl("diagnoses code=congestion-root").to_string();
    assert!(told.contains(r#"node2\" port 1 returns no credits"#), "{told}");
}

#[test]
fn a_slow_receiver_takes_the_lowest_rate_of_its_faults() {
    let mut bench = timed();
    bench.inject("slow-receiver node2 mbps=5000");
    bench.inject("slow-receiver node2 mbps=10000");
    assert_near(rate(&mut bench, 0), 5.0);
    bench.ctl("clear id=1");
    assert_near(rate(&mut bench, 0), 10.0);
    assert_eq!(bench.write(), Status::Success);
    bench.ctl("clear");
    assert_near(rate(&mut bench, 0), 31.8);
}

#[test]
fn what_cannot_work_is_refused() {
    for (mut bench, fault, words) in [
        (Bench::new(), "credits-withheld node1", "only timed links"),
        (Bench::new(), "slow-receiver node1 mbps=5", "only timed links"),
        (timed(), "credits-withheld node1 vl=15", "VL15 has no credits"),
        (timed(), "slow-receiver node1 mbps=0", "at least 1"),
        (timed(), "slow-receiver switch1 mbps=5", "only a CA"),
    ] {
        let error = bench.bed.lab().inject(fault.parse().unwrap()).unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
}

fn first_flow(bench: &mut Bench, id: u32) -> Value {
    bench.ctl(&format!("flows id={id}"))[0].clone()
}

const MEBIBYTE: &str = "start-traffic flow from=node3 to=node2 bytes=1048576";

#[test]
fn a_slow_receiver_lets_go_of_its_buffer_when_the_fault_ends() {
    let mut bench = timed();
    bench.inject("slow-receiver node2 mbps=1");
    bench.ctl(MEBIBYTE);
    bench.pass(ms(1));
    assert_eq!(first_flow(&mut bench, 1)["delivered"], 0);
    bench.ctl("clear");
    bench.pass(ms(1));
    assert_eq!(first_flow(&mut bench, 1)["delivered"], 1 << 20);
}

#[test]
fn a_stall_ends_with_its_link() {
    let mut bench = timed();
    bench.inject("credits-withheld node2");
    bench.ctl(MEBIBYTE);
    bench.pass(ms(2500));
    assert_ne!(first_flow(&mut bench, 1)["lost"], 0);
    bench.ctl("clear");
    bench.inject("link-down node2 for=10ms");
    bench.pass(ms(200));
    bench.ctl(MEBIBYTE);
    bench.pass(ms(1));
    assert_eq!(first_flow(&mut bench, 2)["delivered"], 1 << 20);
}

#[test]
fn a_flow_finds_its_lid_and_its_partition_when_it_starts() {
    let mut bench = timed();
    bench.ctl(&format!("{MEBIBYTE} after=1s"));
    bench.ctl(&format!("{MEBIBYTE} after=1s pkey=0x7fff"));
    bench.inject("lid-change node2 lid=99");
    bench.ctl("load-partitions text=Default=0x7fff:ALL=limited,SELF=full;blue=0x10:ALL=full;");
    bench.pass(ms(1100));
    assert_eq!(column(&bench.ctl("traffic"), "delivered"), json!([1 << 20, 0]));
}

#[test]
fn a_long_cable_is_named_at_the_sender_too() {
    let mut bench = timed();
    bench.ctl("set-cable node=node3 port=1 metres=10000");
    bench.ctl(MEBIBYTE);
    bench.pass(ms(5));
    let told = bench.ctl("diagnoses code=congestion-root").to_string();
    assert!(told.contains("does not cover the round trip"), "{told}");
}
