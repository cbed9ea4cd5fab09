//! The regular topologies: stars, pairs, fat trees and tori.

use ib_protocol::Guid;

use super::builder::check_size;
use super::{Builder, Cable, Node, NodeId, NodeKind, Topology, TopologyError};

const SWITCH_PORTS: usize = 36;
const FIRST_CA_GUID: u64 = 0x0002_c903_0000_0010;
const FIRST_SWITCH_GUID: u64 = 0x0002_c902_0000_0010;

/// A port number or count. The builder refuses one that does not fit.
pub(super) fn port(number: usize) -> u8 {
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

    /// Cables `ends` to a switch's first ports.
    fn gather(&mut self, ends: &[(NodeId, usize)], switch: NodeId) -> Result<(), TopologyError> {
        ends.iter().zip(0..).try_for_each(|(&end, port)| self.join(end, (switch, port)))
    }

    /// Shares the hosts out among the switches' first ports.
    fn hang(&mut self, hosts: &[NodeId], switches: &[NodeId]) -> Result<(), TopologyError> {
        let each = hosts.len() / switches.len();
        let mut hosts = hosts.iter().enumerate();
        hosts.try_for_each(|(n, &host)| self.join((host, 0), (switches[n / each], n % each)))
    }
}

impl Topology {
    /// `cas` dual-port CAs, named `node1` and up, each with its first `cabled_ports` ports on one
    /// 36-port switch. If they do not fit, they hang on leaves of a tree of such switches.
    ///
    /// The CAs are the first nodes, and the first switch is the root.
    pub fn star(cas: usize, cabled_ports: u8) -> Result<Self, TopologyError> {
        let mut plan = Plan::default();
        let hosts = plan.add_hosts(cas)?.into_iter();
        let mut loose: Vec<_> =
            hosts.flat_map(|ca| (0..cabled_ports.into()).map(move |port| (ca, port))).collect();
        let add_switch =
            |plan: &mut Plan| plan.add_switch(format!("switch{}", plan.switches + 1), SWITCH_PORTS);
        let root = add_switch(&mut plan)?;
        while loose.len() > SWITCH_PORTS {
            let mut uplinks = Vec::new();
            for group in loose.chunks(SWITCH_PORTS - 1) {
                let switch = add_switch(&mut plan)?;
                plan.gather(group, switch)?;
                uplinks.push((switch, SWITCH_PORTS - 1));
            }
            loose = uplinks;
        }
        plan.gather(&loose, root)?;
        plan.builder.finish()
    }
}

pub(super) fn pair(cabled_ports: u8) -> Result<Topology, TopologyError> {
    let mut plan = Plan::default();
    let hosts = plan.add_hosts(2)?;
    (0..cabled_ports.into()).try_for_each(|port| plan.join((hosts[0], port), (hosts[1], port)))?;
    plan.builder.finish()
}

/// A folded Clos network of switches with `half` ports down and `half` up; the top has all down.
pub(super) fn fat_tree(
    half: usize,
    levels: usize,
    hosts_a_leaf: usize,
) -> Result<Topology, TopologyError> {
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
pub(super) fn torus(sides: &[usize], hosts_a_switch: usize) -> Result<Topology, TopologyError> {
    let count = sides.iter().fold(1, |count: usize, &side| count.saturating_mul(side));
    check_size("switches", count, Topology::MAX_SWITCHES)?;
    let stride = |dimension: usize| sides[dimension + 1..].iter().product::<usize>();
    let coordinate = |index: usize, dimension: usize| index / stride(dimension) % sides[dimension];
    let ports = (hosts_a_switch + 2 * sides.len()).max(SWITCH_PORTS);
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
