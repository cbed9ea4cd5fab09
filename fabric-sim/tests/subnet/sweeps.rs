use fabric_sim::Routing;
use ib_protocol::mad::sa::{PathRecord, Rate};
use ib_protocol::mad::{Address, Attribute, Class, Mad, Method, SmInfo, SmState};

use crate::bench::{Bench, generate};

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
fn ports_know_their_master() {
    let mut bench = Bench::new("star:2");
    let (host, get) =
        (bench.hosts[1], Mad::request(Class::SUBNET, Method::GET, Attribute::SM_INFO, 0));
    let to = Address::smp(bench.lid(host), bench.port(host).sm_lid());
    let info: SmInfo = bench.send(host, get, to)[0].data();
    let switch = bench.port(bench.switches[0].port(0)).guid();
    assert_eq!((info.guid(), info.state(), info.sm_key()), (switch, SmState::MASTER, 0));
}
