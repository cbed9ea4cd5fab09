//! Writes a topology as Slurm's `topology.conf`, for its tree plugin.

use std::collections::BTreeSet;

use ib_protocol::text::printable;
use rustc_hash::FxHashSet;

use super::{Node, NodeId, Topology};

/// The switch that is made up where none is above all hosts. Slurm keeps a job below one switch.
const ROOT: &str = "fabric";

/// What lies below a switch.
#[derive(Clone, Default)]
struct Below<'a> {
    hosts: BTreeSet<&'a str>,
    switches: BTreeSet<usize>,
}

impl Below<'_> {
    fn is_empty(&self) -> bool {
        self.hosts.is_empty() && self.switches.is_empty()
    }
}

impl Topology {
    /// The text of Slurm's `topology.conf`, and the hosts' CAs that it leaves out because their
    /// descriptions have no host name.
    pub fn to_slurm(&self) -> (String, Vec<NodeId>) {
        let (levels, labels) = (self.levels(), self.labels(&[]));
        let host_cas = FxHashSet::from_iter(self.host_cas());
        let ends = self.cables.iter().map(|cable| cable.ends.map(|end| end.node));
        let ends = ends.flat_map(|[a, b]| [(a, b), (b, a)]);
        let mut ends = Vec::from_iter(ends.filter(|&(upper, _)| self.node(upper).is_switch()));
        // From the leaves up, so that a switch with no host below it is known to be empty.
        ends.sort_by_key(|&(upper, _)| levels.of(upper));
        let (mut below, mut nameless) = (vec![Below::default(); self.nodes.len()], BTreeSet::new());
        for (upper, lower) in ends {
            if host_cas.contains(&lower) {
                match host_name(self.node(lower)) {
                    Some(name) => _ = below[upper.index()].hosts.insert(name),
                    None => _ = nameless.insert(lower),
                }
            } else if levels.is_tree()
                && levels.of(lower) < levels.of(upper)
                && !below[lower.index()].is_empty()
            {
                below[upper.index()].switches.insert(lower.index());
            }
        }

        let mut taken = FxHashSet::default();
        let switch_name = |(node, label): (&Node, &String)| match node.is_switch() {
            true => unique(plain(label), &mut taken),
            false => String::new(),
        };
        let names = Vec::from_iter(self.nodes.iter().zip(&labels).map(switch_name));
        let mut switches = Vec::from_iter(self.iter().map(|(id, _)| id));
        switches.retain(|id| !below[id.index()].is_empty());
        switches.sort_by_key(|&id| levels.of(id));

        let mut text = "# For TopologyPlugin=topology/tree. Written by hcasim.\n".to_owned();
        for &ca in &nameless {
            text += &format!("# Left out, with no host name: {}\n", printable(&labels[ca.index()]));
        }
        for at in switches.iter().map(|id| id.index()) {
            let (name, Below { hosts, switches }) = (&names[at], &below[at]);
            let hosts = host_list(hosts.iter().copied());
            let children = switches.iter().map(|&child| &*names[child]);
            if switches.is_empty() {
                text += &format!("SwitchName={name} Nodes={hosts}\n");
            } else if hosts.is_empty() {
                text += &format!("SwitchName={name} Switches={}\n", host_list(children));
            } else {
                // A line has nodes or switches, never both.
                let own = unique(format!("{name}-hosts"), &mut taken);
                let children = host_list(children.chain([&*own]));
                text += &format!("SwitchName={own} Nodes={hosts}\n");
                text += &format!("SwitchName={name} Switches={children}\n");
            }
        }
        let children = FxHashSet::from_iter(below.iter().flat_map(|below| &below.switches));
        let tops = switches.iter().map(|id| id.index()).filter(|at| !children.contains(at));
        let hosts = FxHashSet::from_iter(below.iter().flat_map(|below| &below.hosts)).len();
        let has_root = tops.clone().any(|top| hosts_below(top, &below) == hosts);
        if !has_root && hosts != 0 && levels.islands() == 1 {
            let (root, tops) = (unique(ROOT.to_owned(), &mut taken), tops.map(|at| &*names[at]));
            text += "# No switch is above all hosts. This one lets a job span them.\n";
            text += &format!("SwitchName={root} Switches={}\n", host_list(tops));
        }
        (text, nameless.into_iter().collect())
    }
}

/// A card whose host has not named it has the factory's description, or `localhost`.
fn host_name(ca: &Node) -> Option<&str> {
    let is_real = |name: &&str| {
        !name.starts_with("localhost")
            && !ca.description.contains("Mellanox Technologies")
            && name.chars().all(is_plain)
    };
    ca.host_name().filter(is_real)
}

fn is_plain(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || "-_.".contains(letter)
}

/// `MF0;ib5:SX6036/U1` becomes `ib5_SX6036_U1`.
fn plain(label: &str) -> String {
    let words = label.trim_start_matches("MF0;").split(|letter| !is_plain(letter));
    let name = Vec::from_iter(words.filter(|word| !word.is_empty())).join("_");
    if name.is_empty() { "switch".to_owned() } else { name }
}

fn unique(name: String, taken: &mut FxHashSet<String>) -> String {
    let mut free = name.clone();
    for number in taken.len().. {
        if taken.insert(free.clone()) {
            break;
        }
        free = format!("{name}-{number}");
    }
    free
}

fn hosts_below(top: usize, below: &[Below]) -> usize {
    let (mut seen, mut hosts, mut open) = (FxHashSet::default(), FxHashSet::default(), vec![top]);
    while let Some(at) = open.pop() {
        hosts.extend(below[at].hosts.iter().copied());
        open.extend(below[at].switches.iter().copied().filter(|&child| seen.insert(child)));
    }
    hosts.len()
}

/// Slurm's short form, such as `login,node[01-16,20]`.
fn host_list<'a>(names: impl Iterator<Item = &'a str>) -> String {
    /// More than Slurm counts in.
    const MAX_DIGITS: usize = 9;
    let split = |name: &'a str| {
        let (stem, digits) =
            name.split_at(name.trim_end_matches(|c: char| c.is_ascii_digit()).len());
        if digits.len() > MAX_DIGITS || stem.is_empty() { (name, "") } else { (stem, digits) }
    };
    let mut names = Vec::from_iter(names.map(split));
    names.sort_by_key(|&(stem, digits)| (stem, digits.len(), digits));
    let families = names.chunk_by(|a, b| a.0 == b.0 && !a.1.is_empty()).map(|family| {
        let numbers = Vec::from_iter(family.iter().map(|&(_, digits)| digits));
        match family {
            [(stem, digits)] => format!("{stem}{digits}"),
            _ => format!("{}[{}]", family[0].0, crate::hostlist::ranges(&numbers)),
        }
    });
    Vec::from_iter(families).join(",")
}
