//! How `hcasim kit` stores kits, with a stand-in for mmdebstrap that makes an empty one.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

use crate::common::{STAND_INS, expect_status, hcasim};

/// A home folder with a cache in it. The stand-in is `tests/fixtures/bin/mmdebstrap`.
struct Home(TempDir);

impl Home {
    fn new() -> Self {
        Self(TempDir::with_prefix("a home").unwrap())
    }

    fn file(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn kit(&self, arguments: &[&str]) -> Command {
        let mut command = hcasim(&["kit"]);
        command.args(arguments).current_dir(self.0.path());
        command.env_clear().env("PATH", STAND_INS).env("HOME", self.0.path());
        command
    }

    /// Runs `hcasim kit`, which must end with `status`, and returns all that it said.
    #[track_caller]
    fn run(&self, arguments: &[&str], status: i32) -> String {
        let (stdout, stderr) = expect_status(&mut self.kit(arguments), status);
        stdout + stderr.as_str()
    }

    /// Starts a build, and returns once it has said `step`.
    fn start_build(&self, step: &str) -> Child {
        let mut child = self.kit(&["build"]).stderr(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(child.stderr.as_mut().unwrap()).lines();
        assert!(lines.any(|line| line.unwrap().contains(step)), "it never said {step:?}");
        child
    }

    /// mmdebstrap's arguments, for each build so far.
    fn builds(&self) -> Vec<String> {
        fs::read_to_string(self.file("builds"))
            .unwrap_or_default()
            .lines()
            .map(From::from)
            .collect()
    }

    /// The arguments of the builds that went into today's kit.
    fn installed(&self) -> String {
        let kit = PathBuf::from(self.run(&["path"], 0).trim_end());
        fs::read_to_string(kit.join("tree/var/lib/dpkg/status")).unwrap()
    }

    fn kits(&self) -> Vec<String> {
        let entries = fs::read_dir(self.file(".cache/hcasim")).unwrap();
        let names = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap());
        names.filter(|name| name.starts_with("kit")).collect()
    }
}

#[test]
fn it_is_built_on_first_use_with_progress_and_only_then() {
    let home = Home::new();
    assert!(home.run(&["path"], 0).contains("hcasim: unpacking\n"));
    let folder = home.run(&["path"], 0);
    assert!(Path::new(folder.trim_end()).join("versions.txt").exists(), "{folder}");
    assert_eq!((home.builds().len(), home.kits().len()), (1, 1));
}

#[test]
fn it_goes_where_the_environment_says() {
    let home = Home::new();
    for (variable, place) in [("XDG_CACHE_HOME", "chosen/hcasim"), ("HCASIM_KIT", "chosen")] {
        let output = home.kit(&["path"]).env(variable, home.file("chosen")).output().unwrap();
        let folder = PathBuf::from(String::from_utf8(output.stdout).unwrap());
        assert_eq!(folder.parent(), Some(&*home.file(place)));
    }
}

#[test]
fn packages_are_remembered_but_not_those_that_failed() {
    let home = Home::new();
    fs::write(home.file("it's mine_1.deb"), "!<arch>\ndebian-binary").unwrap();
    home.run(&["build", "--package", "gdb", "--package", "it's mine_1.deb"], 0);
    fs::remove_file(home.file("it's mine_1.deb")).unwrap();
    let working = home.run(&["path"], 0);

    let failure = home.run(&["build", "--package", "broken"], 2);
    assert!(failure.contains("dpkg returned an error code"), "{failure}");
    assert_eq!((home.run(&["path"], 0), home.kits().len()), (working, 2));

    home.run(&["build", "--package", "gdb/trixie-backports", "--package", "vim"], 0);
    let installed = home.installed();
    let all = " 'gdb/trixie-backports' 'vim' '/tmp/kit/it-s-mine_";
    assert!(installed.contains(all), "{installed}");
    assert!(!installed.contains("broken") && !installed.contains("'gdb'"), "{installed}");

    home.run(&["build", "--forget"], 0);
    assert!(!home.installed().contains("vim"));
}

#[test]
fn a_package_goes_into_a_copy_of_the_last_kit() {
    let home = Home::new();
    home.run(&["build", "--package", "gdb"], 0);
    let first = PathBuf::from(home.run(&["path"], 0).trim_end());
    home.run(&["build", "--package", "vim"], 0);
    let builds = home.builds();
    let has = |part| Vec::from_iter(builds.iter().map(|build| build.contains(part)));
    assert_eq!(has("--include=linux-image"), [true, false, false]);
    assert_eq!([has("'gdb'"), has("'vim'")], [[false, true, false], [false, false, true]]);
    assert_eq!(home.installed().lines().count(), 3);
    assert!(!fs::read_to_string(first.join("tree/var/lib/dpkg/status")).unwrap().contains("vim"));
}

#[test]
fn symbols_are_fetched_once_for_a_kernel_or_it_is_told_why_not() {
    let home = Home::new();
    fs::write(home.file("dropped"), "").unwrap();
    for (arguments, what) in [(&["symbols"][..], "symbols"), (&["run", "true"], "headers")] {
        let refusal = home.run(arguments, 2);
        let cause = format!("has no {what} for the kit's kernel, 1 (version 1-2)");
        assert!(refusal.contains(&cause) && refusal.contains("hcasim kit clean"), "{refusal}");
    }
    fs::remove_file(home.file("dropped")).unwrap();
    assert!(home.run(&["symbols"], 0).contains("fetching the symbols"));
    assert!(fs::read_to_string(home.file("questions")).unwrap().contains(" symbols 1 1-2 "));

    home.run(&["build", "--package", "gdb"], 0);
    let vmlinux = PathBuf::from(home.run(&["symbols"], 0).trim_end());
    assert!(vmlinux.exists(), "{vmlinux:?}");
    home.run(&["clean"], 0);
    assert!(!vmlinux.exists());
}

#[test]
fn what_cannot_be_a_modules_folder_is_refused_before_any_work() {
    let home = Home::new();
    assert!(home.run(&["make", "."], 2).contains("no Kbuild file and no Makefile"));
    fs::write(home.file("Kbuild"), "").unwrap();
    assert!(home.run(&["make", "."], 2).contains("no space in a module's path"));
    let (_, refusal) = expect_status(home.kit(&["run", "make"]).current_dir("/usr/bin"), 2);
    assert!(refusal.contains("hide /usr/bin"), "{refusal}");
    assert!(home.builds().is_empty());
}

#[test]
fn bad_packages_are_refused_before_any_work() {
    let home = Home::new();
    fs::write(home.file("page.deb"), "<html>Not found, says the server</html>").unwrap();
    for (package, cause) in [
        ("a b", "neither the name"),
        ("x'; y", "neither the name"),
        ("gdb-", "neither the name"),
        ("tcpdmp", "there is no Debian 13 package `tcpdmp`; did you mean `tcpdump`?"),
        ("gdb=0", "Version '0' for 'gdb' was not found"),
        ("absent.deb", "No such file"),
        ("page.deb", "not a Debian package file"),
    ] {
        assert!(home.run(&["build", "--package", package], 2).contains(cause), "{package}");
    }
    assert!(home.builds().is_empty() && home.kits().is_empty());
}

#[test]
fn an_interrupted_build_is_never_taken_for_a_kit() {
    let home = Home::new();
    fs::write(home.file("hold"), "").unwrap();
    let mut build = home.start_build("unpacking");
    build.kill().unwrap();
    build.wait().unwrap();
    assert_eq!(home.kits(), ["kit.partial"]);
    fs::remove_file(home.file("hold")).unwrap();
    home.run(&["build"], 0);
    assert!(matches!(&home.kits()[..], [only] if only.starts_with("kit-")));
    assert_eq!(home.builds().len(), 2);
}

#[test]
fn a_second_build_waits_for_the_first_and_uses_its_kit() {
    let home = Home::new();
    fs::write(home.file("hold"), "").unwrap();
    let builds = [home.start_build("unpacking"), home.start_build("waiting for another")];
    fs::remove_file(home.file("hold")).unwrap();
    for mut build in builds {
        assert!(build.wait().unwrap().success());
    }
    assert_eq!((home.builds().len(), home.kits().len()), (1, 1));
}

#[test]
fn clean_spares_a_kit_in_use_and_other_files() {
    let home = Home::new();
    home.run(&["build"], 0);
    fs::write(home.file(".cache/hcasim/notes"), "mine").unwrap();
    let user =
        fs::File::open(Path::new(home.run(&["path"], 0).trim_end()).join("use.lock")).unwrap();
    user.lock_shared().unwrap();
    assert!(home.run(&["clean"], 2).contains("in use"));
    user.unlock().unwrap();
    home.run(&["clean"], 0);
    assert!(home.kits().is_empty() && home.file(".cache/hcasim/notes").exists());
}

#[test]
fn without_mmdebstrap_it_says_what_to_install() {
    let home = Home::new();
    let output = home.kit(&["build"]).env("PATH", home.0.path()).output().unwrap();
    assert_eq!(output.status.code(), Some(2));
    assert!(String::from_utf8_lossy(&output.stderr).contains("apt-get install mmdebstrap"));
}

#[test]
fn a_qemu_of_the_systems_is_used_if_it_has_the_device() {
    let home = Home::new();
    let qemu = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/new-qemu");
    let output = home.kit(&["qemu", "--", "-a", "b"]).env("HCASIM_QEMU", qemu).output().unwrap();
    assert_eq!(output.stdout, b"name \"vfio-user-pci\", run with -a b\n");
    assert!(home.builds()[0].contains("without-qemu"));
    let output = home.kit(&["path"]).env("HCASIM_QEMU", "true").output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("not a QEMU with the vfio-user-pci"));
}
