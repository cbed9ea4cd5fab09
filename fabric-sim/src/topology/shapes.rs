//! The regular topologies: stars, pairs, fat trees, tori, dragonflies and rails.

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
    cas: u64,
    switches: u64,
}

impl Plan {
    fn add_hosts(&mut self, count: usize) -> Result<Vec<NodeId>, TopologyError> {
        (1..=count).map(|number| self.add_ca(format!("node{number}"), 2)).collect()
    }

    fn add_ca(&mut self, name: String, ports: u8) -> Result<NodeId, TopologyError> {
        let guid = Guid(FIRST_CA_GUID + 0x10 * self.cas);
        self.cas += 1;
        self.builder.add_node(Node::new(NodeKind::Ca, guid, name, ports))
    }

    /// Adds switches named `prefix` and a number from 1.
    fn add_row(
        &mut self,
        prefix: &str,
        count: usize,
        ports: usize,
    ) -> Result<Vec<NodeId>, TopologyError> {
        (1..=count).map(|number| self.add_switch(format!("{prefix}{number}"), ports)).collect()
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
/// A leaf has only `uplinks` ports up, and the switches that no uplink leads to are left out.
pub(super) fn fat_tree(
    half: usize,
    levels: usize,
    hosts_a_leaf: usize,
    uplinks: usize,
) -> Result<Topology, TopologyError> {
    let tops: usize = (1..levels).map(|_| half).product();
    let mut plan = Plan::default();
    let hosts = plan.add_hosts(2 * tops * hosts_a_leaf)?;
    // Write a switch's index in base `half`. Going up from level N replaces its digit N, so above
    // the leaves, digit 0 is the uplink that was taken.
    let mut rows = vec![Vec::new(); levels];
    for (level, row) in rows.iter_mut().enumerate().rev() {
        let places = 0..if level + 1 == levels { tops } else { 2 * tops };
        let is_there = |index: &usize| level == 0 || index % half < uplinks;
        let count = places.clone().filter(is_there).count();
        let name = ["leaf", "spine", "core", "top"][level];
        let mut switches = plan.add_row(name, count, 2 * half)?.into_iter();
        row.extend(places.map(|index| is_there(&index).then(|| switches.next()).flatten()));
    }
    plan.hang(&hosts, &Vec::from_iter(rows[0].iter().flatten().copied()))?;
    let (mut stride, mut ups) = (1, uplinks);
    for [lower, upper] in rows.array_windows() {
        for (index, &switch) in lower.iter().enumerate() {
            let digit = index / stride % half;
            for uplink in 0..ups {
                let parent = index - digit * stride + uplink * stride;
                let downlink = digit + half * (parent / upper.len());
                if let Some((switch, parent)) = switch.zip(upper[parent % upper.len()]) {
                    plan.join((switch, 2 * half - ups + uplink), (parent, downlink))?;
                }
            }
        }
        (stride, ups) = (stride * half, half);
    }
    plan.builder.finish()
}

/// Groups of `leaves` leaves and as many spines, each leaf cabled to each spine. The spines' other
/// `half` ports join every pair of groups by the same number of cables.
pub(super) fn dragonfly_plus(
    half: usize,
    groups: usize,
    leaves: usize,
    hosts_a_leaf: usize,
) -> Result<Topology, TopologyError> {
    let mut plan = Plan::default();
    let hosts = plan.add_hosts(groups * leaves * hosts_a_leaf)?;
    let mut add_rows = |name: &str| {
        let add_row = |group| plan.add_row(&format!("{name}-{group}-"), leaves, 2 * half);
        (1..=groups).map(add_row).collect::<Result<Vec<_>, _>>()
    };
    let (upper, lower) = (add_rows("spine")?, add_rows("leaf")?);
    plan.hang(&hosts, &lower.concat())?;
    let cables_a_pair = leaves * half / (groups - 1);
    // A group's cables to another take its spines in turn.
    let global_port = |from: usize, to: usize, cable: usize| {
        let slot = ((to + groups - from) % groups - 1) * cables_a_pair + cable;
        (upper[from][slot % leaves], half + slot / leaves)
    };
    for group in 0..groups {
        for (down, &leaf) in lower[group].iter().enumerate() {
            let mut spines = upper[group].iter().zip(half..);
            spines.try_for_each(|(&spine, up)| plan.join((leaf, up), (spine, down)))?;
        }
        for other in group + 1..groups {
            for cable in 0..cables_a_pair {
                plan.join(global_port(group, other, cable), global_port(other, group, cable))?;
            }
        }
    }
    plan.builder.finish()
}

/// Hosts with a CA on each rail. In each unit of `half` hosts, a rail's CAs share a leaf. Every
/// leaf has the same number of cables to every spine, and `half` in all.
pub(super) fn rails(half: usize, hosts: usize, rails: usize) -> Result<Topology, TopologyError> {
    let mut plan = Plan::default();
    // Rail by rail, so that the first cards of a lab are in different hosts.
    let mut cas = Vec::new();
    for rail in 0..rails {
        let add_ca = |host| plan.add_ca(format!("node{host} mlx5_{rail}"), 1).map(|ca| (ca, 0));
        cas.push((1..=hosts).map(add_ca).collect::<Result<Vec<_>, _>>()?);
    }
    let leaves = hosts.div_ceil(half) * rails;
    let fits = |&cables: &usize| half.is_multiple_of(cables) && leaves * cables <= 2 * half;
    let cables = (1..=half).rfind(fits).unwrap_or(1);
    let spines = plan.add_row("spine", half / cables, 2 * half)?;
    for index in 0..leaves {
        let (unit, rail) = (index / rails, index % rails);
        let leaf = plan.add_switch(format!("leaf-{}-{}", unit + 1, rail + 1), 2 * half)?;
        plan.gather(&cas[rail][unit * half..hosts.min((unit + 1) * half)], leaf)?;
        for uplink in 0..half {
            let downlink = index * cables + uplink % cables;
            plan.join((leaf, half + uplink), (spines[uplink / cables], downlink))?;
        }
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
