//! The sequence diagram: a line for each event, with a lifeline for each of the busiest nodes.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};

use lab::{Event, EventKind};

use super::Text;
use super::page::kind_of;

const MAX_LIFELINES: usize = 6;

pub struct Sequence<'a> {
    events: &'a [Event],
    lifelines: Vec<&'a str>,
    /// Whether further nodes share one more lifeline.
    has_others: bool,
}

/// Where an event starts and ends.
fn ends(event: &Event) -> [&str; 2] {
    match &event.kind {
        EventKind::Packet(packet) => [&packet.source, &packet.destination],
        EventKind::Trap { source, .. } => [source, &event.node],
        _ => [&event.node; 2].map(String::as_str),
    }
}

impl<'a> Sequence<'a> {
    pub fn new(events: &'a [Event]) -> Self {
        let mut mentions = BTreeMap::<_, usize>::new();
        events.iter().flat_map(ends).for_each(|node| *mentions.entry(node).or_default() += 1);
        let mut lifelines: Vec<_> = mentions.keys().copied().collect();
        let has_others = lifelines.len() > MAX_LIFELINES;
        lifelines.sort_by_key(|node| Reverse(mentions[node]));
        lifelines.truncate(MAX_LIFELINES - usize::from(has_others));
        lifelines.sort_by_key(|node| (!node.starts_with("node"), node.len(), *node));
        Self { events, lifelines, has_others }
    }

    fn column(&self, node: &str) -> usize {
        self.lifelines.iter().position(|&name| name == node).unwrap_or(self.lifelines.len())
    }
}

impl Display for Sequence<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let names = self.lifelines.iter().copied().chain(self.has_others.then_some("others"));
        write!(f, r#"<div class="sequence" style="--lifelines:{}">"#, names.clone().count())?;
        write!(f, r#"<header><time></time><div>"#)?;
        for name in names {
            write!(f, r#"<span title="{0}">{0}</span>"#, Text(name))?;
        }
        writeln!(f, "</div></header>")?;
        for event in self.events {
            let [from, to] = ends(event).map(|node| self.column(node));
            let shape = match from.cmp(&to) {
                std::cmp::Ordering::Less => "right",
                std::cmp::Ordering::Equal => "dot",
                std::cmp::Ordering::Greater => "left",
            };
            let (first, span) = (from.min(to), from.abs_diff(to));
            write!(f, r#"<section id="event-{}" class="{}">"#, event.sequence, kind_of(event))?;
            write!(f, r#"<time>{}</time><div><i class="{shape}" "#, event.time)?;
            let words = format!("{} {}", event.node, event.kind);
            writeln!(
                f,
                r#"style="--from:{first};--span:{span}"></i></div><p>{}</p></section>"#,
                Text(&words)
            )?;
        }
        writeln!(f, "</div>")
    }
}
