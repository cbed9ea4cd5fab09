//! Child processes: they do not outlive hcasim, and their last messages are kept.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, Read};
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

/// Passes every line of `output` to `each`, and returns the last `count` of them.
pub(crate) fn last_lines(
    output: impl Read,
    count: usize,
    mut each: impl FnMut(&str),
) -> Vec<String> {
    let mut last = VecDeque::new();
    for line in BufReader::new(output).split(b'\n').map_while(Result::ok) {
        let line = String::from_utf8_lossy(&line).into_owned();
        each(&line);
        last.push_back(line);
        if last.len() > count {
            last.pop_front();
        }
    }
    last.into()
}
