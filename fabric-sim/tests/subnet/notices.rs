//! Traps, and the reports that the SA makes of them.

use fabric_sim::{PortId, codes};
use ib_protocol::mad::sa::{InformInfo, InformInfoRecord, NoticeRecord, SaMad};
use ib_protocol::mad::{
    Address, Attribute, Class, Counter, Mad, Method, Notice, PortInfo, Status, TrapNumber,
};
use ib_protocol::{Lid, PKey, Qpn};

use crate::bench::{Bench, generate};
use crate::multicast::{CREATE, JOIN, gid, member};

fn to_everything() -> InformInfo {
    let info =
        InformInfo::default().with_first_lid(Lid(0xffff)).with_is_generic(1).with_subscribe(1);
    info.with_kind(0xffff).with_trap(TrapNumber(0xffff)).with_producer(0xff_ffff)
}

fn subscribe(bench: &mut Bench, host: PortId) {
    let request = SaMad::request(Method::SET, &to_everything(), 0).with_sm_key(1);
    assert_eq!(bench.request(host, request).mad().status(), Status::OK);
}

/// Acknowledges the reports that have reached a port, and returns their notices.
fn reported(bench: &mut Bench, host: PortId) -> Vec<Notice> {
    bench.run();
    let reports = bench.take(host);
    for report in &reports {
        assert_eq!(report.method(), Method::REPORT);
        bench.send(host, report.answer(Status::OK), bench.to_sa(host));
    }
    reports.iter().map(|report| SaMad(report.0).record::<NoticeRecord>().notice()).collect()
}

fn numbers(notices: &[Notice]) -> Vec<u16> {
    notices.iter().map(|notice| notice.trap().0).collect()
}

fn datagram(bench: &mut Bench, from: PortId, to: Lid, pkey: u16, qkey: u32) {
    let mut address = Address::gmp(Lid(0), to);
    (address.pkey, address.qkey) = (PKey(pkey), qkey);
    bench
        .fabric
        .send_mad(
            from,
            &Mad::request(Class::PING, Method::SEND, Attribute(0), 0),
            address,
            bench.now,
        )
        .unwrap();
    bench.run();
}

#[test]
fn a_subscriber_hears_of_ports_and_groups() {
    let mut bench = Bench::new("star:2");
    let [a, b] = [bench.hosts[0], bench.hosts[1]];
    subscribe(&mut bench, a);
    bench.ask(b, Method::SET, member(&bench, b, "ff12::1"), CREATE).unwrap();
    let cable = bench.fabric.unplug(b, bench.now).unwrap();
    let notices = reported(&mut bench, a);
    assert_eq!(numbers(&notices), [66, 128, 65, 67]);
    assert_eq!(
        [0, 2, 3].map(|index| notices[index].subject_gid()),
        [gid("ff12::1"), bench.gid(b), gid("ff12::1")]
    );
    bench.fabric.plug(cable, bench.now).unwrap();
    assert_eq!(numbers(&reported(&mut bench, a)), [128, 64]);
    bench.fabric.set_is_sm(b, true, bench.now).unwrap();
    bench.fabric.listen(b, false).unwrap();
    assert_eq!(numbers(&reported(&mut bench, a)), [144]);
}

#[test]
fn a_report_is_repeated_until_answered_and_a_subscription_can_end() {
    let mut bench = Bench::new("star:2");
    let [a, b] = [bench.hosts[0], bench.hosts[1]];
    let info = to_everything().with_trap(TrapNumber::GROUP_CREATED);
    (0..2).for_each(|_| assert_eq!(bench.ask(a, Method::SET, info, 0), Ok(info)));
    let held = bench.trusted_table(b, InformInfoRecord::default(), 0);
    let info = info.with_qp(Qpn::GSI);
    assert_eq!(held, [InformInfoRecord::default().with_subscriber(bench.gid(a)).with_info(info)]);
    bench.ask(b, Method::SET, member(&bench, b, "ff12::1"), CREATE).unwrap();
    bench.wait(60);
    assert_eq!((bench.take(a).len(), bench.fabric.next_deadline()), (4, None));

    bench.ask(a, Method::SET, info.with_subscribe(0), 0).unwrap();
    for refused in [
        info.with_subscribe(0),
        info.with_trap(TrapNumber::BAD_M_KEY),
        info.with_gid(gid("fe80::9")),
    ] {
        assert_eq!(bench.ask(a, Method::SET, refused, 0), Err(Status::SA_REQUEST_INVALID));
    }
    bench.ask(b, Method::SET, member(&bench, b, "ff12::2"), CREATE).unwrap();
    assert_eq!(bench.take(a), []);
}

#[test]
fn each_bad_key_is_counted_and_trapped_and_the_trap_repressed() {
    let file = "Default=0x7fff: ALL=full; a=1: @0=full; b=2: ALL_CAS;";
    let mut bench = Bench::partitioned(3, file, |options| options.m_key = 0xabc);
    bench.assert_up();
    let ([a, b, watcher], qkey) =
        ([0, 1, 2].map(|index| bench.hosts[index]), ib_protocol::mad::GSI_QKEY);
    let (from, to) = (bench.lid(a), bench.lid(b));
    subscribe(&mut bench, watcher);
    assert_eq!(bench.smp(to, Attribute::PORT_INFO, 0, None).data::<PortInfo>().m_key(), 0);
    let set = Mad::request(Class::SUBNET, Method::SET, Attribute::LED_INFO, 0);
    assert_eq!(bench.send(a, set, Address::smp(from, to)), []);
    datagram(&mut bench, a, to, 0x0002, qkey);
    datagram(&mut bench, a, to, 0xffff, 5);
    datagram(&mut bench, a, to, 0x8001, qkey);
    datagram(&mut bench, a, to, 0x8002, qkey);

    let notices = reported(&mut bench, watcher);
    assert_eq!(numbers(&notices), [256, 257, 258, 259, 259]);
    assert!(notices.iter().all(|notice| notice.lid() == from));
    assert_eq!(
        (
            notices[1].key(),
            notices[2].key(),
            notices[3].enforcing_port(),
            notices[4].enforcing_port()
        ),
        (2, 5, 2, 1)
    );
    let info = bench.port(b).info();
    assert_eq!([info.m_key_violations(), info.p_key_violations(), info.q_key_violations()], [1; 3]);
    assert_eq!(bench.port(bench.switches[0].port(2)).counter(Counter::PortXmitConstraintErrors), 1);
    assert_eq!((bench.said(codes::SECURITY_TRAP).len(), bench.fabric.next_deadline()), (5, None));
}

#[test]
fn suppression_silences_multicast_between_limited_members_only() {
    for (suppress, expected) in [(false, [3, 3]), (true, [0, 3])] {
        let mut bench = Bench::partitioned(2, "Default=0x7fff,ipoib: ALL, SELF=full;", |options| {
            options.suppress_multicast_traps = suppress
        });
        let [a, b] = [bench.hosts[0], bench.hosts[1]];
        for host in [a, b] {
            bench
                .ask(host, Method::SET, member(&bench, host, "ff12:401b:ffff::ffff:ffff"), JOIN)
                .unwrap();
        }
        let traps = [Lid::FIRST_MULTICAST, bench.lid(b)].map(|to| {
            (0..3).for_each(|_| datagram(&mut bench, a, to, 0x7fff, ib_protocol::mad::GSI_QKEY));
            bench.said(codes::SECURITY_TRAP).len()
        });
        let info = bench.port(b).info();
        assert_eq!(
            (traps, info.p_key_violations(), info.multicast_trap_suppression() != 0),
            (expected, 6, suppress)
        );
        assert_eq!(bench.take(b), []);
    }
}

#[test]
fn a_trap_that_nobody_represses_is_repeated_and_then_dropped() {
    let mut bench = Bench::with(generate("star:2"), |_| {});
    let sm = bench.fabric.sm_port().unwrap();
    bench.fabric.stop_sm(bench.now);
    bench.fabric.listen(sm, true).unwrap();
    bench.fabric.unplug(bench.hosts[1], bench.now).unwrap();
    bench.wait(600);
    let traps = bench.take(sm).into_iter().filter(|trap| trap.data::<Notice>().trap().0 == 128);
    assert_eq!((traps.count(), bench.fabric.next_deadline()), (6, None));
}

#[test]
fn an_m_key_can_be_read_once_its_lease_has_run_out() {
    let mut bench = Bench::with(generate("star:2"), |options| options.m_key = 0xabc);
    // A living SM ends the lease, as it represses the trap with the right key.
    bench.fabric.stop_sm(bench.now);
    let to = bench.lid(bench.hosts[1]);
    let set = Mad::request(Class::SUBNET, Method::SET, Attribute::LED_INFO, 0);
    let answers = [0xabc, 0xabd]
        .map(|key| bench.send(bench.hosts[0], set.with_m_key(key), Address::smp(Lid(0), to)).len());
    assert_eq!(answers, [1, 0]);
    for (seconds, key) in [(59, 0), (1, 0xabc)] {
        bench.wait(seconds);
        assert_eq!(bench.smp(to, Attribute::PORT_INFO, 0, None).data::<PortInfo>().m_key(), key);
    }
}
