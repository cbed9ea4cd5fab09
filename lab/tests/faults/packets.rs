use ib_protocol::mad::sa::{JoinState, McMemberRecord, SaMad};
use ib_protocol::mad::{Attribute, Mad, Method};
use ib_protocol::{Gid, Qpn};

use crate::bench::*;

/// Each cable from `node1` to `node2`, as the place at its start and the place at its end.
fn cables(bench: &mut Bench) -> Vec<[String; 2]> {
    let hops = bench.ctl("trace node1 node2");
    let ends = |hop: &Value| {
        [("node", "port"), ("peer", "peer_port")]
            .map(|(node, port)| format!("{} {}", hop[node], hop[port]))
    };
    hops.as_array().unwrap().iter().map(ends).collect()
}

/// Runs `test` with a fresh lab for each cable of a route over three switches.
fn on_each_cable(service: Service, test: impl Fn(&mut Bench, &str, &str)) {
    for index in 0..4 {
        let mut bench = Bench::on(TREE);
        bench.reconnect(service);
        let [start, end] = &cables(&mut bench)[index];
        test(&mut bench, start, end);
    }
}

/// The numbers of three sends, in the order in which they arrive.
fn arrivals(bench: &mut Bench) -> Vec<u32> {
    let b = bench.b;
    (1..=3).for_each(|id| bench.send(id));
    bench.host(1).post_receive(b.qp, 0, &[b.region.slice(0, 64)]).unwrap();
    bench.pass(ms(100));
    std::iter::from_fn(|| bench.host(1).poll(b.cq).unwrap()?.immediate).collect()
}

/// Joins a host to the IPoIB broadcast group, and attaches a new datagram QP.
pub fn join_broadcast(bench: &mut Bench, host: usize) -> (Endpoint, Path) {
    let group = bench.ctl("groups")[0].clone();
    let mgid = Gid(group["mgid"].as_str().unwrap().parse::<std::net::Ipv6Addr>().unwrap().octets());
    let mut host = bench.host(host);
    let record = McMemberRecord::default().with_mgid(mgid).with_join_state(JoinState::FULL);
    let components = McMemberRecord::MGID | McMemberRecord::PORT_GID | McMemberRecord::JOIN_STATE;
    let join = SaMad::request(Method::SET, &record.with_port_gid(host.gid(1).unwrap()), components);
    let sm = Path::to(host.port_info(1).unwrap().sm_lid());
    host.send_mad(sm, &join.mad()).unwrap();
    let end = host.create_endpoint(QpSettings::default().service(Service::Ud), 4096).unwrap();
    host.bring_up(end.qp, QpState::ReadyToSend, QpAttributes::default()).unwrap();
    host.attach(end.qp, mgid, false).unwrap();
    bench.pass(ms(10));
    let mlid = ib_protocol::Lid(group["mlid"].as_u64().unwrap().try_into().unwrap());
    (end, Path::to(mlid).dgid(mgid))
}

#[test]
fn each_fate_shows_on_every_cable_of_a_route() {
    for (fault, expected) in [
        ("drop", &[1, 3][..]),
        ("corrupt", &[1, 3]),
        ("duplicate", &[1, 2, 2, 3]),
        ("reorder", &[1, 3, 2]),
        ("delay delay=10ms", &[1, 3, 2]),
    ] {
        on_each_cable(Service::Uc, |bench, start, _| {
            bench.inject(&format!("packet-{fault} {start} packet=data nth=2"));
            assert_eq!(arrivals(bench), expected, "{fault} at {start}");
            assert_eq!(bench.fired(), 1);
        });
    }
}

#[test]
fn rc_hides_every_fate() {
    for fault in ["drop", "corrupt", "duplicate", "reorder", "delay delay=1ms"] {
        on_each_cable(Service::Rc, |bench, _, end| {
            bench.inject(&format!("packet-{fault} {end} rate=10%"));
            (0..10).for_each(|_| assert_eq!(bench.write(), Status::Success, "{fault} at {end}"));
            assert!(bench.fired() > 0);
        });
    }
}

#[test]
fn corruption_is_counted_at_the_end_of_its_cable_and_nowhere_else() {
    on_each_cable(Service::Uc, |bench, start, end| {
        bench.inject(&format!("packet-corrupt {start} direction=out"));
        (0..60).for_each(|id| bench.send(id));
        assert_eq!(bench.drain(bench.b), []);
        assert_eq!((bench.counter(end, "PortRcvErrors"), bench.fired()), (60, 60));
        let all = column(&bench.ctl("counters counter=PortRcvErrors"), "value");
        assert_eq!(all.as_array().unwrap().iter().flat_map(Value::as_u64).sum::<u64>(), 60);
    });
}

#[test]
fn delayed_packets_keep_their_order_and_die_with_their_link() {
    let mut bench = Bench::new();
    bench.inject("packet-delay node1 delay=20ms for=1s");
    let took = bench.time(|bench| assert_eq!(bench.write(), Status::Success));
    assert!((ms(40)..ms(41)).contains(&took), "{took:?}");
    assert!(!bench.log(Topic::Packet).concat().contains("NAK"));

    bench.reconnect(Service::Uc);
    bench.send(1);
    bench.pass(ms(1));
    bench.inject("link-down node1");
    assert_eq!(arrivals(&mut bench), [0_u32; 0]);
}

#[test]
fn a_reordered_packet_with_none_behind_it_arrives_after_its_wait() {
    let mut bench = Bench::new();
    bench.inject("packet-reorder node1 packet=ack delay=7ms");
    let took = bench.time(|bench| {
        bench.send(1);
        bench.bed.wait(bench.a.cq).unwrap();
    });
    assert!((ms(7)..ms(8)).contains(&took), "{took:?}");
}

#[test]
fn copies_stop_doubling_on_a_long_route() {
    let mut bench = Bench::on("torus:16");
    bench.inject("packet-duplicate packet=smp");
    let far = Mad::directed(Method::GET, Attribute::NODE_INFO, 0, &[&[1][..], &[2; 12]].concat());
    bench.host(0).send_mad(Path::default(), &far).unwrap();
    bench.pass(ms(1));
    let fired = bench.fired();
    assert!((1023..100_000).contains(&fired), "{fired}");
}

#[test]
fn aims_narrow_a_fault() {
    let qp = Bench::new().b.qp.number;
    // One write of eight packets, and one send, with an ACK for each message.
    for (aim, expected) in [
        ("node2 packet=request".to_owned(), 9),
        ("packet=request".to_owned(), 18),
        ("node3".to_owned(), 0),
        ("switch1 packet=send".to_owned(), 2),
        ("switch1 2 direction=out".to_owned(), 9),
        ("node2 direction=in opcode=WRITE_MIDDLE".to_owned(), 6),
        ("node1 packet=rc,write".to_owned(), 8),
        ("node1 packet=uc,write".to_owned(), 0),
        ("node1 packet=mad".to_owned(), 0),
        (format!("node1 direction=out qp={qp}"), 9),
        (format!("node1 direction=out qp={}", qp.0 + 1), 0),
    ] {
        let mut bench = Bench::new();
        bench.inject(&format!("packet-delay {aim} delay=0s"));
        bench.write();
        bench.send(1);
        bench.pass(ms(1));
        assert_eq!(bench.fired(), expected, "{aim}");
    }
}

#[test]
fn directed_smps_meet_faults_between_switches_and_attributes_pick_them() {
    let mut bench = Bench::on(TREE);
    let [_, [start, _], ..] = &cables(&mut bench)[..] else { unreachable!() };
    bench.inject(&format!("packet-drop {start} packet=smp,response attribute=NodeDescription"));
    let exit = start.rsplit(' ').next().unwrap().parse().unwrap();
    for (attribute, answers) in [(Attribute::NODE_INFO, 1), (Attribute::NODE_DESCRIPTION, 0)] {
        let smp = Mad::directed(Method::GET, attribute, 0, &[1, exit]);
        bench.host(0).send_mad(Path::default(), &smp).unwrap();
        bench.pass(ms(1));
        assert_eq!(bench.host(0).take_mads().len(), answers);
    }
    assert_eq!(bench.fired(), 1);
}

#[test]
fn multicast_crosses_faulty_cables() {
    for (fault, expected) in [("delay delay=1ms", 1), ("duplicate", 2), ("drop", 0)] {
        for start in ["node1", "leaf1 direction=out", "leaf2 direction=in", "node2"] {
            let bench = &mut Bench::on(TREE);
            let [(from, group), (to, _)] = [0, 1].map(|host| join_broadcast(bench, host));
            bench.inject(&format!("packet-{fault} {start} packet=multicast"));
            for id in 0..3 {
                bench.host(1).post_receive(to.qp, id, &[to.region.slice(0, 64)]).unwrap();
            }
            let work = Work::send(&[]).to(group, Qpn::MULTICAST, DEFAULT_QKEY);
            bench.host(0).post_send(from.qp, &work).unwrap();
            bench.pass(ms(10));
            assert_eq!(bench.drain(to).len(), expected, "{fault} at {start}");
        }
    }
}

/// Whether a write gets from `node1` to `node2` on a service level.
fn passes(bench: &mut Bench, sl: u8) -> bool {
    let settings = QpSettings::default();
    [bench.a, bench.b] =
        [0, 1].map(|n| bench.host(n).create_endpoint(settings, BYTES.into()).unwrap());
    let attributes = QpAttributes::default().path(Path::default().sl(sl)).ack_timeout(14);
    bench.bed.connect(bench.a.qp, bench.b.qp, attributes).unwrap();
    bench.write() == Status::Success
}

#[test]
fn loss_on_one_service_level_spares_the_others_and_the_sm() {
    let mut bench = Bench::new();
    bench.inject("packet-drop switch1 sl=3");
    assert_eq!([0, 2, 3, 11].map(|sl| passes(&mut bench, sl)), [true, true, false, true]);
    bench.ctl("clear");
    bench.inject("packet-drop sl=0");
    bench.inject("link-flap node2");
    bench.pass(ms(3000));
    assert_eq!([0, 3].map(|sl| passes(&mut bench, sl)), [false, true]);
    assert!(bench.refusal("inject packet-drop sl=16").contains("0 to 15"));
}

#[test]
fn a_lane_that_no_arbitration_table_serves_carries_nothing() {
    let mut bench = Bench::new();
    let switch = Path::to(bench.host(0).port_info(1).unwrap().sm_lid());
    for (block, entries) in [(1, [1, 100, 2, 50, 3, 0]), (3, [0, 200, 0, 0, 0, 0])] {
        let class = ib_protocol::mad::Class::SUBNET;
        let mut smp =
            Mad::request(class, Method::SET, Attribute::VL_ARBITRATION_TABLE, block << 16 | 2);
        smp.data_bytes_mut()[..6].copy_from_slice(&entries);
        bench.host(0).send_mad(switch, &smp).unwrap();
    }
    bench.pass(ms(10));
    assert_eq!([0, 2, 3, 4].map(|sl| passes(&mut bench, sl)), [true, true, false, false]);
    assert_ne!(bench.counter("switch1 2", "PortSwHOQLifetimeLimitDiscards"), 0);
}
