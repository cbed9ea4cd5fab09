//! The keeper: the parent of a program that runs at a node, and of every orphan that it leaves.
//!
//! It ends them all when the lab stops, or when hcasim dies before the program. Only a process of
//! its own can do that for a daemon, and after SIGKILL. It also holds what those programs need for
//! as long as any of them runs: the client library, the way to the lab, and their scratch folder.
//!
//! Its arguments are `foreground` or `background`, the lab's folder, the scratch folder, and the
//! program's words. Its standard input is a socket to hcasim, on which two descriptors wait: a
//! connection to the lab, and the program's standard input.

#![allow(unsafe_code, reason = "it makes system calls with no crate")]

mod c;
#[path = "../src/umad/protocol.rs"]
mod protocol;
#[path = "../preload/c.rs"]
#[allow(unused, reason = "the library uses the rest")]
mod shared;

use std::ffi::c_int;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{self, Command};
use std::{env, iter};

use crate::protocol::{
    BACKGROUND, END_ALL, LEAVE_RUNNING, SOCKET, SOCKET_VARIABLE, TREES_VARIABLE,
};

const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/preload"));
/// `struct signalfd_siginfo`.
const SIGNAL_INFO_LEN: usize = 128;

fn main() -> io::Result<()> {
    let arguments: Vec<_> = env::args_os().skip(1).collect();
    let [mode, folder, scratch, program, words @ ..] = arguments.as_slice() else {
        return Err(io::Error::other("only hcasim starts this"));
    };
    let owner = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let receive = || {
        let (_, attached) = shared::receive(owner.as_fd(), &mut [0], 0)?;
        attached.ok_or_else(|| io::Error::other("a descriptor is missing"))
    };
    let lab = receive()?;
    let mut command = Command::new(program);
    command.args(words).stdin(receive()?);
    // It holds the library until the last program that could load it has ended.
    let keeper = Keeper::start(command, mode == BACKGROUND, Path::new(folder), Path::new(scratch));
    match &keeper {
        Ok(keeper) => {
            report(&owner, &[0]);
            keeper.watch(&owner, &lab);
        }
        Err(error) => report(&owner, &[error.raw_os_error().unwrap_or(shared::EIO)]),
    }
    end_all();
    fs::remove_dir_all(scratch)
}

fn report(mut owner: &UnixStream, numbers: &[c_int]) {
    let bytes: Vec<_> = numbers.iter().flat_map(|number| number.to_ne_bytes()).collect();
    let _ = owner.write_all(&bytes);
}

struct Keeper {
    program: c_int,
    has_own_group: bool,
    child_ended: File,
    /// Programs reach these through `/proc`.
    _held: [File; 2],
}

impl Keeper {
    fn start(
        mut command: Command,
        has_own_group: bool,
        folder: &Path,
        scratch: &Path,
    ) -> io::Result<Self> {
        c::become_reaper(c"keeper")?;
        let child_ended = c::watch_children()?;
        // A file in the temporary folder could be `noexec`, and the loader would go on without it.
        let mut library = shared::memory_file(c"libhcasim-umad.so")?;
        library.write_all(LIBRARY)?;
        // The socket's whole path may be too long for an address.
        let socket =
            File::options().read(true).custom_flags(c::O_PATH).open(folder.join(SOCKET))?;
        let path_of = |file: &File| format!("/proc/{}/fd/{}", process::id(), file.as_raw_fd());
        let mut preload = env::var_os("LD_PRELOAD").unwrap_or_default();
        preload.push(if preload.is_empty() { "" } else { ":" });
        preload.push(path_of(&library));
        command.env("LD_PRELOAD", preload).env(SOCKET_VARIABLE, path_of(&socket));
        command.env(TREES_VARIABLE, scratch.canonicalize()?.join(".sysfs"));

        // A SIGKILL for hcasim's process group must miss the keeper. A group that is outside this
        // PID namespace reads as 0, and could not be joined again.
        let group = c::getpgrp();
        if has_own_group || group != 0 {
            c::setpgid(0, 0);
            command.process_group(if has_own_group { 0 } else { group });
        }
        let prepare = move || {
            c::prepare_signals(has_own_group);
            Ok(())
        };
        // SAFETY: the closure makes only system calls, and this process has one thread.
        let program = unsafe { command.pre_exec(prepare) }.spawn()?.id().cast_signed();
        c::drop_standard_streams()?;
        Ok(Self { program, has_own_group, child_ended, _held: [library, socket] })
    }

    /// Returns when no process is left, or all are to be ended.
    fn watch(&self, mut owner: &UnixStream, lab: &File) {
        let (mut is_running, mut has_owner) = (true, true);
        loop {
            let [lab_stopped, ordered, child_ended] = c::wait_for([
                Some((lab.as_fd(), 0)),
                has_owner.then(|| (owner.as_fd(), c::POLLIN)),
                Some((self.child_ended.as_fd(), c::POLLIN)),
            ]);
            if lab_stopped {
                return;
            }
            if ordered {
                let mut order = [END_ALL];
                // An owner that hangs up without a word has been killed.
                let _ = owner.read_exact(&mut order);
                let target = if self.has_own_group { -self.program } else { self.program };
                match order {
                    [LEAVE_RUNNING] => has_owner = false,
                    [END_ALL] => return,
                    [signal] if is_running => _ = c::kill(target, signal.into()),
                    _ => {}
                }
            }
            if child_ended {
                let _ = (&self.child_ended).read(&mut [0; SIGNAL_INFO_LEN]);
                let (ended, are_more) = reap();
                let is_program = |(pid, _): &&(c_int, c_int)| is_running && *pid == self.program;
                if let Some(&(_, status)) = ended.iter().find(is_program) {
                    is_running = false;
                    report(owner, &[status, are_more.into()]);
                }
                if !are_more {
                    return;
                }
            }
        }
    }
}

/// Returns each child that has ended with its status, and whether any is left.
fn reap() -> (Vec<(c_int, c_int)>, bool) {
    let (mut pid, mut status) = (0, 0);
    let next = || {
        pid = c::waitpid(-1, &mut status, c::WNOHANG);
        (pid > 0).then_some((pid, status))
    };
    let ended = iter::from_fn(next).collect();
    (ended, pid == 0)
}

/// Kills generation after generation. A child's ID stays its own until it is reaped here.
fn end_all() {
    while reap().1 {
        let killed: Vec<_> = children().filter(|&pid| c::kill(pid, c::SIGKILL) == 0).collect();
        if killed.is_empty() {
            // What is left has become another user's.
            return;
        }
        for pid in killed {
            c::waitpid(pid, &mut 0, 0);
        }
    }
}

fn children() -> impl Iterator<Item = c_int> {
    fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(|entry| {
        let pid = entry.file_name().to_str()?.parse().ok()?;
        let stat = fs::read(entry.path().join("stat")).ok()?;
        // The name, in brackets, can hold anything. The state and the parent follow it.
        let rest = str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?;
        (rest.split_whitespace().nth(1)?.parse() == Ok(process::id())).then_some(pid)
    })
}
