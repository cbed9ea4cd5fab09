//! rdma-core's example programs, between two guests.

use crate::harness::{Listener, Rig, assert_has, client_and_server, with_pair};

const ITERATIONS: usize = 20;

/// Runs one of the `ibv_*_pingpong` programs with messages of `size` bytes.
pub fn pingpong(rig: &Rig, program: &str, size: usize) {
    let (one, two) = rig.pair();
    let server = format!("{program} -c -n {ITERATIONS} -s {size} 2>&1");
    let client = format!("{server} node2");
    let outputs = client_and_server((one, &client), (two, &server), Listener::Tcp(18515));
    for output in &outputs {
        let totals = [format!("{} bytes in", 2 * size * ITERATIONS), format!("{ITERATIONS} iters")];
        assert_has(output, &[&totals[0], &totals[1]]);
        assert!(!output.contains("invalid data"), "{output}");
    }
}

#[test]
fn rc_polling() {
    with_pair(|rig| pingpong(rig, "ibv_rc_pingpong", 16384));
}

#[test]
fn rc_with_events() {
    with_pair(|rig| pingpong(rig, "ibv_rc_pingpong -e", 16384));
}

#[test]
fn ud() {
    with_pair(|rig| pingpong(rig, "ibv_ud_pingpong", 2048));
}

#[test]
fn rping_validates_its_data() {
    with_pair(rping);
}

pub fn rping(rig: &Rig) {
    let (one, two) = rig.pair();
    let options = "-V -v -C 10 -S 5000";
    let (client, server) = (format!("rping -c -a node2 {options}"), format!("rping -s {options}"));
    for output in client_and_server((one, &client), (two, &server), Listener::RdmaCm) {
        assert_eq!(output.matches("ping data: rdma-ping-").count(), 10, "{output}");
        assert_has(&output, &["rdma-ping-9: JKLMNOP"]);
    }
}
