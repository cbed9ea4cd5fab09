//! What one line of a table dump says.
//!
//! The formats are those of `dump_fts`, `ibroute` and `saquery` (infiniband-diags), of OpenSM's
//! `osm_dump.c` and its path-record plugin, and of ibdiagnet.

use std::net::Ipv6Addr;

use ib_protocol::Guid;
use ib_protocol::text::number;

use crate::check::SlToVl;
use crate::network::NO_PORT;

/// Where `ibroute -M` has the mark for port 0, counted from the start of the MLID.
const FIRST_MARK: usize = 12;
/// Lines that only title a table's columns start with one of these.
const TITLES: [&str; 8] = ["#", "Lid ", "LID ", "Port ", "Ports:", "MLid", "PathRecord", "0 "];

/// What the rows after a heading are.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Section {
    /// `0x0001 002 …` or `0x0001 : 002 …`
    Unicast,
    /// `0xc000   x   x`, or a mask.
    MulticastMarks,
    /// `0xC000 : 0x001 0x002`
    MulticastList,
    /// An SL-to-VL table, `1 2 : 0 1 …`, or a path, `0x0001 : 3 …`.
    Port,
}

pub(super) enum Line<'a> {
    Heading(Section, Guid),
    /// A LID, and the rest of its row.
    Row(u16, &'a str),
    /// With the number of rows, if it gives that.
    Footer(Option<u64>),
    /// With the node, unless the heading names it, and the ports in and out.
    Lanes(Option<Guid>, [u8; 2], SlToVl),
    /// A node, a DLID and an SL.
    Path(Guid, u16, u8),
    /// The parts of one of `saquery`'s PathRecords.
    Source(Guid),
    Dlid(u16),
    Sl(u8),
    /// The start of a switch's second or later unicast table.
    PrivateTable,
    Nothing,
    Unknown,
}

fn small<T: TryFrom<u64>>(word: &str) -> Option<T> {
    number(word)?.try_into().ok()
}

fn nibble(word: &str) -> Option<u8> {
    small(word).filter(|&value| value < 16)
}

/// The GUID that `text` starts with.
fn guid(text: &str) -> Option<Guid> {
    let word = text.trim_start().split([' ', '\t', ',', ':']).next()?;
    number(word).filter(|_| word.starts_with("0x")).map(Guid)
}

/// `None` if the line is of a known kind, but damaged.
pub(super) fn parse(line: &str) -> Option<Line<'_>> {
    let line = line.trim_ascii();
    let Some(digits) = line.strip_prefix("0x") else { return parse_words(line) };
    let end = digits.bytes().position(|byte| !byte.is_ascii_hexdigit()).unwrap_or(digits.len());
    let (digits, rest) = digits.split_at(end);
    if end <= 4 {
        return Some(Line::Row(u16::from_str_radix(digits, 16).ok()?, rest));
    }
    let node = Guid(u64::from_str_radix(digits, 16).ok()?);
    let mut words = rest.split_ascii_whitespace().filter(|word| *word != "-raw_vl_by_sl");
    let (first, second) = (words.next()?, words.next()?);
    let pairs = words.map(small).collect::<Option<Vec<u8>>>()?;
    if pairs.is_empty() {
        return Some(Line::Path(node, small(first)?, nibble(second)?));
    }
    let table = Vec::from_iter(pairs.iter().flat_map(|pair| [pair >> 4, pair & 0xf]));
    Some(Line::Lanes(Some(node), [small(first)?, small(second)?], table.try_into().ok()?))
}

fn parse_words(line: &str) -> Option<Line<'_>> {
    if let Some((field, value)) = line.split_once("....")
        && field.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
    {
        let value = value.trim_start_matches('.');
        return Some(match field {
            "sgid" => {
                let gid = value.parse::<Ipv6Addr>().ok()?.octets();
                Line::Source(Guid(u64::from_be_bytes(*gid.last_chunk()?)))
            }
            "dlid" => Line::Dlid(small(value)?),
            "sl" => Line::Sl(nibble(value)?),
            _ => Line::Nothing,
        });
    }
    let words = Vec::from_iter(line.split_ascii_whitespace());
    let after = |mark: &str| guid(words.get(words.iter().position(|word| *word == mark)? + 1)?);
    Some(match words[..] {
        ["Unicast", "lids", ..] => Line::Heading(Section::Unicast, after("guid")?),
        ["Multicast", "mlids", ..] => Line::Heading(Section::MulticastMarks, after("guid")?),
        [function, "Switch", node] if function.ends_with("ucast_routes:") => {
            Line::Heading(Section::Unicast, guid(node)?)
        }
        ["Switch", node] if node.starts_with("0x") => {
            Line::Heading(Section::MulticastList, guid(node)?)
        }
        // The rows of opensm-peer-paths.dump look like paths, but hold no SL.
        ["Channel", "Adapter", _, "base", "LID", _, "LMC", ..] => return None,
        ["Switch" | "Router", port, "base", "LID", ..]
        | ["Channel", "Adapter", port, "base", "LID", ..] => {
            Line::Heading(Section::Port, guid(port)?)
        }
        [count, "valid", "lids" | "mlids", "dumped"] => Line::Footer(Some(number(count)?)),
        [_, "lids" | "mlids", "dumped"] => Line::Footer(None),
        [input, output, ":", ref vls @ ..] if number(input).is_some() => {
            let table = vls.iter().copied().map(nibble).collect::<Option<Vec<u8>>>()?;
            Line::Lanes(None, [small(input)?, small(output)?], table.try_into().ok()?)
        }
        [] | ["PLFT_NUM:", "0"] => Line::Nothing,
        ["PLFT_NUM:", _] => Line::PrivateTable,
        [first, ..] if TITLES.iter().any(|title| format!("{first} ").starts_with(title)) => {
            Line::Nothing
        }
        _ => Line::Unknown,
    })
}

/// Whether a heading is of a format whose tables end with a count.
pub(super) fn promises_footer(heading: &str) -> bool {
    matches!(heading.split_ascii_whitespace().next(), Some("Unicast" | "Multicast"))
}

fn first_value(row: &str) -> Option<&str> {
    let row = row.trim_ascii_start();
    row.strip_prefix(':').unwrap_or(row).split_ascii_whitespace().next()
}

/// The port in a row of a unicast table.
pub(super) fn port(row: &str) -> Option<u8> {
    match first_value(row)? {
        "UNREACHABLE" => Some(NO_PORT),
        word => word.parse().ok(),
    }
}

/// The port that such a row says has the LID.
pub(super) fn owner(row: &str) -> Option<Guid> {
    guid(row.split_once("portguid")?.1.split(')').next()?)
}

/// The SL in a row of paths, which has none if there is no path.
pub(super) fn sl(row: &str) -> Option<Option<u8>> {
    match first_value(row)? {
        "UNREACHABLE" => Some(None),
        word => nibble(word).map(Some),
    }
}

/// The ports in a row of [`Section::MulticastList`].
pub(super) fn listed_ports(row: &str) -> Option<Vec<u8>> {
    row.split_ascii_whitespace().filter(|word| *word != ":").map(small).collect()
}

/// The ports in a row of [`Section::MulticastMarks`].
pub(super) fn marked_ports(row: &str) -> Option<Vec<u8>> {
    if row.contains('x') {
        let marks = row.bytes().enumerate().filter(|&(_, byte)| byte != b' ');
        let port = |(index, byte): (usize, u8)| {
            let column = (index + "0xc000".len()).checked_sub(FIRST_MARK)?;
            u8::try_from(column / 2).ok().filter(|_| byte == b'x' && column.is_multiple_of(2))
        };
        return marks.map(port).collect();
    }
    // With -n: four digits for each 16 ports, the lowest ports first.
    let (masks, []) = row.trim_ascii().as_bytes().as_chunks::<4>() else { return None };
    let mut ports = Vec::new();
    for (position, digits) in masks.iter().enumerate() {
        let mask = u16::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()?;
        for bit in (0..16).filter(|bit| mask >> bit & 1 != 0) {
            ports.push(u8::try_from(16 * position + bit).ok()?);
        }
    }
    Some(ports)
}
