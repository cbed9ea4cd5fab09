//! The `hcasim` command: arguments and output, no logic.

#[macro_use]
mod output;
mod outside;

mod bench;
mod caps;
mod check;
mod ctl;
mod demo;
mod doctor;
mod down;
mod exec;
mod files;
mod fuzz;
mod guest_args;
mod host_args;
mod job_control;
mod kit;
mod lab_args;
mod lab_directory;
mod launchers;
mod layer_args;
mod link_args;
mod logging;
mod manual;
mod profile_args;
mod progress;
mod replay;
mod run;
mod serve;
mod session;
mod signals;
mod sm_args;
mod status;
mod strict_args;
mod tool;
mod topology;
mod up;

use std::process::ExitCode;

use clap::{ArgAction, CommandFactory, Parser, Subcommand};

use crate::status::Status;

/// A Mellanox ConnectX InfiniBand card and its fabric in software, for unmodified drivers.
#[derive(Parser)]
#[command(version, after_help = status::HELP)]
struct Cli {
    /// Trace to standard error; repeat for more. HCASIM_LOG=device_model=trace,info picks parts
    #[arg(short, long, global = true, action = ArgAction::Count)]
    verbose: u8,

    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Measure speed on this machine, beside memcpy and Soft-RoCE
    Bench(bench::BenchArgs),
    /// Report a profile's limits under the names of Windows' MSFT_NetAdapter_RdmaAdapterInfo
    Caps(caps::CapsArgs),
    /// Judge forwarding tables: reachability, credit loops, load, and what a failure would do
    Check(Box<check::CheckArgs>),
    /// Print a script that completes hcasim's arguments in a shell
    #[command(after_help = "Example: source <(hcasim completions bash)")]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
    /// Inspect or disturb a running lab
    Ctl(ctl::CtlArgs),
    /// Boot two guests and show RDMA traffic between them
    Demo(Box<demo::DemoArgs>),
    /// Say what is missing on this machine, and how to get it
    Doctor,
    /// End a lab that `up` started, and report on it
    Down(down::DownArgs),
    /// Boot guests with cards, or join some that are up, and run a command or a shell in them
    Exec(Box<exec::ExecArgs>),
    /// Fuzz the Linux driver with a card that spoils chosen replies
    #[command(subcommand)]
    Fuzz(fuzz::FuzzCommand),
    /// Build, find or remove the Debian tree that guests boot
    #[command(subcommand)]
    Kit(kit::KitCommand),
    /// Print the man page, or write one for each subcommand
    #[command(after_help = "Example: hcasim man --dir ~/.local/share/man/man1")]
    Man {
        /// Write a page for each subcommand into this folder, and print none
        #[arg(long, value_name = "DIR")]
        dir: Option<std::path::PathBuf>,
    },
    /// Run a recorded lab again with no guest, to capture, trace or inspect it
    Replay(replay::ReplayArgs),
    /// Run scenario scripts as tests, or list and show those that are built in
    Run(Box<run::RunArgs>),
    /// Offer cards on sockets to your own QEMU guests
    Serve(Box<serve::ServeArgs>),
    /// Run OpenSM or a diagnostic tool on the host, with no guest
    Tool(Box<tool::ToolArgs>),
    /// Check, summarise, sweep or draw a topology
    Topology(topology::TopologyArgs),
    /// Boot guests with cards, and leave them running for `exec --join`
    Up(Box<up::UpArgs>),
}

/// Runs a subcommand. An `Err` is bad usage or bad input: it is printed, and the status is 2.
fn run(cli: Cli) -> anyhow::Result<Status> {
    logging::start(cli.verbose)?;
    if let Command::Bench(_) | Command::Demo(_) | Command::Exec(_) | Command::Run(_) = cli.command {
        job_control::stop_guests_too();
    }
    match cli.command {
        Command::Bench(args) => bench::run(&args),
        Command::Caps(args) => caps::run(&args),
        Command::Check(args) => check::run(&args),
        Command::Completions { shell } => manual::completions(shell, Cli::command()),
        Command::Ctl(args) => ctl::run(&args),
        Command::Demo(args) => demo::run(*args),
        Command::Doctor => Ok(doctor::run()),
        Command::Down(args) => down::run(&args),
        Command::Exec(args) => exec::run(&args),
        Command::Fuzz(command) => fuzz::run(command),
        Command::Kit(command) => kit::run(command),
        Command::Man { dir } => manual::man(dir.as_deref(), Cli::command()),
        Command::Replay(args) => replay::run(&args),
        Command::Run(args) => run::run(&args),
        Command::Serve(args) => serve::run(&args),
        Command::Tool(args) => tool::run(&args),
        Command::Topology(args) => topology::run(&args),
        Command::Up(args) => up::run(*args),
    }
}

fn main() -> ExitCode {
    let status = match Cli::try_parse() {
        Ok(cli) => run(cli).unwrap_or_else(|error| {
            eprintln!("hcasim: {error:#}");
            Status::BadInput
        }),
        Err(error) if error.use_stderr() => error.exit(),
        Err(help) => output::watch(help.print()).map_or(Status::BadInput, |()| Status::Success),
    };
    ExitCode::from(output::conclude(status) as u8)
}
