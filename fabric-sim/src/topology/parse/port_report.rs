//! `ibnetdiscover -p`: a line for each port, and no record of the nodes. The ports of `iblinkinfo`
//! become nodes here too.

use ib_protocol::Guid;
use rustc_hash::{FxHashMap, FxHashSet};

use super::cursor::Cursor;
use super::draft::{CableEnd, Draft, FarEnd, Lids, port_number};
use super::rate::Rate;
use super::report::{Fault, Place, Report};
use crate::topology::builder::check_size;
use crate::topology::write::discovered_name;
use crate::topology::{Node, NodeKind, Topology};

/// How far the port GUIDs of a dual-port Connect-IB card lie apart. Older cards count in ones.
const CONNECT_IB_GUID_STEP: u64 = 8;

/// `SW 2 7 0x000b8c…`
#[derive(Clone, Copy)]
pub struct Port {
    pub kind: NodeKind,
    pub lid: u64,
    pub number: u8,
    pub guid: Guid,
}

impl Port {
    fn parse(cursor: &mut Cursor) -> Option<Result<Self, String>> {
        let kinds = [("SW", NodeKind::Switch), ("CA", NodeKind::Ca), ("RT", NodeKind::Router)];
        let (_, kind) = kinds.into_iter().find(|(name, _)| cursor.eat(name))?;
        let (lid, number) = (cursor.number()?, cursor.number()?);
        let guid = Guid(cursor.expect("0x").and_then(|()| cursor.hex())?);
        Some(port_number(number).map(|number| Self { kind, lid, number, guid }))
    }
}

/// `SW 2 7 0x000b8c… 4x DDR - CA 120 1 0x003048… ( 'near' - 'far' )`
pub struct PortLine<'a> {
    near: Port,
    rate: (&'a str, &'a str),
    far: Option<Port>,
    description: &'a str,
}

impl<'a> PortLine<'a> {
    /// Gives `None` for a line that is something else, and an error for one that is damaged.
    pub fn parse(line: &'a str) -> Result<Option<Self>, String> {
        let mut cursor = Cursor::new(line);
        let Some(near) = Port::parse(&mut cursor).transpose()? else { return Ok(None) };
        let rate = (cursor.word(), cursor.word());
        let (far, description) = if cursor.eat("-") {
            let far = Port::parse(&mut cursor).ok_or("the far port is not whole")??;
            (Some(far), near_description(cursor.rest()))
        } else {
            (None, quoted(cursor.rest()))
        };
        let description = description.ok_or("the description is not whole")?;
        Ok(Some(Self { near, rate, far, description }))
    }
}

fn near_description(both: &str) -> Option<&str> {
    let (both, _remark) = both.strip_prefix('(')?.rsplit_once(')')?;
    quoted(both.trim_start())?.split_once("' - '").map(|(near, _)| near)
}

fn quoted(text: &str) -> Option<&str> {
    text.strip_prefix('\'')?.rsplit_once('\'').map(|(inside, _remark)| inside)
}

struct Entry {
    place: Place,
    near: Port,
    rate: Rate,
    /// Its GUID and number.
    far: Option<(Guid, u8)>,
}

/// The ports that have one GUID: all of a switch's, or one of an end node's.
struct Holder {
    description: String,
    /// Never empty.
    entries: Vec<Entry>,
}

#[derive(Default)]
pub struct PortReport {
    holders: Vec<Holder>,
    by_guid: FxHashMap<Guid, usize>,
    lines: usize,
}

impl PortReport {
    pub fn add(&mut self, place: Place, line: PortLine, report: &mut Report) -> Result<(), Fault> {
        let PortLine { near, rate: (width, speed), far, description } = line;
        let rate = far.map(|_| Rate::from_words(width, speed, place, report)).unwrap_or_default();
        self.add_port(place, near, rate, far.map(|far| (far.guid, far.number)), description)
    }

    pub fn add_port(
        &mut self,
        place: Place,
        near: Port,
        rate: Rate,
        far: Option<(Guid, u8)>,
        description: &str,
    ) -> Result<(), Fault> {
        self.lines += 1;
        check_size("ports", self.lines, Topology::MAX_TOTAL_PORTS)
            .and(check_size("port GUIDs", self.holders.len(), 2 * Topology::MAX_NODES))
            .map_err(|error| place.fault(error))?;
        let entry = Entry { place, near, rate, far };
        let Some(&index) = self.by_guid.get(&near.guid) else {
            self.by_guid.insert(near.guid, self.holders.len());
            let description = description.to_owned();
            self.holders.push(Holder { description, entries: vec![entry] });
            return Ok(());
        };
        let holder = &mut self.holders[index];
        let first = &holder.entries[0];
        let is_same_port = near.kind == NodeKind::Switch || near.number == first.near.number;
        if near.kind != first.near.kind || near.lid != first.near.lid || !is_same_port {
            let cause = format!("two ports have the same GUID, {}", near.guid);
            return Err(place.fault(cause).see(first.place));
        }
        holder.entries.push(entry);
        Ok(())
    }

    pub fn add_to(self, mut draft: Draft, report: &mut Report) -> Result<Draft, Fault> {
        let mut node_of = FxHashMap::default();
        let mut node_guids = FxHashSet::default();
        for holders in self.nodes() {
            let (description, first) = (&holders[0].description, &holders[0].entries[0]);
            let ports = holders.iter().flat_map(|holder| &holder.entries).map(|entry| entry.near);
            let lowest = ports.clone().min_by_key(|port| port.number).unwrap_or(first.near);
            let count = ports.map(|port| port.number).max().unwrap_or(1);
            let guid = Some(likely_node_guid(lowest))
                .filter(|guid| !self.by_guid.contains_key(guid) && node_guids.insert(*guid))
                .unwrap_or(lowest.guid);
            let mut node = Node::new(lowest.kind, guid, discovered_name(lowest.kind, guid), count);
            node.description.clone_from(description);
            let id = draft.add_node(first.place, node)?;
            for Entry { place, near, .. } in holders.iter().map(|holder| &holder.entries[0]) {
                let port = id.port(if near.kind == NodeKind::Switch { 0 } else { near.number });
                let lids = Lids { lid: near.lid, lmc: 0 };
                draft.set_address(*place, port, Some(near.guid), lids, report)?;
                node_of.insert(near.guid, id);
            }
        }
        for &Entry { place, near, rate, far } in self.holders.iter().flat_map(|it| &it.entries) {
            let Some((guid, number)) = far else { continue };
            let name = match node_of.get(&guid) {
                Some(&node) => draft.node(node).name.clone(),
                None => guid.to_string(),
            };
            let (port, far) = (node_of[&near.guid].port(near.number), FarEnd::Port(name, number));
            draft.add_end(CableEnd { place, port, far, rate, may_be_cut: false })?;
        }
        Ok(draft)
    }

    /// Gathers an end node's ports: they have one description, and GUIDs in step with their numbers.
    fn nodes(&self) -> Vec<Vec<&Holder>> {
        let mut nodes: Vec<Vec<&Holder>> = Vec::new();
        let mut by_first_guid = FxHashMap::default();
        for holder in &self.holders {
            let near = holder.entries[0].near;
            let first_guid =
                |step| Guid(near.guid.0.wrapping_sub(step * u64::from(near.number - 1)));
            let is_first_port = |guid: &Guid| {
                self.by_guid.get(guid).map(|&index| &self.holders[index]).is_some_and(|other| {
                    other.entries[0].near.number == 1 && other.description == holder.description
                })
            };
            let first_guid = match near.kind {
                NodeKind::Switch => near.guid,
                _ => [1, CONNECT_IB_GUID_STEP]
                    .map(first_guid)
                    .into_iter()
                    .find(is_first_port)
                    .unwrap_or(first_guid(1)),
            };
            let key = (near.kind, first_guid, &holder.description);
            let index = *by_first_guid.entry(key).or_insert(nodes.len());
            nodes.resize_with(nodes.len().max(index + 1), Vec::new);
            nodes[index].push(holder);
        }
        nodes
    }
}

/// Up to ConnectX-3, a port's GUID is the node's, which is even, plus the port's number. Later
/// cards and all switches use the node's own.
fn likely_node_guid(port: Port) -> Guid {
    let guid = port.guid.0.wrapping_sub(port.number.into());
    if port.kind != NodeKind::Switch && guid.is_multiple_of(2) { Guid(guid) } else { port.guid }
}
