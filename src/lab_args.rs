//! The options that describe a lab, shared by every subcommand that starts one.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use clap::{Args, ValueEnum, value_parser};
use fabric_sim::topology::NodeKind;
use fabric_sim::{FabricOptions, Partitions, Topology};
use lab::fault::Injection;
use lab::{Family, LabOptions, LinkLayers, Placement};
use qemu_glue::{GuestServer, ServedLab, Transport};
use runtime::control::ControlServer;
use runtime::files::Stream;
use runtime::umad::ToolServer;
use runtime::{PacketRing, Printer, Recording, Runtime, RuntimeOptions, Strictness, Summary};

use crate::files::claims::{self, Output};
use crate::files::read_at_most;
use crate::layer_args::LayerArgs;
use crate::link_args::LinkArgs;
use crate::outside::Outside;
use crate::profile_args::ProfileArgs;
use crate::sm_args::SmArgs;
use crate::status::Status;
use crate::strict_args::StrictArgs;
use crate::topology::name_map::NameMapArgs;
use crate::topology::{self, RoutingName};

const CAS_WITH_NO_HOSTS: usize = 2;

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Lab")]
pub struct LabArgs {
    /// Output of ibnetdiscover or iblinkinfo, a .lst or db_csv file, an ibsim net file, or a
    /// generator such as fat-tree:8 [default: one switch]
    #[arg(long, value_name = "FILE|GENERATOR")]
    topology: Option<PathBuf>,

    #[command(flatten)]
    names: NameMapArgs,

    /// Put a card, such as node1, in place of that CA [default: the CAs in file order]
    #[arg(long, value_name = "CARD=NAME|GUID")]
    attach: Vec<String>,

    #[command(flatten)]
    pub profiles: ProfileArgs,

    #[command(flatten)]
    pub layers: LayerArgs,

    /// Lead an Ethernet port out of the lab: to a socket for QEMU's `-netdev stream`, or to a tap
    /// that exists; may be repeated
    #[arg(long, value_name = "socket:PATH|tap:NAME")]
    outside: Vec<Outside>,

    /// Cards in each host
    #[arg(long, value_name = "1|2", default_value_t = 1, value_parser = value_parser!(u8).range(1..=2))]
    cards: u8,

    /// Ports of each card that are cabled to the switch, if no topology is given. On mlx5, each
    /// is a PCI function
    #[arg(long, value_name = "1|2", default_value_t = 1, value_parser = value_parser!(u8).range(1..=2))]
    #[arg(conflicts_with = "topology")]
    ports: u8,

    /// The subnet manager. With none, ports stay in Init until you run your own
    #[arg(long, value_enum, default_value_t = Sm::Builtin)]
    sm: Sm,

    /// The node on which the built-in subnet manager runs [default: the first switch]
    #[arg(long, value_name = "NODE")]
    sm_at: Option<String>,

    /// How the built-in subnet manager routes [default: min-hop]
    #[arg(long, value_enum)]
    routing: Option<RoutingName>,

    /// Its partitions, in the syntax of OpenSM's partitions.conf
    #[arg(long, value_name = "FILE")]
    partitions: Option<PathBuf>,

    #[command(flatten)]
    tuning: SmArgs,

    #[command(flatten)]
    links: LinkArgs,

    /// Capture the cards' packets, for Wireshark
    #[arg(long, value_name = "FILE")]
    pub pcap: Option<PathBuf>,

    /// Report a send buffer that changes before its completion. This slows sends down
    #[arg(long)]
    check_send_buffers: bool,

    /// Record all that reaches the lab, for `hcasim replay`. The file holds guests' data
    #[arg(long, value_name = "FILE")]
    pub record: Option<PathBuf>,

    /// The seed of every random choice
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,

    /// Inject a fault from the start, as in 'command-fails opcode=INIT_HCA'; may be repeated.
    /// `hcasim ctl help` lists the faults
    #[arg(long, value_name = "FAULT")]
    fault: Vec<Injection>,

    /// Open the socket for `hcasim ctl` and `--join` in this directory [default: for `serve` its
    /// socket directory, for `up` HCASIM_LAB, and otherwise none]
    #[arg(long, value_name = "DIR")]
    pub control: Option<PathBuf>,

    /// Keep so many MiB of the latest packets, for the control socket's request `capture`
    #[arg(long, value_name = "MIB", value_parser = value_parser!(u8).range(1..=128))]
    keep_packets: Option<u8>,

    #[command(flatten)]
    strict: StrictArgs,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Sm {
    Builtin,
    None,
}

impl LabArgs {
    /// Every one of these options. clap's own group for them is empty, as they nest others.
    pub fn ids() -> Vec<clap::Id> {
        let options = Self::augment_args(clap::Command::new(""));
        options.get_arguments().map(|option| option.get_id().clone()).collect()
    }

    /// Starts a lab with the cards of `hosts` hosts on sockets in `socket_dir`. `guests` is
    /// given if hcasim boots those hosts. `transport_of` is given each host, from 0.
    pub fn start(
        &self,
        hosts: usize,
        socket_dir: &Path,
        guests: Option<&GuestServer>,
        transport_of: impl Fn(usize) -> Transport,
    ) -> anyhow::Result<ServedLab> {
        self.strict.check()?;
        let lab = self.options(hosts)?;
        let cards_a_host = lab.cards.len() / hosts.max(1);
        let (lab, recording) = Recording::build(&lab, self.record.as_deref())?;
        let mut options = RuntimeOptions::default();
        options.pcap.clone_from(&self.pcap);
        let packets = self.keep_packets.map(|size| PacketRing::new(usize::from(size) << 20));
        options.packets.clone_from(&packets);
        // It queues what a full pipe has no room for, where the lab would otherwise stand still.
        let diagnoses = Stream::create(Path::new("/proc/self/fd/2"))?;
        options.printer = Printer::new(diagnoses, tracing::enabled!(tracing::Level::INFO));
        // Guests and tools would wait for ever on a dead lab. They die with this process.
        options.on_failure = Some(Box::new(|error| {
            eprintln!("hcasim: {error}");
            std::process::exit(Status::Failed as i32);
        }));
        let mut runtime = Runtime::new(lab, options)?;
        recording.into_iter().for_each(|recording| runtime.keep(recording));
        let owner = guests.map(|it| it.attach(&mut runtime, cards_a_host)).transpose()?;
        if let Some(directory) = &self.control {
            runtime.add(|watcher, lab| {
                let server = ControlServer::bind(watcher, lab, directory)?;
                Ok(server.with_owner(owner).with_packets(packets))
            })?;
        }
        for (outside, node) in self.outside.iter().zip(runtime.lab().outside().to_vec()) {
            outside.attach(&mut runtime, node).context("--outside")?;
        }
        for fault in &self.fault {
            runtime.lab().inject(fault.clone()).context("--fault")?;
        }
        // The sockets of hcasim's own guests are in a directory that the user does not know.
        if let Some(directory) = guests.map_or(Some(socket_dir), |_| self.control.as_deref()) {
            runtime.add(|watcher, _| ToolServer::bind(watcher, directory))?;
        }
        Ok(ServedLab::start_with(runtime, socket_dir, cards_a_host, transport_of)?)
    }

    pub fn strictness(&self) -> Strictness {
        self.strict.strictness()
    }

    /// Prints the totals of a finished lab. The status is `Failed` if the lab or its capture
    /// failed, or if it made a diagnosis that the options do not allow.
    pub fn conclude(&self, outcome: Result<Summary, runtime::Error>) -> Status {
        match outcome {
            Ok(summary) => {
                eprint!("{summary}");
                let objections = self.strictness().objections(&summary);
                objections.iter().for_each(|objection| eprintln!("hcasim: {objection}"));
                if objections.is_empty() { Status::Success } else { Status::Failed }
            }
            Err(error) => {
                eprintln!("hcasim: {error}");
                Status::Failed
            }
        }
    }

    fn options(&self, hosts: usize) -> anyhow::Result<LabOptions> {
        let profiles = self.profiles.load(hosts)?;
        self.layers.check(hosts)?;
        ensure!(
            self.outside.is_empty() || self.layers.has_ethernet(),
            "--outside is for Ethernet, so it needs --link-layer ethernet"
        );
        let families = profiles.families();
        let is_split = self.ports > 1 && families.contains(&Family::Mlx5);
        ensure!(
            !is_split || families.len() == 1,
            "--ports 2 needs cards of one family: an mlx5 card then has two functions"
        );
        let (functions, ports) = if is_split { (self.ports, 1) } else { (1, self.ports) };
        let mut cards = Vec::new();
        for (host, place) in (1..=hosts)
            .flat_map(|host| (1..=self.cards * functions).map(move |place| (host, place)))
        {
            let name =
                if place == 1 { format!("node{host}") } else { format!("node{host}-{place}") };
            let mut card = Placement::named(name);
            card.profile = profiles.of_hosts.get(&host).cloned();
            let LinkLayers(layers) = self.layers.of(Some(host));
            let function = usize::from((place - 1) % functions);
            card.link_layers =
                Some(LinkLayers(if is_split { [layers[function]; 2] } else { layers }));
            cards.push(card);
        }
        let cas = if cards.is_empty() { CAS_WITH_NO_HOSTS } else { cards.len() };
        let mut options = LabOptions::new(self.load_topology(cas + self.outside.len(), ports)?, 0);
        let cas = Vec::from_iter(
            options.topology.host_cas().filter(|_| is_split).take(if self.outside.is_empty() {
                usize::MAX
            } else {
                cas
            }),
        );
        cas.as_chunks()
            .0
            .iter()
            .for_each(|&[first, second]| options.topology.join_functions(first, second));
        // The default topology calls its CAs after hosts, of which there are now fewer.
        cas.iter().zip(&cards).for_each(|(&ca, card)| options.topology.rename(ca, &card.name));
        if hosts == 0 && self.profiles.is_given() {
            let model = &profiles.default;
            let is_function = model.family() == Family::Mlx5;
            options.topology.model_cas(model.device_id(), model.speed(), is_function);
        }
        options.cards = cards;
        for wish in &self.attach {
            attach(wish, &mut options).with_context(|| format!("--attach {wish:?}"))?;
        }
        options.fabric = self.fabric_options(&options)?;
        if hosts > 0 {
            options.expect_guests();
        }
        // With no switch and no card, the SM can have a CA.
        if hosts == 0 && options.topology.nodes_of(NodeKind::Switch).next().is_none() {
            let first = options.topology.nodes_of(NodeKind::Ca).next();
            options.fabric.sm_at = options.fabric.sm_at.or(first);
        }
        options.set_link_layers(self.layers.of(None));
        options.outside =
            self.outside.len().try_into().ok().context("--outside is given more than 255 times")?;
        options.seed = self.seed;
        options.check_send_buffers = self.check_send_buffers;
        options.profile = profiles.default;
        if let Some((slowdown, settings)) = self.links.timed()? {
            options.time_links(slowdown, &settings);
        }
        Ok(options)
    }

    fn load_topology(&self, cas_by_default: usize, ports: u8) -> anyhow::Result<Topology> {
        let source = self.topology.as_deref().map(topology::source::read).transpose()?;
        let mut topology = match source {
            Some(source) => source.topology,
            None => Topology::star(cas_by_default, ports)?,
        };
        self.names.apply(&mut topology)?;
        self.partitions.iter().try_for_each(|path| claims::input(path))?;
        self.pcap.iter().chain(&self.record).try_for_each(|path| Output::file(path).claim())?;
        Ok(topology)
    }

    fn fabric_options(&self, lab: &LabOptions) -> anyhow::Result<FabricOptions> {
        let mut options = FabricOptions::default();
        options.sm = self.sm == Sm::Builtin;
        ensure!(
            options.sm
                || (self.sm_at.is_none() && self.routing.is_none() && self.partitions.is_none()),
            "--sm-at, --routing and --partitions are for the built-in subnet manager, which --sm none turns off"
        );
        self.tuning.apply(&mut options)?;
        if let Some(name) = &self.sm_at {
            options.sm_at = Some(lab.find_node(name).context("--sm-at")?);
        }
        options.routing = self.routing.map(Into::into).unwrap_or_default();
        if let Some(path) = &self.partitions {
            let load = || {
                anyhow::Ok(Partitions::parse(&read_at_most(
                    File::open(path)?,
                    Partitions::MAX_FILE_LEN,
                )?)?)
            };
            options.partitions = Some(load().with_context(|| path.display().to_string())?);
        }
        Ok(options)
    }
}

fn attach(wish: &str, options: &mut LabOptions) -> anyhow::Result<()> {
    let (card, node) = wish.split_once('=').context("write it as node1=NAME or node1=GUID")?;
    let node = options.find_node(node)?;
    let placement = options.cards.iter_mut().find(|placement| placement.name == card);
    let placement = placement.with_context(|| format!("the lab has no card {card:?}"))?;
    let earlier = placement.node.replace(node);
    ensure!(earlier.is_none(), "{card} already has a place");
    Ok(())
}
