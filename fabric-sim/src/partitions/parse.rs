//! `name=pkey,flag,…: member,…;` with `mgid=` lines among the members. As in OpenSM, a keyword may
//! be cut short, and a rule that makes no sense is left out with a warning.

use std::collections::BTreeMap;
use std::net::Ipv6Addr;

use ib_protocol::mad::NodeType;
use ib_protocol::mad::sa::{JoinState, McMemberRecord, Rate};
use ib_protocol::{Gid, Guid, Mtu, PKey};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{PartitionError, Partitions, Ports, Rule, opensm_order};
use crate::mgid::{self, LINK_LOCAL};
use crate::network::MAX_GROUPS;

pub(super) const THROWN_AWAY: &str =
    "throws the whole file away, and makes every port a full member of the default partition";

const IPOIB_QKEY: u32 = 0x0b1b;
const MAX_WARNINGS: usize = 100;
const MAX_RULES: usize = 1 << 22;
/// OpenSM keeps this much of a name, so a longer one never names a partition again.
const NAME_LEN: usize = 31;
const GROUP_FLAGS: [&str; 7] = ["mtu", "rate", "scope", "Q_Key", "TClass", "sl", "FlowLabel"];
const BLANKS: [char; 2] = [' ', '\t'];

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
    if bytes.len() > Partitions::MAX_FILE_LEN {
        let cause = format!("a partition file has at most {} MiB", Partitions::MAX_FILE_LEN >> 20);
        return Err(PartitionError { line: 1, cause });
    }
    let text = ib_protocol::text::decode(bytes);
    let read = lines((1..).zip(text.lines().map(|line| line.replace(char::is_whitespace, " "))));
    read.map_err(|error| match error.cause.contains(char::REPLACEMENT_CHARACTER) {
        true => PartitionError { cause: ib_protocol::text::NOT_UTF8.into(), ..error },
        false => error,
    })
}

/// Each line comes with its number.
pub(super) fn lines(
    lines: impl Iterator<Item = (usize, String)>,
) -> Result<Partitions, PartitionError> {
    let mut parser = Parser::new(false);
    let (mut current, mut is_empty) = (None, true);
    for (number, line) in lines {
        parser.line = number;
        let (code, comment) = line.split_once('#').unwrap_or((&line, ""));
        if passes_for_flags(code, comment) {
            parser.warn("OpenSM takes this comment for the group's flags".into());
        }
        for piece in code.split_inclusive(';') {
            let mut text = piece.trim_end_matches(';').trim_matches(BLANKS);
            let ends = piece.ends_with(';');
            if text.is_empty() && ends {
                parser.endanger("a `;` with nothing before it", "put it after the last member");
            }
            if current.is_none() && !text.is_empty() {
                let Some((header, members)) = text.split_once(':') else {
                    let cause =
                        format!("{} has no `:` after the partition's name and flags", quoted(text));
                    return Err(parser.error(cause));
                };
                (current, text, is_empty) = (Some(parser.header(header)?), members, false);
            }
            if let Some(definition) = &current {
                parser.members(definition, text, ends)?;
            }
            current = current.filter(|_| !ends);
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

/// After an `mgid` with no flags, OpenSM looks for them in the line's comment.
fn passes_for_flags(code: &str, comment: &str) -> bool {
    let last = code.rsplit([',', ';']).next().and_then(|item| item.rsplit_once('='));
    let is_flag = |(name, value): (&str, Option<&str>)| {
        value.is_some() && keyword(name, &GROUP_FLAGS).is_some()
    };
    last.is_some_and(|(name, _)| name.trim_end().ends_with("mgid"))
        && comment.split(',').map(name_and_value).any(is_flag)
}

fn default_group() -> McMemberRecord {
    McMemberRecord::default().with_mtu(Mtu::B2048.code()).with_rate(Rate(3))
}

fn name_and_value(text: &str) -> (&str, Option<&str>) {
    let (name, value) =
        text.split_once('=').map_or((text, None), |(name, value)| (name, Some(value)));
    (name.trim_matches(BLANKS), value.map(|value| value.trim_matches(BLANKS)))
}

/// The first of `words` that starts with `text`.
fn keyword(text: &str, words: &[&'static str]) -> Option<&'static str> {
    words.iter().copied().find(|word| !text.is_empty() && word.starts_with(text))
}

/// The number at the start of `text` as C reads it, or 0, and whether that is all of `text`.
fn leading_number(text: &str) -> (u64, bool) {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (digits, radix) = match unsigned.strip_prefix("0x").or_else(|| unsigned.strip_prefix("0X"))
    {
        Some(digits) => (digits, 16),
        None => (unsigned, if unsigned.starts_with('0') { 8 } else { 10 }),
    };
    let len = digits.find(|c: char| !c.is_digit(radix)).unwrap_or(digits.len());
    let value = match u64::from_str_radix(&digits[..len], radix) {
        Ok(value) if text.starts_with('-') => value.wrapping_neg(),
        Ok(value) => value,
        Err(_) if len == 0 => 0,
        Err(_) => u64::MAX,
    };
    (value, len != 0 && len == digits.len())
}

fn number(text: &str) -> Option<u64> {
    let (value, is_whole) = leading_number(text);
    is_whole.then_some(value)
}

fn multicast_gid(text: &str) -> Option<Gid> {
    Some(Gid(text.parse::<Ipv6Addr>().ok()?.octets())).filter(|gid| gid.is_multicast())
}

fn quoted(text: &str) -> String {
    format!("{:?}", &text[..text.floor_char_boundary(60)])
}

impl Parser {
    fn new(all_full: bool) -> Self {
        let rule = |order, full| Rule { order, full, first: 0 };
        let default = [(Ports::All, rule(0, all_full)), (Ports::Own, rule(1, true))];
        let partitions = BTreeMap::from([(PKey::DEFAULT.partition(), default.into())]);
        Self {
            out: Partitions { partitions, groups: Vec::new(), warnings: Vec::new(), file: None },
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
        if self.out.warnings.len() < MAX_WARNINGS {
            self.out.warnings.push(self.error(cause));
        }
    }

    /// For what makes OpenSM read on past a line's end, into what is left of earlier lines.
    fn endanger(&mut self, what: &str, cure: &str) {
        self.warn(format!("after {what}, OpenSM often {THROWN_AWAY}; {cure}"));
    }

    fn header(&mut self, text: &str) -> Result<Definition, PartitionError> {
        let mut items = text.split(',').map(name_and_value);
        let (name, pkey) = items.next().unwrap_or_default();
        let pkey = PKey(self.partition(name, pkey)? | 0x8000);
        let group = default_group().with_pkey(pkey);
        let mut definition = Definition { pkey, full: false, first: false, group, scopes: 0 };
        let mut ipoib = false;
        for (flag, value) in items {
            match keyword(flag, &["ipoib", "defmember"]) {
                Some("ipoib") => ipoib = true,
                Some(_) => {
                    let given = self.is_full(value.unwrap_or("nothing"), "it is passed over");
                    definition.full = given.unwrap_or(definition.full);
                }
                None if flag == "indx0" => definition.first = true,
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
        let (name, pkey) = match pkey {
            None if name.starts_with(|c: char| c.is_ascii_digit()) => ("", Some(name)),
            _ => (name, pkey),
        };
        let text = pkey.unwrap_or("0");
        let whole = number(text).ok_or_else(|| {
            self.error(format!("{} is not a P_Key, a number up to 0xffff", quoted(text)))
        })?;
        let given = (whole & 0xffff) as u16;
        if whole > 0xffff {
            let text = quoted(text);
            self.warn(format!("the P_Key {text} has more than 16 bits; it counts as {given:#x}"));
        }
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
            let name = name[..name.floor_char_boundary(NAME_LEN)].to_owned();
            let named = self.names.entry(name).or_insert(partition);
            *named = std::cmp::min_by_key(*named, partition, |&it| opensm_order(PKey(it)));
        }
        self.out.partitions.entry(partition).or_default();
        Ok(partition)
    }

    /// `otherwise` says what becomes of a word that is no membership.
    fn is_full(&mut self, membership: &str, otherwise: &str) -> Option<bool> {
        if membership.is_empty() {
            self.warn("an empty membership counts as full".into());
            return Some(true);
        }
        let word = keyword(membership, &["full", "both", "limited"]);
        if word.is_none() {
            self.warn(format!("{} is not full, limited or both; {otherwise}", quoted(membership)));
        }
        word.map(|word| word != "limited")
    }

    fn group_flag(&mut self, definition: &mut Definition, flag: &str, text: Option<&str>) {
        let Some(flag) = keyword(flag, &GROUP_FLAGS) else {
            if !flag.is_empty() {
                self.warn(format!("{} is not a flag", quoted(flag)));
            }
            return;
        };
        let Some(text) = text else { return self.warn(format!("`{flag}` has no value")) };
        // OpenSM takes what digits there are, and as many of their bits as the field has.
        let (value, is_whole) = leading_number(text);
        let (dword, byte) = ((value & 0xffff_ffff) as u32, (value & 0xff) as u8);
        let (group, code) = (&mut definition.group, byte & 0x3f);
        let text = quoted(text);
        match flag {
            "mtu" | "rate" if byte & 0x40 != 0 => {
                return self.warn(format!(
                    "`{flag}` cannot be {text}, which is no code; OpenSM takes the least that a CA has, and hcasim passes it over"
                ));
            }
            "mtu" => group.set_mtu(code),
            "rate" => group.set_rate(Rate(code)),
            "Q_Key" => group.set_qkey(dword),
            "TClass" => group.set_traffic_class(byte),
            "scope" if (1..=15).contains(&dword) => definition.scopes |= 1 << dword,
            "sl" if is_whole && dword <= 15 => return group.set_sl(byte),
            "FlowLabel" if is_whole && dword <= 0xf_ffff => return group.set_flow_label(dword),
            _ => return self.warn(format!("`{flag}` cannot be {text}")),
        }
        let taken = match flag {
            "mtu" | "rate" => code.into(),
            "TClass" => byte.into(),
            _ => dword,
        };
        if flag == "mtu" && Mtu::from_code(code).is_none() {
            self.warn(format!("`mtu` cannot be {text}: its codes go from 1 for 256 to 5 for 4096. Its groups are left out"));
        } else if flag == "rate" && Rate(code).mbps().is_none() {
            self.warn(format!("`rate` cannot be {text}: it takes a code, such as 7 for 40 Gb/s. Its groups are left out"));
        } else if !is_whole || value != u64::from(taken) {
            self.warn(format!("`{flag}` cannot be {text}; it counts as {taken}"));
        }
    }

    /// `ends` says that a `;` follows.
    fn members(
        &mut self,
        definition: &Definition,
        text: &str,
        ends: bool,
    ) -> Result<(), PartitionError> {
        let mut items = text.split(',').map(name_and_value);
        while let Some((name, value)) = items.next() {
            let words = ["NONE", "ALL", "ALL_CAS", "ALL_SWITCHES", "ALL_ROUTERS", "SELF"];
            let ports = match keyword(name, &words) {
                None if name.is_empty() => continue,
                None if name == "mgid" => {
                    // The rest of the line is the group's flags.
                    let mut own = *definition;
                    own.group.set_traffic_class(0);
                    let flags: Vec<_> = items.by_ref().collect();
                    flags.iter().for_each(|&(flag, value)| self.group_flag(&mut own, flag, value));
                    self.group(definition, &own, value.unwrap_or_default());
                    let is_group = value.and_then(multicast_gid).is_some();
                    if value.is_none() {
                        self.warn("OpenSM crashes on an `mgid` with no `=`".into());
                    } else if ends && is_group == flags.is_empty() {
                        self.endanger("this `mgid` and the `;` on its line", "end the partition with a member");
                    }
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
            let full = value.map_or(definition.full, |word| {
                self.is_full(word, "it counts as limited") == Some(true)
            });
            self.rules += 1;
            if self.rules > MAX_RULES {
                return Err(
                    self.error(format!("a partition file names at most {MAX_RULES} members"))
                );
            }
            let members = self.out.partitions.entry(definition.pkey.partition()).or_default();
            let earlier = members.get(&ports).map_or(0, |rule| rule.first);
            let first = if definition.first { self.rules } else { earlier };
            members.insert(ports, Rule { order: self.rules, full, first });
        }
        Ok(())
    }

    /// Adds the group that `text` names, in each of its scopes.
    fn group(&mut self, partition: &Definition, own: &Definition, text: &str) {
        let Some(gid) = multicast_gid(text) else {
            let text = quoted(text);
            return self.warn(format!("{text} is not a multicast GID; the group is left out"));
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
        if self.mgids.contains(&group.mgid()) {
            return;
        }
        let scopes = if own.scopes == 0 { 1 << LINK_LOCAL } else { own.scopes };
        (1..16)
            .filter(|scope| scopes >> scope & 1 != 0)
            .for_each(|scope| self.add_group(group, scope));
    }

    fn add_group(&mut self, group: McMemberRecord, scope: u8) {
        let gid = mgid::with_scope(group.mgid(), scope);
        if Mtu::from_code(group.mtu()).is_none() || group.rate().mbps().is_none() {
            // Its flag has had the warning.
        } else if let Err(why) = mgid::check(gid) {
            self.warn(format!("the group {gid} is left out: {why}"));
        } else if mgid::broadcast_of(gid).is_some_and(|broadcast| !self.mgids.contains(&broadcast))
        {
            self.warn(format!(
                "the IP group {gid} is left out: its partition has no broadcast group in that scope"
            ));
        } else if self.out.groups.len() == usize::from(MAX_GROUPS) {
            self.warn(format!("the group {gid} is left out: switches hold {MAX_GROUPS} groups"));
        } else if self.mgids.insert(gid) {
            let group = group.with_mgid(gid).with_scope(scope).with_join_state(JoinState::FULL);
            self.out.groups.push(group.with_hop_limit(if scope == LINK_LOCAL { 0 } else { 255 }));
        }
    }
}
