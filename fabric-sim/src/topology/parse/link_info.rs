//! `iblinkinfo`: a line for each port, under its node's heading or, with `-l`, on its own.

use ib_protocol::Guid;
use rustc_hash::FxHashMap;

use super::cursor::Cursor;
use super::draft::port_number;
use super::port_report::{Port, PortReport};
use super::rate::Rate;
use super::report::{Fault, Place, Report, Topic};
use crate::topology::builder::check_size;
use crate::topology::{NodeKind, Topology};

/// `Switch: 0x0002c9… description:` or `CA: description:`
pub struct Heading {
    kind: NodeKind,
    guid: Option<Guid>,
    description: String,
}

impl Heading {
    pub fn parse(line: &str) -> Option<Self> {
        let (kind, rest) = if let Some(rest) = line.strip_prefix("Switch") {
            // Old releases print no colon.
            (NodeKind::Switch, rest.strip_prefix(':').unwrap_or(rest))
        } else if let Some(rest) = line.strip_prefix("CA:") {
            (NodeKind::Ca, rest)
        } else {
            (NodeKind::Router, line.strip_prefix("Router:")?)
        };
        let (rest, remark) = rest.rsplit_once(':')?;
        let mut cursor = Cursor::new(rest);
        let guid = match kind {
            NodeKind::Switch => Some(read_guid(&mut cursor)?),
            _ => None,
        };
        let is_whole = remark.is_empty() || remark.trim_start().starts_with('#');
        is_whole.then(|| Self { kind, guid, description: cursor.rest().trim_end().to_owned() })
    }
}

/// One end of a cable, as a line gives it.
#[derive(Clone)]
struct End {
    guid: Option<Guid>,
    lid: u64,
    port: u8,
    description: Option<String>,
}

impl End {
    /// All that names a port when the line of its neighbour has no GUID for it.
    fn name(&self) -> (u64, u8, Option<&str>) {
        (self.lid, self.port, self.description.as_deref())
    }
}

/// `0x0002c9… "near" 2 1[  ] ==( 4X 10.0 Gbps Active/ LinkUp)==> 0x0002c9… 1 7[  ] "far" ( )`
pub struct LinkLine<'a> {
    near: End,
    /// What stands between the arrow's ends.
    state: &'a str,
    far: Option<End>,
}

impl<'a> LinkLine<'a> {
    /// Gives `None` for a line that is something else, and an error for one that is damaged.
    pub fn parse(line: &'a str) -> Result<Option<Self>, String> {
        if !line.starts_with(|c: char| c.is_ascii_digit()) {
            return Ok(None);
        }
        let arrows = line.match_indices("==(").map(|(at, _)| line.split_at(at));
        let mut arrows = arrows.filter(|(near, _)| near.trim_end().ends_with(']'));
        let Some((near, rest)) = arrows.next() else { return Ok(None) };
        let mut cursor = Cursor::new(near);
        let (guid, description) = (read_guid(&mut cursor), read_description(&mut cursor));
        let Some((lid, port)) = read_address(&mut cursor) else { return Ok(None) };
        let near = End { guid, lid, port: port_number(port)?, description };
        let (state, far) = rest["==(".len()..].split_once("==>").ok_or("the arrow is not whole")?;
        let mut cursor = Cursor::new(far);
        if cursor.rest().starts_with(['[', '"']) {
            return Ok(Some(Self { near, state, far: None }));
        }
        let guid = read_guid(&mut cursor);
        let (lid, port) = read_address(&mut cursor).ok_or("the far port is not whole")?;
        let description = read_description(&mut cursor).ok_or("the description is not whole")?;
        let far = End { guid, lid, port: port_number(port)?, description: Some(description) };
        Ok(Some(Self { near, state, far: Some(far) }))
    }
}

fn read_guid(cursor: &mut Cursor) -> Option<Guid> {
    cursor.attempt(|cursor| cursor.expect("0x").and_then(|()| cursor.hex())).map(Guid)
}

fn read_description(cursor: &mut Cursor) -> Option<String> {
    cursor.description().map(|text| text.trim().to_owned())
}

/// A LID and a port's number. The brackets hold its number on a chassis.
fn read_address(cursor: &mut Cursor) -> Option<(u64, u64)> {
    let address = (cursor.number()?, cursor.number()?);
    cursor.between(["[", "]"], |cursor| Some(cursor.number()))?;
    Some(address)
}

struct Entry {
    place: Place,
    /// `None` with `-l`, which does not say.
    kind: Option<NodeKind>,
    guid: Guid,
    near: End,
    rate: Rate,
    far: Option<End>,
}

#[derive(Default)]
pub struct LinkInfo {
    pub heading: Option<Heading>,
    entries: Vec<Entry>,
}

impl LinkInfo {
    pub fn add(&mut self, place: Place, line: LinkLine, report: &mut Report) -> Result<(), Fault> {
        check_size("ports", self.entries.len() + 1, Topology::MAX_TOTAL_PORTS)
            .map_err(|error| place.fault(error))?;
        let LinkLine { mut near, state, far } = line;
        let heading = self.heading.as_ref().filter(|_| near.description.is_none());
        // Only a switch's heading has a GUID, and only the lines of other nodes do.
        let guid = match heading {
            Some(heading) => heading.guid.xor(near.guid),
            None => near.guid.filter(|_| near.description.is_some()),
        };
        let guid = guid.ok_or_else(|| place.fault("the heading of this port's node is missing"))?;
        near.description = near.description.or(heading.map(|it| it.description.clone()));
        let mut words = Cursor::new(state);
        let (width, gbps) = (words.word(), words.word());
        let speed = if state.contains("(FDR10)") { "FDR10" } else { gbps };
        let rate = far.as_ref().map(|_| Rate::from_lane_rate(width, speed, place, report));
        if far.is_none() && !state.contains("Down/") {
            report.note(Topic::SilentNeighbor, place, || {
                "this link is up, but its other end did not answer: leaving it out".to_owned()
            });
        }
        let (kind, rate) = (heading.map(|heading| heading.kind), rate.unwrap_or_default());
        self.entries.push(Entry { place, kind, guid, near, rate, far });
        Ok(())
    }

    pub fn add_to(self, ports: &mut PortReport) -> Result<(), Fault> {
        let mut numbers = FxHashMap::<Guid, Option<u8>>::default();
        for Entry { guid, near, .. } in &self.entries {
            let only = numbers.entry(*guid).or_insert(Some(near.port));
            *only = only.filter(|&port| port == near.port);
        }
        let far_guids = self.far_guids()?;
        for (Entry { place, kind, guid, near, rate, far }, far_guid) in
            self.entries.into_iter().zip(far_guids)
        {
            // Only a switch's ports share a GUID.
            let kind = kind.unwrap_or(numbers[&guid].map_or(NodeKind::Switch, |_| NodeKind::Ca));
            let port = Port { kind, lid: near.lid, number: near.port, guid };
            let far = far_guid.zip(far.map(|far| far.port));
            ports.add_port(place, port, rate, far, &near.description.unwrap_or_default())?;
        }
        Ok(())
    }

    /// Without `-l`, a line gives the far port by its LID. Where no SM has made that unique, the
    /// descriptions and the far port's own line must settle it.
    fn far_guids(&self) -> Result<Vec<Option<Guid>>, Fault> {
        // Each is `None` if it fits several GUIDs.
        let (mut by_lid, mut by_cable) = (FxHashMap::default(), FxHashMap::default());
        for Entry { guid, near, far, .. } in &self.entries {
            let narrow = |only: &mut Option<Guid>| *only = only.filter(|only| only == guid);
            narrow(by_lid.entry((near.lid, near.port)).or_insert(Some(*guid)));
            if let Some(far) = far {
                narrow(by_cable.entry((near.name(), far.name())).or_insert(Some(*guid)));
            }
        }
        let find = |Entry { place, near, far, .. }: &Entry| {
            let Some(far) = far else { return Ok(None) };
            let by_lid = || *by_lid.get(&(far.lid, far.port)).filter(|_| far.lid != 0)?;
            if let Some(guid) = far.guid.or_else(by_lid) {
                return Ok(Some(guid));
            }
            let (port, name) = (far.port, far.description.as_deref().unwrap_or_default());
            match by_cable.get(&(far.name(), near.name())) {
                Some(&Some(guid)) => Ok(Some(guid)),
                Some(None) => Err(place.fault(format!(
                    "several nodes are called {name:?} and have LID {}: give what \
                     `iblinkinfo -l` prints, which has their GUIDs",
                    far.lid
                ))),
                None => Err(place.fault(format!(
                    "this is cabled to port {port} of {name:?}, which has no line: is the file \
                     cut off, or was iblinkinfo told to show only some nodes?"
                ))),
            }
        };
        self.entries.iter().map(find).collect()
    }
}
