//! Writes the SVG document. All of the user's text passes through [`Text`].

use std::fmt::{self, Display, Formatter};

use ib_protocol::link::{Speed, Width};
use ib_protocol::text::printable;

use super::fold::{Bundle, Diagram, Group};
use super::layout::Layout;
use crate::topology::{Levels, Node, NodeId, NodeKind, Topology};

const MARGIN: f64 = 24.0;
const HEADER_HEIGHT: f64 = 112.0;
const BOX_WIDTH: f64 = 290.0;
const BOX_HEIGHT: f64 = 38.0;
const ROW_HEIGHT: f64 = 46.0;
const COLUMN_GAP: f64 = 200.0;
const LEGEND_ENTRY_WIDTH: f64 = 170.0;
/// How many characters of the monospaced font fit a box.
const LABEL_CHARS: usize = 38;
const DETAIL_CHARS: usize = 45;
/// With more lines than this, they are faint and carry no count.
const FEW_BUNDLES: usize = 120;
/// Okabe and Ito's colours, which the colour-blind can tell apart; the commonest rate's is first.
const COLORS: [&str; 7] =
    ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000"];

pub struct Picture<'a> {
    pub topology: &'a Topology,
    pub levels: &'a Levels,
    pub diagram: &'a Diagram,
    pub layout: &'a Layout,
    pub title: &'a str,
}

type Rates = Vec<((Width, Speed), usize)>;

impl Display for Picture<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let rates = self.topology.rates();
        // Lines within a column bulge to its right.
        let columns_end = left_of(self.layout.levels.len()) - COLUMN_GAP / 2.0;
        let legend_end = 2.0 * MARGIN + LEGEND_ENTRY_WIDTH * rates.len() as f64;
        let width = columns_end.max(legend_end).max(640.0);
        let height = HEADER_HEIGHT + ROW_HEIGHT * self.layout.rows as f64 + MARGIN;
        writeln!(
            f,
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" font-family="DejaVu Sans Mono, Menlo, Consolas, monospace" font-size="12">"#
        )?;
        writeln!(f, "<title>{}</title>", Text(self.title))?;
        writeln!(f, "<style>path:hover {{ stroke-opacity: 1; stroke-width: 4 }}</style>")?;
        writeln!(f, r#"<rect width="100%" height="100%" fill="white"/>"#)?;
        self.write_header(f, &rates)?;
        for bundles in self.diagram.bundles.chunk_by(|a, b| a.ends == b.ends) {
            for (rank, bundle) in bundles.iter().enumerate() {
                let shift = 8.0 * (rank as f64 - (bundles.len() - 1) as f64 / 2.0);
                self.write_bundle(f, bundle, shift, color(&rates, bundle.rate))?;
            }
        }
        (0..self.diagram.groups.len()).try_for_each(|index| self.write_box(f, index))?;
        writeln!(f, "</svg>")
    }
}

impl Picture<'_> {
    fn write_header(&self, f: &mut Formatter<'_>, rates: &Rates) -> fmt::Result {
        let title = shorten(self.title, 60);
        writeln!(
            f,
            r#"<text x="{MARGIN}" y="30" font-size="16" font-weight="bold">{}</text>"#,
            Text(&title)
        )?;
        let everything: Vec<_> = self.topology.iter().map(|(id, _)| id).collect();
        let links = count(self.topology.cables().len(), "link", "links");
        writeln!(f, r#"<text x="{MARGIN}" y="50">{}, {links}</text>"#, self.census(&everything))?;
        for (index, &(rate @ (width, speed), cables)) in rates.iter().enumerate() {
            let (x, color) = (MARGIN + LEGEND_ENTRY_WIDTH * index as f64, color(rates, rate));
            writeln!(f, r#"<rect x="{x}" y="64" width="18" height="4" fill="{color}"/>"#)?;
            writeln!(f, r#"<text x="{}" y="70">{width} {speed} ({cables})</text>"#, x + 24.0)?;
        }
        for (column, &level) in self.layout.levels.iter().enumerate() {
            let heading = match (level, self.levels.is_tree()) {
                (0, _) => "Hosts".to_owned(),
                (1, true) => "Level 1 (leaves)".to_owned(),
                (_, true) => format!("Level {level}"),
                (1, false) => "First switch".to_owned(),
                (_, false) => count(level - 1, "hop away", "hops away"),
            };
            let (x, y) = (left_of(column), HEADER_HEIGHT - 10.0);
            writeln!(
                f,
                r##"<text x="{x}" y="{y}" font-weight="bold" fill="#555">{heading}</text>"##
            )?;
        }
        Ok(())
    }

    fn write_bundle(
        &self,
        f: &mut Formatter<'_>,
        bundle: &Bundle,
        shift: f64,
        color: &str,
    ) -> fmt::Result {
        let mut places = bundle.ends.map(|group| self.layout.places[group]);
        places.sort_by_key(|&(column, _)| column);
        let [mut y1, mut y2] = places.map(|(_, row)| top_of(row) + BOX_HEIGHT / 2.0 + shift);
        let x1 = left_of(places[0].0) + BOX_WIDTH;
        if bundle.ends[0] == bundle.ends[1] {
            (y1, y2) = (y1 - 8.0, y2 + 8.0);
        }
        let (x2, bend1, bend2) = if places[0].0 == places[1].0 {
            let bulge = x1 + (30.0 + (y2 - y1).abs() / 6.0).min(COLUMN_GAP / 2.0) + 3.0 * shift;
            (x1, bulge, bulge)
        } else {
            let x2 = left_of(places[1].0);
            (x2, x1 + COLUMN_GAP / 4.0, x2 - COLUMN_GAP / 4.0)
        };
        let is_sparse = self.diagram.bundles.len() <= FEW_BUNDLES;
        let touches_hosts = bundle.ends.iter().any(|&group| !self.diagram.groups[group].is_switch);
        let opacity = if is_sparse || touches_hosts { 0.8 } else { 0.35 };
        let thickness = 1.0 + (bundle.cables as f64).log2().min(6.0) / 2.0;
        let (cables, (width, speed)) = (count(bundle.cables, "link", "links"), bundle.rate);
        writeln!(
            f,
            r#"<path d="M{x1} {y1:.1}C{bend1:.1} {y1:.1} {bend2:.1} {y2:.1} {x2} {y2:.1}" fill="none" stroke="{color}" stroke-opacity="{opacity}" stroke-width="{thickness:.1}"><title>{cables}, {width} {speed}</title></path>"#
        )?;
        if bundle.cables > 1 && (is_sparse || touches_hosts) {
            // Off the middle, where the lines between two levels cross.
            let t: f64 = if x1 == x2 { 0.5 } else { 0.72 };
            let weights = [
                (1.0 - t).powi(3),
                3.0 * (1.0 - t).powi(2) * t,
                3.0 * (1.0 - t) * t * t,
                t.powi(3),
            ];
            let at = |points: [f64; 4]| points.iter().zip(weights).map(|(p, w)| p * w).sum::<f64>();
            let (x, y) = (at([x1, bend1, bend2, x2]), at([y1, y1, y2, y2]) + 4.0 + shift);
            for paint in
                [r#"stroke="white" stroke-width="4""#.to_owned(), format!(r#"fill="{color}""#)]
            {
                writeln!(
                    f,
                    r#"<text x="{x:.1}" y="{y:.1}" font-size="10" text-anchor="middle" {paint}>×{}</text>"#,
                    bundle.cables
                )?;
            }
        }
        Ok(())
    }

    fn write_box(&self, f: &mut Formatter<'_>, index: usize) -> fmt::Result {
        let (group, (column, row)) = (&self.diagram.groups[index], self.layout.places[index]);
        let (label, detail) = self.captions(group);
        let (fill, radius) = if group.is_switch { ("#e3edf7", 2) } else { ("#f5f1e4", 12) };
        writeln!(f, r#"<g transform="translate({} {:.1})"><title>"#, left_of(column), top_of(row))?;
        for node in group.members.iter().chain(&group.hidden).map(|&id| self.topology.node(id)) {
            writeln!(f, "{} {}", node.guid, Text(name_of(node)))?;
        }
        writeln!(f, "</title>")?;
        for offset in if group.members.len() > 1 { &[3, 0][..] } else { &[0] } {
            writeln!(
                f,
                r##"<rect x="{offset}" y="{offset}" width="{BOX_WIDTH}" height="{BOX_HEIGHT}" rx="{radius}" fill="{fill}" stroke="#667"/>"##
            )?;
        }
        writeln!(f, r#"<text x="8" y="16">{}</text>"#, Text(&shorten(&label, LABEL_CHARS)))?;
        let detail = shorten(&detail, DETAIL_CHARS);
        writeln!(
            f,
            r##"<text x="8" y="31" font-size="10" fill="#444">{}</text></g>"##,
            Text(&detail)
        )
    }

    /// The two lines in a box.
    fn captions(&self, group: &Group) -> (String, String) {
        let with = match group.hidden.is_empty() {
            true => String::new(),
            false => format!(" + {}", self.census(&group.hidden)),
        };
        if let [only] = group.members[..] {
            let node = self.topology.node(only);
            let ports = count(node.ports.into(), "port", "ports");
            let router = if node.kind == NodeKind::Router { " router" } else { "" };
            return (name_of(node).to_owned(), format!("{} {ports}{router}{with}", node.guid));
        }
        let names = group.members.iter().map(|&id| short_name_of(self.topology.node(id)));
        let by_number = |name: &&str| (name.len(), name.to_string());
        let ends = [names.clone().min_by_key(by_number), names.max_by_key(by_number)];
        let [first, last] =
            ends.map(|name| shorten(name.unwrap_or_default(), DETAIL_CHARS / 2 - 1));
        let range = if first == last { first } else { format!("{first} … {last}") };
        (self.census(&group.members) + &with, range)
    }

    /// Such as "2 switches, 1 CA".
    fn census(&self, nodes: &[NodeId]) -> String {
        let kinds = [
            (NodeKind::Switch, "switch", "switches"),
            (NodeKind::Ca, "CA", "CAs"),
            (NodeKind::Router, "router", "routers"),
        ];
        let parts = kinds.into_iter().filter_map(|(kind, one, many)| {
            let number = nodes.iter().filter(|&&id| self.topology.node(id).kind == kind).count();
            (number > 0).then(|| count(number, one, many))
        });
        parts.collect::<Vec<_>>().join(", ")
    }
}

fn left_of(column: usize) -> f64 {
    MARGIN + (BOX_WIDTH + COLUMN_GAP) * column as f64
}

fn top_of(row: f64) -> f64 {
    HEADER_HEIGHT + ROW_HEIGHT * row
}

fn color(rates: &Rates, rate: (Width, Speed)) -> &'static str {
    let rank = rates.iter().position(|&(known, _)| known == rate).unwrap_or(0);
    COLORS[rank.min(COLORS.len() - 1)]
}

fn count(number: usize, one: &str, many: &str) -> String {
    format!("{number} {}", if number == 1 { one } else { many })
}

fn name_of(node: &Node) -> &str {
    if node.description.trim().is_empty() { &node.name } else { &node.description }
}

/// The host name in `host mlx4_0`, or in a managed switch's `MF0;host:SX6036/U1`.
fn short_name_of(node: &Node) -> &str {
    let name = name_of(node);
    match name.strip_prefix("MF0;") {
        Some(managed) => managed.split(':').next(),
        None if node.is_switch() => None,
        None => name.split_whitespace().next(),
    }
    .unwrap_or(name)
}

/// Cuts the middle out of a long text: names differ at their ends.
fn shorten(text: &str, limit: usize) -> String {
    let chars: Vec<char> = printable(text).chars().collect();
    if chars.len() <= limit {
        return chars.into_iter().collect();
    }
    let (head, tail) = (&chars[..(limit - 1) / 2], &chars[chars.len() - limit / 2..]);
    head.iter().chain(&['…']).chain(tail).collect()
}

/// Text that XML will not take for markup.
struct Text<'a>(&'a str);

impl Display for Text<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let text = printable(self.0);
        f.write_str(&text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;"))
    }
}
