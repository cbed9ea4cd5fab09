//! Random payloads, compared byte by byte after a send, a write and a read; and atomics.

use crate::harness::{Listener, Node, Rig, assert_has, client_and_server, with_pair};

/// The program tries this many sizes at the edges of a packet, beside the random ones.
const FIXED_SIZES: usize = 11;

pub fn compare(rig: &Rig, seed: u32, random_sizes: usize) {
    compare_between(rig.pair(), seed, random_sizes);
}

/// The first node makes the requests.
pub fn compare_between((one, two): (&Node, &Node), seed: u32, random_sizes: usize) {
    for node in [one, two] {
        node.put("/tmp/payloads.py", include_str!("programs/payloads.py"));
    }
    let server = format!("python3 /tmp/payloads.py {seed} {random_sizes}");
    let client = format!("{server} {}", two.name());
    let [client, server] = client_and_server((one, &client), (two, &server), Listener::Tcp(18600));
    let most: u32 = one.sh("ibv_devinfo -i 1 | awk '/active_mtu/ {printf $2}'").parse().unwrap();
    assert!(most >= 1024);
    for mtu in [256, 1024, 2048, 4096].into_iter().filter(|&mtu| mtu <= most) {
        let equal = |verb| format!("MTU {mtu}: {} of {verb} equal", FIXED_SIZES + random_sizes);
        assert_has(&server, &[&equal("send"), &equal("write")]);
        assert_has(
            &client,
            &[&equal("read"), &format!("MTU {mtu}: 40 atomics found what they should")],
        );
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
