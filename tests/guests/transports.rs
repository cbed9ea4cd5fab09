//! UC, SRQs, XRC and atomics, under rdma-core's examples and perftest.

use crate::harness::{Listener, Rig, assert_has, client_and_server, with_pair};
use crate::pingpong::pingpong;

const ITERATIONS: u32 = 200;

/// Runs a perftest tool, which must report every iteration at `size` bytes.
pub fn perftest(rig: &Rig, tool: &str, size: u32, listener: Listener) -> String {
    let (one, two) = rig.pair();
    let server = format!("{tool} -F -n {ITERATIONS}");
    let [report, _] =
        client_and_server((one, &format!("{server} node2 2>&1")), (two, &server), listener);
    let numbers = |line: &str| line.split_whitespace().map(|n| n.parse::<f64>().ok()).collect();
    let row: Vec<f64> =
        report.lines().filter_map(numbers).rfind(|row: &Vec<_>| row.len() >= 5).expect(&report);
    assert_eq!(row[..2], [size, ITERATIONS].map(f64::from), "{report}");
    assert!(row[4] > 0.0 && row[4].is_finite(), "{report}");
    report
}

#[test]
fn uc_pingpong() {
    with_pair(|rig| pingpong(rig, "ibv_uc_pingpong", 16384));
}

#[test]
fn srq_pingpong() {
    with_pair(|rig| pingpong(rig, "ibv_srq_pingpong -e -q 8 -r 12", 16384));
}

#[test]
fn xrc_pingpong() {
    with_pair(xrc);
}

pub fn xrc(rig: &Rig) {
    let (one, two) = rig.pair();
    let server = "ibv_xsrq_pingpong -n 20 -s 16384";
    let client = format!("{server} node2");
    for output in client_and_server((one, &client), (two, server), Listener::Tcp(18515)) {
        assert_has(&output, &["remote: LID", "success"]);
    }
}

#[test]
fn atomic_bandwidth() {
    with_pair(|rig| {
        for kind in ["FETCH_AND_ADD", "CMP_AND_SWAP"] {
            let report = perftest(rig, &format!("ib_atomic_bw -A {kind}"), 8, Listener::Tcp(18515));
            assert_has(&report, &[kind]);
        }
    });
}

#[test]
fn perftest_connects_through_rdma_cm() {
    with_pair(|rig| {
        for tool in ["ib_write_bw", "ib_read_bw", "ib_send_bw"] {
            let report = perftest(rig, &format!("{tool} -R"), 65536, Listener::RdmaCm);
            assert_has(&report, &["rdma_cm QPs : ON"]);
        }
    });
}

#[test]
#[ignore = "slow; make test-full runs it"]
fn perftest_in_its_other_modes() {
    with_pair(|rig| {
        for tool in [
            "ib_write_bw -c UC",
            "ib_write_bw -c XRC",
            "ib_read_bw -c XRC",
            "ib_send_bw -c XRC",
            "ib_send_bw --use-srq",
            "ib_send_bw -e",
            "ib_write_bw -x 0",
            "ib_write_bw -l 8 -Q 8",
            "ib_write_lat",
            "ib_read_lat",
            "ib_send_lat -c UD",
        ] {
            perftest(rig, &format!("{tool} -s 200"), 200, Listener::Tcp(18515));
        }
        perftest(rig, "ib_atomic_lat -c XRC", 8, Listener::Tcp(18515));
    });
}
