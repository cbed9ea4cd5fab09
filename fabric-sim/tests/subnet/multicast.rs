use ib_protocol::mad::Method;
use ib_protocol::mad::sa::{JoinState, McMemberRecord as Record};
use ib_protocol::{Gid, Lid, PKey};

use crate::bench::Bench;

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
