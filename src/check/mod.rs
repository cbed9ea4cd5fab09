//! `hcasim check`: judges the forwarding tables of a topology, of a running lab or of a cluster.

mod meter;
mod page;
mod sections;
mod source;

use std::fs::File;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use clap::{ArgGroup, Args, value_parser};
use fabric_sim::check::{Check, CheckOptions, Report, Step};
use fabric_sim::{FabricOptions, hostlist};
use ib_protocol::text::{decode, printable};
use lab::control::{Command, ControlError, Pending};
use runtime::control::{Client, ClientError};
use serde_json::Value;

use self::meter::Meter;
pub use self::sections::to_text;
use crate::files::{claims, read_at_most, save};
use crate::status::Status;
use crate::topology::RoutingName;
use crate::topology::name_map::NameMapArgs;

const MAX_HOSTS_FILE: usize = 16 << 20;
/// How often a lab that waits for its SA is asked whether it is done.
const INTERVAL: Duration = Duration::from_millis(20);
const ASKING: &str = "asking the SA for each port's path SLs";
const TRYING: &str = "trying each failure";
const EXAMPLES: &str = "\
Examples:
  hcasim check --topology cluster.topo --tables cluster.fts    from ibnetdiscover and dump_fts
  hcasim check --topology fat-tree:16 --routing fat-tree --without spine3
  hcasim check --join /tmp/lab --each-failure --hosts-file job.txt

The exit status is 1 if a pair is unreachable or there is a loop.";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
#[command(group = ArgGroup::new("source").required(true).multiple(true))]
pub struct CheckArgs {
    /// The fabric, as `hcasim topology` takes it. Without --tables, the built-in SM routes it
    #[arg(long, value_name = "FILE|GENERATOR", group = "source")]
    topology: Option<PathBuf>,

    #[command(flatten)]
    names: NameMapArgs,

    /// The tables, from dump_fts, ibroute, OpenSM or ibdiagnet, with SL-to-VL tables and path SLs
    /// if there are any. A folder stands for the dumps in it, and - for standard input
    #[arg(long, value_name = "FILE", num_args = 1.., group = "source")]
    tables: Vec<PathBuf>,

    /// Take the tables of the lab that runs in this directory, whichever SM wrote them
    #[arg(long, value_name = "DIR", group = "source", conflicts_with_all = ["topology", "tables", "node_name_map"])]
    join: Option<PathBuf>,

    /// How the built-in SM routes [default: min-hop]
    #[arg(long, value_enum, conflicts_with_all = ["join", "tables"])]
    routing: Option<RoutingName>,

    /// The LMC that the built-in SM gives to every CA port [default: each port's own]
    #[arg(long, value_name = "0-7", value_parser = value_parser!(u8).range(0..=7))]
    #[arg(conflicts_with_all = ["join", "tables"])]
    lmc: Option<u8>,

    /// Remove a node, or the cable at one of its ports, and reroute. It can be repeated
    #[arg(long, value_name = "NODE[:PORT]")]
    without: Vec<String>,

    /// Try the failure of each switch and each cable, and list them worst first
    #[arg(long)]
    each_failure: bool,

    /// Count only the hosts in this file, such as node[01-16,20], in Slurm's host-list syntax
    #[arg(long, value_name = "FILE")]
    hosts_file: Option<PathBuf>,

    /// Print JSON, with whole lists
    #[arg(long)]
    json: bool,

    /// Write a web page that draws the fabric with its links coloured by load; or only the
    /// picture, if the name ends in .svg
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
}

pub fn run(args: &CheckArgs) -> anyhow::Result<Status> {
    let mut options = CheckOptions::default();
    options.hosts = args.hosts_file.as_deref().map(read_hosts).transpose()?;
    options.without.clone_from(&args.without);
    (options.each_failure, options.draw) = (args.each_failure, args.report.is_some());
    if let Some(path) = &args.report {
        claims::Output::file(path).claim()?;
        let writable = runtime::files::check_writable(path);
        writable.with_context(|| format!("cannot write {}", path.display()))?;
    }
    let mut report = match &args.join {
        Some(directory) => check_lab(directory, options)?,
        None => check_here(args, options)?,
    };
    if let Some((path, picture)) = args.report.as_ref().zip(report.picture.take()) {
        let is_picture = path.extension().is_some_and(|it| it.eq_ignore_ascii_case("svg"));
        let source = [&args.join, &args.topology].into_iter().flatten().chain(&args.tables).next();
        let title = source.and_then(|path| path.file_name()).unwrap_or_default().to_string_lossy();
        let content = if is_picture { picture } else { page::render(&title, &report, &picture) };
        save(path, content.as_bytes())?;
    }
    print!("{}", if args.json { crate::output::ascii_json(&report)? } else { to_text(&report) });
    Ok(if report.is_sound() { Status::Success } else { Status::Failed })
}

/// The list in a file, made short enough for one command.
fn read_hosts(path: &std::path::Path) -> anyhow::Result<String> {
    let read = || {
        let bytes = match path.as_os_str() == "-" {
            true => read_at_most(std::io::stdin(), MAX_HOSTS_FILE)?,
            false => read_at_most(File::open(path)?, MAX_HOSTS_FILE)?,
        };
        hostlist::expand(&decode(&bytes)).map_err(anyhow::Error::msg)
    };
    let names = read().with_context(|| printable(&path.to_string_lossy()))?;
    claims::input(path)?;
    Ok(hostlist::fold(&names))
}

fn check_here(args: &CheckArgs, options: CheckOptions) -> anyhow::Result<Report> {
    let source = match &args.topology {
        Some(source) => source.clone(),
        None => source::topology_beside(&args.tables)?,
    };
    let mut topology = crate::topology::source::read(&source)?.topology;
    args.names.apply(&mut topology)?;
    let mut meter = Meter::new();
    let snapshot = if args.tables.is_empty() {
        let mut fabric = FabricOptions::default();
        (fabric.routing, fabric.lmc) = (args.routing.map(Into::into).unwrap_or_default(), args.lmc);
        meter.step("bringing the subnet up");
        source::sweep(&topology, fabric)?
    } else {
        source::read_dumps(&topology, &args.tables, &mut meter)?
    };
    let refusal = |error| ControlError::of_check(error, &topology.labels(&[]));
    let mut check = Check::new(snapshot, options).map_err(refusal)?;
    meter.step("following the routes");
    loop {
        match check.step() {
            Step::Working { done, total } => meter.count(TRYING, done as u64, total as u64),
            Step::Done(report) => return Ok(*report),
        }
    }
}

fn check_lab(directory: &std::path::Path, options: CheckOptions) -> anyhow::Result<Report> {
    let command = Command::Check {
        hosts: options.hosts,
        without: Some(options.without),
        each_failure: Some(options.each_failure),
        count: Some(u32::MAX),
        draw: Some(options.draw),
        job: None,
    };
    Ok(serde_json::from_value(ask_lab(&mut Client::connect(directory)?, &command)?)?)
}

/// Has a lab carry a `check` out to its end.
pub fn ask_lab(client: &mut Client, command: &Command) -> Result<Value, ClientError> {
    let mut meter = Meter::new();
    meter.step("following the routes");
    let mut answer = client.execute(command)?;
    while let Some(pending) = Pending::of(&answer) {
        let what = if pending.waits_for_sa { ASKING } else { TRYING };
        meter.count(what, pending.done as u64, pending.total as u64);
        if pending.waits_for_sa {
            std::thread::sleep(INTERVAL);
        }
        answer = client.execute(&pending.command())?;
    }
    Ok(answer)
}
