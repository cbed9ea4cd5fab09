//! Landlock rules that allow nothing but what is granted. The numbers are in `linux/landlock.h`.

#![allow(unsafe_code, reason = "neither std nor rustix has Landlock's calls")]

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::ptr::null;

use rustix::fs::{Mode, OFlags};

use super::{Grant, checked};

/// Earlier versions cannot forbid truncation.
const OLDEST_VERSION: i32 = 3;
const VERSION_WITH_SCOPES: i32 = 6;
const VERSION_WITH_SOCKETS: i32 = 9;
const ASK_VERSION: u32 = 1;
const RULE_PATH_BENEATH: u32 = 1;

const EXECUTE: u64 = 1;
const WRITE_FILE: u64 = 1 << 1;
const READ_FILE: u64 = 1 << 2;
const READ_FOLDER: u64 = 1 << 3;
const TRUNCATE: u64 = 1 << 14;
const EVERY_RIGHT: u64 = (TRUNCATE << 1) - 1;
/// To connect to a Unix socket by its path.
const CONNECT: u64 = 1 << 16;
/// Abstract sockets and signals.
const EVERY_SCOPE: u64 = 0b11;

#[repr(C, packed)]
struct PathBeneath {
    rights: u64,
    descriptor: i32,
}

pub(super) fn works() -> bool {
    version() >= OLDEST_VERSION
}

pub(super) fn confines_sockets() -> bool {
    version() >= VERSION_WITH_SOCKETS
}

fn version() -> i32 {
    let call = libc::SYS_landlock_create_ruleset;
    // SAFETY: with this flag it reads nothing.
    checked(unsafe { libc::syscall(call, null::<u64>(), 0_usize, ASK_VERSION) }).unwrap_or(0)
}

pub(super) fn restrict(command: &mut Command, grants: &[Grant]) -> io::Result<()> {
    let connect = if confines_sockets() { CONNECT } else { 0 };
    // What is forbidden unless a rule allows it: of files, of the network, and of other processes.
    let handled =
        [EVERY_RIGHT | connect, 0, if version() >= VERSION_WITH_SCOPES { EVERY_SCOPE } else { 0 }];
    let (call, size) = (libc::SYS_landlock_create_ruleset, size_of_val(&handled));
    // SAFETY: `handled` has `size` bytes, and the descriptor is new.
    let rules =
        unsafe { OwnedFd::from_raw_fd(checked(libc::syscall(call, handled.as_ptr(), size, 0))?) };
    for grant in grants {
        let place = rustix::fs::open(&grant.path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        let rights = match (grant.is_folder, grant.writable) {
            (true, true) => EVERY_RIGHT,
            (true, false) => EXECUTE | READ_FILE | READ_FOLDER,
            (false, true) => READ_FILE | WRITE_FILE | TRUNCATE,
            (false, false) => EXECUTE | READ_FILE,
        };
        let rule = PathBeneath { rights: rights | connect, descriptor: place.as_raw_fd() };
        let (call, rules) = (libc::SYS_landlock_add_rule, rules.as_raw_fd());
        // SAFETY: `rule` is the structure that this kind of rule has.
        checked(unsafe { libc::syscall(call, rules, RULE_PATH_BENEATH, &raw const rule, 0) })?;
    }
    let arrange = move || {
        // SAFETY: it takes no pointer.
        checked(unsafe { libc::syscall(libc::SYS_landlock_restrict_self, rules.as_raw_fd(), 0) })
            .map(drop)
    };
    // SAFETY: the closure makes one system call, and neither allocates nor takes a lock.
    unsafe { command.pre_exec(arrange) };
    Ok(())
}
