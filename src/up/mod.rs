//! `hcasim up`: boots guests in a process that stays behind.

mod daemon;
mod log;

use std::io::Read;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use anyhow::{Context, ensure};
use clap::{Args, value_parser};
use ib_protocol::text::shell_quoted;
use runtime::files::Place;
use rustix::process::Signal;

use self::log::Log;
use crate::guest_args::GuestArgs;
use crate::host_args::HostArgs;
use crate::lab_args::LabArgs;
use crate::lab_directory;
use crate::progress::Progress;
use crate::status::Status;

const TICK: Duration = Duration::from_millis(50);
const EXAMPLE: &str = "\
Example:
  hcasim up --hosts 2 --control /tmp/lab
  hcasim exec --join /tmp/lab --on node1 -- ping -c 3 node2
  hcasim down --join /tmp/lab";

#[derive(Args)]
#[command(after_help = EXAMPLE)]
pub struct UpArgs {
    #[command(flatten)]
    hosts: HostArgs,
    /// End the lab when this process ends, such as $$ in a script
    #[arg(long, value_name = "PID", value_parser = value_parser!(i32).range(1..))]
    owner: Option<i32>,
    /// This is the process that stays behind
    #[arg(long, hide = true)]
    daemon: bool,

    #[command(flatten)]
    lab: LabArgs,
    #[command(flatten)]
    guest: GuestArgs,
}

pub fn run(mut args: UpArgs) -> anyhow::Result<Status> {
    args.hosts.check()?;
    let directory = lab_directory::find("--control", args.lab.control.as_deref())?;
    args.lab.control = Some(directory.clone());
    for path in args.lab.pcap.iter().chain(&args.lab.record) {
        let is_standard = matches!(Place::of(path), Place::Stdout | Place::Stderr);
        ensure!(!is_standard, "{}: a lab that stays up needs a file or a FIFO", path.display());
    }
    if args.daemon { daemon::run(&args) } else { start(&directory) }
}

/// Starts the daemon, and shows its log until it is ready or has ended.
fn start(directory: &Path) -> anyhow::Result<Status> {
    let (mut log, errors) = Log::create(directory)?;
    let mut command = Command::new(std::env::current_exe()?);
    let words = std::env::args_os().skip(1).filter(|word| word != "--");
    command.args(words).arg("--daemon").stdout(Stdio::piped()).stderr(errors);
    // So Ctrl-C ends a lab that is still booting.
    qemu_glue::end_with_this_thread(&mut command, Signal::TERM);
    let mut daemon = command.spawn().context("cannot start the lab's process")?;
    let (mut output, (tell, told)) = (daemon.stdout.take().context("no pipe")?, mpsc::channel());
    std::thread::spawn(move || tell.send(output.read_exact(&mut [0]).is_ok()));

    let progress = Progress::new();
    progress.step("booting");
    let is_ready = loop {
        match told.recv_timeout(TICK) {
            Err(RecvTimeoutError::Timeout) => log.show_news(&progress)?,
            news => break news == Ok(true),
        }
    };
    let ending = (!is_ready).then(|| daemon.wait()).transpose()?;
    log.show_news(&progress)?;
    Ok(match ending.map(|ending| ending.code().ok_or(ending)) {
        None => {
            let name = shell_quoted(&directory.to_string_lossy());
            progress.say(&format!("the lab is up; `hcasim down --join {name}` ends it"));
            Status::Success
        }
        Some(Ok(code @ 1..)) => Status::of(code),
        Some(Ok(_)) => {
            progress.say("the lab was ended as it started");
            Status::Failed
        }
        Some(Err(ending)) => {
            progress.say(&format!("the lab's process has ended ({ending})"));
            Status::Failed
        }
    })
}
