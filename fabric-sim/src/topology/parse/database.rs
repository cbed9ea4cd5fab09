//! ibdiagnet's `ibdiagnet2.db_csv`: tables between `START_` and `END_` lines, of which three matter.

use ib_protocol::link::{Speeds, Widths};
use ib_protocol::{Guid, text};
use rustc_hash::FxHashMap;

use super::cable_list::CableList;
use super::draft::{Draft, Lids, port_number};
use super::rate::Rate;
use super::report::{Fault, Place, Report, Topic, excerpt};
use crate::topology::builder::check_size;
use crate::topology::write::discovered_name;
use crate::topology::{Node, NodeId, NodeKind, PortId, Topology};

/// Spreadsheets save the last two in place of the first.
const SEPARATORS: [char; 3] = [',', ';', '\t'];

#[derive(Clone, Copy, PartialEq)]
enum Table {
    Nodes,
    Ports,
    Links,
}

struct Section {
    place: Place,
    name: String,
    table: Option<Table>,
    /// From its first line.
    columns: Option<(char, Vec<String>)>,
}

/// The name in `START_NODES` or `END_NODES`.
fn marker<'a>(line: &'a str, prefix: &str) -> Option<&'a str> {
    let name = line.trim_end_matches(SEPARATORS).trim_matches('"').strip_prefix(prefix)?;
    name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_').then_some(name)
}

/// ibdiagnet puts a description in quotes, and does not escape those that it holds.
fn cells(mut line: &str, separator: char) -> Vec<&str> {
    let mut cells = Vec::new();
    loop {
        let quoted = line.trim_start_matches(' ').strip_prefix('"').and_then(|inside| {
            let mut quotes = inside.match_indices('"').map(|(at, _)| inside.split_at(at));
            quotes.find(|(_, rest)| rest.len() == 1 || rest[1..].starts_with(separator))
        });
        let (cell, rest) = match quoted {
            Some((cell, rest)) => (cell, rest[1..].strip_prefix(separator)),
            None => match line.split_once(separator) {
                Some((cell, rest)) => (cell.trim(), Some(rest)),
                None => (line.trim(), None),
            },
        };
        cells.push(cell);
        let Some(rest) = rest else { return cells };
        line = rest;
    }
}

struct Row<'a> {
    place: Place,
    columns: &'a [String],
    cells: Vec<&'a str>,
}

impl Row<'_> {
    fn column(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| column.eq_ignore_ascii_case(name))
    }

    fn text(&self, name: &str) -> Result<&str, Fault> {
        let missing = || self.place.fault(format!("this table has no column {name}"));
        let cell = self.cells.get(self.column(name).ok_or_else(missing)?);
        cell.copied().ok_or_else(|| self.place.fault(format!("this row ends before its {name}")))
    }

    fn number(&self, name: &str) -> Result<u64, Fault> {
        let cell = self.text(name)?;
        text::number(cell)
            .ok_or_else(|| self.place.fault(format!("{name} is a number, not {}", excerpt(cell))))
    }

    /// Zero if the table or the row does not have it.
    fn optional(&self, name: &str) -> Result<u64, Fault> {
        if self.column(name).is_none() || matches!(self.text(name)?, "" | "N/A") {
            return Ok(0);
        }
        self.number(name)
    }

    fn port(&self, name: &str) -> Result<u8, Fault> {
        port_number(self.number(name)?).map_err(|cause| self.place.fault(cause))
    }
}

#[derive(Default)]
pub struct Database {
    section: Option<Section>,
    nodes: FxHashMap<Guid, NodeId>,
    /// Each port's active width and speed, as they are coded.
    rates: FxHashMap<PortId, (u64, u64)>,
    links: Vec<(Place, [PortId; 2])>,
}

impl Database {
    /// Whether the line is a row of one of the many tables that say nothing of the topology.
    pub fn passes_over(&self, line: &str) -> bool {
        self.section.as_ref().is_some_and(|section| section.table.is_none())
            && marker(line, "END_").or(marker(line, "START_")).is_none()
    }

    /// Takes a line, if it is one of a table.
    pub fn add(
        &mut self,
        place: Place,
        line: &str,
        draft: &mut Draft,
        report: &mut Report,
    ) -> Result<bool, Fault> {
        if let Some(name) = marker(line, "START_") {
            self.check_ended()?;
            let table = match name {
                "NODES" => Some(Table::Nodes),
                "PORTS" => Some(Table::Ports),
                "LINKS" => Some(Table::Links),
                _ => None,
            };
            self.section = Some(Section { place, name: name.to_owned(), table, columns: None });
            return Ok(true);
        }
        let is_empty_row = line.trim_matches(SEPARATORS).is_empty();
        let Some(mut section) = self.section.take() else {
            return Ok(is_empty_row);
        };
        match (&section.columns, section.table) {
            _ if marker(line, "END_").is_some() => return Ok(true),
            _ if is_empty_row => {}
            (Some((separator, columns)), Some(table)) => {
                let row = Row { place, columns, cells: cells(line, *separator) };
                match table {
                    Table::Nodes => self.add_node(&row, draft)?,
                    Table::Ports => self.add_port(&row, draft, report)?,
                    Table::Links => self.add_link(&row)?,
                }
            }
            _ => {
                let separator = line.chars().find(|c| SEPARATORS.contains(c)).unwrap_or(',');
                let names = cells(line, separator).into_iter().map(str::to_owned);
                section.columns = Some((separator, names.collect()));
            }
        }
        self.section = Some(section);
        Ok(true)
    }

    /// A table that says nothing of the topology may end anywhere.
    fn check_ended(&self) -> Result<(), Fault> {
        match &self.section {
            Some(Section { place, name, table: Some(_), .. }) => {
                Err(place.fault(format!("this table has no END_{name}: is the file cut off?")))
            }
            _ => Ok(()),
        }
    }

    fn add_node(&mut self, row: &Row, draft: &mut Draft) -> Result<(), Fault> {
        let kind = match row.number("NodeType")? {
            1 => NodeKind::Ca,
            2 => NodeKind::Switch,
            3 => NodeKind::Router,
            other => return Err(row.place.fault(format!("NodeType is 1, 2 or 3, not {other}"))),
        };
        let guid = Guid(row.number("NodeGUID")?);
        let mut node = Node::new(kind, guid, discovered_name(kind, guid), row.port("NumPorts")?);
        // A spreadsheet doubles the quotes in a cell.
        node.description = row.text("NodeDesc")?.replace("\"\"", "\"");
        node.system_guid = Some(Guid(row.optional("SystemImageGUID")?)).filter(|guid| guid.0 != 0);
        node.vendor_id = u32::try_from(row.optional("VendorID")?).ok().filter(|&id| id != 0);
        node.device_id = u16::try_from(row.optional("DeviceID")?).ok().filter(|&id| id != 0);
        self.nodes.insert(guid, draft.add_node(row.place, node)?);
        Ok(())
    }

    fn node(&self, row: &Row, column: &str) -> Result<NodeId, Fault> {
        let guid = Guid(row.number(column)?);
        let unknown = || row.place.fault(format!("no NODES table above has the node {guid}"));
        self.nodes.get(&guid).copied().ok_or_else(unknown)
    }

    fn add_port(&mut self, row: &Row, draft: &mut Draft, report: &mut Report) -> Result<(), Fault> {
        let node = self.node(row, "NodeGuid")?;
        let port = node.port(if row.number("PortNum")? == 0 { 0 } else { row.port("PortNum")? });
        self.rates.insert(port, (row.optional("LinkWidthActv")?, row.optional("LinkSpeedActv")?));
        if port.port == 0 || !draft.node(node).is_switch() {
            let lids = Lids { lid: row.optional("LID")?, lmc: row.optional("LMC")? };
            draft.set_address(
                row.place,
                port,
                Some(Guid(row.optional("PortGuid")?)),
                lids,
                report,
            )?;
        }
        Ok(())
    }

    fn add_link(&mut self, row: &Row) -> Result<(), Fault> {
        let near = self.node(row, "NodeGuid1")?.port(row.port("PortNum1")?);
        let far = self.node(row, "NodeGuid2")?.port(row.port("PortNum2")?);
        self.links.push((row.place, [near, far]));
        check_size("ports", self.links.len(), Topology::MAX_TOTAL_PORTS)
            .map_err(|error| row.place.fault(error))
    }

    pub fn add_to(self, draft: &mut Draft, report: &mut Report) -> Result<(), Fault> {
        self.check_ended()?;
        let mut cables = CableList::default();
        for &(place, [a, b]) in &self.links {
            for ends in [[a, b], [b, a]] {
                let (width, speed) = self.rates.get(&ends[0]).copied().unwrap_or_default();
                let rate = decode(width, speed);
                if rate.width.is_none() || rate.speed.is_none() {
                    report.note(Topic::UnknownRate, place, || {
                        format!(
                            "a port of this link has the unknown width {width} or speed {speed}: \
                             using the other end's or the default"
                        )
                    });
                }
                cables.add(place, ends, rate)?;
            }
        }
        cables.add_to(draft, report)
    }
}

/// The width is PortInfo's. The speed has a byte for each of the fields that hold speeds (ibdm).
fn decode(width: u64, speed: u64) -> Rate {
    let [base, extended, vendor, second, ..] = speed.to_le_bytes();
    let speed = Speeds::from_fields(base, extended, vendor).with_second(second).best();
    Rate { width: u8::try_from(width).ok().and_then(|bits| Widths::from_bits(bits).best()), speed }
}
