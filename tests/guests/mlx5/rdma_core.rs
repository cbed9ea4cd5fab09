//! rdma-core's own test suite.

use crate::harness::Setup;

/// With rdma-core 56.1. Later versions add tests.
const PASSING: usize = 182;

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
    ("mlx5_pp", "Packet pacing entry allocation is not supported"),
    ("mlx5_dr", "NIC flow table does not support"),
    ("mlx5_flow", "NIC flow table does not support reformat"),
    // It asks for a BlueFlame page.
    ("mlx5_uar", "UAR allocation (with flag=0) is not supported"),
    // The model lacks these.
    ("mlx5_cq", "doesn't support Support CQE 128B"),
    ("mlx5_dc", "DCI caps is not supported"),
    ("mlx5_dc", "Mapping AH to QP is not supported"),
    ("mlx5_devx", "ODPv2 is not supported"),
    ("mlx5_devx", "doesn't support general HCA CAPs 2"),
    ("mlx5_dm_ops", "MEMIC atomic operations are not supported"),
    ("mlx5_dma_memcpy", "Create Mlx5DV QP is not supported"),
    ("mlx5_mkey.Mlx5MkeyTest.test_mkey_sig_pipelining", "Create Mlx5DV QP is not supported"),
    ("mlx5_ooo_qp", "DV QP OOO feature is not supported"),
    ("mlx5_rdmacm", "Alloc reserved QP number is not supported"),
    ("mlx5_rdmacm", "SkipTest occurred on passive side"),
    ("mlx5_var", "VAR allocation is not supported"),
    // mlx5_ib has no flushing, atomic writes or SRQ resizing, and gives every GID the subnet prefix.
    ("qpex", "additional access flags 258 is not supported"),
    ("qpex", "Extended QP is not supported"),
    ("srq.SrqTestCase.test_resize_srq", "SRQ resize is not supported"),
    ("device.DeviceTest.test_query_gid_ex_bad_flow", "All gid indices populated"),
];

#[test]
#[ignore = "slow; make test-full runs it"]
fn no_test_fails_on_a_connectx6_with_device_memory() {
    let wrong = crate::rdma_core::run_suite(Setup::with_device_memory(1), PASSING, SKIPS);
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}
