//! Writes the SVG document.

use std::fmt::{self, Display, Formatter};

use ib_protocol::link::{Speed, Width};

use super::captions::{captions, census, count, escaped, shorten};
use super::fold::{Bundle, Diagram, name_of};
use super::layout::Layout;
use super::load::{BANDS, CableLoad, OVERSUBSCRIBED};
use crate::topology::{Levels, Topology};

const MARGIN: f64 = 24.0;
const HEADER_HEIGHT: f64 = 112.0;
const BOX_WIDTH: f64 = 290.0;
const BOX_HEIGHT: f64 = 38.0;
const ROW_HEIGHT: f64 = 46.0;
const COLUMN_GAP: f64 = 200.0;
const LEGEND_ENTRY_WIDTH: f64 = 170.0;
/// With more lines than this, they are faint and carry no count.
const FEW_BUNDLES: usize = 120;
/// The most lines that carry a count.
const MAX_COUNTS: usize = 400;
/// How far along its line a count may stand: first off the middle, where lines cross.
const COUNT_SPOTS: [f64; 7] = [0.7, 0.85, 0.55, 0.4, 0.25, 0.78, 0.62];
/// Okabe and Ito's colours, which the colour-blind can tell apart; the commonest rate's is first.
const COLORS: [&str; 7] =
    ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000"];
const DOWN: &str = r##"fill="none" stroke="#c00" stroke-width="2" stroke-dasharray="5 4""##;

pub struct Picture<'a> {
    pub topology: &'a Topology,
    pub levels: &'a Levels,
    pub diagram: &'a Diagram,
    pub layout: &'a Layout,
    pub title: &'a str,
}

type Rates = Vec<((Width, Speed), usize)>;

type Point = (f64, f64);

/// A cubic Bézier curve.
struct Curve([Point; 4]);

impl Curve {
    /// The point that lies `along` it, from 0 to 1.
    fn at(&self, along: f64) -> Point {
        let between = |a: Point, b: Point| (a.0 + (b.0 - a.0) * along, a.1 + (b.1 - a.1) * along);
        let [a, b, c, d] = self.0;
        let middle = between(b, c);
        between(between(between(a, b), middle), between(middle, between(c, d)))
    }
}

impl Display for Curve {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mut points = ["M", "C", " ", " "].into_iter().zip(self.0);
        points.try_for_each(|(command, (x, y))| write!(f, "{command}{x:.1} {y:.1}"))
    }
}

impl Display for Picture<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let rates = self.topology.rates();
        // Lines within a column bulge to its right.
        let columns_end = left_of(self.layout.levels.len()) - COLUMN_GAP / 2.0;
        let legend = self.legend(&rates);
        let legend_end = 2.0 * MARGIN + LEGEND_ENTRY_WIDTH * legend.len() as f64;
        let width = columns_end.max(legend_end).max(640.0);
        let height = HEADER_HEIGHT + ROW_HEIGHT * self.layout.rows as f64 + MARGIN;
        writeln!(
            f,
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" font-family="DejaVu Sans Mono, Menlo, Consolas, monospace" font-size="12">"#
        )?;
        writeln!(f, "<title>{}</title>", escaped(self.title))?;
        writeln!(f, "<style>path:hover {{ stroke-opacity: 1; stroke-width: 4 }}</style>")?;
        writeln!(f, r#"<rect width="100%" height="100%" fill="white"/>"#)?;
        self.write_header(f, &legend)?;
        self.write_bundles(f, &rates)?;
        (0..self.diagram.groups.len()).try_for_each(|index| self.write_box(f, index))?;
        writeln!(f, "</svg>")
    }
}

impl Picture<'_> {
    /// Each colour, and what it means: a band of load if there are loads, and otherwise a rate.
    fn legend(&self, rates: &Rates) -> Vec<(&'static str, String)> {
        let mut counts = [0; BANDS.len()];
        for bundle in &self.diagram.bundles {
            bundle.load.into_iter().for_each(|load| counts[load.band()] += bundle.cables);
        }
        if counts.iter().all(|&cables| cables == 0) {
            let entry = |&(rate @ (width, speed), cables): &((Width, Speed), usize)| {
                (color(rates, rate), format!("{width} {speed} ({cables})"))
            };
            return rates.iter().map(entry).collect();
        }
        let bands = BANDS.iter().zip(counts).filter(|&(_, cables)| cables > 0);
        bands.map(|(band, cables)| (band.color, format!("{} ({cables})", band.name))).collect()
    }

    fn write_header(&self, f: &mut Formatter<'_>, legend: &[(&str, String)]) -> fmt::Result {
        let title = escaped(&shorten(self.title, 60));
        writeln!(
            f,
            r#"<text x="{MARGIN}" y="30" font-size="16" font-weight="bold">{title}</text>"#
        )?;
        let everything: Vec<_> = self.topology.iter().map(|(id, _)| id).collect();
        let nodes = census(self.topology, &everything);
        let links = count(self.topology.cables().len(), "link", "links");
        writeln!(f, r#"<text x="{MARGIN}" y="50">{nodes}, {links}</text>"#)?;
        let down = self.diagram.bundles.iter().filter(|bundle| bundle.is_down);
        if let cables @ 1.. = down.map(|bundle| bundle.cables).sum::<usize>() {
            writeln!(
                f,
                r#"<path d="M440 46h23" {DOWN}/><text x="470" y="50">{cables} of them down</text>"#
            )?;
        }
        for (index, (color, meaning)) in legend.iter().enumerate() {
            let x = MARGIN + LEGEND_ENTRY_WIDTH * index as f64;
            writeln!(f, r#"<rect x="{x}" y="64" width="18" height="4" fill="{color}"/>"#)?;
            writeln!(f, r#"<text x="{}" y="70">{meaning}</text>"#, x + 24.0)?;
        }
        for (column, &level) in self.layout.levels.iter().enumerate() {
            let heading = match (level, self.levels.is_tree()) {
                (0, true) => "Hosts".to_owned(),
                (0, false) => String::new(),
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

    fn write_bundles(&self, f: &mut Formatter<'_>, rates: &Rates) -> fmt::Result {
        let is_sparse = self.diagram.bundles.len() <= FEW_BUNDLES;
        let mut lines = Vec::new();
        for bundles in self.diagram.bundles.chunk_by(|a, b| a.ends == b.ends) {
            for (rank, bundle) in bundles.iter().enumerate() {
                let shift = 12.0 * (rank as f64 - (bundles.len() - 1) as f64 / 2.0);
                let curve = self.curve(bundle, shift.clamp(-BOX_HEIGHT / 2.0, BOX_HEIGHT / 2.0));
                lines.push((bundle, curve));
            }
        }
        // The busiest go on top, and stand out from the rest unless they are many.
        let band = |bundle: &Bundle| bundle.load.map(CableLoad::band);
        lines.sort_by_key(|(bundle, _)| (bundle.is_down, band(bundle)));
        let crowded = lines.iter().rev().filter_map(|(bundle, _)| band(bundle)).nth(FEW_BUNDLES);
        let stands_out = |bundle| band(bundle) >= Some(OVERSUBSCRIBED) && band(bundle) > crowded;
        let mut counts: Vec<(Point, &Bundle)> = Vec::new();
        for &(bundle, ref curve) in &lines {
            let (links, (width, speed)) = (count(bundle.cables, "link", "links"), bundle.rate);
            if bundle.is_down {
                writeln!(f, r#"<path d="{curve}" {DOWN}><title>{links} down</title></path>"#)?;
                continue;
            }
            let to_hosts = bundle.ends.iter().any(|&end| !self.diagram.groups[end].is_switch);
            let is_prominent = is_sparse || to_hosts || stands_out(bundle);
            let opacity = if is_prominent { 0.8 } else { 0.35 };
            let thickness = 1.0 + (bundle.cables as f64).log2().min(6.0) / 2.0;
            write!(f, r#"<path d="{curve}" fill="none" stroke="{}" "#, paint(rates, bundle))?;
            write!(f, r#"stroke-opacity="{opacity}" stroke-width="{thickness:.1}">"#)?;
            write!(f, "<title>{links}, {width} {speed}")?;
            if let Some(CableLoad { routes, load }) = bundle.load {
                write!(f, ", up to {routes} routes, load {load:.2}")?;
            }
            writeln!(f, "</title></path>")?;
            if is_prominent && bundle.cables > 1 && counts.len() < MAX_COUNTS {
                let is_apart =
                    |a: Point, b: Point| (a.0 - b.0).abs() > 26.0 || (a.1 - b.1).abs() > 11.0;
                let is_free = |&spot: &Point| counts.iter().all(|&(at, _)| is_apart(at, spot));
                let spot = COUNT_SPOTS.into_iter().map(|along| curve.at(along)).find(is_free);
                counts.extend(spot.map(|spot| (spot, bundle)));
            }
        }
        for ((x, y), bundle) in counts {
            let fill = format!(r#"fill="{}""#, paint(rates, bundle));
            for paint in [r#"stroke="white" stroke-width="4""#, &fill] {
                write!(f, r#"<text x="{x:.1}" y="{y:.1}" dy="4" font-size="10" "#)?;
                writeln!(f, r#"text-anchor="middle" {paint}>×{}</text>"#, bundle.cables)?;
            }
        }
        Ok(())
    }

    /// `shift` keeps apart the lines of different rates between two boxes.
    fn curve(&self, bundle: &Bundle, shift: f64) -> Curve {
        let mut places = bundle.ends.map(|group| self.layout.places[group]);
        places.sort_by_key(|&(column, _)| column);
        let [mut y1, mut y2] = places.map(|(_, row)| top_of(row) + BOX_HEIGHT / 2.0 + shift);
        let x1 = left_of(places[0].0) + BOX_WIDTH;
        if places[0].0 != places[1].0 {
            let (x2, bend) = (left_of(places[1].0), COLUMN_GAP / 4.0);
            return Curve([(x1, y1), (x1 + bend, y1), (x2 - bend, y2), (x2, y2)]);
        } else if bundle.ends[0] == bundle.ends[1] {
            (y1, y2) = (y1 - 8.0, y2 + 8.0);
        }
        let bulge = x1 + (40.0 + (y2 - y1).abs() / 6.0).min(COLUMN_GAP / 2.0) + shift;
        Curve([(x1, y1), (bulge, y1), (bulge, y2), (x1, y2)])
    }

    fn write_box(&self, f: &mut Formatter<'_>, index: usize) -> fmt::Result {
        let (group, (column, row)) = (&self.diagram.groups[index], self.layout.places[index]);
        let [label, detail] = captions(self.topology, group).map(|text| escaped(&text));
        let (fill, radius) = if group.is_switch { ("#e3edf7", 2) } else { ("#f5f1e4", 12) };
        writeln!(f, r#"<g transform="translate({} {:.1})"><title>"#, left_of(column), top_of(row))?;
        for node in group.members.iter().chain(&group.hidden).map(|&id| self.topology.node(id)) {
            writeln!(f, "{} {}", node.guid, escaped(name_of(node)))?;
        }
        writeln!(f, "</title>")?;
        for offset in if group.members.len() > 1 { &[3, 0][..] } else { &[0] } {
            writeln!(
                f,
                r##"<rect x="{offset}" y="{offset}" width="{BOX_WIDTH}" height="{BOX_HEIGHT}" rx="{radius}" fill="{fill}" stroke="#667"/>"##
            )?;
        }
        writeln!(f, r#"<text x="8" y="16">{label}</text>"#)?;
        writeln!(f, r##"<text x="8" y="31" font-size="10" fill="#444">{detail}</text></g>"##)
    }
}

fn left_of(column: usize) -> f64 {
    MARGIN + (BOX_WIDTH + COLUMN_GAP) * column as f64
}

fn top_of(row: f64) -> f64 {
    HEADER_HEIGHT + ROW_HEIGHT * row
}

fn paint(rates: &Rates, bundle: &Bundle) -> &'static str {
    bundle.load.map_or_else(|| color(rates, bundle.rate), |load| BANDS[load.band()].color)
}

fn color(rates: &Rates, rate: (Width, Speed)) -> &'static str {
    let rank = rates.iter().position(|&(known, _)| known == rate).unwrap_or(0);
    COLORS[rank.min(COLORS.len() - 1)]
}
