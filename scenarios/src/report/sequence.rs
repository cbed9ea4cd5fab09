//! The sequence diagram: a line for each event, with a lifeline for each of the busiest nodes.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use lab::{Event, EventKind};
use maud::{Markup, html};

use super::{Text, kind_of};

const MAX_LIFELINES: usize = 6;

/// Where an event starts and ends.
fn ends(event: &Event) -> [&str; 2] {
    match &event.kind {
        EventKind::Packet(packet) => [&packet.source, &packet.destination],
        EventKind::Trap { source, .. } => [source, &event.node],
        _ => [&event.node; 2].map(String::as_str),
    }
}

pub fn sequence(events: &[Event]) -> Markup {
    let mut mentions = BTreeMap::<_, usize>::new();
    events.iter().flat_map(ends).for_each(|node| *mentions.entry(node).or_default() += 1);
    let mut lifelines: Vec<_> = mentions.keys().copied().collect();
    // Further nodes share one more lifeline.
    let has_others = lifelines.len() > MAX_LIFELINES;
    lifelines.sort_by_key(|node| Reverse(mentions[node]));
    lifelines.truncate(MAX_LIFELINES - usize::from(has_others));
    lifelines.sort_by_key(|node| (!node.starts_with("node"), node.len(), *node));
    let column = |node| lifelines.iter().position(|&it| it == node).unwrap_or(lifelines.len());
    let names = lifelines.iter().copied().chain(has_others.then_some("others"));
    html! { div.sequence style={ "--lifelines:" (names.clone().count()) } {
        header { time {} div { @for name in names { span title=(Text(name)) { (Text(name)) } } } } "\n"
        @for event in events {
            @let [from, to] = ends(event).map(column);
            @let shape = if from < to { "right" } else if from > to { "left" } else { "dot" };
            section id={ "event-" (event.sequence) } class=(kind_of(event)) {
                time { (event.time.to_string()) }
                div { i class=(shape) style={ "--from:" (from.min(to)) ";--span:" (from.abs_diff(to)) } {} }
                p { (Text(&format!("{} {}", event.node, event.kind))) }
            } "\n"
        }
    } }
}
