//! OpenSM's `opensm-subnet.lst` and ibdiagnet's `.lst`: a line for each cable, with both its nodes.

use ib_protocol::Guid;
use rustc_hash::FxHashSet;

use super::cable_list::CableList;
use super::cursor::Cursor;
use super::draft::{Draft, Lids, port_number};
use super::rate::Rate;
use super::report::{Fault, Place, Report};
use crate::topology::write::discovered_name;
use crate::topology::{Node, NodeKind, PortId};

/// `{ SW Ports:24 SystemGUID:… NodeGUID:… PortGUID:… VenID:… DevID:… Rev:… {name} LID:0002 PN:01 }`
struct End {
    node: Node,
    port_guid: Guid,
    lid: u64,
    port: u8,
}

impl End {
    /// Passes the brace and the kind of node, if they come next.
    fn kind(cursor: &mut Cursor) -> Option<NodeKind> {
        cursor.expect("{")?;
        let kinds = [("SW", NodeKind::Switch), ("CA", NodeKind::Ca), ("RT", NodeKind::Router)];
        let (_, kind) = kinds.into_iter().find(|(name, _)| cursor.eat(name))?;
        cursor.eat("-SM");
        Some(kind)
    }

    fn parse(cursor: &mut Cursor) -> Result<Self, String> {
        let kind = Self::kind(cursor).ok_or("a node is a SW, CA or Rt")?;
        let ports = port_number(field(cursor, "Ports:")?)?;
        let system_guid = Guid(field(cursor, "SystemGUID:")?);
        let guid = Guid(field(cursor, "NodeGUID:")?);
        let port_guid = Guid(field(cursor, "PortGUID:")?);
        let (vendor, device) = (field(cursor, "VenID:")?, field(cursor, "DevID:")?);
        field(cursor, "Rev:")?;
        let description = read_description(cursor).ok_or("the description is not whole")?;
        let (lid, port) = (field(cursor, "LID:")?, port_number(field(cursor, "PN:")?)?);
        cursor.expect("}").ok_or("a closing brace is missing")?;

        let mut node = Node::new(kind, guid, discovered_name(kind, guid), ports);
        description.clone_into(&mut node.description);
        node.system_guid = Some(system_guid).filter(|guid| guid.0 != 0);
        // OpenSM has printed each of these in the top of 32 bits.
        let vendor = if vendor >> 24 != 0 { vendor >> 8 } else { vendor };
        let device = if device >> 16 != 0 { device >> 16 } else { device };
        node.vendor_id = u32::try_from(vendor).ok().filter(|id| (1..1 << 24).contains(id));
        node.device_id = u16::try_from(device).ok().filter(|&id| id != 0);
        Ok(Self { node, port_guid, lid, port })
    }
}

fn field(cursor: &mut Cursor, label: &str) -> Result<u64, String> {
    let value = cursor.expect(label).and_then(|()| cursor.hex());
    value.ok_or_else(|| format!("expected {label} and a number in hexadecimal"))
}

/// It may hold braces of its own.
fn read_description<'a>(cursor: &mut Cursor<'a>) -> Option<&'a str> {
    let rest = cursor.rest().strip_prefix('{')?;
    let mut braces = rest.match_indices('}').map(|(at, _)| (&rest[..at], &rest[at + 1..]));
    let (description, rest) = braces.find(|(_, rest)| rest.trim_start().starts_with("LID:"))?;
    *cursor = Cursor::new(rest);
    Some(description)
}

/// `{ … } { … } PHY=4x LOG=ACT SPD=25`
pub struct ListLine<'a> {
    ends: [End; 2],
    width: &'a str,
    /// Lists from before DDR have none.
    speed: Option<&'a str>,
}

impl<'a> ListLine<'a> {
    /// Gives `None` for a line that is something else, and an error for one that is damaged.
    pub fn parse(line: &'a str) -> Result<Option<Self>, String> {
        let mut cursor = Cursor::new(line);
        if End::kind(&mut Cursor::new(line)).is_none() {
            return Ok(None);
        }
        let ends = [End::parse(&mut cursor)?, End::parse(&mut cursor)?];
        let value = |label| cursor.rest().split_whitespace().find_map(|it| it.strip_prefix(label));
        let width = value("LOG=").and(value("PHY=")).ok_or("PHY= or LOG= is missing")?;
        Ok(Some(Self { ends, width, speed: value("SPD=") }))
    }
}

#[derive(Default)]
pub struct SubnetList {
    pub cables: CableList,
    addressed: FxHashSet<PortId>,
    has_speeds: bool,
}

impl SubnetList {
    pub fn add(
        &mut self,
        place: Place,
        ListLine { ends: [near, far], width, speed }: ListLine,
        draft: &mut Draft,
        report: &mut Report,
    ) -> Result<(), Fault> {
        if self.has_speeds && speed.is_none() {
            return Err(place.fault("SPD= is missing: is the file cut off?"));
        }
        self.has_speeds = speed.is_some();
        let rate = Rate::from_lane_rate(width, speed.unwrap_or("SDR"), place, report);
        let mut add_end = |End { node, port_guid, lid, port }: End| {
            let end_port = if node.is_switch() { 0 } else { port };
            let id = match draft.find(&node.name) {
                Some(id) => id,
                None => draft.add_node(place, node)?,
            };
            if self.addressed.insert(id.port(end_port)) {
                let lids = Lids { lid, lmc: 0 };
                draft.set_address(place, id.port(end_port), Some(port_guid), lids, report)?;
            }
            Ok::<_, Fault>(id.port(port))
        };
        let ends = [add_end(near)?, add_end(far)?];
        self.cables.add(place, ends, rate)
    }
}
