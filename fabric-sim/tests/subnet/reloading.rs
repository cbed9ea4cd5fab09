//! New partitions for a subnet that is running.

use fabric_sim::Partitions;
use ib_protocol::Lid;
use ib_protocol::mad::Method;

use crate::bench::Bench;
use crate::multicast::{JOIN, member};

const DEFAULT: &str = "Default=0x7fff, ipoib : ALL=full ;";
const BLUE: &str = "ff12:401b:8010::ffff:ffff";

fn reload(bench: &mut Bench, more: &str) {
    let partitions = Partitions::parse(format!("{DEFAULT}\n{more}\n").as_bytes()).unwrap();
    bench.fabric.set_partitions(partitions, &bench.topology);
    bench.run();
    bench.assert_up();
}

fn keys(bench: &Bench, host: usize) -> Vec<u16> {
    let facing = bench.fabric.cabled_to(bench.hosts[host]).unwrap();
    assert_eq!(bench.port(facing).pkeys(), bench.port(bench.hosts[host]).pkeys());
    bench.port(facing).pkeys().iter().map(|key| key.0).collect()
}

fn join(bench: &mut Bench, host: usize, mgid: &str) -> Option<Lid> {
    let asked = member(bench, bench.hosts[host], mgid);
    bench.ask(bench.hosts[host], Method::SET, asked, JOIN).ok().map(|group| group.mlid())
}

/// Each group's MTU code and number of members.
fn groups(bench: &Bench) -> Vec<(u8, usize)> {
    bench.fabric.groups().iter().map(|(group, members)| (group.mtu(), members.len())).collect()
}

#[test]
fn keys_come_and_go_and_the_others_keep_their_indexes() {
    let mut bench = Bench::new("star:2");
    reload(&mut bench, "a=0x10 : ALL=full ; b=0x20 : ALL ;");
    assert_eq!(keys(&bench, 1), [0xffff, 0x8010, 0x0020]);
    reload(&mut bench, "b=0x20 : ALL=full ;");
    assert_eq!(keys(&bench, 1), [0xffff, 0, 0x8020]);
    // An SM that starts later has them too.
    bench.fabric.start_sm(bench.switches[0], bench.now).unwrap();
    bench.run();
    assert_eq!(keys(&bench, 1), [0xffff, 0, 0x8020]);
}

#[test]
fn groups_follow_their_partitions_and_the_others_keep_their_members() {
    let mut bench = Bench::new("star:3");
    let (switch, first) = (bench.switches[0], bench.port(bench.hosts[0]).guid());
    let broadcast = join(&mut bench, 2, "ff12:401b:ffff::ffff:ffff").unwrap();
    assert_eq!(join(&mut bench, 0, BLUE), None);

    reload(&mut bench, "blue=0x10, ipoib : ALL=full ;");
    let blue = join(&mut bench, 0, BLUE).unwrap();
    assert_eq!(join(&mut bench, 1, BLUE), Some(blue));
    assert_eq!(bench.fabric.routes(switch, blue), [1, 2]);

    reload(&mut bench, &format!("blue=0x10, ipoib : {first}=full ;"));
    assert_eq!((bench.fabric.routes(switch, blue), join(&mut bench, 1, BLUE)), (vec![1], None));

    reload(&mut bench, "blue=0x10, ipoib, mtu=5 : ALL=full ;");
    assert_eq!(groups(&bench), [(5, 0), (4, 1)]);
    assert_eq!(bench.fabric.routes(switch, blue), []);

    join(&mut bench, 1, BLUE).unwrap();
    reload(&mut bench, "");
    assert_eq!(groups(&bench), [(4, 1)]);
    assert_eq!([blue, broadcast].map(|mlid| bench.fabric.routes(switch, mlid)), [vec![], vec![3]]);
}

#[test]
fn partitions_that_come_at_any_point_of_a_sweep_end_up_in_force() {
    for steps in 1.. {
        let mut bench = Bench::new("star:2");
        bench.fabric.sweep();
        let mut taken = 0;
        while taken < steps && bench.fabric.is_busy() {
            bench.step();
            taken += 1;
        }
        reload(&mut bench, "blue=0x10, ipoib : ALL=full ;");
        assert_eq!((keys(&bench, 0), groups(&bench).len()), (vec![0xffff, 0x8010], 2), "{steps}");
        if taken < steps {
            return assert!(steps > 5);
        }
    }
}
