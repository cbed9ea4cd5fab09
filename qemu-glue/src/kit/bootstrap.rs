//! Runs mmdebstrap, as root or in a user namespace.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::thread;

use rustix::process::Signal;

use super::{KitError, Package, Progress, Result, at, packages, recipe};
use crate::child::{end_with_this_thread, last_lines};

pub(super) const LOG_TAIL: usize = 15;

/// What a copy of a tree leaves out: mmdebstrap makes it for this machine as it is today, or
/// `finish-tree.sh` makes it again.
const NOT_COPIED: &[&str] = &[
    "./dev",
    "./tmp",
    "./etc/apt/apt.conf.d/99mmdebstrap",
    "./etc/apt/sources.list",
    "./etc/resolv.conf",
    "./opt/rdma-core",
    "./root/.ssh",
];

/// Fills the empty folder `staging` with `tree/`, `vmlinuz` and `versions.txt`.
pub(super) fn build(with_qemu: bool, staging: &Path, log: &Path, progress: Progress) -> Result<()> {
    let qemu = if with_qemu { "with-qemu" } else { "without-qemu" };
    let include = format!("--include={}", recipe::PACKAGES.concat().join(","));
    let options = [&["--variant=apt".into(), include][..], &finishing(qemu, &[])].concat();
    make_tree(mmdebstrap(choose_mode()?, &options), &[], staging, log, progress)
}

/// As [`build`], from a copy of the tree `parent` and `packages`. It is a real copy, as a
/// package's scripts may write to any file.
pub(super) fn extend(
    (parent, packages): (&Path, &[Package]),
    staging: &Path,
    log: &Path,
    progress: Progress,
) -> Result<()> {
    let start = ["--variant=custom", "--skip=update", "--setup-hook=tar -x -C \"$1\""];
    let options = [&start.map(String::from)[..], &finishing("without-qemu", packages)].concat();
    let mut bootstrap = mmdebstrap(choose_mode()?, &options);

    let mut pack = Command::new("tar");
    pack.args(["-c", "--owner=0", "--group=0", "--numeric-owner", "--anchored"]);
    pack.args(NOT_COPIED.iter().map(|path| format!("--exclude={path}"))).arg(".");
    end_with_this_thread(pack.current_dir(parent).stdout(Stdio::piped()), Signal::KILL);
    let mut packing = pack.spawn().map_err(at(parent))?;
    bootstrap.stdin(packing.stdout.take().map_or(Stdio::null(), Stdio::from));
    let made = make_tree(bootstrap, packages, staging, log, progress);
    let is_whole = succeeds(packing);
    made?;
    is_whole.then_some(()).ok_or_else(|| at(parent)(io::Error::other("tar cannot copy it")))
}

fn make_tree(
    mut bootstrap: Command,
    packages: &[Package],
    staging: &Path,
    log: &Path,
    progress: Progress,
) -> Result<()> {
    let (inputs, tree) = (staging.join("inputs"), staging.join("tree"));
    // Everything that the tree needs from the host goes into `kit/`, which becomes its `/tmp/kit`.
    let folder = inputs.join("kit");
    copy_files(packages, &folder).map_err(at(&folder))?;
    fs::write(folder.join("finish-tree.sh"), recipe::FINISH_SCRIPT).map_err(at(&folder))?;
    fs::create_dir(&tree).map_err(at(&tree))?;

    bootstrap.current_dir(&inputs);
    // Through a tar stream, the files come to belong to the user, whatever the mode.
    let mut unpack = Command::new("tar");
    unpack.args(["-x", "--no-same-owner", "--no-same-permissions", "--exclude=./dev/*"]);
    unpack.current_dir(&tree);
    run_pipeline(bootstrap, unpack, log, progress)?;

    let link = tree.join("vmlinuz");
    let kernel = Path::new("tree").join(fs::read_link(&link).map_err(at(&link))?);
    std::os::unix::fs::symlink(kernel, staging.join("vmlinuz")).map_err(at(staging))?;
    let versions = tree.join("versions.txt");
    fs::rename(&versions, staging.join("versions.txt")).map_err(at(&versions))?;
    fs::remove_dir_all(&inputs).map_err(at(&inputs))
}

/// Fills the empty folder `staging` with the tree in Debian's linux-source package.
pub(super) fn linux_source(staging: &Path, log: &Path, progress: Progress) -> Result<()> {
    let options = ["--variant=extract".into(), "--include=linux-source".into()];
    let mut unpack = Command::new("sh");
    unpack.current_dir(staging).arg("-c").arg(
        "tar -xO --wildcards './usr/src/linux-source-*.tar.xz' | \
         tar -xJ --no-same-owner --strip-components=1",
    );
    run_pipeline(mmdebstrap(choose_mode()?, &options), unpack, log, progress)
}

pub(super) fn choose_mode() -> Result<&'static str> {
    let unsupported = |text: &str| Err(KitError::Unsupported(text.to_owned()));
    if !cfg!(target_arch = "x86_64") {
        return unsupported("the guest kit needs an x86-64 host");
    }
    let probe = |arguments: &[&str]| Command::new("mmdebstrap").args(arguments).output();
    if probe(&["--version"]).is_err_and(|error| error.kind() == ErrorKind::NotFound) {
        return unsupported(
            "building the guest kit needs mmdebstrap. On Debian or Ubuntu, run:\n  \
             sudo apt-get install mmdebstrap uidmap debian-archive-keyring",
        );
    }
    if rustix::process::geteuid().is_root() {
        return Ok("root");
    }
    match probe(&["--unshare-helper", "true"]) {
        Ok(output) if output.status.success() => Ok("unshare"),
        other => unsupported(&format!(
            "building the guest kit without root needs user namespaces, which do not work for \
             this user:\n{}\n\
             Install the uidmap package, and give the user subordinate IDs:\n  \
             sudo usermod --add-subuids 100000-165535 --add-subgids 100000-165535 \"$USER\"\n\
             Where user namespaces are turned off, build the kit as root and take it over:\n  \
             export HCASIM_KIT=\"$HOME/.cache/hcasim\"; mkdir -p \"$HCASIM_KIT\"\n  \
             sudo --preserve-env=HCASIM_KIT \"$(command -v hcasim)\" kit build\n  \
             sudo chown -R \"$USER\" \"$HCASIM_KIT\"",
            other.map_or_else(
                |error| error.to_string(),
                |output| String::from_utf8_lossy(&output.stderr).trim().to_owned()
            )
        )),
    }
}

/// Makes `folder`, with those of `packages` that are files.
pub(super) fn copy_files(packages: &[Package], folder: &Path) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    for package in packages {
        if let Package::File(path) = package {
            fs::copy(path, folder.join(packages::line(package)))?;
        }
    }
    Ok(())
}

/// The options that run `finish-tree.sh`.
fn finishing(qemu: &str, packages: &[Package]) -> Vec<String> {
    let mut finish = format!("chroot \"$1\" sh /tmp/kit/finish-tree.sh {qemu}");
    for package in packages {
        // Neither kind of name can hold a quote: see `Package::parse` and `PackageList::add`.
        let folder = if matches!(package, Package::File(_)) { "/tmp/kit/" } else { "" };
        finish += &format!(" '{folder}{}'", packages::line(package));
    }
    let mut options =
        vec!["--customize-hook=copy-in kit /tmp".into(), format!("--customize-hook={finish}")];
    options.extend(recipe::DPKG_OPTIONS.iter().map(|option| format!("--dpkgopt={option}")));
    options
}

/// It writes a tar stream.
pub(super) fn mmdebstrap(mode: &str, options: &[String]) -> Command {
    let mut command = Command::new("mmdebstrap");
    // It builds the whole tree there, and /tmp is often in memory.
    if std::env::var_os("TMPDIR").is_none() {
        command.env("TMPDIR", "/var/tmp");
    }
    command.args(["--architectures=amd64", "--format=tar", &format!("--mode={mode}")]);
    command.args(options).stdin(Stdio::null());
    command.args(host_apt_options().iter().map(|option| format!("--aptopt={option}")));
    command.args([recipe::SUITE, "-"]);
    command.args(std::env::var_os("HCASIM_MIRROR").filter(|mirror| !mirror.is_empty()));
    command
}

/// How the host's apt reaches its mirrors, which mmdebstrap would otherwise ignore.
fn host_apt_options() -> Vec<String> {
    let keys = ["http::Proxy", "https::Proxy", "Check-Valid-Until", "Check-Date"];
    let keys = keys.map(|key| format!("Acquire::{key}"));
    let dump = Command::new("apt-config").arg("dump").args(keys).output();
    let text = dump.map(|output| output.stdout).unwrap_or_default();
    String::from_utf8_lossy(&text).lines().map(str::to_owned).collect()
}

pub(super) fn run_pipeline(
    mut bootstrap: Command,
    mut unpack: Command,
    log: &Path,
    progress: Progress,
) -> Result<()> {
    let mut log_file = File::create(log).map_err(at(log))?;
    let start = || -> io::Result<_> {
        let (messages, message_writer) = io::pipe()?;
        let (archive, archive_writer) = io::pipe()?;
        bootstrap.stdout(archive_writer).stderr(message_writer.try_clone()?);
        unpack.stdin(archive.try_clone()?).stdout(Stdio::null()).stderr(message_writer);
        // mmdebstrap removes its own temporary tree on SIGTERM.
        end_with_this_thread(&mut bootstrap, Signal::TERM);
        end_with_this_thread(&mut unpack, Signal::KILL);
        let children = [unpack.spawn()?, bootstrap.spawn()?];
        // The commands hold the pipes' writing ends.
        drop((bootstrap, unpack));
        Ok((children, messages, archive))
    };
    let ([unpacking, bootstrapping], messages, mut archive) =
        start().map_err(at(Path::new("mmdebstrap | tar")))?;
    // tar may leave padding unread, or fail. On a broken pipe, mmdebstrap would send SIGHUP to
    // its whole process group, which is also ours.
    let unpacked = thread::spawn(move || {
        let unpacked = succeeds(unpacking);
        io::copy(&mut archive, &mut io::sink()).is_ok() && unpacked
    });

    let tail = last_lines(messages, LOG_TAIL, |line| {
        // A full disk also fails the build, which says more than this error would.
        let _ = writeln!(log_file, "{line}");
        if let Some(step) = line.strip_prefix("I: ").and_then(step_for_user) {
            progress(step);
        }
    });
    let succeeded = [succeeds(bootstrapping), unpacked.join().unwrap_or(false)];
    if succeeded.contains(&false) {
        return Err(KitError::Build { log: log.to_owned(), tail: tail.join("\n") });
    }
    Ok(())
}

fn succeeds(mut child: Child) -> bool {
    child.wait().is_ok_and(|status| status.success())
}

/// Steps end in dots; the other lines tell of mmdebstrap's own settings.
fn step_for_user(line: &str) -> Option<&str> {
    line.strip_suffix("...").filter(|step| !step.contains('/') && !step.starts_with("nothing to"))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Feeds `reader` more than a pipe holds.
    fn pipe_into(reader: &str) -> Result<(), KitError> {
        let folder = tempfile::tempdir().unwrap();
        let [writer, reader] =
            ["head -c 1M /dev/zero && echo all written >&2", reader].map(|text| {
                let mut shell = Command::new("sh");
                shell.args(["-c", text]);
                shell
            });
        run_pipeline(writer, reader, &folder.path().join("log"), &mut |_| {})
    }

    #[test]
    fn a_reader_that_stops_early_breaks_no_pipe() {
        pipe_into("true").unwrap();
        let error = pipe_into("echo no space >&2; false").unwrap_err().to_string();
        assert!(error.contains("no space") && error.contains("all written"), "{error}");
    }
}
