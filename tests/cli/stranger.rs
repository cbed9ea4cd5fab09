//! `hcasim doctor`, completions and man pages.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use crate::common::{HCASIM, STAND_INS, expect_status};

#[track_caller]
fn output(command: &mut Command, status: i32) -> String {
    expect_status(command, status).0
}

/// `hcasim`, for a user whose only programs are those in `home`.
fn at_home(home: &Path, arguments: &[&str]) -> Command {
    let mut command = Command::new(HCASIM);
    command.args(arguments).env_clear().env("HOME", home).env("PATH", home);
    command
}

#[test]
fn the_doctor_names_the_package_of_each_missing_program() {
    let home = TempDir::new().unwrap();
    let advice = || {
        let report = output(&mut at_home(home.path(), &["doctor"]), 1);
        assert!(report.contains("MISSING  mmdebstrap") && report.contains("cannot run yet"));
        let line = report.lines().find_map(|line| line.strip_prefix("  sudo apt-get install"));
        line.unwrap().to_owned()
    };
    let all = advice();
    for packages in [" mmdebstrap ", " gcc make flex bison bc xz-utils binutils ", " valgrind"] {
        assert!(all.contains(packages), "{all}");
    }
    symlink("/bin/true", home.path().join("flex")).unwrap();
    fs::write(home.path().join("bison"), "not a program").unwrap();
    assert_eq!(advice(), all.replace(" flex", ""));
    assert!(!home.path().join(".cache").exists());
}

#[test]
fn the_doctor_sees_a_kit_and_bad_settings() {
    let home = TempDir::new().unwrap();
    let hcasim = |arguments: &[&str]| {
        let mut command = at_home(home.path(), arguments);
        command.env("PATH", STAND_INS).current_dir(&home);
        command
    };
    assert!(output(hcasim(&["doctor"]).env("TMPDIR", HCASIM), 1).contains("is no folder; TMPDIR"));
    output(&mut hcasim(&["kit", "build"]), 0);
    assert!(output(&mut hcasim(&["doctor"]), 0).contains("ok       the guest kit, in "));
    let wrong_qemu = output(hcasim(&["doctor"]).env("HCASIM_QEMU", "/bin/true"), 1);
    assert!(wrong_qemu.contains("MISSING  HCASIM_QEMU names /bin/true"), "{wrong_qemu}");
    for (value, status, text) in [("tcg", 0, "slower: HCASIM_ACCEL=tcg"), ("xen", 1, "not kvm")] {
        let report = output(hcasim(&["doctor"]).env("HCASIM_ACCEL", value), status);
        assert!(report.contains(text), "{report}");
    }
}

#[test]
fn bash_completes_subcommands_and_their_options() {
    let script = r#"source <("$0" completions bash)
        COMP_WORDS=(hcasim doc); COMP_CWORD=1; _hcasim hcasim doc hcasim; echo "${COMPREPLY[@]}"
        COMP_WORDS=(hcasim exec --ho); COMP_CWORD=2; _hcasim hcasim --ho exec; echo "${COMPREPLY[@]}""#;
    assert_eq!(output(Command::new("bash").args(["-c", script, HCASIM]), 0), "doctor\n--hosts\n");
    for shell in ["zsh", "fish"] {
        assert!(
            output(Command::new(HCASIM).args(["completions", shell]), 0).contains("socket-dir")
        );
    }
}

#[test]
fn each_subcommand_has_a_man_page() {
    let folder = TempDir::new().unwrap();
    let pages = folder.path().join("man/man1");
    output(Command::new(HCASIM).args(["man", "--dir"]).arg(&pages), 0);
    let page = |name: &str| fs::read_to_string(pages.join(name)).unwrap();
    assert!(page("hcasim-exec.1").contains(r"\-\-hosts"));
    assert!(page("hcasim-kit-build.1").contains(r"\-\-package"));
    let overview = output(Command::new(HCASIM).arg("man"), 0);
    assert!(
        overview.contains(r"hcasim\-doctor(1)") && overview.contains("125 a guest never booted")
    );
}
