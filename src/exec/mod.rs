//! `hcasim exec`: boots guests and runs a command, or a shell, in them.

mod diagnoses;
mod ipxe;
mod join;
mod prefix;
mod shell;
mod terminal;

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::ensure;
use clap::Args;
use qemu_glue::guest::{Command, Guest, GuestError, Process};

use self::ipxe::IpxeArgs;
use self::prefix::Prefixed;
use crate::guest_args::{GuestArgs, seconds};
use crate::host_args::{HostArgs, node_number};
use crate::lab_args::LabArgs;
use crate::lab_directory;
use crate::output::Stdout;
use crate::session::Session;
use crate::status::Status;

const TICK: Duration = Duration::from_millis(10);

#[derive(Args)]
pub struct ExecArgs {
    /// Boot nothing, and use the guests of the lab that runs in this directory, or with none in
    /// HCASIM_LAB
    #[arg(long, value_name = "DIR", conflicts_with_all = ExecArgs::for_booting())]
    join: Option<Option<PathBuf>>,
    #[command(flatten)]
    hosts: HostArgs,
    /// Run the command only on this guest, as in node2; may be repeated [default: on all]
    #[arg(long, value_name = "NODE", value_parser = node_number, value_delimiter = ',')]
    on: Vec<usize>,
    /// Fail if the command has not ended after this long
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    timeout: Option<Duration>,
    /// The command, run as root with HCASIM_NODE set to 1, 2 and so on [default: a shell]
    #[arg(trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,

    #[command(flatten)]
    lab: LabArgs,
    #[command(flatten)]
    guest: GuestArgs,
    #[command(flatten)]
    ipxe: IpxeArgs,
}

impl ExecArgs {
    /// The options that say how to make a lab.
    fn for_booting() -> Vec<clap::Id> {
        let parts = [HostArgs::augment_args, GuestArgs::augment_args, IpxeArgs::augment_args];
        let options = parts.into_iter().fold(clap::Command::new(""), |all, add| add(all));
        options.get_arguments().map(|it| it.get_id().clone()).chain(LabArgs::ids()).collect()
    }

    fn is_interactive(&self) -> bool {
        self.command.is_empty() && io::stdin().is_terminal()
    }

    /// Whether the command runs on `guest`.
    fn chooses(&self, node: usize) -> bool {
        match self.on.is_empty() {
            true => !self.command.is_empty() || node == 1,
            false => self.on.contains(&node),
        }
    }
}

pub fn run(args: &ExecArgs) -> anyhow::Result<Status> {
    let is_one_shell = args.on.len() < 2 || !args.command.is_empty();
    if let Some(directory) = &args.join {
        ensure!(is_one_shell, "a shell runs on one guest only");
        let directory = lab_directory::find("--join", directory.as_deref())?;
        return lab_directory::conclude(join::run(args, &directory));
    }
    let hosts = args.hosts.count();
    for node in &args.on {
        ensure!(*node <= hosts, "--on node{node} needs --hosts {node} or more");
    }
    args.hosts.check()?;
    if let Some(ipxe) = args.ipxe.read()? {
        ensure!(!args.hosts.uml.contains(&hosts), "--uml node{hosts}: the last guest runs iPXE");
        return ipxe::run(args, ipxe);
    }
    ensure!(is_one_shell, "a shell runs on one guest only");
    Session::run(&args.lab, &args.guest, &args.hosts.uml, hosts, |session| {
        session.boot(hosts)?;
        let interactive = args.is_interactive();
        match session.open(!args.hosts.no_wait) {
            // A shell is how one finds out why.
            Err(error @ GuestError::Failed { .. }) if interactive => eprintln!("hcasim: {error}"),
            other => other?,
        }
        let guests = &session.guests;
        if interactive {
            return shell::run(&guests[args.on.first().map_or(0, |node| node - 1)], args.timeout);
        }
        run_command(args, guests, "bash")
    })
}

fn run_command(args: &ExecArgs, guests: &[Guest], default: &str) -> Result<Status, GuestError> {
    let chosen: Vec<&Guest> = guests.iter().filter(|guest| args.chooses(guest.node())).collect();
    let mut running = Vec::new();
    for guest in &chosen {
        let mut command = match args.command.is_empty() {
            true => Command::new([default]),
            false => Command::new(&args.command),
        };
        command = command.timeout(args.timeout.unwrap_or(Duration::MAX));
        if chosen.len() == 1 {
            command = command.stdin(io::stdin());
        }
        guest.wait_until_ready()?;
        running.push(Job::start(guest, command, args.hosts.count() > 1)?);
    }

    let mut status = Status::Success;
    while !running.is_empty() {
        for job in running.extract_if(.., |job| job.process.is_finished()) {
            if !job.finish()? {
                status = Status::Failed;
            }
        }
        // A command would wait for ever on a peer that has died, even one with no command.
        guests.iter().try_for_each(Guest::check_alive)?;
        std::thread::sleep(TICK);
    }
    Ok(status)
}

/// The command on one guest.
struct Job {
    node: usize,
    process: Process,
    writers: Option<(Prefixed<Stdout>, Prefixed<io::Stderr>)>,
}

impl Job {
    fn start(guest: &Guest, command: Command, prefixed: bool) -> Result<Self, GuestError> {
        let node = guest.node();
        let writers =
            prefixed.then(|| (Prefixed::new(node, Stdout), Prefixed::new(node, io::stderr())));
        let command = match writers.clone() {
            Some((stdout, stderr)) => command.output_to(stdout, stderr),
            None => command.output_to(Stdout, io::stderr()),
        };
        Ok(Self { node, process: guest.spawn(command)?, writers })
    }

    /// Whether the command succeeded.
    fn finish(self) -> Result<bool, GuestError> {
        let output = self.process.wait();
        if let Some((stdout, stderr)) = self.writers {
            stdout.finish();
            stderr.finish();
        }
        let status = output?.status;
        if !status.success() {
            eprintln!("hcasim: the command failed on node{} ({status})", self.node);
        }
        Ok(status.success())
    }
}
