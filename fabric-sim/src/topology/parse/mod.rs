//! Reads the files that describe a subnet. `docs/topologies.md` describes the formats.

mod cable_list;
mod cursor;
mod database;
mod draft;
mod link_info;
mod name_map;
mod net_line;
mod net_records;
mod other_output;
mod port_report;
mod rate;
mod report;
mod subnet_list;

use std::borrow::Cow;

use ib_protocol::text;

use self::database::Database;
use self::draft::Draft;
use self::link_info::{Heading, LinkInfo, LinkLine};
use self::net_line::NetLine;
use self::net_records::NetRecords;
use self::port_report::{PortLine, PortReport};
pub(super) use self::rate::parse_width;
use self::report::{Fault, Place, Report, excerpt};
pub use self::report::{Notice, ParseError};
use self::subnet_list::{ListLine, SubnetList};
use super::Topology;

const MAX_LINE_BYTES: usize = 4096;
const MAX_LINES: usize = 1 << 22;
const MAX_INCLUDE_DEPTH: usize = 8;
const MAX_FILES: usize = 4096;

/// A topology, and what was skipped or assumed to get it.
#[derive(Clone, Debug)]
pub struct Parsed {
    /// The nodes and cables, in the file's order.
    pub topology: Topology,
    /// What the user should be told, in the file's order.
    pub notices: Vec<Notice>,
}

/// Given the name of a file and a name that it includes, gives the included file's full name and
/// its bytes, or the reason why not.
type Include<'a> = dyn FnMut(&str, &str) -> Result<(String, Vec<u8>), String> + 'a;

impl Topology {
    /// The most bytes in a topology file, together with the files that it includes.
    pub const MAX_FILE_BYTES: usize = 128 << 20;

    /// Reads the output of `ibnetdiscover` or `iblinkinfo`, a `.lst` or `db_csv` file, or an ibsim
    /// net file that includes no other. `file` is its name in messages.
    pub fn parse(file: &str, bytes: &[u8]) -> Result<Parsed, ParseError> {
        Self::parse_with_includes(file, bytes, |_, _| Err("only a file may include another".into()))
    }

    /// As [`Topology::parse`], and follows `include` lines. `include` is given the name of the
    /// including file and the name on the line; it returns the file's full name and its bytes.
    pub fn parse_with_includes(
        file: &str,
        bytes: &[u8],
        mut include: impl FnMut(&str, &str) -> Result<(String, Vec<u8>), String>,
    ) -> Result<Parsed, ParseError> {
        let mut reader = Reader::default();
        let read = reader.read(file, bytes, 0, &mut include);
        let Reader {
            mut draft, mut report, mut ports, links, list, database, other_output, ..
        } = reader;
        let draft = read
            .and_then(|()| list.cables.add_to(&mut draft, &mut report))
            .and_then(|()| database.add_to(&mut draft, &mut report))
            .and_then(|()| links.add_to(&mut ports))
            .and_then(|()| ports.add_to(draft, &mut report));
        match draft.and_then(|draft| draft.finish(&mut report)) {
            Ok(topology) => Ok(Parsed { topology, notices: report.into_notices() }),
            Err(fault) => Err(report.error(other_output.unwrap_or(fault))),
        }
    }
}

#[derive(Default)]
struct Reader {
    draft: Draft,
    report: Report,
    records: NetRecords,
    ports: PortReport,
    links: LinkInfo,
    list: SubnetList,
    database: Database,
    /// What to say if the file makes no topology: a line showed that it was never meant to.
    other_output: Option<Fault>,
    bytes_read: usize,
    lines_read: usize,
}

impl Reader {
    fn read(
        &mut self,
        name: &str,
        bytes: &[u8],
        depth: usize,
        include: &mut Include,
    ) -> Result<(), Fault> {
        let file = self.report.add_file(name);
        self.bytes_read += bytes.len();
        if self.bytes_read > Topology::MAX_FILE_BYTES {
            let limit = Topology::MAX_FILE_BYTES >> 20;
            return Err(file.fault(format!("a topology has at most {limit} MiB of text")));
        }
        check_text(file, bytes)?;
        for (number, line) in (1..).zip(text::decode(bytes).split_inclusive('\n')) {
            let place = Place { line: number, ..file };
            self.lines_read += 1;
            if self.lines_read > MAX_LINES {
                return Err(place.fault(format!("a topology has at most {MAX_LINES} lines")));
            }
            if line.contains(char::REPLACEMENT_CHARACTER) {
                self.report.note(report::Topic::NotUtf8, place, || text::NOT_UTF8.to_owned());
            }
            let Some(included) = self.read_line(place, line)? else { continue };
            if depth == MAX_INCLUDE_DEPTH {
                return Err(place.fault(format!(
                    "includes nest at most {MAX_INCLUDE_DEPTH} deep: does a file include itself?"
                )));
            } else if self.report.files.len() == MAX_FILES {
                return Err(place.fault(format!("a topology has at most {MAX_FILES} files")));
            }
            let (name, bytes) = include(name, &included)
                .map_err(|cause| place.fault(format!("cannot include {included:?}: {cause}")))?;
            self.read(&name, &bytes, depth + 1, include)?;
        }
        self.records.end_record();
        Ok(())
    }

    /// Returns the name of a file to include, if that is what the line asks for.
    fn read_line(&mut self, place: Place, whole_line: &str) -> Result<Option<String>, Fault> {
        let line = whole_line.trim();
        let is_comment = line.is_empty() || line.starts_with('#');
        if is_comment || other_output::is_progress(line) || self.database.passes_over(line) {
            return Ok(None);
        } else if line.len() > MAX_LINE_BYTES {
            self.report.skip(place, line);
            return Ok(None);
        }
        let line = &*straighten_quotes(line);
        let ends_abruptly = !whole_line.ends_with('\n');
        let explain = |cause: String| {
            let hint = if ends_abruptly { "the file is cut off: " } else { "" };
            place.fault(format!("{hint}{cause}, in {}", excerpt(line)))
        };
        let Self { records, draft, report, .. } = self;
        if self.database.add(place, line, draft, report)? {
            return Ok(None);
        } else if let Some(port) = PortLine::parse(line).map_err(explain)? {
            return self.ports.add(place, port, report).map(|()| None);
        } else if let Some(cable) = ListLine::parse(line).map_err(explain)? {
            return self.list.add(place, cable, draft, report).map(|()| None);
        } else if let Some(heading) = Heading::parse(line) {
            self.links.heading = Some(heading);
            return Ok(None);
        } else if let Some(link) = LinkLine::parse(line).map_err(explain)? {
            return self.links.add(place, link, report).map(|()| None);
        }
        let parsed = NetLine::parse(line).map_err(explain)?;
        match parsed {
            Some(NetLine::Include(name)) => return Ok(Some(name.to_owned())),
            Some(parsed) => records.add(place, parsed, ends_abruptly, draft, report)?,
            None => {
                if self.other_output.is_none() {
                    self.other_output = other_output::explain(line).map(|why| place.fault(why));
                }
                self.report.skip(place, line);
            }
        }
        Ok(None)
    }
}

fn check_text(file: Place, bytes: &[u8]) -> Result<(), Fault> {
    if let Some(packer) = packer_of(bytes) {
        Err(file.fault(format!("this is {packer} data, not text: unpack it first")))
    } else if bytes.starts_with(&other_output::CACHE_MAGIC) {
        Err(file.fault(other_output::CACHE))
    } else if is_binary(bytes) {
        Err(file.fault("this is binary data, not text"))
    } else {
        Ok(())
    }
}

/// Undoes a word processor's work, on lines where it left no straight quote.
fn straighten_quotes(line: &str) -> Cow<'_, str> {
    if line.is_ascii() || line.contains(['"', '\'']) {
        return line.into();
    }
    line.replace(['“', '”'], "\"").replace(['‘', '’'], "'").replace(" – ", " - ").into()
}

/// Whether the file starts with far more control characters than a terminal's log has.
fn is_binary(bytes: &[u8]) -> bool {
    const SAMPLE_BYTES: usize = 4096;
    let sample = text::decode(&bytes[..bytes.len().min(SAMPLE_BYTES)]);
    let is_odd = |c: &char| c.is_control() && !matches!(c, '\t' | '\n' | '\x07' | '\x08');
    sample.chars().filter(is_odd).count() > SAMPLE_BYTES / 32
}

fn packer_of(bytes: &[u8]) -> Option<&'static str> {
    match bytes {
        [0x1f, 0x8b, ..] => Some("gzip"),
        [b'P', b'K', 3, 4, ..] => Some("zip"),
        [0xfd, b'7', b'z', b'X', b'Z', ..] => Some("xz"),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => Some("zstd"),
        _ => None,
    }
}
