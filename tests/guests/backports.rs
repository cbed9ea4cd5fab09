//! The newest kernel that Debian has for the kit's release.

use std::fs;
use std::path::{Path, PathBuf};

use crate::harness::cli::{expect_status, hcasim};
use crate::harness::{Setup, alone, with_own};
use crate::traffic;

/// Builds a kit of its own, which is kept with the other build products.
fn backports_kernel() -> PathBuf {
    let kit = |arguments: &[&str]| {
        let mut command = hcasim(arguments);
        command.env("HCASIM_KIT", Path::new(env!("CARGO_TARGET_TMPDIR")).join("backports-kit"));
        alone(|| expect_status(&mut command, 0).0)
    };
    kit(&["kit", "build", "--package", "linux-image-amd64/trixie-backports"]);
    let boot = Path::new(kit(&["kit", "path"]).trim_end()).join("tree/boot");
    let is_backport = |name: &str| name.starts_with("vmlinuz-") && !name.contains("-6.12.");
    let mut files = fs::read_dir(&boot).unwrap().map(|entry| entry.unwrap().file_name());
    boot.join(files.find(|name| is_backport(name.to_str().unwrap())).unwrap())
}

#[test]
#[ignore = "builds a second kit; make test-full runs it"]
fn the_backports_kernel_carries_traffic() {
    let (mut setup, kernel) = (Setup::default(), backports_kernel());
    setup.guest.kernel = Some(kernel.clone());
    with_own(setup, |rig| {
        let release = rig.nodes[0].sh("uname -r");
        assert!(kernel.ends_with(format!("vmlinuz-{}", release.trim())), "{release}");
        traffic::check_all(rig);
    });
}
