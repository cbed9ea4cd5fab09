use fabric_sim::topology::{Builder, Cable, Node, NodeKind};
use fabric_sim::{Routing, codes};
use ib_protocol::mad::sa::{NodeRecord, PathRecord, Rate};
use ib_protocol::mad::{Attribute, Method, NodeDescription, PortInfo, PortState, Status};
use ib_protocol::{Guid, Lid};

use crate::bench::{Bench, generate, row};

#[test]
fn every_shape_comes_up_with_no_time_passing() {
    for shape in ["star:2", "star:40,ports=2", "fat-tree:4", "fat-tree:8,levels=2", "torus:3x4x5"] {
        for routing in [Routing::MinHop, Routing::UpDown] {
            let bench = Bench::with(generate(shape), |options| options.routing = routing);
            bench.assert_up();
            assert_eq!((bench.fabric.next_deadline(), &bench.diagnoses[..]), (None, &[][..]));
        }
    }
}

#[test]
fn routes_go_round_a_pulled_cable_and_lids_are_kept() {
    let mut bench = Bench::new("torus:3x3");
    let lids = |bench: &Bench| bench.hosts.iter().map(|&host| bench.lid(host)).collect::<Vec<_>>();
    let before = lids(&bench);
    for cable in bench.topology.cables().to_vec() {
        bench.fabric.unplug(cable.ends[0], bench.now).unwrap();
        // The far switch's trap is lost with the cable, and its next waits behind the repeat.
        bench.wait(2);
        assert_eq!(bench.fabric.unreachable_pairs(), 0);
        bench.fabric.plug(cable, bench.now).unwrap();
        bench.run();
        bench.assert_up();
    }
    assert_eq!(lids(&bench), before);
    let (from, to) = (bench.hosts[0], bench.hosts[8]);
    let asked = PathRecord::default().with_sgid(bench.gid(from)).with_dgid(bench.gid(to));
    let path = bench.ask(from, Method::GET, asked, PathRecord::SGID | PathRecord::DGID).unwrap();
    assert_eq!(
        (path.slid(), path.dlid(), path.mtu(), path.rate()),
        (before[0], before[8], 5, Rate(12))
    );
}

#[test]
fn a_files_lids_are_kept_and_a_lid_given_twice_is_mended() {
    let mut builder = Builder::default();
    let switch = builder.add_node(Node::new(NodeKind::Switch, Guid(0x100), "s", 4)).unwrap();
    for (port, lid, lmc) in [(1, 40, 2), (2, 41, 0), (3, 7, 0)] {
        let host = builder.add_node(Node::new(
            NodeKind::Ca,
            Guid(u64::from(port) << 4),
            format!("h{port}"),
            1,
        ));
        let host = host.unwrap().port(1);
        builder.add_cable(Cable::new(switch.port(port), host)).unwrap();
        let address = builder.address_mut(host).unwrap();
        (address.lid, address.lmc) = (Some(Lid(lid)), lmc);
    }
    let bench = Bench::with(builder.finish().unwrap(), |_| {});
    bench.assert_up();
    let found: Vec<_> =
        bench.hosts.iter().map(|&host| (bench.lid(host).0, bench.port(host).lmc())).collect();
    assert_eq!(found, [(40, 2), (2, 0), (7, 0)]);
}

#[test]
fn a_silent_card_holds_nobody_up_and_is_taken_in_when_it_wakes() {
    let mut bench = Bench::new("star:3");
    let (host, lid) = (bench.hosts[2], bench.lid(bench.hosts[2]));
    let cable = bench.fabric.unplug(bench.hosts[1], bench.now).unwrap();
    bench.attach(host, false);
    bench.fabric.plug(cable, bench.now).unwrap();
    bench.wait(2);
    assert_eq!((bench.fabric.active_ports(), bench.diagnoses.len()), (4, 0));
    bench.wait(60);
    bench.assert_said(codes::NODE_SILENT, "beyond port 3");

    bench.card().awake = true;
    bench.wait(10);
    bench.assert_up();
    assert_eq!((bench.card().agent.port(1).lid(), bench.card().reregistrations), (lid, 1));
    assert_eq!(bench.fabric.next_deadline(), None);
}

#[test]
fn a_host_gets_time_between_client_reregister_and_an_active_port() {
    let delay = std::time::Duration::from_millis(100);
    let mut bench = Bench::with(generate("star:3"), |options| options.activation_delay = delay);
    bench.wait(1);
    bench.attach(bench.hosts[2], true);
    bench.run();
    let state = bench.card().agent.port(1).info().state();
    assert_eq!((bench.card().reregistrations, state), (1, PortState::INIT));
    assert_eq!(bench.fabric.next_deadline(), Some(bench.now + delay));
    bench.wait(1);
    bench.assert_up();
    assert_eq!((bench.card().reregistrations, bench.fabric.next_deadline()), (1, None));
}

#[test]
fn a_stopped_guest_keeps_its_routes_through_a_sweep() {
    let mut bench = Bench::new("star:3");
    bench.attach(bench.hosts[2], true);
    bench.run();
    bench.card().awake = false;
    let cable = bench.fabric.unplug(bench.hosts[1], bench.now).unwrap();
    bench.fabric.plug(cable, bench.now).unwrap();
    bench.run();
    bench.assert_up();
    assert_eq!(bench.card().reregistrations, 1);
}

#[test]
fn a_new_sm_keeps_the_lids_in_use_and_has_clients_register_again() {
    let mut bench = Bench::new("fat-tree:4");
    bench.attach(bench.hosts[5], true);
    bench.run();
    let host = bench.hosts[1];
    let moved = bench.port(host).info().unchanged().with_lid(Lid(999));
    assert_eq!(
        bench.smp(bench.lid(host), Attribute::PORT_INFO, 0, Some(moved.0)).status(),
        Status::OK
    );
    bench.fabric.start_sm(bench.hosts[9].node, bench.now).unwrap();
    bench.wait(5);
    bench.assert_up();
    assert_eq!((bench.lid(host), bench.port(host).sm_lid()), (Lid(999), bench.lid(bench.hosts[9])));
    assert_eq!(bench.card().reregistrations, 2);
}

#[test]
fn a_cable_pulled_at_any_moment_of_the_first_sweep_is_got_over() {
    for polls in 0..120 {
        let mut bench = Bench::with(generate("torus:3x3"), |options| options.sm = false);
        bench.fabric.start_sm(bench.switches[0], bench.now).unwrap();
        (0..polls).for_each(|_| drop(bench.fabric.poll(bench.now)));
        let cable = bench.topology.cables()[polls % 27];
        bench.fabric.unplug(cable.ends[0], bench.now).unwrap();
        bench.wait(30);
        assert_eq!(
            (bench.fabric.active_ports(), bench.fabric.unreachable_pairs()),
            (52, 0),
            "{polls}"
        );
        bench.fabric.plug(cable, bench.now).unwrap();
        bench.wait(70);
        bench.assert_up();
        assert_eq!(bench.fabric.next_deadline(), None);
    }
}

#[test]
fn a_port_taken_down_by_a_tool_comes_back() {
    let mut bench = Bench::new("star:2");
    let switch = bench.lid(bench.switches[0].port(0));
    let info: PortInfo = bench.smp(switch, Attribute::PORT_INFO, 2, None).data();
    let down = info.unchanged().with_state(PortState::DOWN);
    let answer: PortInfo = bench.smp(switch, Attribute::PORT_INFO, 2, Some(down.0)).data();
    assert_eq!(answer.state(), PortState::DOWN);
    bench.assert_up();
}

#[test]
fn what_no_directed_route_reaches_is_left_out() {
    let mut bench = Bench::with(row(66, 0, 1), |_| {});
    assert_eq!(bench.fabric.active_ports(), 2 * 63);
    bench.assert_said(codes::SUBNET_LIMIT, "63 hops");
}

#[test]
fn a_card_renamed_before_it_knows_its_sm_is_listed_under_its_new_name() {
    let mut bench = Bench::new("star:2");
    let lid = bench.lid(bench.hosts[1]);
    bench.attach(bench.hosts[1], true);
    while bench.card().agent.port(1).lid() != lid {
        bench.step();
    }
    // The test's card sends no traps, as one that had no SM yet would not.
    let (name, now) = (NodeDescription::from_text("renamed"), bench.now);
    bench.card().agent.set_description(name, now);
    bench.run();
    let asked = NodeRecord::default().with_lid(lid);
    assert_eq!(
        bench.ask(bench.hosts[0], Method::GET, asked, NodeRecord::LID).unwrap().text(),
        name
    );
}
