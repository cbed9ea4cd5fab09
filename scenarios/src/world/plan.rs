//! The lab as a script declares it, before it is built.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use fabric_sim::{Arbitration, FabricOptions, Partitions, Routing, Topology};
use lab::{Family, Lab, LabOptions, LinkLayers, Placement, Profile, TimingSettings};
use runtime::Recording;

use super::hosts::{Host, Software};
use crate::RunOptions;
use crate::script::read_file;
use crate::stop::{Result, Stop};
use crate::value::{Argument, Options, unknown};

const MAX_SETTINGS: usize = 16 << 20;
/// The default topology has this many CAs at least, so that host programs have somewhere to run.
const MIN_CAS: usize = 2;

#[derive(Default)]
pub(crate) struct Plan {
    topology: Option<Topology>,
    ports: Option<u8>,
    profile: Option<Profile>,
    link_layers: Option<LinkLayers>,
    sm_at: Option<String>,
    check_send_buffers: Option<bool>,
    /// If the script chooses its links: the slowdown and the settings of timed ones.
    links: Option<Option<(u32, TimingSettings)>>,
    pub fabric: FabricOptions,
    /// What was skipped in the topology's file.
    pub notices: Vec<String>,
}

impl Plan {
    pub const FIELDS: &[&str] = &[
        "topology",
        "topology_text",
        "node_name_map",
        "node_name_map_text",
        "ports",
        "profile",
        "profile_text",
        "partitions",
        "partitions_text",
        "sm",
        "sm_at",
        "sm_priority",
        "routing",
        "lmc",
        "m_key",
        "suppress_multicast_traps",
        "check_send_buffers",
        "link_layer",
        "links",
        "slowdown",
        "timing",
        "arbitration",
        "congestion_control",
    ];

    /// Files are looked for from `folder`.
    pub fn read(argument: Argument<'_>, folder: &Path) -> Result<Self> {
        let (options, mut fabric) = (argument.options(Self::FIELDS)?, FabricOptions::default());
        fabric.sm = options.at("sm").choice(&[("builtin", true), ("none", false)])?.unwrap_or(true);
        fabric.sm_priority = options.at("sm_priority").between(0, 15)?.unwrap_or(0);
        let routings = Vec::from_iter(Routing::ALL.iter().map(|&it| (it.name(), it)));
        fabric.routing = options.at("routing").choice(&routings)?.unwrap_or_default();
        fabric.lmc = options.at("lmc").between(0, 7)?;
        fabric.m_key = options.at("m_key").or(0)?;
        fabric.suppress_multicast_traps = options.at("suppress_multicast_traps").or(true)?;
        fabric.arbitration = options.at("arbitration").given().map(arbitration).transpose()?;
        fabric.congestion_control = options.at("congestion_control").or(false)?;
        if !fabric.sm && (fabric.arbitration.is_some() || fabric.congestion_control) {
            return Err(Stop::invalid(
                "`arbitration` and `congestion_control` are for the built-in SM",
            ));
        }
        if let Some(source) = source(options, ["partitions", "partitions_text"], folder)? {
            fabric.partitions = Some(source.parse(Partitions::parse)?);
        }
        let mut notices = Vec::new();
        let (mut topology, ports) =
            (topology(options, folder, &mut notices)?, options.at("ports").between(1, 2)?);
        if topology.is_some() && ports.is_some() {
            return Err(Stop::invalid(
                "`ports` is for the default topology; others have their own cables",
            ));
        }
        if let Some(map) = source(options, ["node_name_map", "node_name_map_text"], folder)? {
            let alone = || Stop::invalid("a node-name map goes with a `topology`");
            let bytes = map.bytes(Topology::MAX_NAME_MAP_BYTES)?;
            let noticed = topology.as_mut().ok_or_else(alone)?.apply_name_map(&map.name, &bytes);
            notices.extend(noticed.map_err(Stop::invalid)?.iter().map(ToString::to_string));
        }
        let profile = profile(options, folder)?;
        let check_send_buffers = options.at("check_send_buffers").get()?;
        Ok(Self {
            topology,
            ports,
            profile,
            link_layers: options.at("link_layer").get()?,
            sm_at: options.at("sm_at").get()?,
            check_send_buffers,
            links: links(options)?,
            fabric,
            notices,
        })
    }

    pub fn build(&self, hosts: &[Host], run: &RunOptions) -> Result<(Lab, Option<Recording>)> {
        let ports = self.ports.unwrap_or(1);
        let topology = match &self.topology {
            Some(topology) => topology.clone(),
            None => Topology::star(hosts.len().max(MIN_CAS), ports).map_err(Stop::invalid)?,
        };
        let mut options = LabOptions::new(topology, 0);
        options.cards = hosts.iter().map(|host| Placement::named(&host.name)).collect();
        let find = |options: &LabOptions, name: &Option<String>| {
            name.as_ref().map(|name| options.find_node(name)).transpose().map_err(Stop::invalid)
        };
        options.fabric = self.fabric.clone();
        options.fabric.sm_at = find(&options, &self.sm_at)?;
        if hosts.iter().any(|host| !matches!(host.software, Software::Builtin(_))) {
            options.expect_guests();
        }
        for (index, host) in hosts.iter().enumerate() {
            options.cards[index].node = find(&options, &host.at)?;
            options.cards[index].profile.clone_from(&host.profile);
            options.cards[index].link_layers = host.link_layers;
        }
        options.set_link_layers(self.link_layers.unwrap_or_default());
        (options.profile, options.seed) =
            (self.profile.as_ref().unwrap_or(&run.profile).clone(), run.seed);
        options.check_send_buffers = self.check_send_buffers.unwrap_or(run.check_send_buffers);
        if let Some((slowdown, settings)) = self.links.unwrap_or(run.timed_links) {
            options.time_links(slowdown, &settings);
        }
        let families =
            BTreeSet::from_iter(options.cards.iter().map(|card| options.profile_of(card).family()));
        if ports > 1 && families == [Family::Mlx5].into() {
            return Err(Stop::invalid(
                "`ports` cannot be 2 with mlx5 cards: each port is a function, so declare a host for each",
            ));
        }
        Recording::build(&options, run.record.as_deref()).map_err(Stop::invalid)
    }
}

fn links(options: Options<'_>) -> Result<Option<Option<(u32, TimingSettings)>>> {
    let is_timed = options.at("links").choice(&[("instant", false), ("timed", true)])?;
    let slowdown = options.at("slowdown").between(1, fabric_sim::Timing::MAX_SLOWDOWN)?;
    let settings: Option<TimingSettings> = options.at("timing").get()?;
    match (is_timed, slowdown.is_some() || settings.is_some()) {
        (None, false) => Ok(None),
        (Some(false), false) => Ok(Some(None)),
        (Some(false), true) => Err(Stop::invalid("`slowdown` and `timing` are for timed links")),
        _ => Ok(Some(Some((slowdown.unwrap_or(1), settings.unwrap_or_default())))),
    }
}

fn arbitration(given: Argument<'_>) -> Result<Arbitration> {
    let options = given.options(&["high", "low", "high_limit"])?;
    let table = |name| {
        let entries =
            options.at(name).get::<Option<Vec<Vec<u8>>>>().ok().map(Option::unwrap_or_default);
        let entry = |pair: Vec<u8>| match pair[..] {
            [vl @ ..15, weight] => Some((vl, weight)),
            _ => None,
        };
        let entries =
            entries.filter(|it| it.len() <= 8).and_then(|it| it.into_iter().map(entry).collect());
        entries
            .ok_or_else(|| options.at(name).must_be("a list of up to 8 pairs of a VL and a weight"))
    };
    let high_limit = options.at("high_limit").or(0)?;
    Ok(Arbitration { high: table("high")?, low: table("low")?, high_limit })
}

/// Settings that are in a file, or in the script itself.
struct Source {
    /// What messages call it.
    name: String,
    /// The file's name as the script gives it, or else the settings themselves.
    given: String,
    path: Option<PathBuf>,
}

fn source(options: Options<'_>, [file, text]: [&str; 2], folder: &Path) -> Result<Option<Source>> {
    match (options.at(file).get::<Option<String>>()?, options.at(text).get()?) {
        (Some(_), Some(_)) => Err(Stop::invalid(format!("give `{file}` or `{text}`, not both"))),
        (Some(given), None) => {
            let path = folder.join(&given);
            Ok(Some(Source { name: path.display().to_string(), given, path: Some(path) }))
        }
        (None, given) => Ok(given.map(|given| Source { name: text.to_owned(), given, path: None })),
    }
}

impl Source {
    fn bytes(&self, limit: usize) -> Result<Vec<u8>> {
        let Some(path) = &self.path else { return Ok(self.given.clone().into_bytes()) };
        read_file(path, limit).map_err(|error| self.refusal(error))
    }

    fn parse<T, E: ToString>(&self, parse: fn(&[u8]) -> Result<T, E>) -> Result<T> {
        parse(&self.bytes(MAX_SETTINGS)?).map_err(|error| self.refusal(error))
    }

    fn refusal(&self, error: impl ToString) -> Stop {
        Stop::invalid(format!("{}: {}", self.name, error.to_string()))
    }
}

fn topology(
    options: Options<'_>,
    folder: &Path,
    notices: &mut Vec<String>,
) -> Result<Option<Topology>> {
    let Some(source) = source(options, ["topology", "topology_text"], folder)? else {
        return Ok(None);
    };
    let Source { name, given, path } = &source;
    if path.is_some() && Topology::is_generator(given) {
        let refuse = |error| Stop::invalid(format!("{given}: {error}"));
        return Topology::generate(given).map(Some).map_err(refuse);
    }
    let bytes = source.bytes(Topology::MAX_FILE_BYTES)?;
    let parsed = Topology::parse_with_includes(name, &bytes, |from, included| {
        let path = match from == "topology_text" {
            true => folder.join(included),
            false => Path::new(from).with_file_name(included),
        };
        let bytes = read_file(&path, Topology::MAX_FILE_BYTES).map_err(|e| e.to_string())?;
        Ok((path.display().to_string(), bytes))
    });
    let parsed = parsed.map_err(Stop::invalid)?;
    notices.extend(parsed.notices.iter().map(ToString::to_string));
    Ok(Some(parsed.topology))
}

pub(crate) fn profile(options: Options<'_>, folder: &Path) -> Result<Option<Profile>> {
    match source(options, ["profile", "profile_text"], folder)? {
        None => Ok(None),
        Some(Source { given, path: Some(_), .. }) if !given.contains(['.', '/']) => {
            let profile = Profile::named(&given);
            profile.map(Some).ok_or_else(|| unknown("profile", &given, Profile::names()))
        }
        Some(source) => source.parse(Profile::from_toml).map(Some),
    }
}
