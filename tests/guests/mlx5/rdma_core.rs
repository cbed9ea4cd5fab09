//! rdma-core's own test suite.

use crate::harness::{Setup, assert_has};

/// With rdma-core 56.1. Later versions add tests.
const PASSING: usize = 130;

/// How a test's name starts, and a reason to skip it. docs/fidelity.md explains each.
pub const SKIPS: &[(&str, &str)] = &[
    // These are for other cards, or need a GPU, keys or a card of their own.
    ("efa", "over non EFA device"),
    ("", "cuda-python"),
    ("mr.DmaBuf", "/dev/dri/renderD128 is not present"),
    ("mlx5_crypto", "Crypto login details must be supplied"),
    ("mlx5_vfio", "PCI device must be passed"),
    // These need Ethernet.
    ("addr.AHTest.test_create_ah_roce", "skip RoCE test"),
    ("", "on Ethernet link layer"),
    ("mlx5_udp_sport", "No supported port is up"),
    ("mlx5_lag_affinity", "Set LAG affinity is not supported"),
    ("mlx5_sched", "schedule elements is not supported"),
    // These need DEVX, which the model lacks.
    ("mlx5_", "scapy package is needed in order to run DevX tests"),
    ("mlx5_", "Opening mlx5 DevX context is not supported"),
    ("mlx5_dc", "Mapping AH to QP is not supported"),
    ("mlx5_mkey", "Create Mkey is not supported"),
    ("mlx5_", "Create Mlx5DV QP is not supported"),
    ("mlx5_rdmacm", "Alloc reserved QP number is not supported"),
    ("mlx5_rdmacm", "SkipTest occurred on passive side"),
    ("mlx5_uar", "UAR allocation (with flag=0) is not supported"),
    ("mlx5_var", "VAR allocation is not supported"),
    // The model lacks these too.
    ("", "Device memory is not supported"),
    ("", "ODP is not supported"),
    ("mlx5_dc", "additional access flags 64 is not supported"),
    ("tag_matching", "Tag matching is not supported"),
    ("mlx5_cq", "doesn't support Support CQE 128B"),
    ("mlx5_dc", "DCI caps is not supported"),
    ("mlx5_ooo_qp", "DV QP OOO feature is not supported"),
    // mlx5_ib has no flushing, atomic writes or SRQ resizing, and gives every GID the subnet prefix.
    ("qpex", "additional access flags 258 is not supported"),
    ("qpex", "Extended QP is not supported"),
    ("srq.SrqTestCase.test_resize_srq", "SRQ resize is not supported"),
    ("device.DeviceTest.test_query_gid_ex_bad_flow", "All gid indices populated"),
];

#[test]
#[ignore = "slow; make test-full runs it"]
fn each_test_that_reaches_the_card_passes_or_is_skipped_for_a_reason() {
    let wrong = crate::rdma_core::run_suite(Setup::of(&["connectx6"]), PASSING, SKIPS);
    // libmlx5 learns the depth of DC reads through DEVX alone. Without it, this test posts no
    // request, polls for none, and then takes the first of no completions.
    let [only] = &wrong[..] else { panic!("{}", wrong.join("\n")) };
    assert_has(only, &["mlx5_dc.DCTest.test_dc_atomic: failed", "if wcs[0].status", "IndexError"]);
}
