//! rdma-core's own test suite.

use crate::harness::assert_has;
use crate::mlx5::rdma_core::SKIPS;

/// With rdma-core 56.1. Later versions add tests.
const PASSING: usize = 178;

/// Further reasons to skip a test. docs/fidelity.md explains each.
const MORE_SKIPS: &[(&str, &str)] = &[
    ("", "Device memory is not supported"),
    ("tag_matching", "Tag matching is not supported"),
    ("mlx5_", "Create DC QP is not supported"),
    ("mlx5_rdmacm", "SkipTest occurred on active side"),
    ("mlx5_dr", "Operation not supported"),
    ("mlx5_dr", "must be in switchdev mode"),
    ("mlx5_dr", "ROCE must be disabled"),
    ("mlx5_dr", "not supported on cx5/6"),
    ("mlx5_udp_sport", "Modifying a QP UDP sport is not supported"),
];

#[test]
#[ignore = "slow; make test-full runs it"]
fn each_test_passes_on_a_connectx5_unless_it_needs_what_the_card_does_not_offer() {
    let wrong = crate::rdma_core::run_suite(
        super::setup(&["connectx5"]),
        PASSING,
        &[SKIPS, MORE_SKIPS].concat(),
    );
    // It reads that the card has no flow meters, and then fails where other tests skip.
    let [only] = &wrong[..] else { panic!("{}", wrong.join("\n")) };
    assert_has(only, &["test_flow_meter: failed", "Reg C is not supported"]);
}
