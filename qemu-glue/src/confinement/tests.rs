//! A shell stands in for the guest's kernel.

use std::fs::File;
use std::fs::Permissions;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;

use rustix::io::FdFlags;

use super::*;

const ORDINARY: &str = "echo a >program; chmod 6750 program; mkdir team; chmod 2770 team
    echo more >>privileged; echo b >kept; chmod 640 kept; touch -d @1000 kept
    if mknod null c 1 3 || mknod whiteout c 0 0; then exit 1; fi; mkfifo pipe";

/// With a namespace, with Landlock, and with both, as far as this host has them.
fn means() -> Vec<(bool, bool)> {
    let (namespace, landlock) = (namespace::works(), landlock::works());
    let mut means = vec![(namespace, false), (false, landlock), (namespace, landlock)];
    means.retain(|&means| means != (false, false));
    assert!(!means.is_empty(), "this host has neither namespaces nor Landlock");
    println!("with a namespace, with Landlock: {means:?}");
    means
}

fn confinement(own: &TempDir) -> Confinement {
    let mut confinement = Confinement::new(own.path()).unwrap();
    confinement.allow(Path::new("/usr/bin")).unwrap();
    confinement
}

#[track_caller]
fn run(mut shell: Command, script: &str, arguments: &[&Path]) {
    let output = shell.args(["-exc", script, "sh"]).args(arguments).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

fn share() -> (TempDir, PathBuf) {
    let share = TempDir::new().unwrap();
    let privileged = share.path().join("privileged");
    fs::write(&privileged, "").unwrap();
    fs::set_permissions(privileged, Permissions::from_mode(0o6755)).unwrap();
    let path = share.path().canonicalize().unwrap();
    (share, path)
}

#[track_caller]
fn assert_ordinary(share: &Path) {
    let found = |name| fs::metadata(share.join(name)).unwrap();
    let modes = ["program", "team", "privileged", "kept"].map(|name| found(name).mode() & 0o7777);
    assert_eq!(modes, [0o750, 0o2770, 0o755, 0o640]);
    assert_eq!(found("kept").mtime(), 1000);
}

#[test]
fn files_in_a_share_stay_ordinary() {
    let (script, sh) = (format!("cd \"$1\"; {ORDINARY}"), Path::new("/bin/sh"));
    let (_share, path) = share();
    let mut unconfined = Command::new(sh);
    Confinement::keep_files_ordinary(&mut unconfined, &path).unwrap();
    run(unconfined, &script, &[&path]);
    assert_ordinary(&path);

    for (namespace, landlock) in means() {
        let (own, (_share, path)) = (Confinement::make_folder().unwrap(), share());
        let mut confinement = confinement(&own);
        confinement.share(&path).unwrap();
        run(confinement.command_with(sh, namespace, landlock).unwrap(), &script, &[&path]);
        assert_ordinary(&path);
    }
}

#[test]
fn a_kernel_reaches_only_what_it_is_granted() {
    let script = r#"no() { if "$@"; then exit 1; fi; }
        write() { echo changed >"$1"; }
        echo own >file; echo gone >/dev/null; [ "$(cat "$1/file")" = secret ]; [ -z "$HOME" ]
        [ "$(cat "$4")" = secret ]; no test -e "$5"; no cat "$2/file"; no ls "$2"
        ln -s "$2" "$3/link"
        for folder in "$1" "$2" "$3/link" "/proc/$PPID/root$2"; do
            no write "$folder/file"; no write "$folder/new"; no truncate -s 0 "$folder/file"
            no chmod 777 "$folder/file"; no chmod 4777 "$folder/file"; no rm "$folder/file"
            no touch -d @1000 "$folder/file"; no ln "$folder/file" "$3/taken"
        done"#;
    for (namespace, landlock) in means() {
        let own = Confinement::make_folder().unwrap();
        let [readable, other, share] = [(); 3].map(|()| TempDir::new().unwrap());
        let files = [&readable, &other].map(|folder| folder.path().join("file"));
        files.iter().for_each(|file| fs::write(file, "secret").unwrap());
        let state = |file: &PathBuf| {
            let found = fs::metadata(file).unwrap();
            (fs::read(file).unwrap(), found.mode(), found.mtime(), found.nlink())
        };
        let before = files.each_ref().map(state);

        let mut confinement = confinement(&own);
        let given = File::open(&files[0]).unwrap();
        let stray = rustix::io::fcntl_dupfd_cloexec(File::open(&other).unwrap(), 500).unwrap();
        rustix::io::fcntl_setfd(&stray, FdFlags::empty()).unwrap();
        let arguments: [&Path; 5] = [
            &confinement.allow(readable.path()).unwrap(),
            other.path(),
            &confinement.share(share.path()).unwrap(),
            &confinement.inherit(given.as_fd()),
            &PathBuf::from(format!("/proc/self/fd/{}", stray.as_raw_fd())),
        ];
        let shell = confinement.command_with(Path::new("/bin/sh"), namespace, landlock).unwrap();
        run(shell, script, &arguments);
        assert_eq!(files.each_ref().map(state), before);
    }
}

#[test]
fn a_kernel_connects_only_to_the_sockets_that_it_is_granted() {
    let script = r#"connect() { perl -MSocket -e 'socket(S, AF_UNIX, SOCK_STREAM, 0);
            connect(S, pack_sockaddr_un($ARGV[0])) or exit 1' "$1"; }
        connect "$1"; if connect "$2"; then echo reached; fi"#;
    for (namespace, landlock) in means() {
        let (own, folder) = (Confinement::make_folder().unwrap(), TempDir::new().unwrap());
        let paths = ["card", "other"].map(|name| folder.path().join(name));
        let _listeners = paths.each_ref().map(|path| UnixListener::bind(path).unwrap());
        let mut confinement = confinement(&own);
        confinement.allow(&paths[0]).unwrap();
        let mut shell =
            confinement.command_with(Path::new("/bin/sh"), namespace, landlock).unwrap();
        let output = shell.args(["-ec", script, "sh"]).args(&paths).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        assert_eq!(output.stdout.is_empty(), namespace || landlock::confines_sockets());
    }
}

#[test]
fn nothing_runs_where_it_cannot_be_confined() {
    let own = Confinement::make_folder().unwrap();
    let refusal = confinement(&own).command_with(Path::new("/bin/sh"), false, false).unwrap_err();
    assert!(refusal.to_string().contains("cannot confine User-Mode Linux"), "{refusal}");
}
