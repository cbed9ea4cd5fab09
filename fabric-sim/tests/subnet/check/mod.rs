//! `check`, held to a tracer that follows each pair by itself.

mod dumps;
mod failures;
mod oracle;

use fabric_sim::check::{Check, CheckOptions, Report, Snapshot};
use fabric_sim::topology::{Builder, Cable, Node, NodeKind};
use fabric_sim::{InquiryStep, Routing, Topology, hostlist};
use ib_protocol::Guid;
use ib_protocol::link::Width;
use ib_protocol::mad::Method;

pub use self::oracle::{Tables, has_credit_loop};
use crate::bench::{Bench, generate, row};
use crate::multicast::{JOIN, member};

pub fn snapshot(bench: &Bench) -> Snapshot {
    bench.fabric.snapshot(&bench.topology, bench.topology.labels(&[]), |_| None).unwrap()
}

pub fn judge(snapshot: Snapshot, set: impl FnOnce(&mut CheckOptions)) -> Report {
    let mut options = CheckOptions::default();
    set(&mut options);
    Check::new(snapshot, options).unwrap().finish()
}

pub fn check(bench: &Bench) -> Report {
    judge(snapshot(bench), |_| {})
}

pub fn routed(topology: Topology, routing: Routing) -> Bench {
    Bench::with(topology, |options| options.routing = routing)
}

/// The same nodes, with the cables that `change` keeps.
pub fn recabled(topology: &Topology, change: impl FnMut(Cable) -> Option<Cable>) -> Builder {
    let mut builder = Builder::default();
    topology.nodes().iter().for_each(|node| _ = builder.add_node(node.clone()).unwrap());
    let cables = topology.cables().iter().copied().filter_map(change);
    cables.for_each(|cable| builder.add_cable(cable).unwrap());
    builder
}

#[test]
fn min_hop_on_a_torus_has_a_credit_loop_and_up_down_has_none() {
    let bench = routed(generate("torus:5x5"), Routing::MinHop);
    let (report, tables) = (check(&bench), Tables::of(&bench));
    assert!(!report.is_sound() && report.unreachable_pairs == 0 && !report.credit_loops.is_empty());
    // The route that is shown for each link does go from it to the next.
    for cycle in &report.credit_loops {
        for (link, next) in cycle.iter().zip(cycle.iter().cycle().skip(1)) {
            assert_eq!(link.peer, next.node);
            for channel in [link, next] {
                let switch = bench.topology.find(&channel.node).unwrap();
                assert_eq!(tables.ports[&(switch, link.lid)], channel.port);
            }
        }
    }
    assert!(check(&routed(generate("torus:5x5"), Routing::UpDown)).is_sound());
}

#[test]
fn a_sound_fabric_has_the_tracers_hops_and_loads() {
    for (shape, lmc) in [("fat-tree:4", 0), ("torus:3x4,hosts=2", 1), ("star:40,ports=2", 0)] {
        for &routing in Routing::ALL {
            let bench = Bench::with(generate(shape), |options| {
                (options.routing, options.lmc) = (routing, Some(lmc))
            });
            Tables::of(&bench).assert_agrees(&check(&bench));
        }
    }
    let report = check(&Bench::with(generate("pair"), |it| it.sm_at = Some(fabric_sim::NodeId(0))));
    assert_eq!((report.pairs, report.unreachable_pairs, report.hops[0].links), (2, 0, 1));
}

#[test]
fn the_bisection_and_the_load_follow_the_links_between_two_switches() {
    assert_eq!(check(&Bench::new("star:8")).effective_bisection, Some(1.0));
    // Four hosts pair off in three ways. Two of those send two flows each way over one link.
    let report = check(&Bench::with(row(2, 2, 1), |_| {}));
    assert!((report.effective_bisection.unwrap() - 2.0 / 3.0).abs() < 0.03, "{report:?}");
    assert_eq!((report.max_routes_per_link, report.routes_per_host_link), (4, 3));
    assert_eq!((report.oversubscribed_links, report.links[0].load), (2, 1.33));
}

#[test]
fn a_narrow_link_is_degraded_and_loaded_for_its_rate() {
    let tree = generate("fat-tree:4,levels=2");
    let slow = tree.find("leaf2").unwrap().port(3);
    let narrow =
        |cable: Cable| Cable { width: cable.ends.contains(&slow).then_some(Width::X1), ..cable };
    let bench = Bench::with(recabled(&tree, |it| Some(narrow(it))).finish().unwrap(), |_| {});
    let report = check(&bench);
    let [link] = &report.degraded_links[..] else { panic!("{report:?}") };
    assert_eq!((link.rate.as_deref(), &*link.could_be), (Some("1x FDR"), "4x FDR"));
    assert_eq!(&*report.links[0].rate, "1x FDR");
    assert!(
        report.links[0].load > 3.0
            && report.effective_bisection < check(&Bench::with(tree, |_| {})).effective_bisection
    );

    let job = judge(snapshot(&bench), |it| it.hosts = Some("node[1-2]".into()));
    assert_eq!((job.pairs, job.max_routes_per_link, job.degraded_links.len()), (2, 0, 0));
}

/// Two switches that no cable joins, each with two CAs of these descriptions.
fn two_subnets(descriptions: [&str; 4]) -> Report {
    let mut builder = Builder::default();
    for (names, guid) in descriptions.chunks(2).zip([0x100, 0x200]) {
        let switch = Node::new(NodeKind::Switch, Guid(guid), format!("s{guid}"), 4);
        let switch = builder.add_node(switch).unwrap();
        for (name, port) in names.iter().zip(1..) {
            let ca = Node::new(NodeKind::Ca, Guid(guid + 8 * u64::from(port)), *name, 1);
            let ca = builder.add_node(ca).unwrap();
            builder.add_cable(Cable::new(switch.port(port), ca.port(1))).unwrap();
        }
    }
    let mut bench = Bench::with(builder.finish().unwrap(), |_| {});
    let [_, second] = Snapshot::sm_places(&bench.topology)[..] else { panic!() };
    bench.fabric.start_sm(second, bench.now).unwrap();
    bench.wait(1);
    check(&bench)
}

#[test]
fn rails_are_no_pairs_but_islands_are_unreachable() {
    let rails = two_subnets(["a mlx5_0", "b mlx5_0", "a mlx5_1", "b mlx5_1"]);
    assert_eq!((rails.subnets, rails.pairs, rails.unreachable_pairs), (2, 4, 0));
    let islands = two_subnets(["a mlx5_0", "b mlx5_0", "c mlx5_0", "d mlx5_0"]);
    assert_eq!((islands.pairs, islands.unreachable_pairs), (12, 8));
    assert_eq!(hostlist::fold(&islands.unreachable[0].to), "c mlx5_0,d mlx5_0");
}

#[test]
fn a_group_that_hosts_have_joined_is_one_tree() {
    let mut bench = Bench::new("fat-tree:4");
    for host in [0, 2, 15].map(|index| bench.hosts[index]) {
        let record = member(&bench, host, "ff12:401b:ffff::ffff:ffff");
        bench.ask(host, Method::SET, record, JOIN).unwrap();
    }
    let [tree] = &check(&bench).multicast_trees[..] else { panic!() };
    assert_eq!(
        (tree.mlid, tree.members, tree.has_loop, tree.cut_members.len()),
        (0xc000, 3, false, 0)
    );
    let job = judge(snapshot(&bench), |it| it.hosts = Some("node[5-8]".into()));
    assert_eq!(job.multicast_trees, []);
}

#[test]
fn an_inquiry_takes_a_table_of_several_windows_and_gives_a_silent_sa_up() {
    let mut bench = Bench::with(row(2, 8, 1), |options| options.lmc = Some(6));
    let ports = Vec::from_iter(bench.hosts[..2].iter().map(|&host| (host, bench.lid(host))));
    bench.fabric.ask_for_path_sls(1, ports.clone(), bench.now);
    assert!(matches!(
        bench.fabric.poll_path_sls(1, bench.now),
        InquiryStep::Waiting { done: 0, total: 2 }
    ));
    bench.run();
    let InquiryStep::Done(paths) = bench.fabric.poll_path_sls(1, bench.now) else { panic!() };
    let mut told = snapshot(&bench);
    told.set_path_sls(paths).unwrap();
    let lacking = format!("{} routes have no known SL, and count as on SL 0", 14 * 15 * 64);
    assert_eq!(judge(told, |_| {}).notes, [lacking]);

    bench.fabric.stop_sm(bench.now);
    bench.fabric.ask_for_path_sls(2, ports, bench.now);
    let mut has_ended = |_: &u8| {
        bench.wait(2);
        matches!(bench.fabric.poll_path_sls(2, bench.now), InquiryStep::Done(paths) if paths.is_empty())
    };
    assert_eq!((1..9).find(&mut has_ended), Some(3));
}

#[test]
fn a_host_list_is_read_and_written_as_slurm_does() {
    let names = hostlist::expand("n[08-10,3], login # a comment\nr[1-2]c[1-2]-ib\n").unwrap();
    assert_eq!(names.join(" "), "n08 n09 n10 n3 login r1c1-ib r1c2-ib r2c1-ib r2c2-ib");
    assert_eq!(hostlist::fold(&names), "login,n[3,08-10],r1c[1-2]-ib,r2c[1-2]-ib");
    for (list, cause) in [
        ("n[1-3", "not closed"),
        ("n1]", "no `[`"),
        ("n[3-1]", "rising"),
        ("n[]", "rising"),
        ("n[0-9999999999999999999]", "at most"),
        ("a[1-999]b[1-999]", "at most"),
    ] {
        assert!(hostlist::expand(list).unwrap_err().contains(cause), "{list}");
    }
}
