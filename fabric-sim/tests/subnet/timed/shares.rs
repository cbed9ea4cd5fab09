//! Rates, delays and shares, against figures that follow from the architecture.

use fabric_sim::{Arbitration, HostTiming, codes};
use ib_protocol::Mtu;
use ib_protocol::mad::Counter::{PortVLXmitWait0, PortVLXmitWait1, PortXmitWait};
use rand::SeedableRng;
use rand::seq::SliceRandom;

use super::*;
use crate::bench::row;

#[test]
fn a_flow_fills_its_link() {
    for (link, mtu, limit) in [
        ("speed=QDR", Mtu::B2048, 31.6),
        ("speed=FDR", Mtu::B2048, 53.86),
        ("speed=EDR", Mtu::B4096, 99.37),
        ("speed=EDR,width=1x", Mtu::B4096, 24.84),
        ("speed=HDR", Mtu::B4096, 198.7),
        ("speed=XDR", Mtu::B256, 726.2),
    ] {
        let mut bench = plain(&format!("star:2,{link}"));
        bench.flow(0, 1, ENDLESS, |flow| flow.mtu = Some(mtu));
        assert_near(bench.rates(micros(1000))[0], limit, 0.2);
        assert_eq!(bench.counter(bench.hosts[0], PortXmitWait), 0, "{link}");
    }
}

#[test]
fn a_hop_adds_the_same_time_to_a_packet_of_any_size() {
    for bytes in [4, 4096] {
        let [near, far] = [2, 3].map(|switches| {
            let mut bench = timed(row(switches, 1, 1), |_| {});
            let flow = bench.flow(0, bench.hosts.len() - 1, bytes, |_| {});
            bench.settle();
            bench.duration(flow).as_nanos()
        });
        let on_the_wire = (u128::from(bytes + 42) * 8000).div_ceil(54_545);
        assert_eq!((near, far - near), (on_the_wire + 3 * 10 + 2 * 130, 130 + 10));
    }
}

#[test]
fn a_slow_input_neither_outruns_its_tail_nor_holds_up_a_fast_output() {
    let mut bench = plain("star:3");
    let mut cable = bench.fabric.unplug(bench.hosts[0], bench.now).unwrap();
    cable.width = Some(ib_protocol::link::Width::X1);
    bench.fabric.plug(cable, bench.now).unwrap();
    bench.settle();
    let packet = bench.flow(0, 2, 4096, |_| {});
    bench.settle();
    assert_eq!(bench.duration(packet).as_nanos(), 4138 * 8000_u128 / 13_636 + 1 + 2 * 10 + 130);
    bench.stream(0, 2, 0);
    bench.stream(1, 2, 0);
    let rates = bench.rates(micros(1000));
    assert_near(rates[1], FDR / 4.0, 1.0);
    assert_near(rates[2], FDR * 0.75, 1.0);
}

#[test]
fn a_long_cable_carries_a_buffer_in_each_round_trip() {
    for (metres, rate, is_told) in [(900, 99.37, false), (10_000, 10.5, true)] {
        let mut bench = timed(generate("torus:2,speed=EDR"), |it| it.timing.buffer_bytes = 131_072);
        for port in [2, 3] {
            bench.fabric.set_cable_length(bench.switches[0].port(port), metres, bench.now).unwrap();
        }
        bench.stream(0, 1, 0);
        assert_near(bench.rates(micros(5000))[0], rate, 5.0);
        let said = bench.said(codes::CONGESTION_ROOT);
        assert_eq!(said.iter().any(|it| it.contains("does not cover the round trip")), is_told);
    }
}

/// Hosts 0 and 1 are far, 4 and 5 near, and all write to 6. Host 2 can write to 7.
pub fn parking_lot(set: impl FnOnce(&mut FabricOptions)) -> Bench {
    let mut bench = timed(row(2, 4, 1), set);
    for sender in [0, 1, 4, 5] {
        bench.stream(sender, 6, 0);
    }
    bench
}

#[test]
fn inputs_share_an_output_and_the_wait_shows_upstream() {
    let mut bench = parking_lot(|_| {});
    for (rate, share) in bench.rates(micros(1000)).into_iter().zip([6.0, 6.0, 3.0, 3.0]) {
        assert_near(rate, FDR / share, 1.0);
    }
    bench.assert_said(
        codes::CONGESTION_ROOT,
        "VL0 of \"s131072\" port 3, because its inputs offer more",
    );
    // The link between the switches idles for two thirds of 2 ms, in ticks of 4 × 32 bytes.
    let (between, ticks) = (bench.switches[0].port(31), 2e6 / 1.5 / (128.0 * 8.0 / 54.545));
    assert_near(bench.counter(between, PortXmitWait) as f64, ticks, 2.0);
    assert_near(bench.query(between, PortXmitWait) as f64, ticks, 2.0);
    assert_eq!(bench.query(between, PortVLXmitWait0), 0xffff);
    assert_eq!(bench.query(between, PortVLXmitWait1), 0);
    assert_eq!(bench.query(bench.facing(6), PortXmitWait), 0);
}

#[test]
fn a_victim_suffers_only_on_the_same_lane() {
    for (sl, share) in [(0, 1.0 / 6.0), (1, 2.0 / 3.0)] {
        let mut bench = parking_lot(|_| {});
        bench.stream(2, 7, sl);
        assert_near(bench.rates(micros(1000))[4], FDR * share, 3.0);
    }
}

#[test]
fn random_pairs_get_what_the_routes_of_a_fat_tree_leave_them() {
    let mut rng = rand_chacha::ChaCha8Rng::seed_from_u64(1);
    let routing = fabric_sim::Routing::FatTree;
    let mut bench = timed(generate("fat-tree:36,levels=2"), |options| options.routing = routing);
    for (directions, share) in [(2, 0.664), (1, 0.809)] {
        let mut all = Vec::new();
        for _ in 0..4 {
            let mut order = Vec::from_iter(0..648);
            order.shuffle(&mut rng);
            for &[a, b] in order.as_chunks().0 {
                [(a, b), (b, a)][..directions].iter().for_each(|&(a, b)| _ = bench.stream(a, b, 0));
            }
            all.extend(bench.rates(micros(25)));
            (0..648).for_each(|id| bench.fabric.stop_flow(FlowId(id), bench.now));
            bench.settle();
            assert!(bench.fabric.forget_flows());
        }
        let mean = all.iter().sum::<f64>() / all.len() as f64 / FDR;
        assert!((mean - share).abs() < 0.02, "{mean}");
    }
}

/// The shares of one sender for each lane, which all write to one host, and of one that uses all.
fn lane_shares(tables: Arbitration, lanes: u8) -> [Vec<f64>; 2] {
    [true, false].map(|has_many_senders| {
        let mut bench = timed(generate("star:9"), |it| it.arbitration = Some(tables.clone()));
        for sl in 0..lanes {
            bench.stream(if has_many_senders { sl.into() } else { 0 }, 8, sl);
        }
        bench.rates(micros(2000)).into_iter().map(|rate| rate / FDR).collect()
    })
}

#[test]
fn weights_share_out_a_link() {
    let low = vec![(0, 64), (1, 128), (2, 192)];
    for shares in lane_shares(Arbitration { low, ..Arbitration::default() }, 3) {
        shares
            .into_iter()
            .zip(1..)
            .for_each(|(it, sixths)| assert_near(it * 6.0, sixths.into(), 1.0));
    }
}

#[test]
fn the_high_table_sends_up_to_its_limit() {
    // With a limit of 0, these are OpenSM's defaults.
    for (high_limit, share) in [(0, 0.5), (3, 0.75)] {
        let (high, low) = (vec![(0, 4)], (0..8).map(|vl| (vl, vl.min(1) * 4)).collect());
        for shares in lane_shares(Arbitration { high, low, high_limit }, 8) {
            assert_near(shares[0], share, 1.0);
            assert_near(shares[7], (1.0 - share) / 7.0, 1.0);
        }
    }
}

#[test]
fn a_host_adds_its_latency_and_its_limits() {
    let host = HostTiming { latency_nanos: 700, message_rate: 2_000_000, pcie_mbps: 40_000 };
    let mut bench = timed(generate("star:8"), |options| options.timing.host = host);
    let packet = bench.flow(0, 1, 4, |_| {});
    bench.settle();
    assert_eq!(bench.duration(packet).as_nanos(), 7 + 2 * 10 + 130 + 1 + 700);
    for fast in [3, 4] {
        bench.fabric.set_host_timing(bench.hosts[fast].node, HostTiming::default()).unwrap();
    }
    bench.flow(0, 1, ENDLESS, |flow| flow.message_bytes = 256);
    bench.stream(2, 3, 0);
    bench.stream(4, 5, 0);
    bench.flow(6, 7, ENDLESS, |flow| flow.mbps = Some(10_000));
    let expected = [256.0 * 8.0 / 500.0, 40.0, 40.0, 10.0 * 4096.0 / 4122.0];
    for (rate, expected) in bench.rates(micros(1000)).into_iter().skip(1).zip(expected) {
        assert_near(rate, expected, 0.5);
    }
    bench.assert_said(codes::CONGESTION_ROOT, "\"node6\" port 1 takes packets in more slowly");
}
