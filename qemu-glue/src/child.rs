//! Child processes that do not outlive hcasim.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::{Signal, getpid, getppid, set_parent_process_death_signal};

/// Has the kernel send `signal` to the child when the *thread* that spawns it ends, however it
/// ends. So spawn the child from a thread that goes on to wait for it.
#[allow(unsafe_code, reason = "the setting can only be made between fork and exec")]
pub fn end_with_this_thread(command: &mut Command, signal: Signal) {
    let parent = getpid();
    let arrange = move || {
        set_parent_process_death_signal(Some(signal))?;
        // The parent may have died before the setting was made.
        if getppid() == Some(parent) { Ok(()) } else { Err(io::ErrorKind::Interrupted.into()) }
    };
    // SAFETY: the closure makes two system calls, and neither allocates nor takes a lock.
    unsafe { command.pre_exec(arrange) };
}
