//! rdma-core's own test suite.

use crate::mlx5::rdma_core::SKIPS;

/// With rdma-core 56.1. Later versions add tests.
const PASSING: usize = 148;

/// Further reasons to skip a test. docs/fidelity.md explains each.
const MORE_SKIPS: &[(&str, &str)] = &[
    ("mlx5_", "Create DC QP is not supported"),
    ("mlx5_rdmacm", "SkipTest occurred on active side"),
    // These need DEVX.
    ("mlx5_dr", "Operation not supported"),
    ("mlx5_dr", "must be in switchdev mode"),
    ("mlx5_dr", "ROCE must be disabled"),
    ("mlx5_udp_sport", "Modifying a QP UDP sport is not supported"),
];

#[test]
#[ignore = "slow; make test-full runs it"]
fn no_test_fails_on_a_connectx5() {
    let wrong = crate::rdma_core::run_suite(
        super::setup(&["connectx5"]),
        PASSING,
        &[SKIPS, MORE_SKIPS].concat(),
    );
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}
