//! Duplicate GUIDs, traps 129 to 131 and refused SMPs, and what the built-in SM makes of them.

use ib_protocol::mad::{Attribute, Class, Mad, Method, Status as MadStatus};

use crate::bench::*;

fn said(bench: &mut Bench, code: &str) -> Vec<String> {
    let all = std::iter::from_fn(|| bench.bed.lab().poll_diagnosis()).map(|it| it.diagnosis);
    all.filter(|it| it.code.name == code).map(|it| it.message).collect()
}

#[test]
fn the_sm_leaves_a_duplicate_guid_out_until_the_fault_ends() {
    for (topology, node, twin) in [
        ("star:3", "node3", "node2"),
        ("star:3", "node2", "node1"),
        ("star:3", "node3 port=1", "node1"),
        ("star:3", "node3", "switch1"),
        (TREE, "leaf2", "leaf1"),
        (TREE, "spine2", "spine1"),
        (TREE, "spine1", "leaf1"),
    ] {
        let mut bench = Bench::on(topology);
        let state = |bench: &mut Bench| {
            let ports = bench.ctl("ports");
            [column(&ports, "guid"), column(&ports, "state"), column(&bench.ctl("nodes"), "guid")]
        };
        let before = state(&mut bench);
        bench.inject(&format!("duplicate-guid {node} of={twin} for=20s"));
        bench.pass(ms(19_000));
        assert_eq!(bench.port(node, "guid"), bench.port(twin, "guid"), "{node}");
        assert_ne!(state(&mut bench)[1], before[1], "{node}");
        assert_ne!(said(&mut bench, "sm-duplicate-guid"), [""; 0], "{node}");
        bench.pass(ms(20_000));
        assert_eq!(state(&mut bench), before, "{node}");
        bench.reconnect(Service::Rc);
        assert_eq!(bench.write(), Status::Success, "{node}");
    }
    assert!(Bench::new().refusal("inject duplicate-guid node1 of=node1").contains("another node"));
}

#[test]
fn a_duplicate_guid_outlasts_a_reset_and_the_newest_counts() {
    let mut bench = Bench::new();
    let [first, own, third] = ["node1", "node2", "node3"].map(|node| bench.port(node, "guid"));
    bench.inject("duplicate-guid node2 of=node1");
    bench.inject("duplicate-guid node2 of=node3");
    for (id, expected) in [(2, third), (1, first)] {
        bench.bed.lab().reset(lab::CardId(1));
        assert_eq!(bench.port("node2", "guid"), expected);
        bench.ctl(&format!("clear {id}"));
    }
    bench.bed.lab().reset(lab::CardId(1));
    assert_eq!(bench.port("node2", "guid"), own);
}

#[test]
fn set_guid_takes_one_that_is_in_use() {
    let mut bench = Bench::new();
    let taken = bench.ctl("nodes node2")[0]["guid"].clone();
    bench.ctl(&format!("set-guid node3 {taken}"));
    bench.pass(ms(3000));
    assert_eq!(
        (said(&mut bench, "sm-duplicate-guid").len(), bench.port("node3", "state")),
        (1, json!("INIT"))
    );
}

#[test]
fn link_traps_reach_the_sm_with_their_port_and_move_their_counters() {
    let mut bench = Bench::new();
    for (place, number, counter) in [
        ("switch1 2", 129, Some("LocalLinkIntegrityErrors")),
        ("node1 1", 130, Some("ExcessiveBufferOverrunErrors")),
        ("node3 1", 129, Some("LocalLinkIntegrityErrors")),
        ("switch1 3", 131, None),
    ] {
        bench.inject(&format!("link-trap {place} number={number}"));
        bench.pass(ms(10_000));
        let (node, port) = place.split_once(' ').unwrap();
        assert_eq!(bench.log(Topic::Trap), [format!("switch1 trap {number} from {node}")]);
        assert!(said(&mut bench, "link-trap")[0].contains(&format!("trap {number}: port {port} ")));
        assert!(counter.is_none_or(|counter| bench.counter(place, counter) == 1));
    }
    bench.inject("link-trap switch1 number=131");
    bench.pass(ms(10));
    assert_eq!(said(&mut bench, "link-trap").len(), 3);
    assert!(bench.refusal("inject link-trap node1 number=131").contains("only a switch"));
    assert!(bench.refusal("inject link-trap node1 number=128").contains("129, 130 or 131"));
}

#[test]
fn routes_avoid_a_link_that_keeps_trapping_unless_it_is_the_only_way() {
    let mut bench = Bench::on(TREE);
    let exit = |bench: &mut Bench| bench.ctl("trace node1 node2")[1]["port"].clone();
    let first = exit(&mut bench);
    for (every, times) in [("1s", 10), ("6s", 20)] {
        bench.inject(&format!("link-trap leaf1 {first} number=129 every={every} times={times}"));
        bench.pass(ms(130_000));
        bench.ctl("sweep");
        bench.pass(ms(10));
        assert_eq!(exit(&mut bench), first);
    }
    bench.inject(&format!("link-trap leaf1 {first} number=129 every=1s times=11"));
    bench.pass(ms(11_000));
    assert_ne!(exit(&mut bench), first);
    assert_eq!(said(&mut bench, "link-avoided").len(), 1);
    bench.inject("link-trap leaf1 number=130 every=1s times=11");
    bench.pass(ms(11_000));
    assert_eq!(bench.write(), Status::Success);
    bench.pass(ms(61_000));
    bench.ctl("sweep");
    bench.pass(ms(10));
    assert_eq!(exit(&mut bench), first);
}

#[test]
fn a_refused_smp_is_not_carried_out_at_a_card_a_switch_or_a_light_node() {
    for node in ["node2", "node3", "switch1"] {
        let mut bench = Bench::new();
        let lid = ib_protocol::Lid(bench.port(node, "lid").as_u64().unwrap().try_into().unwrap());
        let mut ask = |fault: Option<&str>, method, modifier| {
            fault.inspect(|fields| bench.inject(&format!("smp-fails {node} {fields}")));
            let mut smp = Mad::request(Class::SUBNET, method, Attribute::LED_INFO, modifier);
            smp.data_bytes_mut()[0] = if method == Method::SET { 0x80 } else { 0 };
            bench.host(0).send_mad(Path::to(lid), &smp).unwrap();
            bench.pass(ms(10));
            let answer = bench.host(0).take_mads()[0].mad;
            (answer.status(), answer.status() == MadStatus::OK && answer.smp_data()[0] != 0)
        };
        assert_eq!(ask(Some("attribute=PortInfo"), Method::GET, 0), (MadStatus::OK, false));
        assert_eq!(
            ask(Some("method=set modifier=0"), Method::SET, 0),
            (MadStatus::INVALID_VALUE, false)
        );
        assert_eq!(ask(None, Method::GET, 0), (MadStatus::OK, false));
        assert_eq!(ask(None, Method::SET, 1), (MadStatus::OK, true));
        assert_eq!(ask(Some("status=BUSY"), Method::GET, 0), (MadStatus::BUSY, false));
    }
    assert!(Bench::new().refusal("inject smp-fails status=0").contains("zero"));
}

#[test]
fn the_sm_names_a_node_that_refuses_it_and_brings_it_up_afterwards() {
    for (node, link) in [("node2", "node2"), ("node3", "node3"), ("switch1", "node3")] {
        let mut bench = Bench::new();
        bench.inject(&format!("smp-fails {node} attribute=PortInfo method=set for=20s"));
        bench.inject(&format!("link-flap {link}"));
        bench.pass(ms(19_000));
        assert_ne!(bench.port(link, "state"), "ACTIVE");
        let refusals = said(&mut bench, "sm-request-refused");
        assert!(refusals[0].contains("SET of PORT_INFO with INVALID_VALUE"), "{refusals:?}");
        bench.pass(ms(20_000));
        assert_eq!(bench.port(link, "state"), "ACTIVE");
    }
}
