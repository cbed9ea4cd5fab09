//! The page of one run.

use std::collections::{BTreeMap, BTreeSet};

use maud::{Markup, PreEscaped, html};

use super::names::Names;
use super::rows::{opening, rows};
use super::sequence::sequence;
use super::timeline::timeline;
use super::topology::topology;
use super::traffic::traffic;
use super::{Text, badge, story};
use crate::{LabRecord, Run};

pub fn page(run: &Run) -> Markup {
    let is_exact = run.lab.as_ref().is_none_or(|lab| lab.is_repeatable);
    html! {
        h1 { (Text(&run.name)) " " @if run.is_replay { "(replay)" } @else { (badge(run.verdict)) } }
        p {
            (format!("Seed {}, {:.2} s. To repeat it", run.seed, run.duration.as_secs_f64()))
            @if !is_exact { ", though not exactly" }
            ": " code { (Text(&run.repeat)) }
        }
        @if let Some(failure) = &run.failure { pre.failure { (Text(failure)) } }
        @if !run.output.is_empty() { h2 { "Printed" } pre { (Text(&run.output)) } }
        @if let Some(lab) = &run.lab { (course(lab)) }
    }
}

/// What happened in the lab: in a few lines, in time, event by event, and in space.
fn course(lab: &LabRecord) -> Markup {
    let names = Names::new(lab);
    let rows = rows(lab, &names);
    let start = opening(&rows);
    let (lines, opening) = (story::lines(lab, &names, &rows, start), start.map(|it| &rows[it]));
    let leads = BTreeSet::from_iter(lines.iter().flat_map(|it| &it.row.ends).map(String::as_str));
    let mut counts = BTreeMap::<_, usize>::new();
    rows.iter().for_each(|row| *counts.entry(row.kind).or_default() += 1);
    let kinds: Vec<_> = counts.keys().copied().collect();
    html! {
        @if !lines.is_empty() { h2 { "What happened" } (story::story(lab, &lines, opening)) }
        (traffic(lab))
        h2 { "Events" }
        @if lab.events_left_out > 0 {
            p { (lab.events_left_out) " are left out; " code { "--events" } " keeps all." }
        }
        (timeline(lab, &rows, &kinds, opening))
        div.filter {
            input #words type="search" placeholder="Filter by words" aria-label="Filter by words";
            @for (kind, count) in counts {
                label.(kind) { input type="checkbox" name=(kind) checked; " " (kind) " (" (count) ")" } "\n"
            }
            output #shown {}
        }
        (sequence(&rows, &leads, opening))
        (topology(lab, &names))
        script { (PreEscaped(include_str!("filter.js"))) }
    }
}
