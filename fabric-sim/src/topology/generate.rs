//! Makes regular topologies from short descriptions, such as `fat-tree:36,levels=2,speed=EDR`.

use std::ops::RangeInclusive;

use ib_protocol::Guid;
use ib_protocol::link::{Speed, Width};

use super::parse::parse_width;
use super::star::{FIRST_CA_GUID, FIRST_SWITCH_GUID, SWITCH_PORTS};
use super::{Builder, Cable, Node, NodeId, NodeKind, Topology, TopologyError};

const SHAPES: [&str; 4] = ["star", "pair", "fat-tree", "torus"];
const MAX_DIMENSIONS: usize = 8;
const MAX_PORTS: usize = Topology::MAX_PORTS as usize;

/// Why a description names no topology.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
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

    /// Makes `star:HOSTS`, `pair`, `fat-tree:PORTS` or `torus:XxYxZ`.
    ///
    /// Options follow after commas: `width` and `speed` for any, `ports` (cabled on each host) for
    /// a star or pair, `levels` for a fat tree, and `hosts` (on each leaf) for a fat tree or torus.
    /// The hosts are the first nodes, and are named `node1` and up.
    pub fn generate(description: &str) -> Result<Self, GenerateError> {
        let mut parts = description.split(',').map(str::trim);
        let head = parts.next().unwrap_or_default();
        let (shape, size) = head.split_once(':').unwrap_or((head, ""));
        let mut options = Options::parse(parts)?;
        let (width, speed) = (options.width()?, options.speed()?);
        let mut topology = match shape {
            "star" => {
                let hosts = number("a star's number of hosts", size, 1..=Self::MAX_NODES)?;
                Self::star(hosts, port(options.number("ports", 1, 1..=2)?))?
            }
            "pair" if size.is_empty() => pair(port(options.number("ports", 1, 1..=2)?))?,
            "pair" => return Err(syntax("a pair has no size")),
            "fat-tree" => {
                let ports = number("a fat tree's number of ports a switch", size, 4..=MAX_PORTS)?;
                if !ports.is_multiple_of(2) {
                    return Err(syntax("a fat tree's switches have an even number of ports"));
                }
                let levels = options.number("levels", 3, 2..=4)?;
                fat_tree(ports / 2, levels, options.number("hosts", ports / 2, 1..=ports / 2)?)?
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

    fn width(&mut self) -> Result<Option<Width>, GenerateError> {
        let parse = |text| parse_width(text).ok_or_else(|| not_one_of("width", Width::ALL, text));
        self.take("width").map(parse).transpose()
    }

    fn speed(&mut self) -> Result<Option<Speed>, GenerateError> {
        let parse =
            |text| Speed::from_name(text).ok_or_else(|| not_one_of("speed", Speed::ALL, text));
        self.take("speed").map(parse).transpose()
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

fn not_one_of(what: &str, choices: &[impl ToString], text: &str) -> GenerateError {
    let choices: Vec<_> = choices.iter().map(ToString::to_string).collect();
    syntax(format!("{what} is one of {}, not {text:?}", choices.join(", ")))
}

fn number(what: &str, text: &str, range: RangeInclusive<usize>) -> Result<usize, GenerateError> {
    text.parse().ok().filter(|number| range.contains(number)).ok_or_else(|| {
        syntax(format!("{what} is from {} to {}, not {text:?}", range.start(), range.end()))
    })
}

/// A port number or count. The builder refuses one that does not fit.
fn port(number: usize) -> u8 {
    u8::try_from(number).unwrap_or(u8::MAX)
}

/// A builder that numbers its nodes.
#[derive(Default)]
struct Plan {
    builder: Builder,
    switches: u64,
}

impl Plan {
    fn add_hosts(&mut self, count: usize) -> Result<Vec<NodeId>, TopologyError> {
        let host = |index: u64| {
            let guid = Guid(FIRST_CA_GUID + 0x10 * index);
            Node::new(NodeKind::Ca, guid, format!("node{}", index + 1), 2)
        };
        (0..).take(count).map(|index| self.builder.add_node(host(index))).collect()
    }

    fn add_switch(&mut self, name: String, ports: usize) -> Result<NodeId, TopologyError> {
        let guid = Guid(FIRST_SWITCH_GUID + 0x10 * self.switches);
        self.switches += 1;
        self.builder.add_node(Node::new(NodeKind::Switch, guid, name, port(ports)))
    }

    /// Cables two ports, which are counted from 0.
    fn join(&mut self, a: (NodeId, usize), b: (NodeId, usize)) -> Result<(), TopologyError> {
        self.builder.add_cable(Cable::new(a.0.port(port(a.1 + 1)), b.0.port(port(b.1 + 1))))
    }

    /// Shares the hosts out among the switches' first ports.
    fn hang(&mut self, hosts: &[NodeId], switches: &[NodeId]) -> Result<(), TopologyError> {
        let each = hosts.len() / switches.len();
        let mut hosts = hosts.iter().enumerate();
        hosts.try_for_each(|(n, &host)| self.join((host, 0), (switches[n / each], n % each)))
    }
}

fn pair(cabled_ports: u8) -> Result<Topology, TopologyError> {
    let mut plan = Plan::default();
    let hosts = plan.add_hosts(2)?;
    (0..cabled_ports.into()).try_for_each(|port| plan.join((hosts[0], port), (hosts[1], port)))?;
    plan.builder.finish()
}

/// A folded Clos network of switches with `half` ports down and `half` up; the top has all down.
fn fat_tree(half: usize, levels: usize, hosts_a_leaf: usize) -> Result<Topology, TopologyError> {
    let tops: usize = (1..levels).map(|_| half).product();
    let mut plan = Plan::default();
    let hosts = plan.add_hosts(2 * tops * hosts_a_leaf)?;
    let mut rows = vec![Vec::new(); levels];
    for (level, row) in rows.iter_mut().enumerate().rev() {
        let name = ["leaf", "spine", "core", "top"][level];
        for number in 1..=if level + 1 == levels { tops } else { 2 * tops } {
            row.push(plan.add_switch(format!("{name}{number}"), 2 * half)?);
        }
    }
    plan.hang(&hosts, &rows[0])?;
    // Write a switch's index in base `half`. Going up from level N replaces its digit N.
    let mut stride = 1;
    for [lower, upper] in rows.array_windows() {
        for (index, &switch) in lower.iter().enumerate() {
            let digit = index / stride % half;
            for uplink in 0..half {
                let parent = index - digit * stride + uplink * stride;
                let downlink = digit + half * (parent / upper.len());
                plan.join((switch, half + uplink), (upper[parent % upper.len()], downlink))?;
            }
        }
        stride *= half;
    }
    plan.builder.finish()
}

/// After its hosts' ports, each switch has two for each dimension: forwards, then backwards.
fn torus(sides: &[usize], hosts_a_switch: usize) -> Result<Topology, TopologyError> {
    let count = sides.iter().fold(1, |count: usize, &side| count.saturating_mul(side));
    if count > Topology::MAX_SWITCHES {
        return Err(TopologyError::TooLarge { what: "switches", limit: Topology::MAX_SWITCHES });
    }
    let stride = |dimension: usize| sides[dimension + 1..].iter().product::<usize>();
    let coordinate = |index: usize, dimension: usize| index / stride(dimension) % sides[dimension];
    let ports = (hosts_a_switch + 2 * sides.len()).max(SWITCH_PORTS.into());
    let mut plan = Plan::default();
    let hosts = plan.add_hosts(count * hosts_a_switch)?;
    let mut switches = Vec::new();
    for index in 0..count {
        let place: Vec<_> = (0..sides.len()).map(|d| coordinate(index, d).to_string()).collect();
        switches.push(plan.add_switch(format!("switch-{}", place.join("-")), ports)?);
    }
    plan.hang(&hosts, &switches)?;
    for (index, &switch) in switches.iter().enumerate() {
        for dimension in (0..sides.len()).filter(|&dimension| sides[dimension] > 1) {
            let (here, stride) = (coordinate(index, dimension), stride(dimension));
            let next = index - here * stride + (here + 1) % sides[dimension] * stride;
            let forwards = hosts_a_switch + 2 * dimension;
            plan.join((switch, forwards), (switches[next], forwards + 1))?;
        }
    }
    plan.builder.finish()
}
