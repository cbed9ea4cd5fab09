//! What goes into a kit. A kit's folder is named by a digest of all of it.

use super::digest;
use super::packages::{self, Package};

pub(super) const SUITE: &str = "trixie";

/// Runs inside the new tree, after the packages below are in.
pub(super) const FINISH_SCRIPT: &str = include_str!("finish-tree.sh");

pub(super) const PACKAGES: &[&[&str]] = &[
    // tiny-initramfs is the quickest answer to the kernel's call for an initramfs tool.
    &["linux-image-amd64", "tiny-initramfs", "busybox-static", "kmod"],
    // These unpack a user's kernel and modules, on the host.
    &["bzip2", "lz4", "lzop", "xz-utils", "zstd"],
    &["rdma-core", "ibverbs-providers", "ibverbs-utils", "rdmacm-utils", "python3-pyverbs"],
    &["infiniband-diags", "opensm", "perftest"],
    &["nfs-kernel-server", "nvme-cli", "srptools"],
    &["openmpi-bin", "python3-mpi4py", "ucx-utils"],
    // rdma-core's tests of DEVX build their commands with it.
    &["python3-scapy"],
    &["ipxe", "ipxe-qemu", "ovmf", "dnsmasq-base"],
    &["ethtool", "iperf3", "iproute2", "iputils-ping", "netbase", "netcat-openbsd", "socat"],
    &["openssh-client", "openssh-server"],
    &["less", "mstflint", "pciutils", "procps"],
    &["gdbserver", "strace", "tcpdump"],
];

/// Leaving out what no guest can use saves a third of the time and space.
pub(super) const DPKG_OPTIONS: &[&str] = &[
    "path-exclude=/usr/share/locale/*",
    "path-exclude=/usr/share/info/*",
    "path-exclude=*/lib/modules/*/kernel/sound/*",
    "path-exclude=*/lib/modules/*/kernel/drivers/gpu/*",
    "path-exclude=*/lib/modules/*/kernel/drivers/iio/*",
    "path-exclude=*/lib/modules/*/kernel/drivers/media/*",
    "path-exclude=*/lib/modules/*/kernel/drivers/net/wireless/*",
    // Open MPI needs UCX, whose plug-ins for AMD's GPUs bring 200 MB.
    "path-exclude=/usr/lib/*/ucx/*_rocm.so*",
    "path-exclude=/usr/lib/*/libamdhip64.so*",
    "path-exclude=/usr/lib/*/libamd_comgr.so*",
    "path-exclude=/usr/lib/*/libLLVM-17*.so*",
];

pub(super) struct Recipe {
    pub with_qemu: bool,
    pub extra: Vec<Package>,
}

impl Recipe {
    pub fn digest(&self) -> String {
        let mut parts = vec![SUITE, FINISH_SCRIPT, if self.with_qemu { "qemu" } else { "" }];
        parts.extend(PACKAGES.concat());
        parts.extend(DPKG_OPTIONS);
        let extra: Vec<String> = self.extra.iter().map(packages::line).collect();
        parts.extend(extra.iter().map(String::as_str));
        digest(parts.join("\0").as_bytes())
    }
}
