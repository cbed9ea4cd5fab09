//! The system calls that `std` lacks.

use std::ffi::{CStr, c_int, c_short, c_ulong};
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use crate::shared::{O_CLOEXEC, Poll, own, poll};

pub const SIGKILL: c_int = 9;
pub const WNOHANG: c_int = 1;
pub const POLLIN: c_short = 1;
pub const O_PATH: c_int = 0o10_000_000;
const SIGCHLD: c_int = 17;
const LAST_SIGNAL: c_int = 64;
const SIG_DFL: usize = 0;
const SIG_SETMASK: c_int = 2;
const PR_SET_PDEATHSIG: c_int = 1;
const PR_SET_NAME: c_int = 15;
const PR_SET_CHILD_SUBREAPER: c_int = 36;

/// `sigset_t`.
type Signals = [u64; 16];

unsafe extern "C" {
    pub safe fn getpgrp() -> c_int;
    pub safe fn setpgid(pid: c_int, group: c_int) -> c_int;
    pub safe fn kill(pid: c_int, signal: c_int) -> c_int;
    pub safe fn waitpid(pid: c_int, status: &mut c_int, options: c_int) -> c_int;
    safe fn sigprocmask(how: c_int, set: &Signals, before: Option<&mut Signals>) -> c_int;
    safe fn signalfd(fd: c_int, set: &Signals, flags: c_int) -> c_int;
    fn signal(signal: c_int, handler: usize) -> usize;
    fn prctl(option: c_int, ...) -> c_int;
    fn dup2(from: c_int, to: c_int) -> c_int;
}

fn check(returned: c_int) -> io::Result<c_int> {
    if returned < 0 { Err(io::Error::last_os_error()) } else { Ok(returned) }
}

/// Makes this process the parent of each descendant that loses its own.
pub fn become_reaper(name: &CStr) -> io::Result<()> {
    // SAFETY: the first takes a C string, and the others take numbers.
    unsafe {
        prctl(PR_SET_NAME, name.as_ptr());
        signal(SIGCHLD, SIG_DFL);
        check(prctl(PR_SET_CHILD_SUBREAPER, 1 as c_ulong)).map(drop)
    }
}

/// Blocks every signal. The file has input when a child has ended.
pub fn watch_children() -> io::Result<File> {
    sigprocmask(SIG_SETMASK, &[u64::MAX; 16], None);
    let mut wanted = [0; 16];
    wanted[0] = 1 << (SIGCHLD - 1);
    own(signalfd(-1, &wanted, O_CLOEXEC)).map(File::from)
}

/// For the program, between `fork` and `exec`.
pub fn prepare_signals(resets_ignored: bool) {
    // SAFETY: these take numbers.
    unsafe {
        prctl(PR_SET_PDEATHSIG, SIGKILL as c_ulong);
        for number in (1..=LAST_SIGNAL).filter(|_| resets_ignored) {
            signal(number, SIG_DFL);
        }
    }
    sigprocmask(SIG_SETMASK, &[0; 16], None);
}

/// Whoever reads the program's output must not wait for the keeper.
pub fn drop_standard_streams() -> io::Result<()> {
    let null = File::options().read(true).write(true).open("/dev/null")?;
    // SAFETY: nothing owns the standard descriptors, and they stay open.
    (0..3).try_for_each(|fd| check(unsafe { dup2(null.as_raw_fd(), fd) }).map(drop))
}

/// Waits until any has its event or is hung up on, and says which.
pub fn wait_for(wanted: [Option<(BorrowedFd, c_short)>; 3]) -> [bool; 3] {
    let mut polls = wanted
        .map(|one| one.map_or(Poll(-1, 0, 0), |(fd, events)| Poll(fd.as_raw_fd(), events, 0)));
    // SAFETY: there are three entries.
    unsafe { poll(polls.as_mut_ptr(), 3, -1) };
    polls.map(|Poll(_, _, happened)| happened != 0)
}
