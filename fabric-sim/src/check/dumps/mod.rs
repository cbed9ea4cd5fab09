//! Reads the tables that OpenSM and the diagnostics dump. A file's format is found from its lines.

mod lids;
mod line;
mod text;

use std::collections::BTreeSet;

use ib_protocol::text::printable;
use ib_protocol::{Guid, Lid};
use rustc_hash::{FxHashMap, FxHashSet};

use self::line::{Line, Section};
use super::snapshot::Peer;
use super::{CheckError, PortPaths, SlToVl, Snapshot, Wire};
use crate::network::NO_PORT;
use crate::topology::Cable;
use crate::{NodeId, PortId, Topology};

/// In all files: `dump_fts` of a full subnet of 2,000 switches has a tenth of this.
const MAX_LINES: u64 = 1 << 30;
const MAX_UNKNOWN_LINES: u64 = 100_000;
const MAX_PATHS: usize = 1 << 28;
const MAX_MULTICAST_ROWS: usize = 1 << 22;
const FORMATS: &str =
    "give the output of dump_fts or ibroute, OpenSM's opensm-lfts.dump, or a .fdbs file";
const PRIVATE_TABLES: &str = "this switch has several private tables (pLFTs), as under dragonfly+ \
    routing, and the dump does not say which packets take which";

/// Makes a [`Snapshot`] of a topology and the dumps of its tables, which may come in any order.
pub struct DumpReader {
    snapshot: Snapshot,
    /// Each node by its own GUID, and each switch and host by its port's.
    nodes: FxHashMap<Guid, NodeId>,
    ports: FxHashMap<Guid, PortId>,
    /// By switch: its linear table, which is empty until a dump has a row for it.
    tables: Vec<Vec<u8>>,
    owners: lids::Owners,
    /// By LID: the subnet in which `owners` last took it, which saves reading most rows to the end.
    last_named: Vec<Option<usize>>,
    /// The ports that rows name and the topology lacks.
    absent: BTreeSet<Guid>,
    /// By host.
    paths: Vec<Vec<(u16, Option<u8>)>>,
    path_count: usize,
    multicast_rows: usize,
    lines: u64,
    /// The first line that is not understood, and how many such all the files have.
    skipped: Option<(String, u64)>,
    file: File,
}

/// Where the reader is in a file.
struct File {
    name: String,
    text: text::Lines,
    line: u64,
    /// With its port, unless the topology lacks that, and its switch if it is one's.
    section: Option<(Section, Option<PortId>, Option<usize>)>,
    /// The rows of this section, the fewest of one before it, and those of the whole file.
    rows: u64,
    fewest_rows: Option<u64>,
    all_rows: u64,
    has_footers: bool,
    /// Whether the table in hand is of a format that ends each with a count.
    needs_footer: bool,
    ends_in_row: bool,
    /// The source and DLID of the PathRecord that is being read.
    record: (Option<Guid>, Option<u16>),
    /// How many lines are not understood, and how many name a GUID that the topology lacks; each
    /// with the first.
    unknown: (u64, u64),
    strangers: (u64, Guid),
}

impl File {
    fn new(name: &str) -> Self {
        Self {
            name: printable(name),
            text: text::Lines::new(),
            line: 0,
            section: None,
            rows: 0,
            fewest_rows: None,
            all_rows: 0,
            has_footers: false,
            needs_footer: false,
            ends_in_row: false,
            record: (None, None),
            unknown: (0, 0),
            strangers: (0, Guid(0)),
        }
    }

    fn known<T>(&mut self, guid: Guid, found: Option<T>) -> Option<T> {
        if found.is_none() {
            let (count, first) = self.strangers;
            self.strangers = (count + 1, if count == 0 { guid } else { first });
        }
        found
    }
}

impl DumpReader {
    /// Every cable of the topology counts as Active.
    pub fn new(topology: &Topology) -> Self {
        let ratings = topology.ratings();
        let wire = |cable: &Cable| {
            let [a, b] = cable.ends.map(|end| ratings[end.node.index()]);
            let (width, _) = cable.rate();
            let best = (a.width_on(width).min(b.width_on(width)), a.speed.min(b.speed));
            Wire { ends: cable.ends, rate: Some(cable.rate()), best }
        };
        let wires = topology.cables().iter().map(wire).collect();
        let mut snapshot = Snapshot::new(topology, topology.labels(&[]), wires);
        snapshot.has_multicast_tables = false;
        let switches = snapshot.switches.iter().map(|node| node.port(0));
        let ports = switches.chain(snapshot.hosts.iter().map(|host| host.port));
        Self {
            nodes: topology.iter().map(|(id, node)| (node.guid, id)).collect(),
            ports: ports.map(|at| (topology.node(at.node).port_guid(at.port), at)).collect(),
            tables: vec![Vec::new(); snapshot.switches.len()],
            owners: lids::Owners::default(),
            last_named: vec![None; Lid::FIRST_MULTICAST.0.into()],
            paths: vec![Vec::new(); snapshot.hosts.len()],
            absent: BTreeSet::new(),
            path_count: 0,
            multicast_rows: 0,
            lines: 0,
            skipped: None,
            file: File::new(""),
            snapshot,
        }
    }

    /// Starts a file, which messages call `name`.
    pub fn begin_file(&mut self, name: &str) {
        self.file = File::new(name);
    }

    /// Takes the file's next bytes, which may end anywhere.
    pub fn feed(&mut self, bytes: &[u8]) -> Result<(), CheckError> {
        self.take_bytes(bytes, false)
    }

    /// Ends the file.
    pub fn end_file(&mut self) -> Result<(), CheckError> {
        self.take_bytes(&[], true)?;
        let File { name, line, rows, section, unknown, strangers, .. } = &self.file;
        let notes = &mut self.snapshot.notes;
        if section.is_none() && self.file.all_rows == 0 && unknown.0 > 0 {
            return Err(CheckError::Refused(format!("{name}: it holds no tables; {FORMATS}")));
        } else if self.file.needs_footer || self.file.ends_in_row && self.file.has_footers {
            return Err(CheckError::Refused(format!("{name}:{line}: the file is cut off")));
        } else if self.file.ends_in_row
            && matches!(section, Some((Section::Unicast, ..)))
            && self.file.fewest_rows.is_some_and(|fewest| *rows < fewest)
        {
            notes.push(format!("{name}: its last table is the shortest, so it may be cut off"));
        }
        if *line == 0 {
            notes.push(format!("{name} is empty"));
        }
        if let (count @ 1.., first) = unknown {
            self.skipped.get_or_insert_with(|| (format!("{name}:{first}"), 0)).1 += count;
        }
        if let (count @ 1.., first) = strangers {
            notes.push(format!(
                "{name}: tables of GUIDs that the topology lacks, such as {first}, are skipped: {count}"
            ));
        }
        Ok(())
    }

    /// The snapshot, unless a switch has no table though others of its subnet have.
    pub fn finish(self) -> Result<Snapshot, CheckError> {
        let Self { mut snapshot, tables, owners, absent, paths, skipped, .. } = self;
        snapshot.notes.extend(skipped.map(|(place, count)| {
            format!("{place}: lines like this, which are no part of a table, are skipped: {count}")
        }));
        let (dumped, mut missing): (Vec<_>, Vec<_>) =
            (0..tables.len()).partition(|&at| !tables[at].is_empty());
        let dumped = FxHashSet::from_iter(dumped.into_iter().map(|at| snapshot.subnets[at]));
        if dumped.is_empty() {
            let notes = String::from_iter(snapshot.notes.iter().map(|note| format!("\n{note}")));
            return Err(CheckError::Refused(format!(
                "the files have no unicast table of a switch of the topology; {FORMATS}{notes}"
            )));
        }
        missing.retain(|&at| dumped.contains(&snapshot.subnets[at]));
        if let Some(&first) = missing.first() {
            let (name, count) = (snapshot.switch_name(first), missing.len());
            return Err(CheckError::Refused(format!(
                "the files lack the unicast tables of {count} of the switches, such as {name}; dump all the tables when the topology is saved"
            )));
        }
        snapshot.hosts.iter_mut().for_each(|host| host.has_tables = dumped.contains(&host.subnet));
        if let count @ 1.. = snapshot.hosts.iter().filter(|host| !host.has_tables).count() {
            snapshot.notes.push(format!(
                "host ports in a subnet that the files have no table of are left out: {count}"
            ));
        }
        if let Some(first) = absent.first().filter(|_| owners.values().any(Option::is_some)) {
            snapshot.notes.push(format!(
                "ports that the tables route to and the topology lacks, such as {first}, are left out: {}",
                absent.len()
            ));
        }
        check_lanes(&snapshot, &tables)?;
        let lids = lids::assign(&snapshot, &tables, &owners);
        snapshot.set_tables(lids, &Vec::from_iter(tables.iter().map(Vec::as_slice)))?;
        let sources = snapshot.hosts.iter().zip(paths).filter(|(_, paths)| !paths.is_empty());
        let sources =
            sources.map(|(host, paths)| PortPaths { port: host.port, paths, is_whole: false });
        let sources = sources.collect();
        snapshot.set_path_sls(sources)?;
        Ok(snapshot)
    }

    fn take_bytes(&mut self, bytes: &[u8], is_last: bool) -> Result<(), CheckError> {
        let outcome = match self.file.text.take(bytes, is_last) {
            Some(text) => text.split_terminator('\n').try_for_each(|line| self.take_line(line)),
            None => Err(format!("a line has no end; {FORMATS}")),
        };
        let File { name, line, .. } = &self.file;
        outcome.map_err(|cause| CheckError::Refused(format!("{name}:{}: {cause}", line.max(&1))))
    }

    fn take_line(&mut self, text: &str) -> Result<(), String> {
        (self.lines, self.file.line) = (self.lines + 1, self.file.line + 1);
        if self.lines > MAX_LINES {
            return Err(format!("the dumps have at most {MAX_LINES} lines"));
        }
        let damaged = || {
            let excerpt = printable(&String::from_iter(text.trim().chars().take(72)));
            format!("this line is damaged, or of a format that hcasim does not read: `{excerpt}`")
        };
        let (line, file) = (line::parse(text).ok_or_else(damaged)?, &mut self.file);
        if !matches!(line, Line::Nothing) {
            file.ends_in_row = matches!(line, Line::Row(..) | Line::Heading(..));
        }
        match line {
            Line::Row(lid, row) => return self.take_row(lid, row).ok_or_else(damaged)?,
            Line::Heading(..) if file.needs_footer => {
                return Err("the table before this one is cut off".into());
            }
            Line::Heading(section, guid) => {
                file.needs_footer = line::promises_footer(text);
                self.begin_section(section, guid);
            }
            Line::Footer(Some(count)) if count != file.rows && file.section.is_some() => {
                let rows = file.rows;
                return Err(format!("the table has {rows} rows, but says that it has {count}"));
            }
            Line::Footer(_) => (file.has_footers, file.needs_footer) = (true, false),
            Line::Lanes(guid, ports, table) => {
                let port = match (guid, file.section) {
                    (Some(guid), _) => {
                        file.known(guid, self.nodes.get(&guid)).map(|node| node.port(ports[1]))
                    }
                    (None, Some((Section::Port, port, _))) => port,
                    (None, _) => return Err(damaged()),
                };
                file.all_rows += 1;
                port.into_iter().for_each(|port| self.take_lanes(port, ports, table));
            }
            Line::Path(guid, lid, sl) => {
                file.all_rows += 1;
                let node = file.known(guid, self.nodes.get(&guid).copied());
                for host in node.map_or(0..0, |node| self.snapshot.hosts_of(node)) {
                    self.take_path(Some(host), lid, Some(sl))?;
                }
            }
            Line::Source(guid) => file.record = (Some(guid), None),
            Line::Dlid(lid) => file.record.1 = Some(lid),
            Line::Sl(sl) => {
                let (Some(guid), Some(lid)) = std::mem::take(&mut file.record) else {
                    return Err("this PathRecord lacks its sgid or dlid".into());
                };
                file.all_rows += 1;
                let port = file.known(guid, self.ports.get(&guid).copied());
                self.take_path(port.and_then(|port| self.snapshot.host_at(port)), lid, Some(sl))?;
            }
            Line::PrivateTable => return Err(PRIVATE_TABLES.into()),
            Line::Nothing => {}
            Line::Unknown if file.unknown.0 == MAX_UNKNOWN_LINES => {
                return Err(format!("{MAX_UNKNOWN_LINES} lines are no part of a table; {FORMATS}"));
            }
            Line::Unknown if file.unknown.0 == 0 => file.unknown = (1, file.line),
            Line::Unknown => file.unknown.0 += 1,
        }
        Ok(())
    }

    fn begin_section(&mut self, section: Section, guid: Guid) {
        let node = self.nodes.get(&guid).filter(|&&node| self.snapshot.switch_at(node).is_some());
        let port = self.ports.get(&guid).filter(|port| port.port == 0 || section == Section::Port);
        let file = &mut self.file;
        let port = file.known(guid, node.map(|node| node.port(0)).or(port.copied()));
        if let Some((Section::Unicast, ..)) = file.section {
            file.fewest_rows = Some(file.fewest_rows.map_or(file.rows, |it| it.min(file.rows)));
        }
        self.snapshot.has_multicast_tables |=
            matches!(section, Section::MulticastMarks | Section::MulticastList);
        let switch = port.and_then(|port| self.snapshot.switch_at(port.node));
        (file.section, file.rows) = (Some((section, port, switch)), 0);
    }

    /// `None` if the row is damaged.
    fn take_row(&mut self, lid: u16, row: &str) -> Option<Result<(), String>> {
        let (section, port, switch) = self.file.section?;
        (self.file.rows, self.file.all_rows) = (self.file.rows + 1, self.file.all_rows + 1);
        let ports = match section {
            Section::Unicast if lid < Lid::FIRST_MULTICAST.0 => {
                let port = line::port(row)?;
                return Some(switch.map_or(Ok(()), |at| self.take_route(at, lid, port, row)));
            }
            Section::Port => {
                let host = port.and_then(|port| self.snapshot.host_at(port));
                return Some(self.take_path(host, lid, line::sl(row)?));
            }
            Section::MulticastMarks if Lid(lid).is_multicast() => line::marked_ports(row)?,
            Section::MulticastList if Lid(lid).is_multicast() => line::listed_ports(row)?,
            _ => return None,
        };
        self.multicast_rows += usize::from(!ports.is_empty());
        if self.multicast_rows > MAX_MULTICAST_ROWS {
            return Some(Err(format!(
                "the dumps have at most {MAX_MULTICAST_ROWS} multicast rows"
            )));
        } else if let Some(switch) = switch {
            self.snapshot.add_copies(switch, lid, ports);
        }
        Some(Ok(()))
    }

    fn take_route(&mut self, switch: usize, lid: u16, port: u8, row: &str) -> Result<(), String> {
        let (table, index) = (&mut self.tables[switch], usize::from(lid));
        if table.len() <= index {
            table.resize((index + 1).next_multiple_of(64), NO_PORT);
        }
        let earlier = std::mem::replace(&mut table[index], port);
        if earlier != NO_PORT && earlier != port {
            let name = self.snapshot.switch_name(switch);
            return Err(format!(
                "an earlier line has {name} send LID {lid} to port {earlier}; give the dumps of one moment"
            ));
        }
        let subnet = self.snapshot.subnets[switch];
        if self.last_named[index] != Some(subnet)
            && row.len() > "portguid 0x0000000000000000".len()
            && let Some(guid) = line::owner(row)
        {
            self.last_named[index] = Some(subnet);
            // Some formats of topology leave port GUIDs out, and then this says nothing.
            if let Some(&port) = self.ports.get(&guid) {
                self.owners.insert((subnet, lid), self.snapshot.host_at(port));
            } else if self.absent.len() < self.last_named.len() {
                self.absent.insert(guid);
            }
        }
        Ok(())
    }

    /// `port` is a host, or any port of a switch.
    fn take_lanes(&mut self, port: PortId, [input, output]: [u8; 2], table: SlToVl) {
        let snapshot = &mut self.snapshot;
        let links = &snapshot.forwarding;
        if let Some(switch) = snapshot.switch_at(port.node) {
            // The tables of ports with no link, or for packets that turn back, drop nothing.
            let is_up = |port: u8| links.peer(switch, port) != Peer::None;
            if is_up(input) && is_up(output) && input != output {
                snapshot.lanes.set(links.slot(switch, output), input, table);
            }
        } else if let Some(host) = snapshot.host_at(port) {
            snapshot.lanes.set(links.host_slot(host), 0, table);
        }
    }

    fn take_path(&mut self, host: Option<usize>, lid: u16, sl: Option<u8>) -> Result<(), String> {
        self.path_count += 1;
        if self.path_count > MAX_PATHS {
            return Err(format!("the dumps have at most {MAX_PATHS} paths"));
        }
        host.into_iter().for_each(|host| self.paths[host].push((lid, sl)));
        Ok(())
    }
}

/// SL-to-VL tables for only some of the links between switches could hide a credit loop.
fn check_lanes(snapshot: &Snapshot, tables: &[Vec<u8>]) -> Result<(), CheckError> {
    let links = &snapshot.forwarding;
    let carries_routes = |&slot: &usize| {
        let switch = slot / links.stride;
        let inputs = links.ports(switch).filter(|&(_, peer)| peer != Peer::None);
        !tables[switch].is_empty() && inputs.count() > 1
    };
    let (known, missing): (Vec<_>, Vec<_>) =
        links.trunks().filter(carries_routes).partition(|&slot| snapshot.lanes.has_table(slot));
    match missing.first() {
        Some(&first) if !known.is_empty() => Err(CheckError::Refused(format!(
            "the files lack the SL-to-VL tables of {} of the switches' ports, such as {}; one may be cut off",
            missing.len(),
            snapshot.port_name(snapshot.port(first))
        ))),
        _ => Ok(()),
    }
}
