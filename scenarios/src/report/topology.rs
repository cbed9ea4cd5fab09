//! The picture of the fabric, when it was at its worst, and the state of its links at the end.

use std::collections::{BTreeMap, BTreeSet};

use fabric_sim::NodeId;
use ib_protocol::Time;
use maud::{Markup, PreEscaped, html};

use super::Text;
use super::links::{self, Ends, in_order};
use super::names::Names;
use crate::{LabRecord, LinkState};

pub fn topology(lab: &LabRecord, names: &Names<'_>) -> Markup {
    let chosen = |test: fn(&LinkState) -> bool| {
        BTreeSet::from_iter(lab.links.iter().filter(|it| test(it)).map(|it| in_order(it.ends)))
    };
    let down = chosen(|state| state.link.is_none());
    let idle = chosen(|state| state.link.is_some() && !state.is_active);
    let picture = match worst_moment(lab, names, &down) {
        Some((time, down)) => {
            draw(lab, names, &format!("At {time}, with the most links down"), &down)
        }
        None => draw(lab, names, &format!("At the end, {}", lab.end), &down),
    };
    let states = [(&down, "down"), (&idle, "up, but not active")];
    let states = states.into_iter().filter(|(links, _)| !links.is_empty());
    let told = Vec::from_iter(states.map(|(ends, state)| links::describe(lab, names, ends, state)));
    html! { details open {
        summary { h2 { "Topology" } }
        p {
            "At the end, "
            @if told.is_empty() { "every link is active" } @else { (Text(&told.join("; "))) } "."
        }
        div.topology { (PreEscaped(picture)) }
    } }
}

/// When most links were down, and which, if those are all of `at_the_end` and more.
fn worst_moment(
    lab: &LabRecord,
    names: &Names<'_>,
    at_the_end: &BTreeSet<Ends>,
) -> Option<(Time, BTreeSet<Ends>)> {
    let changes = lab.events.iter().filter_map(|it| Some((it.time, links::change_in(it, names)?)));
    let changes = Vec::from_iter(changes);
    // A link with no event has been down throughout.
    let mut start = at_the_end.clone();
    for (_, (ends, _)) in &changes {
        start.remove(ends);
    }
    let apply = |down: &mut BTreeSet<Ends>, &(_, (ends, is_up)): &(Time, (Ends, bool))| {
        if is_up {
            down.remove(&ends)
        } else {
            down.insert(ends)
        };
        down.len()
    };
    let mut down = start.clone();
    let counts = Vec::from_iter(changes.iter().map(|change| apply(&mut down, change)));
    let most = counts.iter().max()?;
    let last = counts.iter().position(|count| count == most)?;
    for change in &changes[..=last] {
        apply(&mut start, change);
    }
    (start.len() > at_the_end.len() && start.is_superset(at_the_end))
        .then(|| (changes[last].0, start))
}

fn draw(lab: &LabRecord, names: &Names<'_>, title: &str, down: &BTreeSet<Ends>) -> String {
    let link = |state: &LinkState| state.link.filter(|_| !down.contains(&in_order(state.ends)));
    let mut labels = BTreeMap::<NodeId, String>::new();
    for card in &lab.cards {
        let label = match &lab.topology.node(card.node).description {
            place if *place == card.name => card.name.clone(),
            place => format!("{}, in place of {place}", card.name),
        };
        labels.insert(card.node, label);
    }
    for switch in links::whole_switches(lab, down) {
        labels.insert(switch, format!("{} (all links down)", names.of(switch)));
    }
    let labels = Vec::from_iter(labels.iter().map(|(node, label)| (*node, label.as_str())));
    lab.topology.to_live_svg(title, &Vec::from_iter(lab.links.iter().map(link)), &labels)
}
