//! UCX, which makes its queues through DEVX.

use super::with_pair;
use crate::harness::{Listener, Rig, assert_has, client_and_server};
use crate::mpi;

/// Returns the client's output. Unless its input is a terminal, the program takes itself for an MPI
/// rank.
fn perftest(rig: &Rig, settings: &str, test: &str) -> String {
    let ((one, two), program) = (rig.pair(), format!("{settings} ucx_perftest </dev/ptmx 2>&1"));
    let client = format!("{program} node2 -w 10 -n 50 -t {test}");
    let [output, _] = client_and_server((one, &client), (two, &program), Listener::Tcp(13337));
    assert_has(&output, &["Final: 50 "]);
    output
}

#[test]
fn it_uses_devx_by_default() {
    with_pair(|rig| {
        let log = perftest(rig, "UCX_LOG_LEVEL=debug", "tag_bw -s 100000");
        assert_has(&log, &["mlx5_0: opened DEVX md", "rc_mlx5/mlx5_0:1"]);
    });
}

#[test]
#[ignore = "slow; make test-full runs it"]
fn perftest_and_mpi_run_with_its_defaults() {
    with_pair(|rig| {
        // With `-E sleep`, it waits on an event channel for its CQs.
        for test in [
            "tag_lat",
            "tag_lat -I -E sleep",
            "ucp_put_bw -s 65536",
            "ucp_get -s 65536",
            "ucp_fadd",
            "ucp_cswap",
        ] {
            perftest(rig, "", test);
        }
        mpi::alltoall(rig);
    });
}

#[test]
#[ignore = "slow; make test-full runs it"]
fn the_card_matches_its_tags() {
    with_pair(|rig| {
        let settings = "UCX_RC_MLX5_TM_ENABLE=y UCX_TLS=rc_x UCX_PROTO_INFO=y";
        for size in [2000, 500_000] {
            assert_has(&perftest(rig, settings, &format!("tag_lat -s {size}")), &["offloaded"]);
        }
    });
}
