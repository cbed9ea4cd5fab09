//! The sequence diagram: a line for each row, with a lifeline for each of the nodes that matter most.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use maud::{Markup, html};

use super::Text;
use super::rows::Row;

const MAX_LIFELINES: usize = 7;
/// In letters: a GUID fits, and longer names take more lines.
const LIFELINE_GAP: std::ops::RangeInclusive<usize> = 9..=19;

/// The nodes of `leads` get a lifeline first, and then the busiest.
pub fn sequence(rows: &[Row<'_>], leads: &BTreeSet<&str>, opening: Option<&Row<'_>>) -> Markup {
    let mut mentions = BTreeMap::<_, usize>::new();
    let nodes = rows.iter().flat_map(|row| &row.ends);
    nodes.for_each(|node| *mentions.entry(node.as_str()).or_default() += 1);
    let mut lifelines: Vec<_> = mentions.keys().copied().collect();
    // Further nodes share one more lifeline.
    let has_others = lifelines.len() > MAX_LIFELINES;
    let is_struck = |node: &str| opening.is_some_and(|row| row.ends[0] == node);
    lifelines.sort_by_key(|node| Reverse((is_struck(node), leads.contains(node), mentions[node])));
    lifelines.truncate(MAX_LIFELINES - usize::from(has_others));
    lifelines.sort_by_key(|node| (!node.starts_with("node"), node.len(), *node));
    let column =
        |node: &String| lifelines.iter().position(|it| it == node).unwrap_or(lifelines.len());
    let names = lifelines.iter().copied().chain(has_others.then_some("others"));
    let words = names.clone().flat_map(str::split_whitespace);
    let longest = words.map(|word| word.chars().count() + 1).max().unwrap_or(0);
    let gap = longest.clamp(*LIFELINE_GAP.start(), *LIFELINE_GAP.end());
    html! { div.sequence style={ "--lifelines:" (names.clone().count()) ";--gap:" (gap) "ch" } {
        header { time {} div { @for name in names { span { (Text(name)) } } } } "\n"
        @for row in rows {
            @let [from, to] = row.ends.each_ref().map(column);
            @let shape = if from < to { "right" } else if from > to { "left" } else { "dot" };
            section id=(row.id) class=(row.kind) data-opening[opening.is_some_and(|it| it.id == row.id)] {
                time { (row.time.to_string()) }
                div { i class=(shape) style={ "--from:" (from.min(to)) ";--span:" (from.abs_diff(to)) } {} }
                p { (Text(&row.text)) }
            } "\n"
        }
    } }
}
