//! Cards of both families on timed links.

use ib_protocol::mad::Counter;
use ib_protocol::mad::sa::Rate;
use ib_protocol::packet::Aeth;
use lab::TimingSettings;

use crate::rig::*;

const MODELS: [&str; 2] = ["connectx3", "connectx5"];

/// Both models get the same QDR links, which carry 31.6 Gb/s of payload.
fn options(model: &str, hosts: usize, settings: &[&str]) -> LabOptions {
    let topology = Topology::generate(&format!("star:{hosts},speed=QDR")).unwrap();
    let mut lab = LabOptions::new(topology, hosts);
    lab.profile = Profile::named(model).unwrap();
    let words = Vec::from_iter(settings.iter().map(|&it| it.to_owned()));
    lab.time_links(1, &TimingSettings::from_words(&words).unwrap());
    lab
}

fn rig(model: &str, hosts: usize, settings: &[&str]) -> Rig {
    Rig::with(&options(model, hosts, settings), Options::default())
}

fn write(from: Endpoint, to: Endpoint, length: u32) -> Work {
    Work::write(&first(from, length), to.region.slice(0, length))
}

fn link(rig: &mut Rig, [from, to]: [usize; 2], attributes: QpAttributes) -> [Endpoint; 2] {
    let ends = [from, to].map(|host| rig.endpoint(host, rc()));
    rig.connect(ends[0], ends[1], attributes);
    ends
}

/// Keeps each connection full of writes, and gives its Gb/s over a time.
fn rates(rig: &mut Rig, connections: &[[Endpoint; 2]], length: u32, micros: u64) -> Vec<f64> {
    for &[from, to] in connections {
        (0..32).for_each(|_| rig.post(from, write(from, to, length)));
    }
    let mut counts = vec![0; connections.len()];
    let run = |rig: &mut Rig, counts: &mut [u32]| {
        let end = rig.now() + Duration::from_micros(micros);
        while rig.now() < end {
            rig.pass(Duration::from_micros(1));
            for (&[from, to], count) in connections.iter().zip(&mut *counts) {
                while let Some(done) = rig.on(from).poll(from.cq).unwrap() {
                    assert_eq!(done.status, Status::Success);
                    *count += 1;
                    rig.post(from, write(from, to, length));
                }
            }
        }
    };
    run(rig, &mut counts.clone());
    run(rig, &mut counts);
    counts
        .iter()
        .map(|&count| f64::from(count) * f64::from(length) * 8e-3 / micros as f64)
        .collect()
}

#[track_caller]
fn assert_near(actual: &[f64], expected: &[f64], share: f64) {
    let is_near = actual.iter().zip(expected).all(|(a, b)| (a / b - 1.0).abs() <= share);
    assert!(is_near && actual.len() == expected.len(), "{actual:?} is not near {expected:?}");
}

#[test]
fn each_setting_of_a_card_limits_it() {
    for model in MODELS {
        for (setting, length, gbps) in [
            ("fetch_ns=5000", 16384, 31.5),
            ("pcie_mbps=10000", 16384, 10.0),
            ("messages_per_s=1000000", 125, 1.0),
        ] {
            let mut rig = rig(model, 2, &[setting]);
            let ends = link(&mut rig, [0, 1], usual());
            assert_near(&rates(&mut rig, &[ends], length, 600), &[gbps], 0.03);
        }
    }
}

#[test]
fn only_data_that_is_not_inline_waits_for_a_fetch() {
    for model in MODELS {
        let mut rig = rig(model, 2, &["latency_ns=10000", "fetch_ns=3000"]);
        let (a, b) = rig.pair(rc().inline_bytes(8), usual());
        let remote = b.region.slice(0, 8);
        let works = [
            Work::write(&[], remote).inline(&[1; 8]),
            write(a, b, 8),
            Work::read(&first(a, 8), remote),
        ];
        let times = works.map(|work| {
            let posted = rig.now();
            rig.run(a, work);
            (rig.now() - posted).as_secs_f64() * 1e6
        });
        assert_near(&times, &[20.3, 23.3, 23.3], 0.01);
    }
}

#[test]
fn a_static_rate_slows_its_own_qp_and_leaves_the_rest_to_others() {
    for model in MODELS {
        let mut rig = rig(model, 2, &[]);
        let slow = link(&mut rig, [0, 1], usual().path(Path::default().rate(Rate(5))));
        assert_eq!(rig.attributes(slow[0]).path.unwrap().rate, Rate(5));
        let fast = link(&mut rig, [0, 1], usual());
        assert_near(&rates(&mut rig, &[slow, fast], 8192, 1000), &[3.93, 27.5], 0.1);
    }
}

#[test]
fn two_senders_get_half_each_and_wait_for_the_rest() {
    for model in MODELS {
        let mut rig = rig(model, 3, &[]);
        let both = [0, 1].map(|host| link(&mut rig, [host, 2], usual()));
        assert_near(&rates(&mut rig, &both, 8192, 500), &[15.75; 2], 0.03);
        let lab = rig.bed.lab();
        lab.update_counters();
        let waits = [0, 1, 2]
            .map(|it| lab.card(CardId(it)).port(1).unwrap().counter(Counter::PortXmitWait));
        assert!(waits[0] > 0 && waits[1] > 0 && waits[2] == 0, "{waits:?}");
    }
}

#[test]
fn congestion_control_slows_the_qps_of_an_incast_and_spares_a_victim() {
    for model in MODELS {
        let victims = [false, true].map(|is_on| {
            let mut lab = options(model, 5, &[]);
            lab.fabric.congestion_control = is_on;
            let mut rig = Rig::with(&lab, Options::default());
            let all = [[0, 3], [1, 3], [2, 3], [0, 4]].map(|ends| link(&mut rig, ends, usual()));
            let rates = rates(&mut rig, &all, 16384, 4000);
            assert_near(&rates[..3], &[10.5; 3], 0.2);
            rates[3]
        });
        // It shares its sender's lane with a QP that gets a third of a link.
        assert_near(&victims, &[10.5, 21.0], 0.2);
    }
}

#[test]
fn a_lane_with_no_credits_holds_up_no_other_and_uses_up_its_retries() {
    for model in MODELS {
        let mut rig = rig(model, 2, &[]);
        let [stuck, peer] = link(&mut rig, [0, 1], usual().ack_timeout(8));
        let free = link(&mut rig, [0, 1], usual().path(Path::default().sl(1)));
        rig.control("inject credits-withheld node=switch1 port=1 vl=0");
        // Each asks for an ACK, which starts the timer.
        (0..32).for_each(|_| rig.post(stuck, write(stuck, peer, 4096)));
        assert_near(&rates(&mut rig, &[free], 16384, 200), &[31.5], 0.03);
        let statuses = Vec::from_iter((0..32).map(|_| rig.next(stuck).status));
        assert!(statuses.contains(&Status::RetriesExceeded), "{statuses:?}");
    }
}

#[test]
fn acks_tell_of_receives_and_a_sender_with_no_credits_only_probes() {
    for model in MODELS {
        let mut rig = rig(model, 2, &[]);
        let (a, b) = rig.pair(rc(), usual());
        (0..6).for_each(|id| rig.listen(b, id));
        rig.watch();
        rig.run(a, Work::send(&first(a, 8)));
        // Code 4 is four receives, and code 5 would be six.
        assert_eq!(rig.wire().last().unwrap().view().aeth.value(), 4);

        (0..8).for_each(|_| rig.post(a, Work::send(&first(a, BYTES))));
        rig.pass(Duration::from_micros(500));
        let wire = rig.wire();
        let packets = BYTES as usize / 2048;
        assert_eq!(wire.iter().filter(|it| it.is_request()).count(), 5 * packets + 1);
        assert_eq!(wire.last().unwrap().view().aeth.kind(), AckKind::RNR_NAK);
        (6..9).for_each(|id| rig.listen(b, id));
        (0..8).for_each(|_| _ = rig.next_ok(a));
    }
}

#[test]
fn a_shared_receive_queue_and_instant_links_give_no_credits() {
    let mut timed = rig(MODELS[0], 2, &[]);
    let (a, mut b) = (timed.endpoint(0, rc()), timed.endpoint(1, rc()));
    let srq = timed.on(b).create_srq(b.pd, SrqSettings::default()).unwrap();
    b = timed.sibling(b, rc().srq(srq));
    timed.connect(a, b, usual());
    for (mut rig, a, b) in [(timed, a, b), Rig::connected(rc(), usual())] {
        rig.watch();
        rig.run(a, write(a, b, 8));
        assert_eq!(rig.wire().last().unwrap().view().aeth.value(), Aeth::NO_CREDITS);
    }
}

#[test]
fn settings_are_checked() {
    let refusal =
        |word: &str| TimingSettings::from_words(&[word.to_owned()]).unwrap_err().to_string();
    assert!(refusal("cable_m").contains("NAME=NUMBER"));
    assert!(refusal("buffer_bytes=64").contains("from 4224 to 131072"));
    assert!(refusal("messages_per_s=10").contains("from 100000 to"));
    assert!(refusal("latency_ns=1us").contains("`latency_ns` must be a number"));
    assert!(refusal("latency=1").contains("did you mean `latency_ns`"));
}
