//! rdma-core's own test suite.

use qemu_glue::guest::Command;

use crate::harness::{Setup, assert_has, with_own};

/// With rdma-core 56.1. Later versions add tests.
const PASSING: usize = 89;

/// How a test's name starts, and a reason to skip it that any mlx4 InfiniBand card gives too.
const SKIPS: &[(&str, &str)] = &[
    // These are for other cards.
    ("efa", "over non EFA device"),
    ("mlx5_", "over non MLX5 device"),
    ("mlx5_", "This is not an MLX5 device"),
    ("mlx5_vfio", "PCI device must be passed"),
    ("mlx5_timestamp", "Converting timestamp to nanoseconds is not supported"),
    // These need a GPU, and mlx4_ib cannot register its memory (no reg_user_mr_dmabuf).
    ("cuda_", "cuda-python"),
    ("mlx5_", "cuda-python"),
    ("mr.DmaBuf", "/dev/dri/renderD128 is not present"),
    // These need Ethernet. The last looks for a port with a RoCE v2 GID.
    ("addr.AHTest.test_create_ah_roce", "skip RoCE test"),
    ("flow", "on Ethernet link layer"),
    ("rss_traffic", "on Ethernet link layer"),
    ("qp.QPTest", "To Create RAW QP"),
    ("mlx5_udp_sport", "No supported port is up"),
    // libmlx4 has no such operations (mlx4_ctx_ops, MLX4_CREATE_QP_SUP_COMP_MASK).
    ("device", "Device memory is not supported"),
    ("mr.DeviceMemory", "Device memory is not supported"),
    ("parent_domain", "Parent Domain is not supported"),
    ("qpex", "Extended QP is not supported"),
    ("shared_pd", "Extended QP is not supported"),
    // Its create_cq refuses tag matching, and timestamps together with the SLID or SL.
    ("tag_matching", "Extended CQ is not supported"),
    ("mlx5_timestamp", "Create Extended CQ is not supported"),
    // mlx4_ib_query_device offers no on-demand paging, SRQ resizing or flushing.
    ("odp", "ODP is not supported"),
    ("srq.SrqTestCase.test_resize_srq", "SRQ resize is not supported"),
    ("qpex", "additional access flags 258 is not supported"),
    // mlx4_ib_query_gid gives every entry the subnet prefix, so that none is empty.
    ("device.DeviceTest.test_query_gid_ex_bad_flow", "All gid indices populated"),
];

#[test]
#[ignore = "slow; make test-full runs it"]
fn no_test_fails_and_a_real_card_would_skip_the_same() {
    assert_eq!(run_suite(Setup::of(&["connectx3"]), PASSING, SKIPS), [""; 0]);
}

/// Returns the tests that fail, or are skipped for another reason, each with its outcome and reason.
pub fn run_suite(mut setup: Setup, passing: usize, skips: &[(&str, &str)]) -> Vec<String> {
    let mut wrong = Vec::new();
    // test_resize_cq takes it for granted that its sends have completed, and never waits for them.
    // With posted doorbells, a guest on a busy host gets ahead of its card.
    let wait_for_doorbells = ["-global", "vfio-user-pci.x-no-posted-writes=on"];
    setup.guest.qemu_arguments = wait_for_doorbells.map(Into::into).into();
    with_own(setup, |rig| {
        let node = &rig.nodes[0];
        node.put("/tmp/suite.py", include_str!("programs/rdma_core_suite.py"));
        node.sh("echo 8 >/proc/sys/vm/nr_hugepages");
        // On Ethernet, each test starts by reading the whole GID table.
        let suite = Command::shell("python3 /tmp/suite.py 2>&1")
            .timeout(std::time::Duration::from_secs(900));
        let output = node.guest.run(suite).unwrap().stdout_text().into_owned();
        node.sh("echo 0 >/proc/sys/vm/nr_hugepages");

        // One test shrinks a CQ below what it holds, and mlx5 logs each command that fails.
        node.allow_kernel_complaints(&["MODIFY_CQ(0x403) op_mod(0x1) failed, status bad size"]);

        let outcomes: Vec<[String; 3]> = (output.lines())
            .filter_map(|line| line.strip_prefix("outcome\t"))
            .map(|line| serde_json::from_str(line).unwrap())
            .collect();
        assert_has(&output, &[&format!("Ran {} tests", outcomes.len())]);
        let (passed, others): (Vec<_>, Vec<_>) =
            outcomes.iter().partition(|[_, outcome, _]| outcome == "passed");
        println!("{} passed, {} did not run or failed", passed.len(), others.len());
        others.iter().for_each(|test| println!("{}", test.join(": ")));
        let is_fair_skip = |[name, outcome, reason]: &[String; 3]| {
            outcome == "skipped"
                && skips.iter().any(|(start, why)| name.starts_with(start) && reason.contains(why))
        };
        wrong =
            others.iter().filter(|test| !is_fair_skip(test)).map(|test| test.join(": ")).collect();

        assert!(passed.len() >= passing, "only {} passed: {wrong:?}", passed.len());
    });
    wrong
}
