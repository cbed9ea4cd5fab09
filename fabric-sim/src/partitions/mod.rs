//! Partitions, as OpenSM's `partitions.conf` gives them.

mod opensm;
mod parse;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ib_protocol::diagnosis::Object;
use ib_protocol::mad::NodeType;
use ib_protocol::mad::sa::McMemberRecord;
use ib_protocol::{Diagnosis, Guid, PKey};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::codes::PARTITION_FILE;

/// What is wrong with a line of a partition file.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {cause}")]
pub struct PartitionError {
    /// The line, from 1.
    pub line: usize,
    /// The cause, in words.
    pub cause: String,
}

/// Partitions, their members, and the multicast groups that exist from the start.
/// Two are equal whatever their warnings.
#[derive(Clone, Debug, Eq)]
pub struct Partitions {
    /// By partition number.
    partitions: BTreeMap<u16, Members>,
    pub(crate) groups: Vec<McMemberRecord>,
    warnings: Vec<PartitionError>,
    /// What it was read from, if anything.
    file: Option<Arc<[u8]>>,
}

/// As its file, with a character for each byte: the warnings depend on how that was saved.
impl Serialize for Partitions {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let text = |file: &[u8]| file.iter().copied().map(char::from).collect::<String>();
        [self.file.as_deref().map(text)].serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Partitions {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let [Some(text)] = <[Option<String>; 1]>::deserialize(from)? else {
            return Ok(Self::default());
        };
        let file: Result<Vec<_>, _> = text.chars().map(u8::try_from).collect();
        Self::parse(&file.map_err(de::Error::custom)?).map_err(de::Error::custom)
    }
}

impl PartialEq for Partitions {
    fn eq(&self, other: &Self) -> bool {
        (&self.partitions, &self.groups) == (&other.partitions, &other.groups)
    }
}

/// The subnet with no file: all are full members of the default partition, which has IPoIB.
impl Default for Partitions {
    fn default() -> Self {
        parse::open()
    }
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

impl Ports {
    /// Each way in which a file can name a port.
    fn naming(port: Guid, node_type: NodeType, is_own: bool) -> [Self; 4] {
        let own = if is_own { Self::Own } else { Self::All };
        [Self::All, Self::OfType(node_type), own, Self::One(port)]
    }
}

/// Of the rules that name a port, the last in the file counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Rule {
    order: usize,
    full: bool,
    /// The order of the last rule for these ports that had `indx0`, or 0.
    first: usize,
}

type Members = BTreeMap<Ports, Rule>;

impl Partitions {
    /// The largest file, in bytes.
    pub const MAX_FILE_LEN: usize = 64 << 20;

    /// Reads a file in the syntax of OpenSM's `partitions.conf`.
    pub fn parse(file: &[u8]) -> Result<Self, PartitionError> {
        let mut partitions = parse::file(file)?;
        if let Some(warning) = opensm::misreading(file, &partitions) {
            partitions.warnings.insert(0, warning);
        }
        Ok(Self { file: Some(file.into()), ..partitions })
    }

    /// What the file holds that has no effect or an odd one, or that OpenSM would misread.
    pub fn warnings(&self) -> &[PartitionError] {
        &self.warnings
    }

    /// The warnings, and the node GUIDs that stand where a port's is wanted.
    pub(crate) fn slips(&self, topology: &crate::Topology) -> Vec<Diagnosis> {
        let named: BTreeSet<_> = self.partitions.values().flat_map(Members::keys).collect();
        let misnamed = topology.nodes().iter().filter(|node| {
            named.contains(&Ports::One(node.guid))
                && (1..=node.ports).all(|port| node.port_guid(port) != node.guid)
        });
        let misnamed = misnamed.map(|node| {
            let (own, port) = (node.guid, node.port_guid(1));
            let message = format!("{own} is a node GUID; its first port's is {port}");
            Diagnosis::new(PARTITION_FILE, message).about(Object::Node(own))
        });
        // A lab shows one diagnosis of a code for each object.
        let mut lines = BTreeMap::<_, Vec<_>>::new();
        for PartitionError { line, cause } in &self.warnings {
            lines.entry(*line).or_default().push(&cause[..]);
        }
        let warnings = lines.into_iter().map(|(line, causes)| {
            Diagnosis::new(PARTITION_FILE, causes.join(". Also, ")).about(Object::Line(line))
        });
        warnings.chain(misnamed).collect()
    }

    /// Whether a port is a member of a key's partition.
    pub(crate) fn has(&self, pkey: PKey, port: Guid, node_type: NodeType, is_own: bool) -> bool {
        self.partitions.get(&pkey.partition()).is_some_and(|members| {
            Ports::naming(port, node_type, is_own).iter().any(|name| members.contains_key(name))
        })
    }

    /// A port's P_Keys, in the order in which OpenSM fills an empty table.
    pub(crate) fn keys(&self, port: Guid, node_type: NodeType, is_own: bool) -> Vec<PKey> {
        let names = Ports::naming(port, node_type, is_own);
        let mut keys = Vec::new();
        // The last `indx0` counts, unless a later rule for its partition lacks it.
        let mut first = (0, None);
        for (&partition, members) in &self.partitions {
            let rules = || names.iter().filter_map(|name| members.get(name));
            if let Some(rule) = rules().max() {
                keys.push(PKey(partition | u16::from(rule.full) << 15));
                let order = rules().map(|rule| rule.first).max().unwrap_or(0);
                first =
                    first.max((order, (order != 0 && order == rule.order).then_some(partition)));
            }
        }
        let first = first.1.unwrap_or(PKey::DEFAULT.partition());
        keys.sort_by_key(|key| (key.partition() != first, opensm_order(*key)));
        keys
    }
}

/// OpenSM orders partitions by their numbers in network byte order, read as little-endian.
pub(crate) fn opensm_order(key: PKey) -> u16 {
    key.partition().swap_bytes()
}
