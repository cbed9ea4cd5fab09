//! The page of one run.

use std::collections::BTreeMap;

use maud::{Markup, PreEscaped, html};

use super::sequence::sequence;
use super::timeline::timeline;
use super::{Text, badge, kind_of};
use crate::{Card, LabRecord, LinkState, Run};

/// The most links that are named for not being active.
const MAX_LINKS: usize = 20;

pub fn page(run: &Run) -> Markup {
    let is_exact = run.lab.as_ref().is_none_or(|lab| lab.is_repeatable);
    html! {
        h1 { (Text(&run.name)) " " (badge(run.verdict)) }
        p {
            (format!("Seed {}, {:.2} s. To repeat it", run.seed, run.duration.as_secs_f64()))
            @if !is_exact { ", though not exactly" }
            ": " code { (Text(&run.repeat)) }
        }
        @if let Some(failure) = &run.failure { pre.failure { (Text(failure)) } }
        @if !run.output.is_empty() { h2 { "Printed" } pre { (Text(&run.output)) } }
        @if let Some(lab) = &run.lab { (topology(lab)) (events(lab)) }
    }
}

fn topology(lab: &LabRecord) -> Markup {
    let links: Vec<_> = lab.links.iter().map(|state| state.link).collect();
    let label = |card: &Card| match &lab.topology.node(card.node).description {
        place if *place == card.name => card.name.clone(),
        place => format!("{}, in place of {place}", card.name),
    };
    let labels: Vec<_> = lab.cards.iter().map(|card| (card.node, label(card))).collect();
    let names: Vec<_> = labels.iter().map(|(node, label)| (*node, label.as_str())).collect();
    let picture = lab.topology.to_live_svg(&format!("At the end, {}", lab.end), &links, &names);
    let inactive: Vec<_> = lab.links.iter().filter(|state| !state.is_active).collect();
    let named: Vec<_> = inactive.iter().take(MAX_LINKS).map(|state| describe(lab, state)).collect();
    html! { details open {
        summary { h2 { "Topology" } }
        div.topology { (PreEscaped(picture)) }
        @if inactive.is_empty() { p { "Every link is active." } } @else { p {
            "Links that are not active: " (Text(&named.join("; ")))
            @if inactive.len() > MAX_LINKS { "; …" } @else { "." }
        } }
    } }
}

fn describe(lab: &LabRecord, state: &LinkState) -> String {
    let [near, far] = state.ends.map(|end| {
        let card = lab.cards.iter().find(|card| card.node == end.node);
        let name = card.map_or(&lab.topology.node(end.node).description, |card| &card.name);
        format!("{name} port {}", end.port)
    });
    format!("{near} to {far} ({})", if state.link.is_some() { "up" } else { "down" })
}

fn events(lab: &LabRecord) -> Markup {
    let mut counts = BTreeMap::<_, usize>::new();
    lab.events.iter().for_each(|event| *counts.entry(kind_of(event)).or_default() += 1);
    let kinds: Vec<_> = counts.keys().copied().collect();
    html! {
        h2 { "Events" }
        @if lab.events_left_out > 0 {
            p { (lab.events_left_out) " earlier ones are left out; " code { "--events" } " keeps all." }
        }
        (timeline(&lab.events, &kinds, lab.end))
        div.filter {
            input #words type="search" placeholder="Filter by words" aria-label="Filter by words";
            @for (kind, count) in counts {
                label.(kind) { input type="checkbox" name=(kind) checked; " " (kind) " (" (count) ")" } "\n"
            }
            output #shown {}
        }
        (sequence(&lab.events))
        script { (PreEscaped(include_str!("filter.js"))) }
    }
}
