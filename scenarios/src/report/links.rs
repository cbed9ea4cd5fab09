//! Many links in few words: a switch that has lost them all is one fact.

use std::collections::{BTreeMap, BTreeSet};

use fabric_sim::{NodeId, PortId};
use lab::{Event, EventKind};

use super::names::Names;
use crate::LabRecord;

/// The most phrases for one set of links, and the most names in a phrase.
const MAX_PHRASES: usize = 12;
const MAX_NAMES: usize = 5;

pub type Ends = [PortId; 2];

/// The ends of the link that an event is about, in order, and whether it is up now.
pub fn change_in(event: &Event, names: &Names<'_>) -> Option<(Ends, bool)> {
    let EventKind::Link { port, peer, peer_port, up, .. } = &event.kind else { return None };
    let ends = [names.find(&event.node)?.port(*port), names.find(peer)?.port(*peer_port)];
    Some((in_order(ends), *up))
}

pub fn in_order([a, b]: Ends) -> Ends {
    [a.min(b), a.max(b)]
}

/// The switches that have no other links than these.
pub fn whole_switches(lab: &LabRecord, links: &BTreeSet<Ends>) -> BTreeSet<NodeId> {
    let mut counts = BTreeMap::<_, usize>::new();
    links.iter().flatten().for_each(|end| *counts.entry(end.node).or_default() += 1);
    for state in lab.links.iter().filter(|state| !links.contains(&in_order(state.ends))) {
        counts.remove(&state.ends[0].node);
        counts.remove(&state.ends[1].node);
    }
    counts.retain(|&node, count| *count > 1 && lab.topology.node(node).is_switch());
    counts.into_keys().collect()
}

/// Says that the links are in a `state`, such as "down".
pub fn describe(lab: &LabRecord, names: &Names<'_>, links: &BTreeSet<Ends>, state: &str) -> String {
    if links.len() > 1 && lab.links.iter().all(|it| links.contains(&in_order(it.ends))) {
        return format!("all {} links of the fabric are {state}", links.len());
    }
    let switches = whole_switches(lab, links);
    let of_switch = |&switch: &NodeId| {
        let own = links.iter().filter(|ends| ends.iter().any(|end| end.node == switch));
        let peers = own.clone().flatten().map(|end| end.node).filter(|&node| node != switch);
        let peers = Vec::from_iter(BTreeSet::from_iter(peers).into_iter().map(|it| names.of(it)));
        let (name, count, peers) = (names.of(switch), own.count(), listed(&peers));
        format!("all {count} links of {name} are {state}, to {peers}")
    };
    let alone = |ends: &Ends| {
        // A host's end comes first, as in the link's event.
        let mut ends = *ends;
        ends.sort_by_key(|end| lab.topology.node(end.node).is_switch());
        let [near, far] = ends.map(|end| format!("{} port {}", names.of(end.node), end.port));
        format!("the link from {near} to {far} is {state}")
    };
    let rest = links.iter().filter(|ends| ends.iter().all(|end| !switches.contains(&end.node)));
    let count = switches.len() + rest.clone().count();
    let phrases = switches.iter().map(of_switch).chain(rest.map(alone)).take(MAX_PHRASES);
    let more =
        if count > MAX_PHRASES { format!("; … ({} in all)", links.len()) } else { "".into() };
    Vec::from_iter(phrases).join("; ") + more.as_str()
}

fn listed(names: &[&str]) -> String {
    match names {
        _ if names.len() > MAX_NAMES => {
            format!(
                "{} and {} others",
                names[..MAX_NAMES - 1].join(", "),
                names.len() - MAX_NAMES + 1
            )
        }
        [first @ .., last] if !first.is_empty() => format!("{} and {last}", first.join(", ")),
        _ => names.concat(),
    }
}
