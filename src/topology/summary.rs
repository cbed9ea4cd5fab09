//! What `hcasim topology` prints, as text or as JSON.

use std::collections::BTreeMap;
use std::fmt;

use fabric_sim::Topology;
use fabric_sim::topology::{Levels, NodeKind, Notice};
use ib_protocol::text::printable;
use serde::Serialize;
use serde_json::{Value, json};

#[derive(Serialize)]
pub struct Summary<'a> {
    switches: usize,
    cas: usize,
    routers: usize,
    links: usize,
    rates: Vec<RateCount>,
    /// The switches of each level of a tree, from the leaves up. A mesh has none.
    levels: Vec<usize>,
    islands: usize,
    #[serde(flatten)]
    sweep: Option<Sweep>,
    notices: Vec<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    nodes: Option<Vec<NodeEntry<'a>>>,
}

#[derive(Serialize)]
pub struct Sweep {
    pub active_ports: usize,
    pub unreachable_pairs: u64,
}

#[derive(Serialize)]
struct RateCount {
    width: String,
    speed: &'static str,
    links: usize,
}

#[derive(Serialize)]
struct NodeEntry<'a> {
    kind: String,
    /// As text, since many readers of JSON keep only 53 bits of a number.
    guid: String,
    name: &'a str,
    description: &'a str,
    level: usize,
    ports: u8,
    cabled_ports: usize,
    lids: Vec<u16>,
}

impl<'a> Summary<'a> {
    pub fn new(
        topology: &'a Topology,
        notices: &[Notice],
        sweep: Option<Sweep>,
        with_nodes: bool,
    ) -> Self {
        let levels = topology.levels();
        let rates = topology.rates().into_iter().map(|((width, speed), links)| RateCount {
            width: width.to_string(),
            speed: speed.name(),
            links,
        });
        let notices = notices.iter().map(|Notice { file, line, count, message }| {
            json!({ "file": file, "line": line, "count": count, "message": message })
        });
        Self {
            switches: topology.nodes_of(NodeKind::Switch).count(),
            cas: topology.nodes_of(NodeKind::Ca).count(),
            routers: topology.nodes_of(NodeKind::Router).count(),
            links: topology.cables().len(),
            rates: rates.collect(),
            levels: if levels.is_tree() { levels.switch_counts() } else { Vec::new() },
            islands: levels.islands(),
            sweep,
            notices: notices.collect(),
            nodes: with_nodes.then(|| list_nodes(topology, &levels)),
        }
    }

    pub fn to_json(&self) -> serde_json::Result<String> {
        crate::output::ascii_json(self)
    }
}

fn list_nodes<'a>(topology: &'a Topology, levels: &Levels) -> Vec<NodeEntry<'a>> {
    let mut cabled = BTreeMap::new();
    for end in topology.cables().iter().flat_map(|cable| cable.ends) {
        *cabled.entry(end.node).or_default() += 1;
    }
    let entries = topology.iter().map(|(id, node)| NodeEntry {
        kind: node.kind.to_string().to_lowercase(),
        guid: node.guid.to_string(),
        name: &node.name,
        description: &node.description,
        level: levels.of(id),
        ports: node.ports,
        cabled_ports: cabled.get(&id).copied().unwrap_or(0),
        lids: node.addresses.values().filter_map(|address| Some(address.lid?.0)).collect(),
    });
    entries.collect()
}

impl fmt::Display for Summary<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut row = |label: &str, value: &dyn fmt::Display| writeln!(f, "{label:<19}{value}");
        let switches = match self.levels.len() {
            0 | 1 => self.switches.to_string(),
            _ => format!("{} (by level, from the leaves: {})", self.switches, join(&self.levels)),
        };
        row("Switches", &switches)?;
        row("CAs", &self.cas)?;
        if self.routers > 0 {
            row("Routers", &self.routers)?;
        }
        let rates = self
            .rates
            .iter()
            .map(|RateCount { width, speed, links }| format!("{links} at {width} {speed}"));
        row("Links", &format!("{} ({})", self.links, join(rates)))?;
        if self.islands > 1 {
            row("Islands", &format!("{} (no cable joins them)", self.islands))?;
        }
        if let Some(sweep) = &self.sweep {
            row("Active ports", &format!("{} of {}", sweep.active_ports, 2 * self.links))?;
            row("Unreachable pairs", &sweep.unreachable_pairs)?;
        }
        let Some(nodes) = &self.nodes else { return Ok(()) };
        writeln!(f, "\nKIND    GUID                LEVEL  CABLED   LIDS         DESCRIPTION")?;
        for node @ NodeEntry { kind, guid, level, .. } in nodes {
            let cabled = format!("{}/{}", node.cabled_ports, node.ports);
            let lids = if node.lids.is_empty() { "-".into() } else { join(&node.lids) };
            let description = printable(node.description);
            writeln!(f, "{kind:<7} {guid}  {level:<6} {cabled:<8} {lids:<12} {description}")?;
        }
        Ok(())
    }
}

fn join(items: impl IntoIterator<Item = impl ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}
