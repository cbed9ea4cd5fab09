//! `name=pkey,flag,…: member,…;` with `mgid=` lines among the members. As in OpenSM, a keyword may
//! be cut short, and a rule that makes no sense is left out with a warning.

use std::collections::BTreeMap;
use std::net::Ipv6Addr;

use ib_protocol::mad::NodeType;
use ib_protocol::mad::sa::{JoinState, McMemberRecord, Rate};
use ib_protocol::{Gid, Guid, Mtu, PKey};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{PartitionError, Partitions, Ports, Rule};
use crate::network::MOST_GROUPS;
use crate::sa::mgid::{self, LINK_LOCAL};

const IPOIB_QKEY: u32 = 0x0b1b;
const MOST_WARNINGS: usize = 100;
const MOST_RULES: usize = 1 << 22;

/// What the flags before the colon say, which last until the semicolon.
#[derive(Clone, Copy)]
struct Definition {
    pkey: PKey,
    full: bool,
    first: bool,
    group: McMemberRecord,
    /// A bit for each scope.
    scopes: u16,
}

struct Parser {
    out: Partitions,
    line: usize,
    names: FxHashMap<String, u16>,
    mgids: FxHashSet<Gid>,
    rules: usize,
    /// The last P_Key given to a partition that named none.
    generated: u16,
}

pub(super) fn open() -> Partitions {
    let mut parser = Parser::new(true);
    let group = default_group().with_mgid(mgid::broadcast(PKey::DEFAULT, LINK_LOCAL));
    parser.add_group(group.with_qkey(IPOIB_QKEY).with_pkey(PKey::DEFAULT), LINK_LOCAL);
    parser.out
}

pub(super) fn file(bytes: &[u8]) -> Result<Partitions, PartitionError> {
    let mut parser = Parser::new(false);
    if bytes.len() > Partitions::MAX_FILE_LEN {
        return Err(parser.error(format!(
            "a partition file has at most {} MiB",
            Partitions::MAX_FILE_LEN >> 20
        )));
    }
    let (mut current, mut is_empty) = (None, true);
    for (index, line) in ib_protocol::text::decode(bytes).lines().enumerate() {
        parser.line = index + 1;
        for piece in line.split('#').next().unwrap_or_default().split_inclusive(';') {
            let mut text = piece.trim_end_matches(';').trim();
            if current.is_none() && !text.is_empty() {
                let Some((header, members)) = text.split_once(':') else {
                    return Err(parser.error(format!(
                        "{} has no `:` after the partition's name and flags",
                        quoted(text)
                    )));
                };
                (current, text, is_empty) = (Some(parser.header(header)?), members, false);
            }
            if let Some(definition) = &current {
                parser.members(definition, text)?;
            }
            current = current.filter(|_| !piece.ends_with(';'));
        }
    }
    if current.is_some() {
        parser.warn("the last partition has no `;`, so the file may be cut off".into());
    }
    if is_empty {
        parser.warn(
            "the file has no partition, so every port is a full member of the default one".into(),
        );
        return Ok(Partitions { warnings: parser.out.warnings, ..open() });
    }
    Ok(parser.out)
}

fn default_group() -> McMemberRecord {
    McMemberRecord::default().with_mtu(Mtu::B2048.code()).with_rate(Rate(3))
}

fn name_and_value(text: &str) -> (&str, Option<&str>) {
    text.split_once('=')
        .map_or((text.trim(), None), |(name, value)| (name.trim(), Some(value.trim())))
}

/// The first of `words` that starts with `text`.
fn keyword(text: &str, words: &[&'static str]) -> Option<&'static str> {
    words.iter().copied().find(|word| !text.is_empty() && word.starts_with(text))
}

/// A number as C writes it: hexadecimal, octal or decimal.
fn number(text: &str) -> Option<u64> {
    match text.strip_prefix("0x").or_else(|| text.strip_prefix("0X")) {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => u64::from_str_radix(text, if text.starts_with('0') { 8 } else { 10 }).ok(),
    }
}

fn quoted(text: &str) -> String {
    format!("{:?}", &text[..text.floor_char_boundary(60)])
}

impl Parser {
    fn new(all_full: bool) -> Self {
        let rule = |order, full| Rule { order, full, first: false };
        let default = [(Ports::All, rule(0, all_full)), (Ports::Own, rule(1, true))];
        let partitions = BTreeMap::from([(PKey::DEFAULT.partition(), default.into())]);
        Self {
            out: Partitions { partitions, groups: Vec::new(), warnings: Vec::new() },
            line: 1,
            names: [("Default".to_owned(), PKey::DEFAULT.partition())].into_iter().collect(),
            mgids: FxHashSet::default(),
            rules: 2,
            generated: 0,
        }
    }

    fn error(&self, cause: String) -> PartitionError {
        PartitionError { line: self.line, cause }
    }

    fn warn(&mut self, cause: String) {
        if self.out.warnings.len() < MOST_WARNINGS {
            self.out.warnings.push(self.error(cause));
        }
    }

    fn header(&mut self, text: &str) -> Result<Definition, PartitionError> {
        let mut items = text.split(',').map(name_and_value);
        let (name, pkey) = items.next().unwrap_or_default();
        let pkey = PKey(self.partition(name, pkey)? | 0x8000);
        let group = default_group().with_pkey(pkey);
        let mut definition = Definition { pkey, full: false, first: false, group, scopes: 0 };
        let mut ipoib = false;
        for (flag, value) in items {
            match keyword(flag, &["ipoib", "defmember", "indx0"]) {
                Some("ipoib") => ipoib = true,
                Some("defmember") => definition.full = self.is_full(value.unwrap_or_default()),
                Some(_) => definition.first = true,
                None => self.group_flag(&mut definition, flag, value),
            }
        }
        if definition.group.sl() != 0 {
            self.warn("a partition's `sl` counts only under OpenSM with QoS on; it is 0".into());
            definition.group.set_sl(0);
        }
        if ipoib {
            let group = definition.group.with_mgid(mgid::broadcast(pkey, LINK_LOCAL));
            let qkey = if group.qkey() == 0 { IPOIB_QKEY } else { group.qkey() };
            self.add_group(group.with_qkey(qkey), LINK_LOCAL);
        }
        Ok(definition)
    }

    /// The number of the partition that a header names, which it creates if need be.
    fn partition(&mut self, name: &str, pkey: Option<&str>) -> Result<u16, PartitionError> {
        let pkey =
            pkey.or(Some(name).filter(|name| name.starts_with(|c: char| c.is_ascii_digit())));
        let given = pkey.map_or(Ok(0), |text| {
            let pkey = number(text).and_then(|pkey| u16::try_from(pkey).ok());
            pkey.ok_or_else(|| {
                self.error(format!("{} is not a P_Key, a number up to 0xffff", quoted(text)))
            })
        })?;
        let partition = match (PKey(given).partition(), self.names.get(name)) {
            (0, Some(&named)) => named,
            (0, None) => {
                let mut free = self.generated + 1..PKey::DEFAULT.partition();
                let free = free.find(|number| !self.out.partitions.contains_key(number));
                self.generated = free.ok_or_else(|| self.error("no P_Key is left".into()))?;
                self.generated
            }
            (partition, _) => partition,
        };
        if !self.out.partitions.contains_key(&partition) && !name.is_empty() {
            self.names.entry(name.to_owned()).or_insert(partition);
        }
        self.out.partitions.entry(partition).or_default();
        Ok(partition)
    }

    fn is_full(&mut self, membership: &str) -> bool {
        let word = keyword(membership, &["full", "both", "limited"]);
        if word.is_none() {
            self.warn(format!(
                "{} is not full, limited or both; it counts as limited",
                quoted(membership)
            ));
        }
        word.is_some_and(|word| word != "limited")
    }

    fn group_flag(&mut self, definition: &mut Definition, flag: &str, text: Option<&str>) {
        let flags = ["mtu", "rate", "scope", "Q_Key", "TClass", "sl", "FlowLabel"];
        let Some(flag) = keyword(flag, &flags) else {
            if !flag.is_empty() {
                self.warn(format!("{} is not a flag", quoted(flag)));
            }
            return;
        };
        let value = text.and_then(number).and_then(|value| u32::try_from(value).ok());
        let group = &mut definition.group;
        match (flag, value, value.and_then(|value| u8::try_from(value).ok())) {
            ("mtu", _, Some(code)) if Mtu::from_code(code).is_some() => group.set_mtu(code),
            ("rate", _, Some(code)) if Rate(code).mbps().is_some() => group.set_rate(Rate(code)),
            ("scope", _, Some(scope @ 1..=15)) => definition.scopes |= 1 << scope,
            ("Q_Key", Some(qkey), _) => group.set_qkey(qkey),
            ("TClass", _, Some(class)) => group.set_traffic_class(class),
            ("sl", _, Some(sl @ 0..=15)) => group.set_sl(sl),
            ("FlowLabel", Some(label @ 0..=0xf_ffff), _) => group.set_flow_label(label),
            _ => self.warn(format!("`{flag}` cannot be {}", quoted(text.unwrap_or_default()))),
        }
    }

    fn members(&mut self, definition: &Definition, text: &str) -> Result<(), PartitionError> {
        let mut items = text.split(',').map(name_and_value);
        while let Some((name, value)) = items.next() {
            let words = ["NONE", "ALL", "ALL_CAS", "ALL_SWITCHES", "ALL_ROUTERS", "SELF"];
            let ports = match keyword(name, &words) {
                None if name.is_empty() => continue,
                None if name == "mgid" => {
                    // The rest of the line is the group's flags.
                    let mut own = *definition;
                    own.group.set_traffic_class(0);
                    items.by_ref().for_each(|(flag, value)| self.group_flag(&mut own, flag, value));
                    self.group(definition, &own, value.unwrap_or_default());
                    continue;
                }
                Some("NONE") => continue,
                Some("ALL") => Ports::All,
                Some("ALL_CAS") => Ports::OfType(NodeType::CA),
                Some("ALL_SWITCHES") => Ports::OfType(NodeType::SWITCH),
                Some("ALL_ROUTERS") => Ports::OfType(NodeType::ROUTER),
                Some(_) => Ports::Own,
                None => Ports::One(Guid(number(name).filter(|&guid| guid != 0).ok_or_else(|| {
                    let hint = if text.contains(':') { "; does the partition before it lack its `;`?" } else { "" };
                    self.error(format!("{} is not a port GUID, ALL, ALL_CAS, ALL_SWITCHES, ALL_ROUTERS or SELF{hint}", quoted(name)))
                })?)),
            };
            let full = value.map_or(definition.full, |membership| self.is_full(membership));
            self.rules += 1;
            if self.rules > MOST_RULES {
                return Err(
                    self.error(format!("a partition file names at most {MOST_RULES} members"))
                );
            }
            let members = self.out.partitions.entry(definition.pkey.partition()).or_default();
            members.insert(ports, Rule { order: self.rules, full, first: definition.first });
        }
        Ok(())
    }

    fn group(&mut self, partition: &Definition, own: &Definition, text: &str) {
        let gid = text.parse::<Ipv6Addr>().ok().map(|address| Gid(address.octets()));
        let Some(gid) = gid.filter(|gid| gid.is_multicast()) else {
            return self
                .warn(format!("{} is not a multicast GID; the group is left out", quoted(text)));
        };
        let mut group = own.group.with_mgid(gid);
        if let Some(pkey) = mgid::ipoib_pkey(gid) {
            if ![PKey(0), own.pkey].contains(&pkey)
                && gid != mgid::broadcast(PKey::DEFAULT, LINK_LOCAL)
            {
                return self.warn(format!(
                    "the IP group {gid} has another partition's P_Key, and is left out"
                ));
            } else if (group.mtu(), group.rate()) != (partition.group.mtu(), partition.group.rate())
            {
                return self.warn(format!(
                    "the IP group {gid} differs from its partition in MTU or rate, and is left out"
                ));
            }
            group.set_mgid(mgid::with_ipoib_pkey(gid, own.pkey));
            group.set_qkey(if group.qkey() == 0 { IPOIB_QKEY } else { group.qkey() });
        }
        let scopes = if own.scopes == 0 { 1 << LINK_LOCAL } else { own.scopes };
        (1..16)
            .filter(|scope| scopes >> scope & 1 != 0)
            .for_each(|scope| self.add_group(group, scope));
    }

    fn add_group(&mut self, group: McMemberRecord, scope: u8) {
        let gid = mgid::with_scope(group.mgid(), scope);
        if let Err(why) = mgid::check(gid) {
            self.warn(format!("the group {gid} is left out: {why}"));
        } else if mgid::broadcast_of(gid).is_some_and(|broadcast| !self.mgids.contains(&broadcast))
        {
            self.warn(format!(
                "the IP group {gid} is left out: its partition has no broadcast group in that scope"
            ));
        } else if self.out.groups.len() == usize::from(MOST_GROUPS) {
            self.warn(format!("the group {gid} is left out: switches hold {MOST_GROUPS} groups"));
        } else if self.mgids.insert(gid) {
            let group = group.with_mgid(gid).with_scope(scope).with_join_state(JoinState::FULL);
            self.out.groups.push(group.with_hop_limit(if scope == LINK_LOCAL { 0 } else { 255 }));
        }
    }
}
