//! When each kind of event happened. A mark links to its line of the sequence diagram.

use std::collections::BTreeSet;
use std::fmt::{self, Display, Formatter};

use ib_protocol::Time;
use lab::Event;

use super::Text;
use super::page::kind_of;

const LABEL_WIDTH: u64 = 90;
const TRACK_WIDTH: u64 = 1000;
const MARK_WIDTH: u64 = 4;
const LANE_HEIGHT: usize = 16;

pub struct Timeline<'a> {
    pub events: &'a [Event],
    /// One lane for each.
    pub kinds: &'a [&'static str],
    pub end: Time,
}

impl Display for Timeline<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let axis = LANE_HEIGHT * (self.kinds.len() + 1);
        let (width, height) = (LABEL_WIDTH + TRACK_WIDTH + MARK_WIDTH, axis + 4);
        writeln!(f, r#"<svg class="timeline" viewBox="0 0 {width} {height}">"#)?;
        let span = self.end.as_nanos().max(1);
        for (lane, &kind) in self.kinds.iter().enumerate() {
            let (top, middle) = (LANE_HEIGHT * lane + 2, LANE_HEIGHT * lane + LANE_HEIGHT / 2);
            writeln!(f, r#"<g class="{kind}"><text y="{middle}" dy="4">{kind}</text>"#)?;
            writeln!(f, r#"<path d="M{LABEL_WIDTH} {middle}H{width}"/>"#)?;
            let mut taken = BTreeSet::new();
            for event in self.events.iter().filter(|event| kind_of(event) == kind) {
                let along = u128::from(event.time.as_nanos().min(span)) * u128::from(TRACK_WIDTH);
                let slot = along / u128::from(span) / u128::from(MARK_WIDTH);
                if taken.insert(slot) {
                    let x = u128::from(LABEL_WIDTH) + slot * u128::from(MARK_WIDTH);
                    write!(f, r##"<a href="#event-{}"><rect x="{x}" y="{top}" "##, event.sequence)?;
                    let title = event.to_string();
                    write!(f, r#"width="{MARK_WIDTH}" height="12"/>"#)?;
                    writeln!(f, "<title>{}</title></a>", Text(&title))?;
                }
            }
            writeln!(f, "</g>")?;
        }
        for (half, anchor) in (0..).zip(["start", "middle", "end"]) {
            let (x, time) =
                (LABEL_WIDTH + TRACK_WIDTH / 2 * half, Time::from_nanos(span / 2 * half));
            writeln!(f, r#"<text x="{x}" y="{axis}" text-anchor="{anchor}">{time}</text>"#)?;
        }
        writeln!(f, "</svg>")
    }
}
