//! The node-name map of infiniband-diags and OpenSM: a line for each node, `0x0002c9… "name"`.

use ib_protocol::{Guid, text};
use rustc_hash::FxHashMap;

use super::cursor::Cursor;
use super::report::{Fault, Notice, ParseError, Place, Report, Topic};
use super::{MAX_LINE_BYTES, check_text, straighten_quotes};
use crate::topology::write::discovered_name;
use crate::topology::{Node, Topology};

const MAX_NAMES: usize = 1 << 20;

type Names = FxHashMap<Guid, String>;

impl Topology {
    /// The most bytes in a node-name map.
    pub const MAX_NAME_MAP_BYTES: usize = 16 << 20;

    /// Gives each node that a node-name map lists, by its own GUID or a port's, the name there as
    /// its description. The old description still names it. `file` is the map's name in messages.
    pub fn apply_name_map(&mut self, file: &str, bytes: &[u8]) -> Result<Vec<Notice>, ParseError> {
        let mut report = Report::default();
        let file = report.add_file(file);
        let (names, first) = read(file, bytes, &mut report).map_err(|fault| report.error(fault))?;
        let mut is_used = false;
        for node in &mut self.nodes {
            let ports = node.addresses.values().filter_map(|address| address.guid);
            let name = [node.guid].into_iter().chain(ports).find_map(|guid| names.get(&guid));
            if let Some(name) = name {
                rename(node, name);
                is_used = true;
            }
        }
        if !is_used {
            report.note(Topic::UnusedNames, first, || {
                "no node of the topology has a GUID that this map names".to_owned()
            });
        }
        Ok(report.into_notices())
    }
}

fn rename(node: &mut Node, name: &str) {
    if node.description.trim() == name {
        return;
    } else if node.name == node.description {
        // Output calls a node by its description only if its name is a GUID.
        node.name = discovered_name(node.kind, node.guid);
    }
    node.alias = Some(std::mem::replace(&mut node.description, name.to_owned()));
}

/// The names, and the line of the first.
fn read(file: Place, bytes: &[u8], report: &mut Report) -> Result<(Names, Place), Fault> {
    check_text(file, bytes)?;
    let (mut names, mut first) = (Names::default(), None);
    for (number, line) in (1..).zip(text::decode(bytes).lines()) {
        let (place, line) = (Place { line: number, ..file }, line.trim());
        if line.is_empty() || line.starts_with('#') {
            continue;
        } else if line.contains(char::REPLACEMENT_CHARACTER) {
            report.note(Topic::NotUtf8, place, || text::NOT_UTF8.to_owned());
        }
        let line = &*straighten_quotes(line);
        let Some((guid, name)) = entry(line).filter(|_| line.len() <= MAX_LINE_BYTES) else {
            report.skip(place, line);
            continue;
        };
        first.get_or_insert(place);
        let kept = names.entry(guid).or_insert_with(|| name.to_owned());
        if *kept != name {
            report.note(Topic::NamedTwice, place, || {
                format!("an earlier line calls {guid} {kept:?}: keeping that name")
            });
        }
        if names.len() > MAX_NAMES {
            return Err(place.fault(format!("a node-name map has at most {MAX_NAMES} names")));
        }
    }
    let empty = || file.fault("found no names: expected lines such as 0x0002c90300a1b2c0 \"name\"");
    Ok((names, first.ok_or_else(empty)?))
}

fn entry(line: &str) -> Option<(Guid, &str)> {
    let mut cursor = Cursor::new(line);
    let guid = Guid(cursor.expect("0x").and_then(|()| cursor.hex())?);
    let rest = cursor.rest();
    let name = match rest.starts_with('"') {
        true => cursor.name()?,
        // Anything but a space after the digits is a typo among them.
        false if line[..line.len() - rest.len()].ends_with(char::is_whitespace) => {
            rest.split('#').next()?
        }
        false => return None,
    };
    Some((guid, name.trim())).filter(|(_, name)| !name.is_empty())
}
