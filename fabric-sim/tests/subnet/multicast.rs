use fabric_sim::{PortId, codes};
use ib_protocol::mad::sa::{JoinState, McMemberRecord as Record, PathRecord, Rate, Selector};
use ib_protocol::mad::{Address, Attribute, Class, Counter, Mad, Method, Status};
use ib_protocol::{Gid, Guid, Lid, PKey};

use crate::bench::Bench;

pub const JOIN: u64 = Record::MGID | Record::PORT_GID | Record::JOIN_STATE;
pub const CREATE: u64 =
    JOIN | Record::QKEY | Record::TRAFFIC_CLASS | Record::PKEY | Record::FLOW_LABEL | Record::SL;
const MTU: u64 = Record::MTU_SELECTOR | Record::MTU;
const RATE: u64 = Record::RATE_SELECTOR | Record::RATE;

pub fn member(bench: &Bench, host: PortId, mgid: &str) -> Record {
    let record = Record::default().with_mgid(gid(mgid)).with_port_gid(bench.gid(host));
    record.with_pkey(PKey::DEFAULT).with_join_state(JoinState::FULL)
}

pub fn gid(text: &str) -> Gid {
    Gid(text.parse::<std::net::Ipv6Addr>().unwrap().octets())
}

#[test]
fn ipoib_joins_the_broadcast_group_and_creates_others() {
    let mut bench = Bench::new("star:2");
    let (host, switch) = (bench.hosts[0], bench.switches[0]);
    let asked = Record::default()
        .with_mgid(gid("ff12:401b:ffff::ffff:ffff"))
        .with_port_gid(bench.gid(host))
        .with_pkey(PKey::DEFAULT)
        .with_join_state(JoinState::FULL);
    let group = bench.ask(host, Method::SET, asked, 0x10083).unwrap();
    // Q_Key, MLID, MTU, TClass, P_Key, rate and lifetime, as OpenSM has them.
    assert_eq!(group.0[32..44], [0, 0, 0xb, 0x1b, 0xc0, 0, 0x84, 0, 0xff, 0xff, 0x83, 0x92]);
    assert_eq!(bench.fabric.routes(switch, Lid(0xc000)), [1]);

    let asked = group.with_mgid(gid("ff12:401b:ffff::1"));
    assert_eq!(bench.ask(host, Method::SET, asked, 0x130c7).unwrap().mlid(), Lid(0xc001));
    assert_eq!(bench.fabric.routes(switch, Lid(0xc001)), [1]);
    assert_eq!(bench.ask(host, Method::DELETE, asked, 0x10003).unwrap().join_state(), 0);
    assert_eq!(bench.fabric.routes(switch, Lid(0xc001)), []);
}

#[test]
fn a_tree_reaches_each_receiver_once_and_follows_the_cables() {
    let mut bench = Bench::new("fat-tree:4");
    let states = [
        (5, JoinState::FULL),
        (6, JoinState::NON_MEMBER),
        (15, JoinState::FULL),
        (9, JoinState::SEND_ONLY),
    ];
    for (index, state) in states {
        let host = bench.hosts[index];
        bench
            .ask(host, Method::SET, member(&bench, host, "ff12::1").with_join_state(state), CREATE)
            .unwrap();
    }
    let between_switches = bench
        .topology
        .cables()
        .iter()
        .filter(|cable| cable.ends.iter().all(|end| bench.switches.contains(&end.node)));
    for (cable, sent) in between_switches.copied().collect::<Vec<_>>().into_iter().zip(1..) {
        bench.fabric.unplug(cable.ends[0], bench.now).unwrap();
        bench.wait(2);
        let mad = Mad::request(Class::PING, Method::SEND, Attribute(0), 0);
        bench.send(bench.hosts[9], mad, Address::gmp(Lid(0), Lid(0xc001)));
        for (index, &host) in bench.hosts.iter().enumerate() {
            let expected = if [5, 6, 15].contains(&index) { sent } else { 0 };
            assert_eq!(bench.port(host).counter(Counter::PortMulticastRcvPkts), expected);
        }
        bench.fabric.plug(cable, bench.now).unwrap();
        bench.wait(2);
    }
    assert_eq!(bench.diagnoses, []);
}

#[test]
fn a_new_group_has_each_field_that_was_asked_for() {
    let mut bench = Bench::new("star:2");
    let host = bench.hosts[0];
    let asked = member(&bench, host, "::")
        .with_qkey(9)
        .with_mlid(Lid(0xc123))
        .with_traffic_class(3)
        .with_sl(4);
    let asked = asked.with_flow_label(5).with_hop_limit(6).with_scope(5).with_lifetime(7);
    let asked = asked.with_mtu_selector(Selector::LESS).with_mtu(4).with_rate(Rate(3));
    let group = bench.ask(host, Method::SET, asked, CREATE | MTU | RATE | Record::SCOPE).unwrap();
    let expected = asked.with_mgid(gid("ff15:a01b:fe80::1")).with_mtu(3).with_rate(Rate(12));
    let exactly = Selector::EXACTLY;
    assert_eq!(
        group,
        expected
            .with_mtu_selector(exactly)
            .with_rate_selector(exactly)
            .with_lifetime_selector(exactly)
    );
    assert_eq!(bench.fabric.routes(bench.switches[0], Lid(0xc123)), [1]);

    let path = bench
        .ask(host, Method::GET, PathRecord::default().with_dgid(group.mgid()), PathRecord::DGID)
        .unwrap();
    assert_eq!((path.dlid(), path.sl(), path.mtu(), path.hop_limit()), (Lid(0xc123), 4, 3, 255));
}

#[test]
fn each_refusal_has_opensms_status_and_names_the_field() {
    let mut bench =
        Bench::partitioned(2, "Default=0x7fff,ipoib: ALL=full; b=2,ipoib: @1=full;", |_| {});
    let host = bench.hosts[0];
    let (old, new) =
        (member(&bench, host, "ff12:401b:ffff::ffff:ffff"), member(&bench, host, "ff12::1"));
    let (invalid, insufficient) = (Status::SA_REQUEST_INVALID, Status::SA_INSUFFICIENT_COMPONENTS);
    let exactly = |record: Record| {
        record.with_mtu_selector(Selector::EXACTLY).with_rate_selector(Selector::EXACTLY)
    };
    for (record, components, status, words) in [
        (old, JOIN & !Record::PORT_GID, insufficient, "lacks port_gid"),
        (new, CREATE & !Record::QKEY, insufficient, "lacks qkey"),
        (old.with_port_gid(Gid::new(1, Guid(1))), JOIN, Status::SA_INVALID_GID, "PortGID"),
        (old.with_port_gid(gid("fe80::77")), JOIN, invalid, "PortGID"),
        (old.with_join_state(0), JOIN, invalid, "JoinState"),
        (new.with_join_state(JoinState::SEND_ONLY), CREATE, invalid, "JoinState"),
        (old, JOIN | Record::QKEY, invalid, "Q_Key is 0x0, but"),
        (old.with_pkey(PKey(0x8000)), JOIN | Record::PKEY, invalid, "P_Key"),
        (old.with_pkey(PKey(0x8002)), JOIN | Record::PKEY, invalid, "P_Key"),
        (new.with_pkey(PKey(0x8002)), CREATE, invalid, "lacks the P_Key"),
        (old.with_sl(1), JOIN | Record::SL, invalid, "SL is"),
        (old.with_traffic_class(1), JOIN | Record::TRAFFIC_CLASS, invalid, "TClass"),
        (old.with_flow_label(1), JOIN | Record::FLOW_LABEL, invalid, "FlowLabel"),
        (old.with_hop_limit(1), JOIN | Record::HOP_LIMIT, invalid, "HopLimit"),
        (exactly(old).with_mtu(5), JOIN | MTU, invalid, "MTU must be exactly 4096"),
        (old.with_mtu(6), JOIN | MTU, invalid, "MTU has no code 6"),
        (new.with_mtu(5), CREATE | MTU, invalid, "MTU must be more than 4096"),
        (old.with_rate(Rate(3)), JOIN | RATE, invalid, "Rate must be more than 10 Gb/s"),
        (exactly(new).with_rate(Rate(16)), CREATE | RATE, invalid, "Rate must be exactly 100 Gb/s"),
        (new.with_mgid(gid("fe80::1")), CREATE, invalid, "MGID"),
        (new.with_mgid(gid("ff32::1")), CREATE, invalid, "flags"),
        (new.with_mgid(gid("ff12:a01b::1")), CREATE, invalid, "a01b"),
        (new.with_mgid(gid("ff12:601b:8003::1")), CREATE, invalid, "no broadcast group"),
        (new.with_mgid(gid("ff12:601b:ffff::1")), CREATE, invalid, "Q_Key"),
    ] {
        assert_eq!(bench.ask(host, Method::SET, record, components), Err(status), "{words}");
        let exists = record.mgid() == old.mgid();
        bench.assert_said(if exists { codes::JOIN_REFUSED } else { codes::SA_REFUSED }, words);
    }
    assert_eq!(bench.table(host, Record::default(), 0).len(), 1, "a refusal left a group behind");
    for (record, words) in [(new, "MGID"), (old, "not a member")] {
        assert_eq!(bench.ask(host, Method::DELETE, record, JOIN), Err(invalid));
        bench.assert_said(codes::SA_REFUSED, words);
    }
}

#[test]
fn join_states_add_up_and_the_last_full_member_takes_the_group_along() {
    let mut bench = Bench::new("star:2");
    let [a, b] = [bench.hosts[0], bench.hosts[1]];
    let mut change = |host, method, state| {
        let asked = member(&bench, host, "ff12::1").with_join_state(state);
        bench.ask(host, method, asked, CREATE).map(|answer| answer.join_state())
    };
    assert_eq!(change(a, Method::SET, 8), Ok(8));
    assert_eq!(change(a, Method::SET, 1), Ok(9));
    assert_eq!(change(b, Method::SET, 2), Ok(2));
    assert_eq!(change(a, Method::DELETE, 3), Err(Status::SA_REQUEST_INVALID));
    assert_eq!(change(a, Method::DELETE, 1), Ok(8));
    assert_eq!(change(a, Method::DELETE, 8), Ok(0));
    assert_eq!(change(b, Method::DELETE, 2), Err(Status::SA_REQUEST_INVALID));
    assert_eq!(bench.fabric.routes(bench.switches[0], Lid(0xc001)), []);
}

#[test]
fn proxies_change_only_what_proxies_made_and_only_the_trusted_see_members() {
    let mut bench = Bench::new("star:3");
    let [a, b, c] = [0, 1, 2].map(|index| bench.hosts[index]);
    let [of_a, of_b] = [a, b].map(|host| member(&bench, host, "ff12::1"));
    bench.ask(a, Method::SET, of_a, CREATE).unwrap();
    bench.ask(a, Method::SET, of_b, JOIN).unwrap();
    let show = |records: Vec<Record>| {
        records
            .iter()
            .map(|record| (record.port_gid(), record.join_state(), record.proxy_join()))
            .collect::<Vec<_>>()
    };
    assert_eq!(
        show(bench.trusted_table(c, of_a, Record::MGID)),
        [(bench.gid(a), 1, false), (bench.gid(b), 1, true)]
    );
    assert_eq!(show(bench.table(c, of_a, Record::MGID)), [(Gid::default(), 0, false)]);
    assert_eq!(bench.ask(c, Method::DELETE, of_a, JOIN), Err(Status::SA_REQUEST_INVALID));
    assert!(bench.ask(c, Method::DELETE, of_b, JOIN).is_ok());

    bench.fabric.unplug(a, bench.now).unwrap();
    bench.run();
    assert_eq!(bench.ask(c, Method::GET, of_a, Record::MGID), Err(Status::SA_NO_RECORDS));
}

#[test]
fn mlids_run_out_at_the_switches_capacity() {
    let mut bench = Bench::new("star:1");
    let host = bench.hosts[0];
    let asked = member(&bench, host, "::");
    let last =
        (1..4096).map(|_| bench.ask(host, Method::SET, asked, CREATE).unwrap()).last().unwrap();
    assert_eq!(bench.fabric.routes(bench.switches[0], last.mlid()), [1]);
    assert_eq!(bench.ask(host, Method::SET, asked, CREATE), Err(Status::SA_NO_RESOURCES));
}

#[test]
fn joins_and_leaves_give_the_trees_that_a_sweep_gives() {
    let mut bench = Bench::new("fat-tree:4");
    let trees = |bench: &Bench| -> Vec<_> {
        bench.switches.iter().map(|&switch| bench.fabric.routes(switch, Lid(0xc000))).collect()
    };
    let mut held = [0; 16];
    for turn in 0..200_usize {
        let index = [0, 1, 2, 7, 15][turn * turn / 7 % 5];
        let state = [JoinState::FULL, JoinState::SEND_ONLY, JoinState::FULL][turn % 3];
        let (method, state) =
            if held[index] == 0 { (Method::SET, state) } else { (Method::DELETE, held[index]) };
        let host = bench.hosts[index];
        let asked = member(&bench, host, "ff12:401b:ffff::ffff:ffff").with_join_state(state);
        bench.ask(host, method, asked, JOIN).unwrap();
        let members = bench.fabric.groups().remove(0).1;
        for (held, &host) in held.iter_mut().zip(&bench.hosts) {
            let own = members.iter().find(|member| member.0 == bench.gid(host).guid());
            *held = own.map_or(0, |member| member.1);
        }
        let grown = trees(&bench);
        if turn % 4 == 3 {
            bench.fabric.sweep();
            bench.run();
            assert_eq!(grown, trees(&bench), "turn {turn}: {held:?}");
        }
        assert!(!held.contains(&JoinState::FULL) || !grown.concat().is_empty());
    }
}
