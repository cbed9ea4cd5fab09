//! What users call nodes, and what output calls them.

use ib_protocol::Guid;
use ib_protocol::text::printable;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Node, NodeId, Topology};

/// Goes before the name of a node that has had to give it up to a card.
pub const OTHER: &str = "other-";
/// Starts the description of a managed Mellanox switch, as in `MF0;ib5:SX6036/U1`.
const MANAGED: &str = "MF0;";

impl Node {
    /// The host name in `host mlx4_0`, or in a managed switch's `MF0;host:SX6036/U1`.
    pub fn host_name(&self) -> Option<&str> {
        host_name_in(&self.description)
    }

    fn texts(&self) -> impl Iterator<Item = &str> {
        std::iter::once(&self.description).chain(&self.alias).map(|text| text.trim())
    }
}

fn host_name_in(description: &str) -> Option<&str> {
    match description.strip_prefix(MANAGED) {
        Some(managed) => managed.split(':').next(),
        None => description.split_whitespace().next(),
    }
}

/// The GUID in `0x2c90300a1b2c0`, `0002:c903:00a1:b2c0`, `H-0002c90300a1b2c0` or a label such as
/// `host mlx4_0 (0x0002c90300a1b2c0)`.
pub fn guid_named(text: &str) -> Option<Guid> {
    let labelled = text.strip_suffix(')').and_then(|rest| rest.rsplit_once(" (0x"));
    let digits = labelled.map_or(text.trim_start_matches("0x"), |(_, digits)| digits);
    guid_in(text).or_else(|| u64::from_str_radix(&digits.replace(':', ""), 16).ok().map(Guid))
}

impl Topology {
    /// The nodes that `text` names, in the first of these ways that fits any: a name, a
    /// description, an alias, a node GUID, a port GUID, a host name.
    pub fn find_all(&self, text: &str) -> Vec<NodeId> {
        let (text, guid) = (text.trim(), guid_named(text.trim()));
        let is_text = |other: &str| !text.is_empty() && other.trim() == text;
        let ways: [&dyn Fn(&Node) -> bool; 8] = [
            &|node| is_text(&node.name),
            &|node| is_text(&node.description),
            &|node| node.alias.as_deref().is_some_and(is_text),
            &|node| Some(node.guid) == guid,
            // A GUID that the file gives comes before one that is assumed for an unused port.
            &|node| guid.is_some() && node.addresses.values().any(|port| port.guid == guid),
            &|node| guid.is_some() && (1..=node.ports).any(|n| Some(node.port_guid(n)) == guid),
            &|node| node.texts().filter_map(host_name_in).any(is_text),
            // Output shows control characters as escapes.
            &|node| node.texts().chain([&*node.name]).any(|it| is_text(&printable(it))),
        ];
        let fitting = |fits: &&dyn Fn(&Node) -> bool| {
            Vec::from_iter(self.iter().filter(|(_, node)| fits(node)).map(|(id, _)| id))
        };
        ways.iter().map(fitting).find(|nodes| !nodes.is_empty()).unwrap_or_default()
    }

    /// The node that [`Self::find_all`] finds, if it finds just one.
    pub fn find(&self, text: &str) -> Option<NodeId> {
        <[_; 1]>::try_from(self.find_all(text)).ok().map(|[node]| node)
    }

    /// Whether nodes that share a name are the cards of one host, or the chips of one switch.
    /// Those that share a whole description, such as the factory's, are not.
    pub fn is_one_machine(&self, nodes: &[NodeId]) -> bool {
        let mut descriptions = FxHashSet::default();
        nodes.iter().map(|&id| self.node(id)).all(|node| {
            (!node.is_switch() || node.description.starts_with(MANAGED))
                && !node.description.contains("Mellanox Technologies")
                && descriptions.insert(node.description.trim())
        })
    }

    /// Renames the `nodes` that have one of the `names`, so that something else can have it.
    pub fn give_up_names(&mut self, nodes: impl Iterator<Item = NodeId>, names: &FxHashSet<&str>) {
        for id in nodes {
            let Node { name, description, alias, .. } = &mut self.nodes[id.index()];
            for text in [name, description].into_iter().chain(alias) {
                if names.contains(text.trim()) {
                    *text = format!("{OTHER}{}", text.trim());
                }
            }
        }
    }

    /// What output calls each node, safe to print: its name, or its description if the name is only
    /// a GUID. Where that fits another node too, or is `reserved`, the GUID follows.
    pub fn labels(&self, reserved: &[&str]) -> Vec<String> {
        let mut uses = FxHashMap::<&str, usize>::default();
        for node in &self.nodes {
            let texts = FxHashSet::from_iter(node.texts().chain([node.name.trim()]));
            texts.into_iter().for_each(|text| *uses.entry(text).or_default() += 1);
        }
        let label = |node: &Node| {
            let has_name = guid_in(&node.name).is_none();
            let mut texts = node.texts().filter(|text| !has_name && !text.is_empty()).peekable();
            let (text, is_its_own) = match texts.peek().copied() {
                Some(first) => {
                    texts.find(|it| uses[it] == 1).map_or((first, false), |it| (it, true))
                }
                None => (node.name.trim(), !node.name.trim().is_empty()),
            };
            match is_its_own && !reserved.contains(&text) {
                true => printable(text),
                false => printable(format!("{text} ({})", node.guid).trim_end()),
            }
        };
        self.nodes.iter().map(label).collect()
    }
}

/// The GUID in one of `ibnetdiscover`'s names, such as `H-0002c90300a1b2c0`.
pub fn guid_in(name: &str) -> Option<Guid> {
    let digits = name.strip_prefix(['S', 'H', 'R'])?.strip_prefix('-')?;
    u64::from_str_radix(digits, 16).ok().filter(|_| digits.len() == 16).map(Guid)
}
