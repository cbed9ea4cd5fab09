//! Guests whose card sits behind an IOMMU.

use crate::harness::cli::{expect_status, hcasim, input};
use crate::harness::{Setup, assert_has, beside_others, with_own};
use crate::ipoib::ping;
use crate::payloads;
use crate::pingpong::pingpong;

const DEVICE: &str = "intel-iommu,caching-mode=on";
const KERNEL_ARGUMENTS: &str = "intel_iommu=on iommu.strict=1";

#[test]
#[ignore = "slow; make test-full runs it"]
fn the_stock_driver_never_uses_what_it_has_unmapped() {
    let mut setup = Setup::default();
    setup.guest.qemu_arguments = vec!["-device".into(), DEVICE.into()];
    setup.guest.append = KERNEL_ARGUMENTS.to_owned();
    with_own(setup, |rig| {
        let (one, two) = rig.pair();
        assert_eq!(one.sh("cat /sys/class/infiniband/mlx4_0/device/iommu_group/type"), "DMA\n");
        ping(one, "node2");
        pingpong(rig, "ibv_rc_pingpong -e", 16384);
        payloads::compare(rig, 4, 3);
        two.sh("rmmod mlx4_ib mlx4_core; modprobe mlx4_ib; wait-for-ports");
        ping(two, "node1");
    });
}

#[test]
#[ignore = "slow; make test-full runs it"]
fn dma_after_unmap_is_a_driver_mistake_that_fails_a_strict_run() {
    let mut exec = hcasim(&["exec", "--strict", "--qemu-arg=-device", "--qemu-arg", DEVICE]);
    exec.args([
        "--append",
        &format!("{KERNEL_ARGUMENTS} vfio_iommu_type1.allow_unsafe_interrupts=1"),
    ]);
    exec.args(["--", "sh", "-c", "modprobe vfio-pci && python3 -"]);
    exec.stdin(input(include_bytes!("programs/dma_after_unmap.py")));
    let (stdout, stderr) = beside_others(|| expect_status(&mut exec, 1));
    assert_has(&stdout, &["mapped: status 0, firmware 2.42.5000", "firmware 0.0.0"]);
    assert_has(
        &stderr,
        &["driver mistake [dma-outside-memory] QUERY_FW", "0x12345000", "--strict allows no"],
    );
}
