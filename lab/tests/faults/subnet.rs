use ib_protocol::mad::sa::{PathRecord, SaMad};
use ib_protocol::mad::{Attribute, Class, Mad, Method, PortInfo, Status as MadStatus};
use ib_protocol::{Lid, Packet};

use crate::bench::*;

fn ask_for_path(bench: &mut Bench, host: usize, sa: Option<Lid>) {
    let port = bench.host(host).port_info(1).unwrap();
    let record = PathRecord::default().with_slid(port.lid()).with_dlid(port.lid());
    let request = SaMad::request(Method::GET, &record, PathRecord::SLID | PathRecord::DLID);
    bench.host(host).send_mad(Path::to(sa.unwrap_or(port.sm_lid())), &request.mad()).unwrap();
}

fn answers(bench: &mut Bench, host: usize, wait: Duration) -> Vec<MadStatus> {
    bench.pass(wait);
    bench.host(host).take_mads().iter().map(|got| got.mad.status()).collect()
}

fn sa_answers(bench: &mut Bench, host: usize) -> Vec<MadStatus> {
    ask_for_path(bench, host, None);
    answers(bench, host, ms(10))
}

#[test]
fn a_rebooted_switch_forgets_its_tables_and_counters_until_the_sm_is_back() {
    for (switch, is_only_way) in [("leaf2", true), ("spine1", false)] {
        let mut bench = Bench::on(TREE);
        let lids = |bench: &mut Bench| column(&bench.ctl(&format!("routes {switch}")), "lid");
        let before = lids(&mut bench);
        bench.inject(&format!("switch-reboot {switch} down=300ms"));
        assert_eq!(lids(&mut bench), json!([]));
        assert_eq!(bench.ctl(&format!("counters {switch}")), json!([]));
        assert_eq!(bench.ctl("status")["sm"].is_null(), switch == "spine1");
        let took = bench.time(|bench| assert_eq!(bench.write(), Status::Success));
        assert!(!is_only_way || took > ms(300));
        bench.pass(ms(2000));
        assert_eq!(lids(&mut bench), before);
    }
}

#[test]
fn a_dead_switch_stays_dead_until_it_is_cleared_and_comes_back_empty() {
    for switch in ["spine2", "spine1"] {
        let mut bench = Bench::on(TREE);
        let state = |bench: &mut Bench| {
            (bench.port(&format!("{switch} 1"), "state"), bench.ctl(&format!("routes {switch}")))
        };
        let before = state(&mut bench);
        bench.inject(&format!("switch-down {switch}"));
        bench.pass(Duration::from_secs(3600));
        assert_eq!(state(&mut bench), (json!("DOWN"), json!([])));
        // The SM dies with its switch.
        assert_eq!(bench.ctl("status")["master"].is_null(), switch == "spine1");
        assert!(switch == "spine1" || bench.write() == Status::Success);
        bench.ctl("clear");
        assert_eq!(state(&mut bench), (json!("INIT"), json!([])));
        bench.pass(ms(2000));
        assert_eq!((state(&mut bench), bench.write()), (before, Status::Success));
    }
}

#[test]
fn members_of_a_group_that_new_partitions_change_are_told_to_join_again() {
    use ib_protocol::mad::sa::McMemberRecord as Record;
    let mut bench = Bench::new();
    let (group, _) = bench.bed.lab().fabric().groups().remove(0);
    let card = bench.a.qp.card;
    let gid = bench.bed.lab().card(card).port(1).unwrap().gid(0).unwrap();
    let record = group.with_port_gid(gid).with_join_state(1);
    let join =
        SaMad::request(Method::SET, &record, Record::MGID | Record::PORT_GID | Record::JOIN_STATE);
    let sm = bench.host(0).port_info(1).unwrap().sm_lid();
    bench.host(0).send_mad(Path::to(sm), &join.mad()).unwrap();
    assert_eq!(answers(&mut bench, 0, ms(10)), [MadStatus::OK]);
    for (mtu, is_told) in [(4, false), (5, true)] {
        bench.ctl(&format!(
            "load-partitions \"text=Default=0x7fff, ipoib, mtu={mtu} : ALL=full ;\""
        ));
        bench.pass(ms(10));
        // A port forgets its memberships when it gets ClientReregister.
        let joined = bench.bed.lab().card(card).port(1).unwrap().memberships().count();
        assert_eq!(joined, usize::from(!is_told));
        assert_eq!(bench.ctl("groups")[0]["members"] == json!([]), is_told);
    }
    assert!(bench.refusal("load-partitions file=x").contains("takes `text`"));
}

#[test]
fn a_switch_counts_the_packets_of_a_burst_under_their_opcode() {
    let mut bench = Bench::new();
    bench.bed.lab().record(&[]);
    let (a, b) = (bench.a, bench.b);
    let work = Work::write(&[a.region.slice(0, BYTES)], b.region.slice(0, BYTES));
    bench.host(0).post_send(a.qp, &work).unwrap();
    bench.bed.lab().step(64);
    assert!(bench.bed.lab().burst_packets() > 0);
    let mut count = |opcode: u8| {
        let counter = ib_protocol::mad::Counter::PortOpRcvPkts;
        let select = ib_protocol::mad::CounterSelect::default().with_port(1).with_opcode(opcode);
        let get = Mad::request(Class::PERFORMANCE, Method::GET, counter.attribute(), 0);
        bench.host(1).send_mad(Path::to(Lid(1)), &get.with_data(&select)).unwrap();
        bench.pass(ms(1));
        counter.read(&bench.host(1).take_mads()[0].mad)
    };
    // The first, middle and last packets of an RC write.
    assert_eq!([6, 7, 8].map(&mut count), [1, 6, 1]);
}

#[test]
fn with_the_sm_dead_data_flows_but_no_link_becomes_active() {
    let mut bench = Bench::new();
    bench.inject("sm-down for=5s");
    assert_eq!((bench.write(), sa_answers(&mut bench, 0)), (Status::Success, vec![]));
    bench.inject("link-flap node2");
    bench.pass(ms(4000));
    assert_eq!(
        (bench.port("node2", "state"), &bench.ctl("status")["sm"]),
        (json!("INIT"), &Value::Null)
    );
    bench.pass(ms(2000));
    assert_eq!(bench.port("node2", "state"), "ACTIVE");
    assert_eq!(sa_answers(&mut bench, 0), [MadStatus::OK]);
}

#[test]
fn the_sm_moves_with_and_without_client_reregister() {
    for reregister in [true, false] {
        let mut bench = Bench::new();
        let (sender, seen) = std::sync::mpsc::channel();
        bench.bed.lab().set_tap(move |_, _, bytes| {
            let mad =
                Mad::from_packet(&Packet::from_wire(bytes).unwrap().parse().unwrap()).unwrap();
            if mad.method() == Method::SET && mad.attribute() == Attribute::PORT_INFO {
                sender.send(mad.data::<PortInfo>().client_reregister()).unwrap();
            }
        });
        bench.inject("sm-down");
        bench.inject(&format!("sm-moves to=node3 reregister={reregister}"));
        bench.pass(ms(1000));
        bench.ctl("clear");
        assert_eq!(bench.ctl("status")["sm"], "node3");
        assert_eq!(bench.port("node1", "sm_lid"), bench.port("node3", "lid"));
        assert_eq!(seen.try_iter().max(), Some(reregister));
        assert_eq!(sa_answers(&mut bench, 0), [MadStatus::OK]);
    }
}

#[test]
fn a_changed_lid_breaks_old_connections_and_outlives_the_sm() {
    let mut bench = Bench::new();
    for (node, lid) in [("node2", 40), ("node3", 41), ("switch1", 42)] {
        bench.inject(&format!("lid-change {node} lid={lid}"));
        bench.pass(ms(1000));
        assert_eq!(bench.port(node, "lid"), lid);
    }
    assert_eq!(bench.port("node1", "sm_lid"), 42);
    assert_eq!(bench.write(), Status::RetriesExceeded);
    bench.inject("sm-down for=1s");
    bench.pass(ms(2000));
    assert_eq!(bench.port("node2", "lid"), 40);
    bench.reconnect(Service::Rc);
    assert_eq!(bench.write(), Status::Success);
}

#[test]
fn the_sa_is_busy_slow_or_silent_to_the_node_aimed_at() {
    let mut bench = Bench::new();
    bench.inject("sa-silent attribute=McMemberRecord");
    bench.inject("sa-busy node1 attribute=PathRecord times=1");
    bench.inject("sa-silent node1 times=1");
    bench.inject("sa-slow node1 delay=2s times=1");
    assert_eq!(sa_answers(&mut bench, 1), [MadStatus::OK]);
    assert_eq!(sa_answers(&mut bench, 0), [MadStatus::BUSY]);
    assert_eq!(sa_answers(&mut bench, 0), []);
    assert_eq!(answers(&mut bench, 0, ms(5000)), []);
    assert_eq!(sa_answers(&mut bench, 0), []);
    assert_eq!(answers(&mut bench, 0, ms(2000)), [MadStatus::OK]);
    assert_eq!(column(&bench.ctl("faults"), "fired"), json!([0, 1, 1, 1]));
}

#[test]
fn sa_faults_also_reach_an_sa_behind_a_card() {
    let mut bench = Bench::new();
    let sa = bench.host(1).port_info(1).unwrap().lid();
    bench.inject("sa-busy times=1");
    bench.inject("sa-slow delay=1s");
    ask_for_path(&mut bench, 0, Some(sa));
    assert_eq!(answers(&mut bench, 0, ms(10)), [MadStatus::BUSY]);
    ask_for_path(&mut bench, 0, Some(sa));
    assert_eq!(answers(&mut bench, 1, ms(900)), []);
    bench.pass(ms(200));
    assert_eq!(bench.host(1).take_mads()[0].mad.class(), Class::ADMINISTRATION);
}
