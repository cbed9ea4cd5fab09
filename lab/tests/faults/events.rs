use lab::args::Word;

use crate::bench::*;

fn stormy_log(seed: u64, topics: &[Topic]) -> (String, Value) {
    let mut lab = lab_of(RING);
    lab.seed = seed;
    let mut bench = Bench::with(&lab, Options::default());
    bench.bed.lab().record(topics);
    bench.inject("packet-drop rate=2%");
    bench.inject("packet-corrupt rate=2%");
    bench.inject("link-flap node3 every=200ms rate=0.5 for=2s");
    (0..10).for_each(|_| assert_eq!(bench.write(), Status::Success));
    bench.pass(ms(3000));
    let events: Vec<_> = bench.bed.lab().events().collect();
    (serde_json::to_string(&events).unwrap(), json!([bench.ctl("counters"), bench.ctl("faults")]))
}

#[test]
fn a_seed_fixes_every_byte_and_recording_changes_nothing() {
    let (log, outcome) = stormy_log(1, Topic::ALL);
    assert!(log == stormy_log(1, Topic::ALL).0 && log != stormy_log(2, Topic::ALL).0);
    assert_eq!(stormy_log(1, &[]), ("[]".to_owned(), outcome));
}

#[test]
fn a_send_reads_as_a_story() {
    let mut bench = Bench::new();
    let (a, b) = (bench.a, bench.b);
    bench.inject("packet-drop node2 packet=send nth=1");
    bench.send(1);
    bench.bed.wait(a.cq).unwrap();
    let send = format!("RC SEND_ONLY_IMMEDIATE QP {} PSN 0x0, 8 bytes", b.qp.number);
    let events: Vec<_> = std::iter::from_fn(|| bench.bed.lab().poll_event()).collect();
    let lines: Vec<_> =
        events.iter().map(|event| format!("{} {}", event.node, event.kind)).collect();
    let completion = |end: Endpoint, rest| {
        format!("completion on CQ {:#x}: QP {} {rest} bytes, OK", end.cq.number, end.qp.number)
    };
    assert_eq!(
        lines,
        [
            format!("node1 packet to node2: {send}"),
            format!("node2 fault 1 (packet-drop): {send}, from switch1 port 2 to node2 port 1"),
            format!("node1 packet to node2: {send}"),
            format!("node2 {}", completion(b, "receive WQE 0, 8")),
            format!("node2 packet to node1: RC ACKNOWLEDGE QP {} PSN 0x0, 0 bytes", a.qp.number),
            format!("node1 {}", completion(a, "send WQE 0, 8")),
        ]
    );
    assert_eq!(
        json!(events[0]),
        json!({
            "sequence": 1, "nanos": events[0].time.as_nanos(), "node": "node1", "kind": "packet",
            "source": "node1", "destination": "node2", "transport": "RC",
            "opcode": "SEND_ONLY_IMMEDIATE", "attribute": null, "status": null,
            "qp": b.qp.number.0, "psn": 0, "length": 8,
        })
    );
}

#[test]
fn a_flap_shows_in_every_kind_of_event_that_it_causes() {
    let mut bench = Bench::on(TREE);
    let (sm, leaf) = (bench.ctl("status")["sm"].clone(), bench.port("node2", "peer"));
    let (sm, leaf) = (sm.as_str().unwrap(), leaf.as_str().unwrap());
    bench.inject("link-flap node2");
    bench.send(1);
    bench.pass(ms(2000));
    let log = column(&bench.ctl("events count=1000"), "text").to_string();
    for line in [
        "node2 fault 1 (link-flap): port 1".to_owned(),
        "node2 async-event PORT_DOWN 0x1".to_owned(),
        format!("{sm} trap 128 from {leaf}"),
        "fabric diagnosis [no-route] note: ".to_owned(),
        format!("{sm} packet to node2: SUBNET_DIRECTED SET PORT_INFO"),
        "node2 command MAD_IFC 0x".to_owned(),
        format!("node2 packet to {sm}: SUBNET_DIRECTED GET_RESPONSE PORT_INFO"),
    ] {
        assert!(log.contains(&line), "no {line:?} in {log}");
    }
}

#[test]
fn the_log_is_bounded_and_a_gap_shows_what_was_lost() {
    let mut bench = Bench::new();
    bench.ctl("record fault");
    bench.inject("counter-grows node1 counter=PortXmitWait every=10us times=70000");
    bench.pass(ms(1000));
    let lab = bench.bed.lab();
    assert_eq!(lab.poll_event().unwrap().sequence, 70_000 - 65_536 + 1);
    assert_eq!(std::iter::from_fn(|| lab.poll_event()).count(), 65_535);
    assert_eq!(column(&bench.ctl("events count=2"), "sequence"), json!([69_999, 70_000]));
    assert_eq!(column(&bench.ctl("events since=9000 count=2"), "sequence"), json!([9001, 9002]));
    assert_eq!(bench.ctl("events node2"), json!([]));
    assert_eq!(bench.ctl("events kinds=link,trap"), json!([]));
}
