//! A chart of lines, in SVG.

use maud::{Markup, html};

use super::Text;

const WIDTH: f64 = 600.0;
const HEIGHT: f64 = 200.0;
const LEFT: f64 = 46.0;
const RIGHT: f64 = 22.0;
const TOP: f64 = 10.0;
const BOTTOM: f64 = 22.0;
/// They stay apart for those who cannot tell red from green. Further lines are grey.
const COLORS: [&str; 6] = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"];
const GREY: &str = "#aab2bc";

pub struct Line {
    pub name: String,
    /// The line has a gap at each `None`.
    pub points: Vec<Option<(f64, f64)>>,
}

pub struct Plot<'a> {
    pub title: String,
    pub lines: Vec<Line>,
    /// Where the horizontal axis ends, and its unit.
    pub across: (f64, &'a str),
    /// The places on it at which time is left out.
    pub cuts: &'a [f64],
}

/// A round step that cuts `span` into three to six pieces.
fn step(span: f64) -> f64 {
    let power = 10_f64.powf((span / 6.0).log10().floor());
    [1.0, 2.0, 5.0]
        .map(|it| it * power)
        .into_iter()
        .find(|it| span / it <= 6.0)
        .unwrap_or(10.0 * power)
}

/// To three digits, with no zeros after the point.
pub fn short(number: f64) -> String {
    format!("{number:.2e}").parse::<f64>().unwrap_or(number).to_string()
}

fn ticks(span: f64) -> impl Iterator<Item = f64> {
    (0..=6).map(move |index| f64::from(index) * step(span)).filter(move |at| *at <= span * 1.0001)
}

impl Plot<'_> {
    pub fn draw(&self) -> Markup {
        let values = self.lines.iter().flat_map(|line| line.points.iter().flatten());
        let highest = values.map(|point| point.1).fold(0.0, f64::max);
        let highest = if highest > 0.0 { highest } else { 1.0 };
        let (top, end) = ((highest / step(highest)).ceil() * step(highest), self.across.0);
        let x = |value: f64| ((LEFT + value / end * (WIDTH - LEFT - RIGHT)) * 10.0).round() / 10.0;
        let y = |value: f64| {
            ((HEIGHT - BOTTOM - value / top * (HEIGHT - TOP - BOTTOM)) * 10.0).round() / 10.0
        };
        let path = |line: &Line| {
            let piece = |points: &[Option<(f64, f64)>]| {
                let pairs = points.iter().flatten().map(|&(a, b)| format!("{} {}", x(a), y(b)));
                // The last step has no length, and makes a dot of a lone point.
                format!("M{}h0", Vec::from_iter(pairs).join("L"))
            };
            let pieces = line.points.split(Option::is_none).filter(|points| !points.is_empty());
            pieces.map(piece).collect::<String>()
        };
        let color = |index: usize| COLORS.get(index).copied().unwrap_or(GREY);
        html! { figure.plot {
            figcaption { (self.title) }
            svg viewBox={ "0 0 " (WIDTH) " " (HEIGHT) } role="img" aria-label=(self.title) {
                @for value in ticks(top) {
                    path.grid d={ "M" (LEFT) " " (y(value)) "H" (x(end)) } {}
                    text x=(LEFT - 6.0) y=(y(value)) dy="4" text-anchor="end" { (short(value)) }
                }
                @for value in ticks(end) {
                    path.grid d={ "M" (x(value)) " " (y(0.0)) "v4" } {}
                    text x=(x(value)) y=(HEIGHT - 4.0) text-anchor="middle" { (short(value)) (self.across.1) }
                }
                @for &cut in self.cuts { path.cut d={ "M" (x(cut)) " " (TOP) "V" (y(0.0)) } {} }
                @for (index, line) in self.lines.iter().enumerate().rev() {
                    path.line stroke=(color(index)) d=(path(line)) { title { (Text(&line.name)) } }
                }
            }
            p {
                @for (index, line) in self.lines.iter().enumerate().take(COLORS.len()) {
                    span style={ "--color: " (color(index)) } { (Text(&line.name)) } " "
                }
                @if self.lines.len() > COLORS.len() {
                    span style={ "--color: " (GREY) } { (self.lines.len() - COLORS.len()) " more" }
                }
            }
        } }
    }
}

#[test]
fn ticks_are_round_and_few() {
    let labels = |span| Vec::from_iter(ticks(span).map(short)).join(" ");
    assert_eq!(labels(100.0), "0 20 40 60 80 100");
    assert_eq!(labels(0.35), "0 0.1 0.2 0.3");
    assert_eq!(labels(61.0), "0 20 40 60");
}
