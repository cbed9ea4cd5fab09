//! `hcasim topology`, and the reading of every `--topology` argument.

pub mod name_map;
pub mod source;
mod summary;

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::{Args, ValueEnum};
use fabric_sim::topology::NodeKind;
use fabric_sim::{Fabric, FabricOptions, Output, Routing, Topology};
use ib_protocol::Time;

use self::name_map::NameMapArgs;
use self::summary::{Summary, Sweep};
use crate::files::{claims, save};
use crate::status::Status;

/// How long, in virtual time, the subnet manager gets to bring a subnet up.
const SWEEP_LIMIT: Duration = Duration::from_secs(60);
const MAX_DIAGNOSES: usize = 10;

const GENERATORS: &str = "\
Generators, each of which also takes ,width=1x|2x|4x|8x|12x and ,speed=SDR…XDR:
  star:HOSTS[,ports=1|2]                   hosts on one switch
  pair[,ports=1|2]                         two hosts back to back
  fat-tree:PORTS[,levels=3][,hosts=N]      switches of PORTS ports; N hosts on each leaf
    [,taper=1][,uplinks=N]                 hosts for each uplink of a leaf, or its uplinks
  torus:XxYxZ[,hosts=1]                    one to eight dimensions; hosts on each switch
  dragonfly+:GROUPS[,ports=36]             groups of leaves and spines, all joined to each other
    [,leaves=N][,hosts=N]                  leaves in each group; hosts on each leaf
  rail:HOSTS[,rails=8][,ports=64]          hosts with a CA on each rail, and a leaf for each rail";

#[derive(Args)]
#[command(after_help = GENERATORS)]
pub struct TopologyArgs {
    /// Output of ibnetdiscover or iblinkinfo, a .lst or db_csv file, an ibsim net file, a
    /// generator, or - for standard input
    #[arg(value_name = "FILE|GENERATOR")]
    source: PathBuf,

    #[command(flatten)]
    names: NameMapArgs,

    /// Bring the subnet up and walk its tables; exit with status 1 if a cabled port is not Active
    /// or CAs cannot reach each other
    #[arg(long)]
    sweep: bool,

    /// How the sweep routes
    #[arg(long, value_enum, default_value_t = RoutingName::MinHop, requires = "sweep")]
    routing: RoutingName,

    /// List the nodes too
    #[arg(long)]
    list: bool,

    /// Print JSON
    #[arg(long)]
    json: bool,

    /// Draw the topology, by level
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,

    /// Save the topology as ibnetdiscover would print it, which ibsim reads too
    #[arg(long, value_name = "FILE")]
    write: Option<PathBuf>,

    /// Save the switches and the hosts below them as Slurm's topology.conf
    #[arg(long, value_name = "FILE")]
    slurm: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum RoutingName {
    MinHop,
    UpDown,
    FatTree,
}

impl From<RoutingName> for Routing {
    fn from(name: RoutingName) -> Self {
        match name {
            RoutingName::MinHop => Self::MinHop,
            RoutingName::UpDown => Self::UpDown,
            RoutingName::FatTree => Self::FatTree,
        }
    }
}

pub fn run(args: &TopologyArgs) -> anyhow::Result<Status> {
    let mut source = source::read(&args.source)?;
    source.notices.extend(args.names.apply(&mut source.topology)?);
    let topology = &source.topology;
    let mut outputs = [&args.svg, &args.write, &args.slurm].into_iter().flatten();
    outputs.try_for_each(|path| claims::Output::file(path).claim())?;
    if let Some(path) = &args.slurm {
        save_for_slurm(path, topology)?;
    }
    if let Some(path) = &args.svg {
        let title = args.source.file_name().unwrap_or_default().to_string_lossy();
        save(path, topology.to_svg(&title).as_bytes())?;
    }
    if let Some(path) = &args.write {
        save(path, topology.to_ibnetdiscover().as_bytes())?;
    }
    let sweep = args.sweep.then(|| sweep(topology, args.routing)).transpose()?;
    let is_broken = sweep.as_ref().is_some_and(|sweep| {
        sweep.unreachable_pairs > 0 || sweep.active_ports < 2 * topology.cables().len()
    });
    let summary = Summary::new(topology, &source.notices, sweep, args.list);
    print!("{}", if args.json { summary.to_json()? } else { summary.to_string() });
    Ok(if is_broken { Status::Failed } else { Status::Success })
}

fn save_for_slurm(path: &Path, topology: &Topology) -> anyhow::Result<()> {
    let (text, nameless) = topology.to_slurm();
    let remedy = "--node-name-map can give them one";
    anyhow::ensure!(
        text.lines().any(|line| !line.starts_with('#')),
        "--slurm: no CA on a switch has a host name in its description; {remedy}"
    );
    if !nameless.is_empty() {
        let count = nameless.len();
        eprintln!("hcasim: --slurm leaves out the CAs with no host name ({count}); {remedy}");
    }
    save(path, text.as_bytes())
}

fn sweep(topology: &Topology, routing: RoutingName) -> anyhow::Result<Sweep> {
    let mut options = FabricOptions::default();
    options.routing = routing.into();
    // There are no cards, so with no switch the SM can have a CA.
    options.sm_at =
        topology.nodes_of(NodeKind::Switch).chain(topology.nodes_of(NodeKind::Ca)).next();
    let mut fabric = Fabric::new(topology, options)?;
    settle(&mut fabric, topology, Time::ZERO);
    Ok(Sweep { active_ports: fabric.active_ports(), unreachable_pairs: fabric.unreachable_pairs() })
}

/// Runs a fabric with no cards until it is up or at rest, and returns the time then.
pub fn settle(fabric: &mut Fabric, topology: &Topology, mut now: Time) -> Time {
    let (limit, mut said) = (now + SWEEP_LIMIT, 0);
    loop {
        while fabric.is_busy() {
            if let Some(Output::Diagnosis(diagnosis)) = fabric.poll(now) {
                said += 1;
                if said <= MAX_DIAGNOSES {
                    eprintln!("hcasim: {diagnosis}");
                }
            }
        }
        let is_up = fabric.active_ports() == 2 * topology.cables().len();
        match fabric.next_deadline() {
            Some(deadline) if !is_up && deadline <= limit => now = now.max(deadline),
            _ => return now,
        }
        fabric.handle_timeout(now);
    }
}
