//! Flows: their order, their ends and their samples, and that nothing but the seed changes them.

use fabric_sim::{Fabric, FabricError, FlowStatus, Timing};
use ib_protocol::mad::Counter::{PortRcvPkts, PortXmitWait};
use ib_protocol::{Mtu, Time};
use rand::{RngExt, SeedableRng};

use super::*;

#[test]
fn a_flow_starts_when_those_before_it_have_ended() {
    let mut bench = plain("star:4");
    let after = vec![bench.flow(0, 1, 1 << 20, |_| {}), bench.flow(2, 3, 0, |_| {})];
    let last = bench.flow(1, 2, 10_001, |flow| {
        (flow.after, flow.delay, flow.message_bytes) = (after.clone(), micros(5), 5000);
    });
    let received = bench.counter(bench.hosts[2], PortRcvPkts);
    bench.settle();
    let [first, last] = [after[0], last].map(|id| bench.fabric.flow(id).unwrap());
    assert_eq!(last.started, first.ended.map(|ended| ended + micros(5)));
    assert_eq!((last.delivered, last.packets), (10_001, 5));
    assert_eq!(bench.counter(bench.hosts[2], PortRcvPkts), received + 5);
}

#[test]
fn samples_follow_rates_and_queues_and_stay_few() {
    let mut bench = plain("star:3");
    bench.fabric.sample_every(Some(micros(1)), bench.now);
    let flows = [0, 1].map(|from| bench.flow(from, 2, 8 << 20, |flow| flow.sampled = from == 1));
    bench.settle();
    bench.pass(Duration::from_secs(10));
    let samples = bench.fabric.samples();
    assert!((512..=1024).contains(&samples.len()), "{}", samples.len());
    let (early, late) = (&samples[100], &samples[400]);
    assert_eq!((early.flows.len(), early.flows[0].0), (1, flows[1]));
    let bits = (late.flows[0].1 - early.flows[0].1) * 8;
    assert_near(bits as f64 / (late.at - early.at).as_nanos() as f64, FDR / 2.0, 1.0);
    assert_eq!((late.queues.len(), late.queues[0].port), (1, bench.facing(2)));
    assert_near(late.queues[0].bytes.into(), 2.0 * 65_536.0, 15.0);
    assert_eq!(samples.last().unwrap().delivered, 16 << 20);
}

#[test]
fn a_flow_waits_out_its_own_link_and_loses_what_has_no_way() {
    let mut bench = plain("star:4");
    let flows = [bench.flow(0, 1, 4 << 20, |_| {}), bench.flow(2, 3, 4 << 20, |_| {})];
    bench.pass(micros(100));
    let cables = [0, 3].map(|host| bench.fabric.unplug(bench.hosts[host], bench.now).unwrap());
    bench.pass(micros(1000));
    cables.into_iter().for_each(|cable| bench.fabric.plug(cable, bench.now).unwrap());
    bench.settle();
    let [paused, cut] = flows.map(|id| bench.fabric.flow(id).unwrap());
    assert!(paused.lost <= 2 * 4096 && cut.delivered < 1 << 20, "{paused:?} {cut:?}");
    assert_eq!([paused, cut].map(|it| it.delivered + it.lost), [4 << 20; 2]);
}

#[test]
fn links_work_after_a_year_of_silence() {
    let mut bench = plain("star:2");
    let times = [0, 365, 20].map(|days| {
        bench.pass(Duration::from_secs(days * 86_400));
        let flow = bench.flow(0, 1, 1 << 20, |_| {});
        bench.settle();
        bench.duration(flow)
    });
    assert_eq!(times, [times[0]; 3]);
}

#[test]
fn what_cannot_work_is_refused() {
    let mut bench = plain("star:2");
    let (a, b, switch) = (bench.hosts[0], bench.hosts[1], bench.facing(0));
    let mut refusal = |change: &dyn Fn(&mut Flow)| {
        let mut flow = Flow::new(a, b, 1);
        change(&mut flow);
        bench.fabric.start_flow(&flow, bench.now).unwrap_err().to_string()
    };
    assert!(refusal(&|flow| flow.to = a).contains("where it starts"));
    assert!(refusal(&|flow| flow.to = switch).contains("no port 1 that can do this"));
    assert!(refusal(&|flow| flow.sl = 16).contains("at most 15"));
    assert!(refusal(&|flow| flow.message_bytes = 0).contains("at least 1"));
    assert!(refusal(&|flow| flow.after = vec![FlowId(0)]).contains("no flow number 0"));

    let flow = Flow::new(a, b, 1);
    let instant = Bench::new("star:2").fabric.start_flow(&flow, Time::ZERO);
    assert_eq!(instant, Err(FabricError::NotTimed));
    let mut options = FabricOptions::default();
    options.timing = Timing { buffer_bytes: 4096, ..Timing::default() };
    let error = Fabric::new(&bench.topology, options).err().unwrap();
    assert_eq!(error.to_string(), "the buffer's size in bytes is 4096, but must be at least 4224");
}

/// Random flows under random trouble. Afterwards every credit is back: a flow fills its link.
fn storm(seed: u64, slowdown: u32, is_watched: bool) -> (Vec<FlowStatus>, u64) {
    let mut rng = rand_chacha::ChaCha8Rng::seed_from_u64(seed);
    let mut bench = timed(generate("fat-tree:4,levels=2"), |options| {
        (options.timing.slowdown, options.timing.buffer_bytes) = (slowdown, 3 * 4224);
        options.congestion_control = seed.is_multiple_of(2);
    });
    let start = bench.now;
    for _ in 0..40 {
        let (from, step) = (rng.random_range(0..8), rng.random_range(1..8));
        bench.flow(from, (from + step) % 8, rng.random_range(0..100_000), |flow| {
            (flow.sl, flow.message_bytes) = (rng.random_range(0..3), rng.random_range(100..20_000));
            flow.mtu = [None, Some(Mtu::B256)][rng.random_range(0..2)];
        });
        let (host, uplink) = (bench.hosts[from], bench.facing(from).node.port(3));
        match rng.random_range(0..8) {
            0 => bench.fabric.withhold_credits(host, rng.random(), bench.now).unwrap(),
            1 => bench.fabric.slow_receiver(host, Some(2000), bench.now).unwrap(),
            2 => bench.fabric.stop_flow(FlowId(rng.random_range(0..40)), bench.now),
            3 => {
                let cable = bench.fabric.unplug(uplink, bench.now).unwrap();
                bench.fabric.plug(cable, bench.now).unwrap();
            }
            _ => {}
        }
        let (steps, time) = (if is_watched { 10 } else { 1 }, rng.random_range(0..10));
        for _ in 0..steps {
            bench.pass(micros(time) * slowdown / steps);
            bench.fabric.update_counters(bench.now);
        }
    }
    for host in bench.hosts.clone() {
        bench.fabric.withhold_credits(host, 0, bench.now).unwrap();
        bench.fabric.slow_receiver(host, None, bench.now).unwrap();
    }
    bench.settle();
    let model = |at: Option<Time>| Some(Time::ZERO + (at.unwrap() - start) / slowdown);
    let mut statuses = Vec::from_iter((0..40).map(|id| bench.fabric.flow(FlowId(id)).unwrap()));
    for status in &mut statuses {
        assert_eq!(status.sent, status.delivered + status.lost);
        (status.started, status.ended) = (model(status.started), model(status.ended));
    }
    let waits = (0..8).map(|host| bench.counter(bench.hosts[host], PortXmitWait)).sum();
    for (from, sl) in (0..8).zip([0, 1, 2].into_iter().cycle()) {
        let flow = bench.flow(from, (from + 2) % 8, 1 << 18, |flow| flow.sl = sl);
        bench.settle();
        assert_near(
            (8 << 18) as f64 / (bench.duration(flow) / slowdown).as_nanos() as f64,
            FDR,
            2.0,
        );
    }
    (statuses, waits)
}

#[test]
fn neither_the_slowdown_nor_looking_changes_what_happens() {
    for seed in 0..12 {
        let plain = storm(seed, 1, false);
        assert_ne!(plain.1, 0);
        assert_eq!(plain, storm(seed, 1, true), "seed {seed}");
        assert_eq!(plain, storm(seed, 100, false), "seed {seed}");
    }
}
