//! Partitions, as OpenSM's `partitions.conf` gives them.

mod parse;

use std::collections::{BTreeMap, BTreeSet};

use ib_protocol::mad::NodeType;
use ib_protocol::mad::sa::McMemberRecord;
use ib_protocol::{Guid, PKey};

/// What is wrong with a line of a partition file.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {cause}")]
#[non_exhaustive]
pub struct PartitionError {
    /// The line, from 1.
    pub line: usize,
    /// The cause, in words.
    pub cause: String,
}

/// Partitions, their members, and the multicast groups that exist from the start.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Partitions {
    /// By partition number.
    partitions: BTreeMap<u16, Members>,
    groups: Vec<McMemberRecord>,
    warnings: Vec<PartitionError>,
}

/// Ports that a file names together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Ports {
    All,
    OfType(NodeType),
    /// The SM's own.
    Own,
    One(Guid),
}

/// Of the rules that name a port, the last in the file counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Rule {
    order: usize,
    full: bool,
    /// Whether the key goes at index 0.
    first: bool,
}

type Members = BTreeMap<Ports, Rule>;

impl Partitions {
    /// The largest file, in bytes.
    pub const MAX_FILE_LEN: usize = 64 << 20;

    /// Reads a file in the syntax of OpenSM's `partitions.conf`.
    pub fn parse(file: &[u8]) -> Result<Self, PartitionError> {
        parse::file(file)
    }

    /// What the file holds that has no effect, here or under OpenSM.
    pub fn warnings(&self) -> &[PartitionError] {
        &self.warnings
    }

    /// The subnet with no file: all are full members of the default partition, which has IPoIB.
    pub(crate) fn open() -> Self {
        parse::open()
    }

    /// The warnings, and the node GUIDs that stand where a port's is wanted.
    pub(crate) fn slips(&self, topology: &crate::Topology) -> Vec<String> {
        let named: BTreeSet<_> = self.partitions.values().flat_map(Members::keys).collect();
        let misnamed = topology.nodes().iter().filter(|node| {
            named.contains(&Ports::One(node.guid))
                && (1..=node.ports).all(|port| node.port_guid(port) != node.guid)
        });
        let misnamed = misnamed.map(|node| {
            format!("{} is a node GUID; its first port's is {}", node.guid, node.port_guid(1))
        });
        self.warnings.iter().map(ToString::to_string).chain(misnamed).collect()
    }

    pub(crate) fn groups(&self) -> &[McMemberRecord] {
        &self.groups
    }

    /// A port's P_Keys, in the order in which OpenSM fills an empty table.
    pub(crate) fn keys(&self, port: Guid, node_type: NodeType, is_own: bool) -> Vec<PKey> {
        let own = if is_own { Ports::Own } else { Ports::All };
        let names = [Ports::All, Ports::OfType(node_type), own, Ports::One(port)];
        let mut keys = Vec::new();
        let mut first = (0, PKey::DEFAULT.partition());
        for (&partition, members) in &self.partitions {
            if let Some(rule) = names.iter().filter_map(|name| members.get(name)).max() {
                // Limited members could not reach an SA that was one itself.
                let full = rule.full || is_own && partition == PKey::DEFAULT.partition();
                keys.push(PKey(partition | u16::from(full) << 15));
                first = if rule.first { first.max((rule.order, partition)) } else { first };
            }
        }
        keys.sort_by_key(|key| (key.partition() != first.1, opensm_order(*key)));
        keys
    }
}

/// OpenSM orders partitions by their numbers in network byte order, read as little-endian.
pub(crate) fn opensm_order(key: PKey) -> u16 {
    key.partition().swap_bytes()
}
