//! Queues that do not move: deadlocks, starved lanes, withheld credits, lifetimes and stalls.

use fabric_sim::{Arbitration, Routing, codes};
use ib_protocol::mad::Counter::*;
use ib_protocol::mad::{Attribute, PortInfo};

use super::*;

fn ring(routing: Routing) -> (Bench, Vec<FlowId>) {
    let mut bench = timed(generate("torus:5,hosts=2"), |options| options.routing = routing);
    let flows = (0..10).map(|host| bench.flow(host, (host + 4) % 10, 1 << 20, |_| {})).collect();
    (bench, flows)
}

fn lost(bench: &Bench, flows: &[FlowId]) -> u64 {
    flows.iter().map(|&id| bench.fabric.flow(id).unwrap().lost).sum()
}

#[test]
fn shortest_paths_round_a_ring_deadlock_until_lifetimes_end() {
    let (mut bench, flows) = ring(Routing::MinHop);
    bench.pass(micros(1000));
    let cycle = (0..5).map(|switch| format!("\"switch-{switch}\" port 3 VL0"));
    bench.assert_said(codes::CREDIT_DEADLOCK, &Vec::from_iter(cycle).join(", "));
    assert_eq!(bench.said(codes::CONGESTION_ROOT), [""; 0]);
    assert_eq!(bench.rates(micros(500_000)), [0.0; 10]);
    assert_eq!(lost(&bench, &flows), 0);
    bench.pass(micros(100_000));
    assert_ne!(lost(&bench, &flows), 0);

    bench.settle();
    let ring = bench.switches.clone().into_iter().map(|switch| switch.port(3));
    let [discards, at_head, in_switch] =
        [PortXmitDiscards, PortSwHOQLifetimeLimitDiscards, PortSwLifetimeLimitDiscards]
            .map(|counter| ring.clone().map(|port| bench.counter(port, counter)).sum::<u64>());
    assert_eq!((discards * 4096, at_head + in_switch), (lost(&bench, &flows), discards));
    assert_eq!(bench.fabric.unfinished_flows(), 0);
}

#[test]
fn up_down_routes_never_deadlock() {
    let (mut bench, flows) = ring(Routing::UpDown);
    bench.pass(micros(2000));
    assert_eq!((bench.fabric.unfinished_flows(), lost(&bench, &flows)), (0, 0));
    assert_eq!(bench.said(codes::CREDIT_DEADLOCK), [""; 0]);
}

#[test]
fn a_lane_with_no_turn_carries_nothing_and_harms_no_other() {
    for (high_limit, sl, why) in [(0, 2, "gives the lane a weight"), (255, 1, "VLHighLimit is 255")]
    {
        let tables = Arbitration { high: vec![(0, 4)], low: vec![(1, 4)], high_limit };
        let mut bench = timed(generate("star:2"), |options| options.arbitration = Some(tables));
        bench.stream(0, 1, 0);
        bench.stream(0, 1, sl);
        let rates = bench.rates(micros(500));
        assert_near(rates[0], FDR, 0.5);
        assert_eq!(rates[1], 0.0);
        bench.assert_said(codes::STARVED_LANE, why);
    }
}

#[test]
fn withheld_credits_stop_one_lane_and_lose_nothing_if_they_come_back_in_time() {
    let mut bench = plain("star:3");
    bench.fabric.withhold_credits(bench.hosts[2], 1 << 1, bench.now).unwrap();
    let held = bench.flow(1, 2, 1 << 20, |flow| flow.sl = 1);
    bench.pass(micros(50));
    let flows = [bench.flow(0, 2, 1 << 20, |_| {}), held];
    bench.pass(micros(200_000));
    let delivered = |bench: &Bench| flows.map(|id| bench.fabric.flow(id).unwrap().delivered);
    assert_eq!(delivered(&bench), [1 << 20, 15 * 4096]);
    bench.assert_said(
        codes::CONGESTION_ROOT,
        "\"node3\" port 1 returns no credits; 1 port behind it",
    );
    assert_eq!(bench.said(codes::CREDIT_DEADLOCK), [""; 0]);
    bench.fabric.withhold_credits(bench.hosts[2], 0, bench.now).unwrap();
    bench.pass(micros(200));
    assert_eq!(delivered(&bench), [1 << 20; 2]);
}

#[test]
fn seven_expired_packets_stall_a_lane_for_eight_lifetimes_whatever_the_slowdown() {
    // 4.096 µs × 2¹².
    let life = Duration::from_nanos(4096 << 12);
    for slowdown in [1, 10] {
        let mut bench = timed(generate("star:2"), |options| options.timing.slowdown = slowdown);
        let (exit, lid) = (bench.facing(1), bench.lid(bench.switches[0].port(0)));
        let info: PortInfo = *bench.port(exit).info();
        bench.smp(lid, Attribute::PORT_INFO, 2, Some(info.unchanged().with_hoq_life(12).0));
        bench.fabric.withhold_credits(bench.hosts[1], 1, bench.now).unwrap();
        bench.flow(0, 1, 1 << 20, |_| {});
        bench.pass(life * 13 / 2);
        assert_eq!(bench.counter(exit, PortSwHOQLifetimeLimitDiscards), 6);
        bench.pass(life);
        assert_eq!(bench.counter(exit, PortXmitDiscards), 256 - 15);

        bench.fabric.withhold_credits(bench.hosts[1], 0, bench.now).unwrap();
        let lost = [life * 7, life].map(|wait| {
            bench.pass(wait);
            let flow = bench.flow(0, 1, 4096, |_| {});
            bench.pass(micros(100));
            lost(&bench, &[flow])
        });
        assert_eq!(lost, [4096, 0]);
        assert!(bench.said(codes::PACKET_DISCARDED).iter().any(|it| it.contains("has stalled")));
    }
}

#[test]
fn a_slow_receiver_holds_back_whoever_shares_a_lane_with_its_senders() {
    let mut bench = timed(crate::bench::row(2, 2, 1), |_| {});
    bench.fabric.slow_receiver(bench.hosts[2], Some(5000), bench.now).unwrap();
    bench.stream(0, 2, 0);
    bench.stream(1, 3, 0);
    bench.rates(micros(2000)).into_iter().for_each(|rate| assert_near(rate, 4.97, 1.0));
    bench.assert_said(
        codes::CONGESTION_ROOT,
        "more slowly than its 4x FDR link brings them; 3 ports",
    );
    bench.fabric.slow_receiver(bench.hosts[2], None, bench.now).unwrap();
    bench.rates(micros(500)).into_iter().for_each(|rate| assert_near(rate, FDR / 2.0, 1.0));
}
