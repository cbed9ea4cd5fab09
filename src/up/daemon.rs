//! The process of a lab that stays up.

use std::fs::File;
use std::io;
use std::os::fd::{BorrowedFd, FromRawFd, OwnedFd};
use std::time::Duration;

use anyhow::Context;
use qemu_glue::guest::{GuestError, GuestState};
use rustix::io::{FdFlags, fcntl_getfd, fcntl_setfd};
use rustix::process::{self, Pid, PidfdFlags};
use signal_hook::consts::SIGTERM;

use super::UpArgs;
use crate::session::Session;
use crate::signals::wait_for_exit;
use crate::status::Status;

const TICK: Duration = Duration::from_millis(20);

pub fn run(args: &UpArgs) -> anyhow::Result<Status> {
    process::setsid()?;
    let inherited = take_inherited()?;
    if let Some(owner) = args.owner.and_then(Pid::from_raw) {
        let owner = process::pidfd_open(owner, PidfdFlags::empty())
            .with_context(|| format!("--owner {owner}"))?;
        std::thread::spawn(move || {
            wait_for_exit(&owner);
            eprintln!("hcasim: the lab's owner has ended");
            signal_hook::low_level::raise(SIGTERM)
        });
    }
    let hosts = args.hosts.count();
    Session::run(&args.lab, &args.guest, &args.hosts.uml, hosts, |session| {
        session.boot(hosts)?;
        session.open(!args.hosts.no_wait)?;
        // Not sooner, as an option may name one, such as /dev/fd/63.
        drop(inherited);
        detach().or(Err(GuestError::Cancelled))?;
        while !session.is_cancelled() {
            std::thread::sleep(TICK);
        }
        // A guest's failure ends no lab that stays up, as it can be powered on again.
        session.guests.iter().try_for_each(|guest| match guest.state() {
            GuestState::Failed(error) => Err(error),
            _ => Ok(()),
        })?;
        Ok(Status::Success)
    })
}

/// The caller's descriptors above the standard three, which no guest gets from now on. Whoever waits
/// for the end of such a pipe, or for such a lock, would otherwise wait for the lab's end.
#[allow(unsafe_code, reason = "an inherited descriptor is known only by its number")]
fn take_inherited() -> io::Result<Vec<OwnedFd>> {
    let mut inherited = Vec::new();
    for entry in std::fs::read_dir("/proc/self/fd")? {
        let Ok(number @ 3..) = entry?.file_name().to_string_lossy().parse() else { continue };
        // SAFETY: it is listed as open, and there is no other thread yet that could close it.
        let descriptor = unsafe { BorrowedFd::borrow_raw(number) };
        if !fcntl_getfd(descriptor)?.contains(FdFlags::CLOEXEC) {
            fcntl_setfd(descriptor, FdFlags::CLOEXEC)?;
            // SAFETY: nothing else owns it, as all that this process has opened has that flag.
            inherited.push(unsafe { OwnedFd::from_raw_fd(number) });
        }
    }
    Ok(inherited)
}

/// Tells `up` that the lab is ready, and lets go of it and its terminal.
fn detach() -> io::Result<()> {
    process::set_parent_process_death_signal(None)?;
    let nothing = File::options().read(true).write(true).open("/dev/null")?;
    rustix::stdio::dup2_stdin(&nothing)?;
    rustix::io::write(io::stdout(), b"\n")?;
    Ok(rustix::stdio::dup2_stdout(&nothing)?)
}
