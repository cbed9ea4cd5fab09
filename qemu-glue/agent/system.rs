//! The system calls that the standard library lacks. The numbers are Linux's, for x86-64.
#![allow(unsafe_code, reason = "the agent is built without crates; see build.rs")]

use std::ffi::{c_int, c_long, c_ulong};
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;

use crate::protocol::TerminalSize;

const AF_NETLINK: u16 = 16;
const NETLINK_KOBJECT_UEVENT: c_int = 15;
const SOCK_DGRAM: c_int = 2;
const O_RDWR: c_int = 2;
const O_NOCTTY: c_int = 0o400;
pub const O_NONBLOCK: c_int = 0o4000;
const O_CLOEXEC: c_int = 0o2_000_000;
const POLLIN: i16 = 1;
const SCHED_FIFO: c_int = 1;
const SYS_PIDFD_OPEN: c_long = 434;
const TIOCGPTPEER: c_ulong = 0x5441;
const TIOCSWINSZ: c_ulong = 0x5414;
const TIOCSCTTY: c_ulong = 0x540e;

#[repr(C)]
struct NetlinkAddress {
    family: u16,
    padding: u16,
    port: u32,
    groups: u32,
}

#[repr(C)]
struct PollEntry {
    fd: c_int,
    events: i16,
    returned: i16,
}

unsafe extern "C" {
    safe fn socket(domain: c_int, kind: c_int, protocol: c_int) -> c_int;
    safe fn killpg(group: u32, signal: c_int) -> c_int;
    safe fn setsid() -> c_int;
    safe fn sched_setscheduler(thread: c_int, policy: c_int, priority: &c_int) -> c_int;
    safe fn unlockpt(fd: c_int) -> c_int;
    fn bind(fd: c_int, address: *const NetlinkAddress, length: u32) -> c_int;
    fn poll(entries: *mut PollEntry, count: usize, timeout: c_int) -> c_int;
    fn ioctl(fd: c_int, request: c_ulong, ...) -> c_int;
    fn syscall(number: c_long, ...) -> c_long;
}

fn checked(result: c_int) -> io::Result<c_int> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// Takes the result of a call that makes a descriptor.
fn owned(result: c_int) -> io::Result<OwnedFd> {
    // SAFETY: the descriptor is new, so nothing else owns it.
    checked(result).map(|fd| unsafe { OwnedFd::from_raw_fd(fd) })
}

/// A socket on which each read gives one uevent.
pub fn kernel_events() -> io::Result<File> {
    let events = owned(socket(AF_NETLINK.into(), SOCK_DGRAM | O_CLOEXEC, NETLINK_KOBJECT_UEVENT))?;
    let address = NetlinkAddress { family: AF_NETLINK, padding: 0, port: 0, groups: 1 };
    // SAFETY: the address is 12 bytes long, and outlives the call.
    checked(unsafe { bind(events.as_raw_fd(), &address, 12) })?;
    Ok(events.into())
}

/// A descriptor that becomes readable when the process has exited.
pub fn exit_notice(pid: u32) -> io::Result<OwnedFd> {
    // SAFETY: pidfd_open takes two integers.
    let result = unsafe { syscall(SYS_PIDFD_OPEN, c_long::from(pid), 0 as c_long) };
    owned(c_int::try_from(result).unwrap_or(-1))
}

/// Which of `sources` a read would not block on; with `wait`, waits until there is one.
pub fn readable(sources: &[BorrowedFd<'_>], wait: bool) -> Vec<bool> {
    let entry = |fd: &BorrowedFd<'_>| PollEntry { fd: fd.as_raw_fd(), events: POLLIN, returned: 0 };
    let mut entries: Vec<_> = sources.iter().map(entry).collect();
    // SAFETY: the pointer and the count are those of one live vector.
    unsafe { poll(entries.as_mut_ptr(), entries.len(), if wait { -1 } else { 0 }) };
    entries.iter().map(|entry| entry.returned != 0).collect()
}

/// Gives this thread the lowest real-time priority.
pub fn run_ahead_of_others() {
    sched_setscheduler(0, SCHED_FIFO, &1);
}

pub fn signal_group(group: u32, signal: i32) {
    killpg(group, signal);
}

/// Puts `command` on a new terminal, in a session of its own, and returns the terminal's far side.
pub fn attach_terminal(command: &mut Command) -> io::Result<File> {
    let far = File::options().read(true).write(true).open("/dev/ptmx")?;
    checked(unlockpt(far.as_raw_fd()))?;
    // SAFETY: this request takes an integer.
    let near =
        owned(unsafe { ioctl(far.as_raw_fd(), TIOCGPTPEER, O_RDWR | O_NOCTTY | O_CLOEXEC) })?;
    command.stdin(near.try_clone()?).stdout(near.try_clone()?).stderr(near);
    let take_control = || {
        checked(setsid())?;
        // SAFETY: this request takes an integer.
        checked(unsafe { ioctl(0, TIOCSCTTY, 0) }).map(drop)
    };
    // SAFETY: the closure makes two system calls, and neither allocates nor takes a lock.
    unsafe { command.pre_exec(take_control) };
    Ok(far)
}

pub fn resize(terminal: &File, size: TerminalSize) {
    let window: [u16; 4] = [size.rows, size.columns, 0, 0];
    // SAFETY: this request reads four 16-bit numbers.
    unsafe { ioctl(terminal.as_raw_fd(), TIOCSWINSZ, window.as_ptr()) };
}
