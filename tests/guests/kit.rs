//! The real kit. How kits are stored is tested without building one, in `tests/cli/kit.rs`.

use std::fs;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use crate::harness::cli::{expect_status, hcasim};
use crate::harness::{alone, assert_has, with_pair};

#[test]
fn it_lists_its_versions_and_has_a_qemu_for_the_card() {
    let (folder, _) = expect_status(&mut hcasim(&["kit", "path"]), 0);
    let versions = fs::read_to_string(Path::new(folder.trim_end()).join("versions.txt")).unwrap();
    assert_has(&versions, &["linux-image-amd64 6.", "rdma-core ", "opensm ", "perftest ", "ipxe "]);
    let (devices, _) = expect_status(&mut hcasim(&["kit", "qemu", "--", "-device", "help"]), 0);
    assert_has(&devices, &["vfio-user-pci"]);
}

#[test]
fn rdma_cores_own_tests_are_ready_to_run() {
    with_pair(|rig| {
        let ran = rig.nodes[0].sh("python3 /opt/rdma-core/tests/run_tests.py test_pd 2>&1");
        assert_has(&ran, &["Ran 4 tests"]);
        assert!(ran.ends_with("\nOK\n"), "{ran}");
    });
}

#[test]
#[ignore = "builds a second kit; make test-full runs it"]
fn the_users_packages_reach_the_guest() {
    let folder = TempDir::new().unwrap();
    let package = folder.path().join("my package");
    fs::create_dir_all(package.join("DEBIAN")).unwrap();
    let control = "Package: mine\nVersion: 1\nArchitecture: all\nDepends: tree\n\
        Maintainer: none\nDescription: a test\n";
    fs::write(package.join("DEBIAN/control"), control).unwrap();
    expect_status(Command::new("dpkg-deb").arg("--build").arg(&package), 0);
    let in_folder = |arguments: &[&str]| {
        let mut command = hcasim(arguments);
        command.env("HCASIM_KIT", folder.path().join("kits")).current_dir(folder.path());
        alone(|| expect_status(&mut command, 0).0)
    };
    in_folder(&["kit", "build", "--package", "hello", "--package", "my package.deb"]);
    let said = in_folder(&["exec", "sh", "-c", "hello; tree --version; dpkg-query --show mine"]);
    assert_has(&said, &["Hello, world!", "tree v", "mine 1"]);
}
