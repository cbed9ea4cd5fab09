//! `exec --kernel`, with the kit's kernel dressed up as the user's own.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::harness::cli::{expect_status, hcasim, input};
use crate::harness::{assert_has, beside_others, kit};

const IMAGE: &str = "arch/x86/boot/bzImage";

fn release() -> String {
    kit().kernel().to_str().unwrap().rsplit_once("vmlinuz-").unwrap().1.to_owned()
}

fn kit_modules() -> PathBuf {
    kit().tree().join("usr/lib/modules").join(release())
}

fn kit_config() -> String {
    fs::read_to_string(kit().tree().join(format!("boot/config-{}", release()))).unwrap()
}

fn copy(from: &Path, to: &Path) {
    fs::create_dir_all(to.parent().unwrap()).unwrap();
    fs::copy(from, to).unwrap();
}

/// A folder as `make` leaves it: modules beside their sources, and no index of them.
fn build_folder() -> TempDir {
    let folder = TempDir::new().unwrap();
    let (build, modules) = (folder.path(), kit_modules());
    copy(&kit().kernel(), &build.join(IMAGE));
    copy(&modules.join("modules.builtin"), &build.join("modules.builtin"));
    fs::write(build.join(".config"), kit_config()).unwrap();
    let mut order = String::new();
    for line in fs::read_to_string(modules.join("modules.dep")).unwrap().lines() {
        // The modules that guests load at boot are the unpacked ones.
        if let Some(name) = line.split(':').next().unwrap().strip_suffix(".ko") {
            let in_build = name.strip_prefix("kernel/").unwrap();
            copy(&modules.join(format!("{name}.ko")), &build.join(format!("{in_build}.ko")));
            order += &format!("{in_build}.o\n");
        }
    }
    fs::write(build.join("modules.order"), order).unwrap();
    folder
}

fn exec_with(kernel: &Path) -> Command {
    let mut exec = hcasim(&["exec", "--kernel"]);
    exec.arg(kernel);
    exec
}

#[test]
#[ignore = "slow; make test-full runs it"]
fn a_build_folder_boots_with_its_modules_and_loose_ones_win() {
    let (build, loose) = (build_folder(), TempDir::new().unwrap());
    let driver = "drivers/infiniband/hw/mlx4/mlx4_ib.ko";
    copy(&build.path().join(driver), &loose.path().join("mlx4_ib.ko"));
    fs::write(build.path().join("stale.ko"), "left by an earlier build").unwrap();
    let mut exec = exec_with(build.path());
    let script = "cd /lib/modules/*/updates/..; ls kernel/.config; modinfo -n mlx4_core mlx4_ib
        grep -c stale modules.dep; ibstat mlx4_0 1";
    exec.arg("--modules").arg(loose.path()).args(["--", "sh", "-c", script]);
    let (stdout, _) = beside_others(|| expect_status(&mut exec, 0));
    assert_has(
        &stdout,
        &["kernel/.config", "mlx4/mlx4_core.ko", "updates/mlx4_ib.ko 0 ", "Active"],
    );
}

#[test]
fn missing_options_and_modules_are_named() {
    let build = build_folder();
    let config = kit_config().replace("CONFIG_9P_FS=m", "").replace("CONFIG_MLX4_CORE=m", "");
    fs::write(build.path().join(".config"), config).unwrap();
    fs::remove_file(build.path().join("fs/overlayfs/overlay.ko")).unwrap();
    for kernel in [build.path(), &build.path().join(IMAGE)] {
        let (_, stderr) = expect_status(exec_with(kernel).arg("true"), 125);
        assert_has(&stderr, &["CONFIG_9P_FS=y", "CONFIG_MLX4_CORE=y", "overlay.ko was not found"]);
        assert_eq!(stderr.matches("CONFIG_").count(), 3, "{stderr}");
    }
}

#[test]
fn options_are_read_from_the_image_itself() {
    let config = kit_config().replace("CONFIG_BLK_DEV_INITRD=y", "");
    let packed = Command::new("gzip").stdin(input(config.as_bytes())).output().unwrap().stdout;
    let folder = TempDir::new().unwrap();
    let image =
        [b"\x7fELF Linux version 6.0.0-made-up IKCFG_ST", &packed[..], b"IKCFG_ED"].concat();
    fs::write(folder.path().join("vmlinux"), image).unwrap();
    let (_, stderr) = expect_status(exec_with(&folder.path().join("vmlinux")).arg("true"), 125);
    assert_has(&stderr, &["CONFIG_BLK_DEV_INITRD=y"]);
}

#[test]
fn an_image_that_panics_on_the_way_up_gives_125() {
    let folder = TempDir::new().unwrap();
    copy(&kit().kernel(), &folder.path().join("bzImage"));
    let mut exec = exec_with(&folder.path().join("bzImage"));
    exec.args(["--append", "rdinit=/absent", "true"]);
    let (_, stderr) = beside_others(|| expect_status(&mut exec, 125));
    assert_has(&stderr, &["node1 never booted: the kernel panicked", "Unable to mount root fs"]);
}

#[test]
#[ignore = "slow; make test-full runs it"]
fn an_image_boots_with_installed_modules() {
    let root = TempDir::new().unwrap();
    copy(&kit().kernel(), &root.path().join("images/new/bzImage"));
    let installed = root.path().join("lib/modules").join(release());
    fs::create_dir_all(installed.parent().unwrap()).unwrap();
    expect_status(Command::new("cp").arg("-r").arg(kit_modules()).arg(&installed), 0);
    fs::write(installed.join("mark"), "the user's own\n").unwrap();
    let mut exec = exec_with(&root.path().join("images/new/bzImage"));
    exec.arg("--modules").arg(root.path()).args(["sh", "-c", "cat /lib/modules/*/mark; ibstat"]);
    assert_has(&beside_others(|| expect_status(&mut exec, 0)).0, &["the user's own", "Active"]);
}
