use Status::{Flushed, Success};

use crate::bench::*;

#[test]
fn held_completions_come_in_order_when_the_fault_ends() {
    let mut bench = Bench::new();
    bench.inject("completions-held queue=send for=1s");
    (1..=3).for_each(|id| bench.send(id));
    assert_eq!(bench.drain(bench.b).len(), 3);
    assert_eq!((bench.drain(bench.a), bench.fired()), (vec![], 3));
    bench.pass(ms(1000));
    assert_eq!(bench.drain(bench.a), [(1, Success), (2, Success), (3, Success)]);
}

#[test]
fn later_completions_wait_behind_a_held_one_of_their_own_queue_only() {
    let mut bench = Bench::new();
    bench.inject("completions-held node1 nth=2");
    (1..=3).for_each(|id| bench.send(id));
    let stalled = bench.a;
    assert_eq!(bench.drain(stalled), [(1, Success)]);
    bench.reconnect(Service::Rc);
    assert_eq!(bench.write(), Success);
    bench.ctl("clear");
    assert_eq!(bench.drain(stalled), [(2, Success), (3, Success)]);
}

#[test]
fn a_destroyed_qps_held_completions_are_never_written() {
    let mut bench = Bench::new();
    let a = bench.a;
    bench.inject("completions-held node1");
    bench.send(1);
    bench.bed.settle().unwrap();
    bench.host(0).destroy_qp(a.qp).unwrap();
    bench.ctl("clear");
    assert_eq!(bench.ctl(&format!("cqes node1 {}", a.cq.number)), json!([]));
}

#[test]
fn management_goes_on_while_completions_are_held() {
    let mut bench = Bench::new();
    bench.inject("completions-held");
    bench.inject("link-flap node1");
    bench.pass(ms(3000));
    assert_eq!(bench.port("node1", "state"), "ACTIVE");
}

#[test]
fn a_forced_error_fails_the_qp_and_flushes_the_rest() {
    let mut bench = Bench::new();
    // With the first ACKs lost, one answer completes all the sends at once.
    bench.inject("packet-drop node1 packet=ack times=3");
    bench.inject("completion-error node1 status=REMOTE_ACCESS vendor=0x88 nth=2");
    (1..=4).for_each(|id| bench.send(id));
    bench.pass(ms(500));
    let (a, expected) =
        (bench.a, [(1, Success), (2, Status::RemoteAccess), (3, Flushed), (4, Flushed)]);
    assert_eq!(bench.drain(a), expected);
    assert_eq!(bench.ctl(&format!("cqes node1 {}", a.cq.number))[1]["vendor"], 0x88);
    assert_eq!(bench.host(0).query_qp(a.qp).unwrap().0, QpState::Error);
}

#[test]
fn a_forced_error_comes_before_the_flushes_that_it_causes() {
    for (queue, node) in [("send", "node1"), ("receive", "node2")] {
        let mut bench = Bench::new();
        bench.inject(&format!("completion-error {node} queue={queue} nth=1"));
        (1..=3).for_each(|id| bench.send(id));
        let end = if queue == "send" { bench.a } else { bench.b };
        assert_eq!(bench.drain(end), [(1, Status::LocalQpOperation), (2, Flushed), (3, Flushed)]);
    }
}

#[test]
fn a_forced_error_leaves_an_unreliable_qp_as_a_real_one_does() {
    for (queue, state) in [("send", QpState::SendError), ("receive", QpState::Error)] {
        let mut bench = Bench::new();
        bench.reconnect(Service::Uc);
        bench.inject(&format!("completion-error queue={queue}"));
        bench.send(1);
        let end = if queue == "send" { bench.a } else { bench.b };
        assert_eq!(bench.drain(end), [(1, Status::LocalQpOperation)]);
        assert_eq!(bench.bed.host_of(end.qp.card).unwrap().query_qp(end.qp).unwrap().0, state);
    }
}

#[test]
fn async_events_reach_the_driver_and_only_fatal_ones_fail_the_qp() {
    let mut bench = Bench::new();
    let (qp, cq) = (bench.a.qp.number, bench.a.cq.number);
    for (fault, event) in [
        ("event=PORT_DOWN port=2".to_owned(), Event::PortDown(2)),
        ("event=PORT_ACTIVE".to_owned(), Event::PortActive(1)),
        (format!("event=PATH_MIGRATED qp={qp}"), Event::PathMigrated(qp)),
        (format!("event=CQ_ERROR cq={cq}"), Event::CqAccessError(cq)),
        ("event=SRQ_LIMIT srq=70".to_owned(), Event::SrqLimit(70)),
        (format!("event=qp-catastrophic qp={qp}"), Event::QpFatal(qp)),
    ] {
        assert_eq!(bench.write(), Success);
        bench.inject(&format!("async-event node1 {fault}"));
        bench.bed.settle().unwrap();
        assert_eq!(bench.host(0).take_events(), [event]);
    }
    assert_eq!(bench.write(), Flushed);
}

#[test]
fn a_lost_event_is_the_one_aimed_at_and_what_it_tells_of_has_happened() {
    let mut bench = Bench::new();
    let qp = bench.a.qp.number;
    let port_events = |bench: &mut Bench, host| {
        let mut events = bench.host(host).take_events();
        events.retain(|event| matches!(event, Event::PortDown(_) | Event::PortActive(_)));
        events
    };
    (0..2).for_each(|host| drop(bench.host(host).take_events()));
    bench.inject("async-event-lost node1 event=PORT_ACTIVE port=1 nth=1");
    assert_eq!((bench.write(), bench.nop().is_ok()), (Success, true));
    let both = [Event::PortDown(1), Event::PortActive(1)];
    for (host, expected) in [(1, &both[..]), (0, &both[..1]), (0, &both[..])] {
        let node = format!("node{}", host + 1);
        bench.inject(&format!("link-flap {node}"));
        bench.pass(ms(3000));
        assert_eq!(port_events(&mut bench, host), expected);
        assert_eq!(bench.port(&node, "state"), "ACTIVE");
    }
    bench.inject(&format!("async-event-lost qp={qp}"));
    bench.inject(&format!("async-event node1 event=SRQ_LIMIT srq={qp}"));
    bench.inject(&format!("async-event node1 event=QP_CATASTROPHIC qp={qp}"));
    bench.bed.settle().unwrap();
    assert_eq!(bench.host(0).take_events(), [Event::SrqLimit(qp.0)]);
    assert_eq!(bench.write(), Flushed);
    for (fields, words) in [
        ("event=PORT_DOWN qp=1", "takes `port`, not `qp`"),
        ("event=COMPLETION", "COMPLETION"),
        ("qp=1 cq=1", "one of"),
        ("node3", "no card"),
    ] {
        assert!(
            bench.refusal(&format!("inject async-event-lost {fields}")).contains(words),
            "{fields}"
        );
    }
}
