//! Makes regular topologies from short descriptions, such as `fat-tree:36,levels=2,speed=EDR`.

use std::ops::RangeInclusive;

use ib_protocol::link::{Speed, Width};

use super::parse::parse_width;
use super::shapes::{dragonfly_plus, fat_tree, pair, port, rails, torus};
use super::{Topology, TopologyError};

const SHAPES: [&str; 6] = ["star", "pair", "fat-tree", "torus", "dragonfly+", "rail"];
const MAX_DIMENSIONS: usize = 8;
const MAX_PORTS: usize = Topology::MAX_PORTS as usize;

/// Why a description names no topology.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum GenerateError {
    /// It is not written as a generator is.
    #[error("{0}")]
    Syntax(String),
    /// It is past a limit.
    #[error(transparent)]
    Topology(#[from] TopologyError),
}

impl Topology {
    /// Whether `text` starts with the name of a generator.
    pub fn is_generator(text: &str) -> bool {
        text.split([':', ',']).next().is_some_and(|shape| SHAPES.contains(&shape))
    }

    /// Makes `star:HOSTS`, `pair`, `fat-tree:PORTS`, `torus:XxYxZ`, `dragonfly+:GROUPS` or
    /// `rail:HOSTS`.
    ///
    /// Options follow after commas, as `docs/topologies.md` lists them.
    /// The hosts are the first nodes, and are named `node1` and up.
    pub fn generate(description: &str) -> Result<Self, GenerateError> {
        let mut parts = description.split(',').map(str::trim);
        let head = parts.next().unwrap_or_default();
        let (shape, size) = head.split_once(':').unwrap_or((head, ""));
        let mut options = Options::parse(parts)?;
        let width = options.choice("width", Width::ALL, parse_width)?;
        let speed = options.choice("speed", Speed::ALL, Speed::from_name)?;
        let mut topology = match shape {
            "star" => {
                let hosts = number("a star's number of hosts", size, 1..=Self::MAX_NODES)?;
                Self::star(hosts, port(options.number("ports", 1, 1..=2)?))?
            }
            "pair" if size.is_empty() => pair(port(options.number("ports", 1, 1..=2)?))?,
            "pair" => return Err(syntax("a pair has no size")),
            "fat-tree" => {
                let ports = number("a fat tree's number of ports a switch", size, 4..=MAX_PORTS)?;
                let half = half_of("a fat tree", ports)?;
                let levels = options.number("levels", 3, 2..=4)?;
                let taper = options.number("taper", 1, 1..=ports - 1)?;
                let uplinks = options.number("uplinks", ports / (taper + 1), 1..=half)?;
                let free = ports - uplinks;
                let hosts = if taper == 1 { free } else { free.min(taper * uplinks) };
                fat_tree(half, levels, options.number("hosts", hosts, 1..=free)?, uplinks)?
            }
            "dragonfly+" => {
                let half = half_of("a dragonfly+", options.number("ports", 36, 4..=MAX_PORTS)?)?;
                let leaves = options.number("leaves", half, 1..=half)?;
                let groups = number("the number of groups", size, 2..=leaves * half + 1)?;
                dragonfly_plus(half, groups, leaves, options.number("hosts", half, 1..=half)?)?
            }
            "rail" => {
                let ports = options.number("ports", 64, 4..=MAX_PORTS)?;
                let half = half_of("a rail-optimised fabric", ports)?;
                let count = options.number("rails", ports.min(8), 1..=ports)?;
                let what = format!("with {count} rails on {ports} ports, the number of hosts");
                rails(half, number(&what, size, 1..=ports / count * half)?, count)?
            }
            "torus" => {
                let side = |text| number("each side of a torus", text, 1..=Self::MAX_SWITCHES);
                let sides: Vec<_> = size.split(['x', 'X']).map(side).collect::<Result<_, _>>()?;
                if sides.len() > MAX_DIMENSIONS {
                    return Err(syntax(format!("a torus has at most {MAX_DIMENSIONS} dimensions")));
                }
                torus(&sides, options.number("hosts", 1, 1..=MAX_PORTS - 2 * sides.len())?)?
            }
            _ => return Err(syntax(format!("the generators are {}", SHAPES.join(", ")))),
        };
        options.finish(shape)?;
        for cable in &mut topology.cables {
            (cable.width, cable.speed) = (width, speed);
        }
        Ok(topology)
    }
}

struct Options<'a> {
    given: Vec<(&'a str, &'a str)>,
    known: Vec<&'static str>,
}

impl<'a> Options<'a> {
    fn parse(parts: impl Iterator<Item = &'a str>) -> Result<Self, GenerateError> {
        let split = |part: &'a str| {
            part.split_once('=').ok_or_else(|| syntax(format!("{part:?} is not OPTION=VALUE")))
        };
        Ok(Self { given: parts.map(split).collect::<Result<_, _>>()?, known: Vec::new() })
    }

    fn take(&mut self, name: &'static str) -> Option<&'a str> {
        self.known.push(name);
        let index = self.given.iter().position(|&(given, _)| given == name)?;
        Some(self.given.remove(index).1)
    }

    fn number(
        &mut self,
        name: &'static str,
        default: usize,
        range: RangeInclusive<usize>,
    ) -> Result<usize, GenerateError> {
        self.take(name).map_or(Ok(default), |text| number(name, text, range))
    }

    fn choice<T: ToString>(
        &mut self,
        name: &'static str,
        all: &[T],
        parse: fn(&str) -> Option<T>,
    ) -> Result<Option<T>, GenerateError> {
        self.take(name)
            .map(|text| parse(text).ok_or_else(|| not_one_of(name, all, text)))
            .transpose()
    }

    fn finish(self, shape: &str) -> Result<(), GenerateError> {
        match self.given.first() {
            Some((name, _)) if self.known.contains(name) => {
                Err(syntax(format!("{name} is given twice")))
            }
            Some((name, _)) => Err(not_one_of(&format!("an option of {shape}"), &self.known, name)),
            None => Ok(()),
        }
    }
}

fn syntax(message: impl Into<String>) -> GenerateError {
    GenerateError::Syntax(message.into())
}

fn half_of(shape: &str, ports: usize) -> Result<usize, GenerateError> {
    let odd = || syntax(format!("{shape}'s switches have an even number of ports"));
    ports.is_multiple_of(2).then_some(ports / 2).ok_or_else(odd)
}

fn not_one_of(what: &str, choices: &[impl ToString], text: &str) -> GenerateError {
    let choices: Vec<_> = choices.iter().map(ToString::to_string).collect();
    syntax(format!("{what} is one of {}, not {text:?}", choices.join(", ")))
}

fn number(what: &str, text: &str, range: RangeInclusive<usize>) -> Result<usize, GenerateError> {
    text.parse().ok().filter(|number| range.contains(number)).ok_or_else(|| {
        syntax(format!("{what} is from {} to {}, not {text:?}", range.start(), range.end()))
    })
}
