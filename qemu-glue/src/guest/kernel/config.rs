//! The kernel options that a guest needs.

use std::collections::{BTreeSet, HashMap};

use lab::Family;

/// An option, with the module that it makes when set to `m`, if it can be.
type Needed = (&'static str, Option<&'static str>);

/// Without these a guest does not boot.
const ESSENTIAL: &[Needed] = &[
    ("64BIT", None),
    ("BINFMT_ELF", None),
    ("BINFMT_SCRIPT", None),
    ("BLK_DEV_INITRD", None),
    ("DEVTMPFS", None),
    ("FUTEX", None),
    ("INET", None),
    ("MULTIUSER", None),
    ("PCI", None),
    ("PRINTK", None),
    ("PROC_FS", None),
    ("SYSCTL", None),
    ("SERIAL_8250_CONSOLE", None),
    ("SYSFS", None),
    ("TMPFS", None),
    ("UNIX98_PTYS", None),
    ("VIRTIO_PCI", Some("virtio_pci")),
    ("VIRTIO_CONSOLE", Some("virtio_console")),
    ("NET_9P", Some("9pnet")),
    ("NET_9P_VIRTIO", Some("9pnet_virtio")),
    ("9P_FS", Some("9p")),
    ("OVERLAY_FS", Some("overlay")),
    ("INFINIBAND", Some("ib_core")),
];

const fn driver(family: Family) -> &'static [Needed] {
    match family {
        Family::Mlx4 => &[("MLX4_CORE", Some("mlx4_core")), ("MLX4_INFINIBAND", Some("mlx4_ib"))],
        Family::Mlx5 => &[("MLX5_CORE", Some("mlx5_core")), ("MLX5_INFINIBAND", Some("mlx5_ib"))],
    }
}

const fn ethernet_driver(family: Family) -> &'static Needed {
    match family {
        Family::Mlx4 => &("MLX4_EN", Some("mlx4_en")),
        Family::Mlx5 => &("MLX5_CORE_EN", None),
    }
}

/// Without these a guest runs, but some of the kit's tools do not.
const USEFUL: &[(Needed, &str)] = &[
    (("PCI_MSI", None), "MSI-X interrupts"),
    (("INFINIBAND_USER_ACCESS", Some("ib_uverbs")), "verbs programs"),
    (("INFINIBAND_USER_MAD", Some("ib_umad")), "infiniband-diags and OpenSM"),
    (("INFINIBAND_ADDR_TRANS", None), "rdma_cm programs"),
    (("INFINIBAND_IPOIB", Some("ib_ipoib")), "IP between guests"),
];

/// A parsed `.config`.
pub(super) struct Config<'a>(HashMap<&'a str, &'a str>);

impl<'a> Config<'a> {
    pub fn parse(text: &'a str) -> Self {
        let lines = text.trim_start_matches('\u{feff}').lines();
        let settings = lines.filter_map(|l| l.trim().strip_prefix("CONFIG_")?.split_once('='));
        Self(settings.collect())
    }

    /// What stops the kernel from being used, one line each.
    pub fn missing(
        &self,
        is_elf: bool,
        families: &BTreeSet<Family>,
        has_module: &dyn Fn(&str) -> bool,
    ) -> Vec<String> {
        let entry_point = is_elf.then_some(&("PVH", None));
        let drivers = families.iter().flat_map(|&family| driver(family));
        ESSENTIAL
            .iter()
            .chain(drivers)
            .chain(entry_point)
            .filter_map(|n| self.lacks(*n, has_module))
            .collect()
    }

    /// The same for cards that have Ethernet ports.
    pub fn missing_for_ethernet(
        &self,
        families: &BTreeSet<Family>,
        has_module: &dyn Fn(&str) -> bool,
    ) -> Vec<String> {
        families
            .iter()
            .filter_map(|&family| self.lacks(*ethernet_driver(family), has_module))
            .collect()
    }

    /// What will not work, one line each.
    pub fn warnings(&self, has_module: &dyn Fn(&str) -> bool) -> Vec<String> {
        let warning = |&(needed, purpose)| {
            let option = self.lacks(needed, has_module)?;
            Some(format!("the kernel needs this for {purpose}: {option}"))
        };
        USEFUL.iter().filter_map(warning).collect()
    }

    fn lacks(&self, (option, module): Needed, has_module: &dyn Fn(&str) -> bool) -> Option<String> {
        match (self.0.get(option).copied(), module) {
            (Some("y"), _) => None,
            (Some("m"), Some(module)) => (!has_module(module)).then(|| {
                format!(
                    "CONFIG_{option} is m, but {module}.ko was not found (make modules, or --modules)"
                )
            }),
            (_, Some(_)) => Some(format!("CONFIG_{option}=y (or m)")),
            (_, None) => Some(format!("CONFIG_{option}=y")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn complete() -> String {
        let all = ESSENTIAL
            .iter()
            .chain(driver(Family::Mlx4))
            .chain(USEFUL.iter().map(|(needed, _)| needed));
        all.map(|(name, module)| format!("CONFIG_{name}={}\r\n", module.map_or("y", |_| "m")))
            .collect()
    }

    #[test]
    fn a_complete_configuration_passes_as_people_save_it() {
        let text = format!("\u{feff}{}", complete());
        assert!(Config::parse(&text).missing(false, &[Family::Mlx4].into(), &|_| true).is_empty());
        assert!(Config::parse(&text).warnings(&|_| true).is_empty());
    }

    #[test]
    fn every_gap_is_named() {
        let text = complete()
            .replace("CONFIG_9P_FS=m", "# CONFIG_9P_FS is not set")
            .replace("BINFMT_SCRIPT=y", "BINFMT_SCRIPT=m");
        let config = Config::parse(&text);
        assert_eq!(
            config
                .missing(true, &[Family::Mlx4, Family::Mlx5].into(), &|module| module != "mlx4_ib"),
            [
                "CONFIG_BINFMT_SCRIPT=y",
                "CONFIG_9P_FS=y (or m)",
                "CONFIG_MLX4_INFINIBAND is m, but mlx4_ib.ko was not found (make modules, or --modules)",
                "CONFIG_MLX5_CORE=y (or m)",
                "CONFIG_MLX5_INFINIBAND=y (or m)",
                "CONFIG_PVH=y",
            ]
        );
        let warnings = config.warnings(&|module| module != "ib_ipoib");
        assert!(matches!(&warnings[..], [only] if only.contains("CONFIG_INFINIBAND_IPOIB")));
    }
}
