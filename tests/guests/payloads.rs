//! Random payloads, compared byte by byte after a send, a write and a read.

use crate::harness::{Listener, Rig, assert_has, client_and_server, with_pair};

/// The program tries this many sizes at the edges of a packet, beside the random ones.
const FIXED_SIZES: usize = 11;

pub fn compare(rig: &Rig, seed: u32, random_sizes: usize) {
    let (one, two) = rig.pair();
    for node in [one, two] {
        node.put("/tmp/payloads.py", include_str!("programs/payloads.py"));
    }
    let server = format!("python3 /tmp/payloads.py {seed} {random_sizes}");
    let client = format!("{server} node2");
    let [client, server] = client_and_server((one, &client), (two, &server), Listener::Tcp(18600));
    let has_4096 = one.sh("ibv_devinfo -i 1 | grep active_mtu").contains("4096");
    for mtu in [256, 1024, 2048].into_iter().chain(has_4096.then_some(4096)) {
        let equal = |verb| format!("MTU {mtu}: {} of {verb} equal", FIXED_SIZES + random_sizes);
        assert_has(&server, &[&equal("send"), &equal("write")]);
        assert_has(&client, &[&equal("read")]);
    }
}

#[test]
fn arrive_whole_over_every_mtu_and_scatter_list() {
    with_pair(|rig| compare(rig, 1, 10));
}

#[test]
#[ignore = "slow; make test-full runs it"]
fn arrive_whole_at_many_more_sizes() {
    with_pair(|rig| compare(rig, 2, 200));
}
