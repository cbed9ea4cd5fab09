//! The process of a lab that stays up.

use std::fs::File;
use std::io;
use std::time::Duration;

use anyhow::Context;
use qemu_glue::guest::{GuestError, GuestState};
use rustix::process::{self, Pid, PidfdFlags};
use signal_hook::consts::SIGTERM;

use super::UpArgs;
use crate::session::Session;
use crate::signals::wait_for_exit;
use crate::status::Status;

const TICK: Duration = Duration::from_millis(20);

pub fn run(args: &UpArgs) -> anyhow::Result<Status> {
    process::setsid()?;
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

/// Tells `up` that the lab is ready, and lets go of it and its terminal.
fn detach() -> io::Result<()> {
    process::set_parent_process_death_signal(None)?;
    let nothing = File::options().read(true).write(true).open("/dev/null")?;
    rustix::stdio::dup2_stdin(&nothing)?;
    rustix::io::write(io::stdout(), b"\n")?;
    Ok(rustix::stdio::dup2_stdout(&nothing)?)
}
