//! The grammar of one line of `ibnetdiscover`'s output, and of ibsim's additions to it.

use ib_protocol::Guid;

use super::cursor::Cursor;
use super::draft::{Lids, port_number};
use super::rate::{Mask, split_rate};
use crate::topology::names::guid_in;
use crate::topology::{NodeKind, Topology};

const BRACKETS: [&str; 2] = ["[", "]"];
const PARENTHESES: [&str; 2] = ["(", ")"];

pub enum NetLine<'a> {
    /// `Switch 36 "S-0002c9…" # "description" enhanced port 0 lid 2 lmc 0`
    Header(Header<'a>),
    /// `[1](2c9…) "S-0002c9…"[7] # lid 4 lmc 0 "description" lid 2 4xQDR`
    Port(Port<'a>),
    /// `switchguid=0x2c9…(2c9…)`: the GUID of the next node of this kind, and of its port 0.
    Guid {
        kind: NodeKind,
        guid: u64,
        is_relative: bool,
        port_guid: Option<Guid>,
    },
    VendorId(u32),
    DeviceId(u16),
    SystemGuid(Guid),
    /// `width=`, `speed=` or `extspeed=`, for the nodes that follow.
    Default(Mask, u64),
    /// `module="name"`: a prefix for the names that follow.
    Module(&'a str),
    Include(&'a str),
    /// `do …`, for ibsim's console.
    Command(&'a str),
    /// `Chassis 1 (guid 0x2c9…)`
    Chassis,
    /// A line that says nothing about nodes or cables, such as `Non-Chassis Nodes`.
    Heading,
}

pub struct Header<'a> {
    pub kind: NodeKind,
    pub ports: u8,
    pub name: &'a str,
    pub description: Option<&'a str>,
    pub has_base_port0: bool,
    pub lids: Lids,
}

#[derive(Default)]
pub struct Port<'a> {
    pub number: u8,
    pub guid: Option<Guid>,
    /// For `@[1] "name"`: `name` is what others call this port, not the far node.
    pub defines_alias: bool,
    pub name: &'a str,
    pub far_port: u8,
    pub far_guid: Option<Guid>,
    pub far_description: Option<&'a str>,
    pub far_lid: u64,
    pub lids: Lids,
    /// The width and speed, as words.
    pub rate: Option<(&'a str, &'a str)>,
    pub masks: Vec<(Mask, u64)>,
}

impl<'a> NetLine<'a> {
    /// Gives `None` for a line that is something else, and an error for one that is damaged.
    pub fn parse(line: &'a str) -> Result<Option<Self>, String> {
        let mut cursor = Cursor::new(line);
        if line.starts_with(['[', '@']) {
            return Ok(Port::parse(cursor)?.map(Self::Port));
        }
        let word = cursor.letters();
        if word.is_empty() {
            return Ok(None);
        }
        let word = word.to_ascii_lowercase();
        let kind = match word.as_str() {
            "switch" => NodeKind::Switch,
            "ca" | "hca" => NodeKind::Ca,
            "rt" | "router" => NodeKind::Router,
            _ => return Self::parse_other(&word, cursor),
        };
        Ok(Header::parse(kind, cursor)?.map(Self::Header))
    }

    fn parse_other(word: &str, mut cursor: Cursor<'a>) -> Result<Option<Self>, String> {
        let is_relative = cursor.eat("+");
        if is_relative || cursor.eat("=") {
            return Self::parse_setting(word, is_relative, cursor);
        }
        Ok(match word {
            "include" => cursor.name().map(Self::Include),
            "do" => Some(Self::Command(cursor.rest())),
            "chassis" => cursor.number().map(|_| Self::Chassis),
            "non" => cursor.eat("-Chassis").then_some(Self::Heading),
            "hostname" => cursor.eat(":").then_some(Self::Heading),
            _ => {
                // Skipping a misspelt header would give its cables to the node before it.
                let is_header = cursor.number().is_some() && cursor.name().is_some();
                if is_header && (cursor.rest().is_empty() || cursor.eat("#")) {
                    return Err("a node is a Switch, Ca, Hca or Rt".into());
                }
                None
            }
        })
    }

    fn parse_setting(
        word: &str,
        is_relative: bool,
        mut cursor: Cursor<'a>,
    ) -> Result<Option<Self>, String> {
        let guid = |kind, mut cursor: Cursor| {
            let guid = setting(word, &mut cursor)?;
            let port_guid = cursor.between(PARENTHESES, Cursor::hex).map(Guid);
            Ok::<_, String>(Self::Guid { kind, guid, is_relative, port_guid })
        };
        Ok(Some(match word {
            "switchguid" | "switchguids" => guid(NodeKind::Switch, cursor)?,
            "caguid" | "caguids" | "hcaguid" | "hcaguids" => guid(NodeKind::Ca, cursor)?,
            "rtguid" | "rtguids" => guid(NodeKind::Router, cursor)?,
            "vendid" => Self::VendorId(setting(word, &mut cursor)?),
            "devid" => Self::DeviceId(setting(word, &mut cursor)?),
            "sysimgguid" => Self::SystemGuid(Guid(setting(word, &mut cursor)?)),
            "width" => Self::Default(Mask::Width, setting(word, &mut cursor)?),
            "speed" => Self::Default(Mask::Speed, setting(word, &mut cursor)?),
            "extspeed" => Self::Default(Mask::ExtendedSpeed, setting(word, &mut cursor)?),
            "module" => Self::Module(cursor.name().ok_or("module needs a name in quotes")?),
            _ => return Ok(None),
        }))
    }
}

fn setting<T: TryFrom<u64>>(name: &str, cursor: &mut Cursor) -> Result<T, String> {
    let value = cursor.number().and_then(|value| T::try_from(value).ok());
    let is_whole = !cursor.rest().starts_with(char::is_alphanumeric);
    value.filter(|_| is_whole).ok_or_else(|| {
        format!("{name} needs a number of at most {} bits, such as 0x2c9", 8 * size_of::<T>())
    })
}

impl<'a> Header<'a> {
    fn parse(kind: NodeKind, mut cursor: Cursor<'a>) -> Result<Option<Self>, String> {
        let ports = cursor.number();
        if !cursor.rest().starts_with('"') {
            return Ok(None);
        }
        let ports = ports.and_then(|ports| port_number(ports).ok()).ok_or_else(|| {
            format!("a node needs its number of ports, from 1 to {}", Topology::MAX_PORTS)
        })?;
        let name = cursor.name().ok_or("the node's name has no closing quote")?;
        let description = if !cursor.eat("#") {
            None
        } else if cursor.rest().starts_with('"') {
            Some(cursor.description().ok_or("the description has no closing quote")?)
        } else {
            let comment = cursor.rest();
            let fields = ["enhanced port 0", "base port 0", "lid "].into_iter();
            let starts = fields.flat_map(|field| comment.match_indices(field)).map(|(at, _)| at);
            let end = starts.filter(|&at| at == 0 || comment[..at].ends_with(' ')).min();
            let (description, fields) = comment.split_at(end.unwrap_or(comment.len()));
            cursor = Cursor::new(fields);
            Some(description.trim_end()).filter(|description| !description.is_empty())
        };
        let has_base_port0 = cursor.eat("base");
        cursor.eat("enhanced");
        cursor.labelled("port");
        let lids = read_lids(&mut cursor);
        Ok(Some(Self { kind, ports, name, description, has_base_port0, lids }))
    }
}

impl<'a> Port<'a> {
    fn parse(mut cursor: Cursor<'a>) -> Result<Option<Self>, String> {
        let defines_alias = cursor.eat("@");
        // A shell's "[1]+ Done" and the kernel's "[12.5] mlx4_core" are not ports.
        let Some(number) = cursor.between(BRACKETS, Cursor::number) else { return Ok(None) };
        if !cursor.rest().starts_with(['"', '(', '[']) {
            return Ok(None);
        }
        let guid = read_port_details(&mut cursor);
        let name = cursor.name().ok_or("a port needs the far node's name in quotes")?;
        // ibsim takes port 1 where none is given, but ibnetdiscover always gives one.
        let is_discovered = guid_in(name).is_some() && !defines_alias;
        let far_port = match is_discovered || cursor.rest().starts_with('[') {
            true => cursor.between(BRACKETS, Cursor::number),
            false => Some(1),
        };
        let far_port = far_port.ok_or("the far port's number is missing")?;
        let far_guid = read_port_details(&mut cursor);
        let (number, far_port) = (port_number(number)?, port_number(far_port)?);
        let mut port =
            Self { number, guid, defines_alias, name, far_port, far_guid, ..Self::default() };
        port.read_remarks(cursor)?;
        Ok(Some(port))
    }

    fn read_remarks(&mut self, mut cursor: Cursor<'a>) -> Result<(), String> {
        while !cursor.rest().is_empty() {
            if cursor.eat("#") {
                self.lids = read_lids(&mut cursor);
                if cursor.rest().starts_with('"') {
                    self.far_description =
                        Some(cursor.description().ok_or("the description has no closing quote")?);
                    self.far_lid = cursor.labelled("lid").unwrap_or(0);
                    break;
                }
            } else {
                self.read_remark(cursor.word());
            }
        }
        cursor.rest().split_whitespace().for_each(|word| self.read_remark(word));
        Ok(())
    }

    fn read_remark(&mut self, word: &'a str) {
        self.rate = self.rate.or(split_rate(word));
        let options = [("w=", Mask::Width), ("s=", Mask::Speed), ("e=", Mask::ExtendedSpeed)];
        self.masks.extend(options.into_iter().filter_map(|(label, mask)| {
            Cursor::new(word).labelled(label).map(|value| (mask, value))
        }));
    }
}

/// Passes a chassis's `[ext 3]`, and reads the port GUID, if they come next.
fn read_port_details(cursor: &mut Cursor) -> Option<Guid> {
    cursor.between(BRACKETS, |cursor| cursor.labelled("ext"));
    cursor.between(PARENTHESES, Cursor::hex).map(Guid)
}

fn read_lids(cursor: &mut Cursor) -> Lids {
    Lids { lid: cursor.labelled("lid").unwrap_or(0), lmc: cursor.labelled("lmc").unwrap_or(0) }
}
