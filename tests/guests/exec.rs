//! `hcasim exec`, as a user runs it. Each boot checks several things, since boots are slow.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::harness::cli::{expect_status, hcasim, input};
use crate::harness::{alone, assert_has, beside_others};

/// Tries to leave privileged files in the share, for [`assert_ordinary`].
pub const PRIVILEGED_FILES: &str = "(set -e; mkdir privileged; cd privileged; chmod 2775 .
    echo a >program; chmod 6755 program; mkdir folder; chmod 750 folder; ln -s program link
    mknod null c 1 3 || mknod disk b 8 0 || setcap cap_setuid+ep program || true
    perl -e 'sysopen(F, q(made), 65, 04755)' || true) 2>/dev/null";
/// Fails unless the share, which holds `file`, can be read and cannot be changed.
pub const READ_ONLY: &str = "(mount -o remount,rw /share || true; grep -q secret file &&
    ! { echo >file || echo >new || chmod 777 file || rm -f file; }) 2>/dev/null";

pub fn assert_ordinary(share: &Path) {
    let folder = share.join("privileged");
    let mode = |name| fs::symlink_metadata(folder.join(name)).map(|it| it.mode()).ok();
    let modes = ["program", "folder", "null", "disk"].map(mode);
    assert_eq!(modes, [Some(0o100_755), Some(0o042_750), None, None]);
    assert_eq!(mode("made").unwrap_or(0) & 0o6000, 0);
    assert_eq!(fs::read(folder.join("link")).unwrap(), b"a\n");
    let capabilities =
        rustix::fs::getxattr(folder.join("program"), "security.capability", &mut [0; 64]);
    assert!(capabilities.is_err());
}

/// A folder of the user's that holds `file`.
pub fn folder_with_secret() -> TempDir {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("file"), "secret").unwrap();
    folder
}

#[test]
fn one_guest_passes_everything_through_and_takes_its_options() {
    let folder = TempDir::with_prefix("a b,c").unwrap();
    let logs = folder.path().join("logs");
    let script = r#"
        cat; printf '%s|' "$@" >&2
        { nproc; cat /sys/module/mlx4_core/parameters/log_num_mac /sys/class/dmi/id/product_name
          ibstat mlx4_0 1; ibstat mlx4_1 2; lsmem -b; } >facts"#;
    let script = &format!("{script}\n{PRIVILEGED_FILES}");
    let mut exec = hcasim(&["exec", "--cpus", "2", "--memory", "768M", "--cards=2", "--ports=2"]);
    exec.args(["--append", "mlx4_core.log_num_mac=5", "--strict"]);
    exec.args(["--qemu-arg", "-smbios", "--qemu-arg", "type=1,product=Bench"]);
    exec.arg("--share").arg(folder.path()).arg("--logs").arg(&logs);
    exec.args(["--", "sh", "-c", script, "sh", "two words", "", "$(id); '\"", "--on"]);
    let bytes = b"\0\xff\r\nno end of line";
    let output = beside_others(|| exec.stdin(input(bytes)).output().unwrap());

    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{stderr}");
    assert_eq!(output.stdout, bytes);
    assert_eq!(stderr, "two words||$(id); '\"|--on|");
    assert_ordinary(folder.path());
    let facts = fs::read_to_string(folder.path().join("facts")).unwrap();
    assert_has(
        &facts,
        &["2 5 Bench", "Port 1: State: Active", "Port 2: State: Active", "805306368"],
    );
    assert_has(
        &fs::read_to_string(logs.join("node1.log")).unwrap(),
        &["Linux version", "mlx4_core"],
    );
}

#[test]
#[ignore = "slow; make test-full runs it"]
fn several_guests_are_prefixed_and_stay_up_for_each_other() {
    // node2's command has long ended when node1 pings it.
    let script = "[ $HCASIM_NODE = 2 ] && printf '\\r\\033[Kearly' && exit 7; sleep 1; ping -c 1 -w 60 node2; ping -c 1 -w 60 node3";
    let (script, share) = (format!("{READ_ONLY} && {{ {script}; }}"), folder_with_secret());
    let mut exec = hcasim(&["exec", "--hosts=3", "--on=node1,node2", "--share-ro"]);
    exec.arg(share.path()).args(["--", "sh", "-c", &script]);
    let (stdout, stderr) = alone(|| expect_status(&mut exec, 1));
    let early = r"node2: \u{1b}[Kearly";
    assert!(stdout.lines().any(|line| line == early), "{stdout}");
    assert_has(&stdout, &["node1: 64 bytes from node2", "node1: 64 bytes from node3"]);
    assert!(stdout.lines().all(|line| line.starts_with("node1: ") || line == early));
    assert_has(&stderr, &["failed on node2 (exit status: 7)"]);
    assert!(!stderr.contains("node1"), "{stderr}");
}

#[test]
fn a_panic_fails_and_is_shown() {
    let mut exec = hcasim(&["exec", "--no-wait"]);
    // With no command and no terminal, the shell reads a script.
    exec.stdin(input(b"echo c >/proc/sysrq-trigger"));
    let (_, stderr) = beside_others(|| expect_status(&mut exec, 1));
    assert_has(&stderr, &["node1: the kernel panicked", "sysrq triggered crash", "Call Trace"]);
}

#[test]
fn a_warning_fails_a_command_that_succeeded() {
    let warn = "echo '<4>WARNING: CPU: 0 PID: 1 at planted.c:1' >/dev/kmsg; echo done";
    let mut exec = hcasim(&["exec", "--sm=none", "--append=quiet", "--", "sh", "-c", warn]);
    let (stdout, stderr) = beside_others(|| expect_status(&mut exec, 1));
    assert_eq!(stdout, "done\n");
    assert_has(&stderr, &["node1's kernel reported: WARNING: CPU: 0 PID: 1 at planted.c:1"]);
}

#[test]
fn a_time_out_fails_and_shows_the_console() {
    let mut exec = hcasim(&["exec", "--no-wait", "--timeout=0.5", "sleep", "600"]);
    let (_, stderr) = beside_others(|| expect_status(&mut exec, 1));
    assert_has(&stderr, &["timed out waiting for `sleep 600`", "mlx4_ib"]);
}

#[test]
fn a_guest_that_never_boots_gives_125() {
    let (_, stderr) = expect_status(&mut hcasim(&["exec", "--boot-timeout=0.2", "true"]), 125);
    assert_has(&stderr, &["node1 never booted: it was not up after 0.2 s"]);
    let (_, stderr) = expect_status(&mut hcasim(&["exec", "--qemu-arg=-nonsense", "true"]), 125);
    assert_has(&stderr, &["QEMU ended with status 1", "-nonsense: invalid option"]);
}

#[test]
fn bad_options_give_2_and_name_the_cause() {
    for (option, cause) in [
        ("--on=node2", "needs --hosts 2"),
        ("--share=/no/such", "/no/such: No such file"),
        ("--kernel=Cargo.toml", "Cargo.toml is not an x86 bzImage"),
        ("--kernel=/dev/zero", "/dev/zero is not an x86 bzImage"),
        ("--kernel=tests", "tests has no arch/x86/boot/bzImage"),
        ("--modules=tests", "holds no modules"),
        ("--memory=lots", "a whole number of M or G"),
    ] {
        assert_has(&expect_status(&mut hcasim(&["exec", option, "true"]), 2).1, &[cause]);
    }
}

/// Starts a guest that waits for gdb, and returns the process ID of its QEMU.
fn start_halted(temporary: &TempDir) -> (Child, Pid) {
    let mut exec = hcasim(&["exec", "--gdb", "--no-fetch", "--qemu-arg=-S", "true"]);
    let mut child = exec.env("TMPDIR", temporary.path()).stderr(Stdio::piped()).spawn().unwrap();
    let mut advice = String::new();
    BufReader::new(child.stderr.as_mut().unwrap()).read_line(&mut advice).unwrap();
    let socket =
        advice.split("target remote ").nth(1).expect(&advice).trim_end_matches(['\'', '\n']);
    let mut stub = eventually("gdb's socket", || UnixStream::connect(socket).ok());
    stub.write_all(b"$?#3f").unwrap();
    let mut answer = [0; 5];
    stub.read_exact(&mut answer).unwrap();
    assert_eq!(&answer, b"+$T05", "the guest is stopped");
    (child, rustix::net::sockopt::socket_peercred(&stub).unwrap().pid)
}

pub fn eventually<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = attempt() {
            return value;
        }
        assert!(start.elapsed() < Duration::from_secs(60), "waited in vain for {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

#[test]
fn no_qemu_outlives_hcasim() {
    for signal in [Signal::INT, Signal::TERM, Signal::KILL] {
        let temporary = TempDir::new().unwrap();
        let (mut child, qemu) = start_halted(&temporary);
        kill_process(Pid::from_child(&child), signal).unwrap();
        assert_eq!(child.wait().unwrap().signal(), Some(signal.as_raw()));
        // A zombie, which only waits for init to reap it, has no command line.
        let command_line = || fs::read(format!("/proc/{qemu}/cmdline")).unwrap_or_default();
        eventually("QEMU's end", || command_line().is_empty().then_some(()));
        if signal != Signal::KILL {
            assert_eq!(fs::read_dir(temporary.path()).unwrap().count(), 0);
        }
    }
}

/// Types each line once its prompt has appeared, at `hcasim exec` on a terminal.
fn converse(lines: &[(&str, &str)]) -> Option<i32> {
    converse_with("", lines)
}

pub fn converse_with(options: &str, lines: &[(&str, &str)]) -> Option<i32> {
    crate::harness::kit();
    let mut script = Command::new("script");
    script.args([
        "--quiet",
        "--return",
        "--command",
        &format!("\"$HCASIM\" exec --timeout 120 {options}"),
        "/dev/null",
    ]);
    script.env("HCASIM", env!("CARGO_BIN_EXE_hcasim")).env("SHELL", "/bin/sh");
    let mut terminal = script.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut screen = BufReader::new(terminal.stdout.take().unwrap()).bytes();
    let mut keyboard = terminal.stdin.take().unwrap();
    for (prompt, keys) in lines {
        let mut shown = Vec::new();
        while !shown.ends_with(prompt.as_bytes()) {
            let Some(Ok(byte)) = screen.next() else {
                panic!("{prompt:?} never came:\n{}", String::from_utf8_lossy(&shown));
            };
            shown.push(byte);
        }
        keyboard.write_all(keys.as_bytes()).unwrap();
    }
    screen.for_each(drop);
    terminal.wait().unwrap().code()
}

#[test]
fn with_no_command_it_opens_a_shell_where_ctrl_c_stops_the_job() {
    let lines = [
        ("root@node1:~# ", "sh -c 'echo $((6 * 7))s; exec sleep 600'\r"),
        ("42s", "\x03"),
        ("root@node1:~# ", "echo status $?; exit 0\r"),
        ("status 130", ""),
    ];
    assert_eq!(beside_others(|| converse(&lines)), Some(0));
}

#[test]
#[ignore = "slow; make test-full runs it"]
fn the_shell_comes_back_after_a_reboot_and_the_escape_key_leaves_it() {
    let lines = [("root@node1:~# ", "reboot\r"), ("has rebooted", ""), ("root@node1:~# ", "\x1d")];
    assert_eq!(beside_others(|| converse(&lines)), Some(0));
}

#[test]
#[ignore = "slow; make test-full runs it"]
fn output_that_a_full_disk_loses_fails_the_run() {
    let mut exec = hcasim(&["exec", "--no-wait", "--", "echo", "lost"]);
    exec.stdout(fs::File::options().write(true).open("/dev/full").unwrap());
    let output = beside_others(|| exec.output().unwrap());
    assert!(!output.status.success());
    assert_has(&String::from_utf8_lossy(&output.stderr), &["standard output: No space left"]);
}
