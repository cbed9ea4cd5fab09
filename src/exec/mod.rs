//! `hcasim exec`: boots guests and runs a command, or a shell, in them.

mod ipxe;
mod prefix;
mod shell;

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::time::Duration;

use anyhow::ensure;
use clap::{Args, value_parser};
use qemu_glue::guest::{Command, Guest, GuestError, MAX_GUESTS, Process};

use self::ipxe::IpxeArgs;
use self::prefix::Prefixed;
use crate::guest_args::{GuestArgs, seconds};
use crate::lab_args::LabArgs;
use crate::output::Stdout;
use crate::session::Session;
use crate::status::Status;

const TICK: Duration = Duration::from_millis(10);

#[derive(Args)]
pub struct ExecArgs {
    /// How many guests to boot
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u8).range(1..=MAX_GUESTS as i64))]
    hosts: u8,
    /// Run the command only on this guest, as in node2; may be repeated [default: on all]
    #[arg(long, value_name = "NODE", value_parser = node_number, value_delimiter = ',')]
    on: Vec<usize>,
    /// Make this guest User-Mode Linux, with sanitizers, in place of QEMU; may be repeated.
    /// --kernel then names a source tree
    #[arg(long, value_name = "NODE", value_parser = node_number, value_delimiter = ',')]
    uml: Vec<usize>,
    /// Fail if the command has not ended after this long
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    timeout: Option<Duration>,
    /// Start the command without waiting for active ports
    #[arg(long)]
    no_wait: bool,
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
    /// Whether the command runs on `guest`.
    fn chooses(&self, guest: &Guest) -> bool {
        match self.on.is_empty() {
            true => !self.command.is_empty() || guest.node() == 1,
            false => self.on.contains(&guest.node()),
        }
    }
}

pub fn run(args: &ExecArgs) -> anyhow::Result<Status> {
    let hosts = usize::from(args.hosts);
    for node in &args.on {
        ensure!(*node <= hosts, "--on node{node} needs --hosts {node} or more");
    }
    for node in &args.uml {
        ensure!(*node <= hosts, "--uml node{node} needs --hosts {node} or more");
    }
    if let Some(ipxe) = args.ipxe.read()? {
        ensure!(!args.uml.contains(&hosts), "--uml node{hosts}: the last guest runs iPXE");
        return ipxe::run(args, ipxe);
    }
    ensure!(args.on.len() < 2 || !args.command.is_empty(), "a shell runs on one guest only");
    Session::run(&args.lab, &args.guest, &args.uml, hosts, |session| {
        session.boot(hosts)?;
        let interactive = args.command.is_empty() && io::stdin().is_terminal();
        if !args.no_wait {
            match session.wait_for_ports() {
                // A shell is how one finds out why.
                Err(error @ GuestError::Failed { .. }) if interactive => {
                    eprintln!("hcasim: {error}")
                }
                other => other?,
            }
        }
        let guests = &session.guests;
        if interactive {
            return shell::run(&guests[args.on.first().map_or(0, |node| node - 1)], args.timeout);
        }
        run_command(args, guests, "bash")
    })
}

fn run_command(args: &ExecArgs, guests: &[Guest], default: &str) -> Result<Status, GuestError> {
    let chosen: Vec<&Guest> = guests.iter().filter(|guest| args.chooses(guest)).collect();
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
        running.push(Job::start(guest, command, args.hosts > 1)?);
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

fn node_number(text: &str) -> Result<usize, String> {
    let number = text.strip_prefix("node").unwrap_or(text).parse().ok();
    number.filter(|&number| number > 0).ok_or("expected node1, node2 and so on".to_owned())
}
