//! The lab as a script declares it, before it is built.

use std::path::{Path, PathBuf};

use fabric_sim::{FabricOptions, Partitions, Routing, Topology};
use lab::{Lab, LabOptions, Placement, Profile};

use super::hosts::Host;
use crate::script::read_file;
use crate::stop::{Result, Stop};
use crate::value::{Argument, Options, unknown};

const MAX_SETTINGS: usize = 16 << 20;
/// The default topology has this many CAs at least, so that host programs have somewhere to run.
const MIN_CAS: usize = 2;
const ROUTINGS: [(&str, Routing); 2] = [("min-hop", Routing::MinHop), ("up-down", Routing::UpDown)];

pub(crate) struct Plan {
    topology: Option<Topology>,
    ports: u8,
    profile: Profile,
    sm_at: Option<String>,
    pub fabric: FabricOptions,
    /// What was skipped in the topology's file.
    pub notices: Vec<String>,
}

impl Default for Plan {
    fn default() -> Self {
        let (profile, fabric) = Default::default();
        Self { topology: None, ports: 1, profile, sm_at: None, fabric, notices: Vec::new() }
    }
}

impl Plan {
    pub const FIELDS: &[&str] = &[
        "topology",
        "topology_text",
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
    ];

    /// Files are looked for from `folder`.
    pub fn read(argument: Argument<'_>, folder: &Path) -> Result<Self> {
        let (options, mut fabric) = (argument.options(Self::FIELDS)?, FabricOptions::default());
        fabric.sm = options.at("sm").choice(&[("builtin", true), ("none", false)])?.unwrap_or(true);
        fabric.sm_priority = options.at("sm_priority").between(0, 15)?.unwrap_or(0);
        fabric.routing = options.at("routing").choice(&ROUTINGS)?.unwrap_or_default();
        fabric.lmc = options.at("lmc").between(0, 7)?;
        fabric.m_key = options.at("m_key").or(0)?;
        fabric.suppress_multicast_traps = options.at("suppress_multicast_traps").or(true)?;
        fabric.partitions = match source(options, ["partitions", "partitions_text"], folder)? {
            Some(source) => Some(source.parse(MAX_SETTINGS, Partitions::parse)?),
            None => None,
        };
        let mut notices = Vec::new();
        let (topology, ports) =
            (topology(options, folder, &mut notices)?, options.at("ports").between(1, 2)?);
        if topology.is_some() && ports.is_some() {
            return Err(Stop::invalid(
                "`ports` is for the default topology; others have their own cables",
            ));
        }
        Ok(Self {
            topology,
            ports: ports.unwrap_or(1),
            profile: profile(options, folder)?.unwrap_or_default(),
            sm_at: options.at("sm_at").get()?,
            fabric,
            notices,
        })
    }

    pub fn build(&self, hosts: &[Host], seed: u64) -> Result<Lab> {
        let topology = match &self.topology {
            Some(topology) => topology.clone(),
            None => Topology::star(hosts.len().max(MIN_CAS), self.ports).map_err(Stop::invalid)?,
        };
        let mut options = LabOptions::new(topology, 0);
        options.cards = hosts.iter().map(|host| Placement::named(&host.name)).collect();
        let find = |options: &LabOptions, name: &Option<String>| {
            name.as_ref().map(|name| options.find_node(name)).transpose().map_err(Stop::invalid)
        };
        options.fabric = self.fabric.clone();
        options.fabric.sm_at = find(&options, &self.sm_at)?;
        for (index, host) in hosts.iter().enumerate() {
            options.cards[index].node = find(&options, &host.at)?;
            options.cards[index].profile.clone_from(&host.profile);
        }
        (options.profile, options.seed) = (self.profile.clone(), seed);
        Lab::new(&options).map_err(Stop::invalid)
    }
}

/// Settings that are in a file, or in the script itself.
enum Source<'a> {
    File { given: String, path: PathBuf },
    Text { field: &'a str, text: String },
}

fn source<'a>(
    options: Options<'a>,
    [file, text]: [&'a str; 2],
    folder: &Path,
) -> Result<Option<Source<'a>>> {
    match (options.at(file).get::<Option<String>>()?, options.at(text).get()?) {
        (Some(_), Some(_)) => Err(Stop::invalid(format!("give `{file}` or `{text}`, not both"))),
        (Some(given), None) => Ok(Some(Source::File { path: folder.join(&given), given })),
        (None, given) => Ok(given.map(|given| Source::Text { field: text, text: given })),
    }
}

impl Source<'_> {
    fn name(&self) -> String {
        match self {
            Self::File { path, .. } => path.display().to_string(),
            Self::Text { field, .. } => (*field).to_owned(),
        }
    }

    fn bytes(&self, limit: usize) -> Result<Vec<u8>> {
        match self {
            Self::File { path, .. } => read_file(path, limit).map_err(|error| self.refusal(error)),
            Self::Text { text, .. } => Ok(text.clone().into_bytes()),
        }
    }

    fn parse<T, E: ToString>(&self, limit: usize, parse: fn(&[u8]) -> Result<T, E>) -> Result<T> {
        parse(&self.bytes(limit)?).map_err(|error| self.refusal(error))
    }

    fn refusal(&self, error: impl ToString) -> Stop {
        Stop::invalid(format!("{}: {}", self.name(), error.to_string()))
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
    if let Source::File { given, .. } = &source
        && Topology::is_generator(given)
    {
        return Topology::generate(given)
            .map(Some)
            .map_err(|e| Stop::invalid(format!("{given}: {e}")));
    }
    let (name, bytes) = (source.name(), source.bytes(Topology::MAX_FILE_BYTES)?);
    let parsed = Topology::parse_with_includes(&name, &bytes, |from, included| {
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
        Some(Source::File { given, .. }) if !given.contains(['.', '/']) => {
            let profile = Profile::named(&given);
            profile.map(Some).ok_or_else(|| unknown("profile", &given, Profile::names()))
        }
        Some(source) => source.parse(MAX_SETTINGS, Profile::from_toml).map(Some),
    }
}
