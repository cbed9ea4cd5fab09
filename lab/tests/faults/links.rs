use crate::bench::*;

#[test]
fn a_link_is_down_for_a_while_and_rc_rides_it_out() {
    let mut bench = Bench::new();
    bench.inject("link-down node2 for=200ms");
    assert!(bench.time(|bench| assert_eq!(bench.write(), Status::Success)) > ms(200));
    assert_eq!(
        bench.log(Topic::Link),
        [
            "node2 link from port 1 to switch1 port 2 is down",
            "node2 link from port 1 to switch1 port 2 is up at 4x FDR"
        ]
    );
    assert_eq!(bench.counter("switch1 2", "LinkDownedCounter"), 1);
    bench.inject("link-down switch1 2");
    assert_eq!(bench.write(), Status::RetriesExceeded);
}

#[test]
fn a_link_stays_down_until_the_last_of_its_faults_ends() {
    let mut bench = Bench::new();
    for fault in ["node3 for=1s", "node3 1 for=2s", "switch1 3 for=3s"] {
        bench.inject(&format!("link-down {fault}"));
    }
    bench.pass(ms(2900));
    assert_eq!(bench.log(Topic::Link).len(), 1);
    bench.pass(ms(200));
    assert_eq!(bench.port("node3", "state"), "ACTIVE");
}

#[test]
fn the_sm_routes_around_a_dead_cable_between_switches() {
    let mut bench = Bench::on(RING);
    let hop = bench.ctl("trace node1 node2")[1].clone();
    bench.inject(&format!("link-down {} {}", hop["node"], hop["port"]));
    assert_eq!(bench.write(), Status::Success);
    assert_eq!(column(&bench.ctl("trace node1 node2"), "node").as_array().unwrap().len(), 5);
}

#[test]
fn a_link_flaps_as_often_as_asked() {
    let mut bench = Bench::new();
    bench.inject("link-flap node1 down=50ms every=1s times=3");
    bench.pass(ms(5000));
    assert_eq!(
        bench.host(0).take_events().iter().filter(|&&it| it == Event::PortDown(1)).count(),
        3
    );
    assert_eq!((bench.counter("node1 1", "LinkDownedCounter"), bench.fired()), (3, 3));
    assert_eq!(bench.write(), Status::Success);
}

#[test]
fn a_link_retrains_narrower_and_slower_and_back() {
    let mut bench = Bench::on(TREE);
    let hop = bench.ctl("trace node1 node2")[1].clone();
    for place in ["node1 1".to_owned(), format!("{} {}", hop["peer"], hop["peer_port"])] {
        for (fault, rate) in [("width=1x", "1x FDR"), ("speed=ddr", "1x DDR")] {
            bench.inject(&format!("link-retrain {place} {fault}"));
            bench.pass(ms(1000));
            assert_eq!(bench.port(&place, "rate"), rate);
            assert_eq!(bench.write(), Status::Success);
        }
        bench.ctl("clear");
        bench.pass(ms(1000));
        assert_eq!(bench.port(&place, "rate"), "4x FDR");
    }
}

#[test]
fn a_recabled_port_works_and_every_cable_goes_back_in_any_order() {
    for order in [[1, 2, 3], [3, 2, 1], [2, 1, 3], [2, 3, 1]] {
        let mut bench = Bench::new();
        let cables = |bench: &mut Bench| {
            let ports = bench.ctl("ports");
            ["node", "port", "peer", "peer_port", "state"].map(|key| column(&ports, key))
        };
        let before = cables(&mut bench);
        bench.inject("recable node1 to=switch1");
        bench.pass(ms(1000));
        assert_eq!(bench.port("node1", "peer_port"), 4);
        bench.inject("recable node1 to=switch1 to_port=3");
        bench.inject("recable node2 to=switch1 to_port=1");
        bench.pass(ms(1000));
        assert_eq!(bench.port("node3", "peer"), Value::Null);
        assert_eq!(bench.write(), Status::Success);
        order.iter().for_each(|id| drop(bench.ctl(&format!("clear {id}"))));
        bench.pass(ms(1000));
        assert_eq!(cables(&mut bench), before, "{order:?}");
    }
}

#[test]
fn every_counter_can_be_set_on_cards_and_switches() {
    let mut bench = Bench::new();
    for place in ["node1 1", "switch1 3", "node3 1"] {
        for counter in ib_protocol::mad::Counter::ALL {
            let value = counter.limit().min(13);
            let set =
                format!("inject counter-set {place} counter={} value={value}", counter.name());
            if counter.is_optional() && place == "node1 1" {
                assert!(bench.refusal(&set).contains("a card has no"));
            } else {
                bench.ctl(&set);
                assert_eq!(bench.counter(place, counter.name()), value);
            }
        }
    }
}

#[test]
fn a_counter_grows_at_a_rate_and_stops_at_its_limit() {
    let mut bench = Bench::new();
    bench.inject("counter-grows switch1 2 counter=SymbolErrorCounter by=7 for=10s");
    bench.inject("counter-grows node1 counter=LinkErrorRecoveryCounter every=10ms");
    bench.pass(ms(20_000));
    assert_eq!(bench.counter("switch1 2", "SymbolErrorCounter"), 70);
    assert_eq!(bench.counter("switch1 1", "SymbolErrorCounter"), 0);
    assert_eq!(bench.counter("node1 1", "LinkErrorRecoveryCounter"), 255);
}
