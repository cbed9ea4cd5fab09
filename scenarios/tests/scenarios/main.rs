//! Scripts, run as `hcasim run` runs them. None boots a guest.

mod check;
mod cost;
mod docs;
mod failures;
mod false_passes;
mod files;
mod library;
mod names;
mod repeating;
mod simultaneous;
mod story;
mod subnet;
mod timed;

use scenarios::{Junit, Run, RunOptions, Script, Verdict};

fn run(text: &str) -> Run {
    scenarios::run(&Script::new("test.rhai", text), &RunOptions::default())
}

#[track_caller]
fn assert_passes(run: &Run) {
    assert!(run.verdict == Verdict::Passed, "{}", run.failure.as_deref().unwrap_or_default());
}

/// Requires a verdict, and a failure's text that holds each of `parts`.
#[track_caller]
fn assert_stops(run: &Run, verdict: Verdict, parts: &[&str]) {
    let text = run.failure.as_deref().unwrap_or_default();
    assert_eq!(run.verdict, verdict, "{text}");
    for part in parts {
        assert!(text.contains(part), "no {part:?} in:\n{text}");
    }
}

fn junit(runs: &[Run]) -> String {
    let (mut junit, mut xml) = (Junit::default(), Vec::new());
    runs.iter().enumerate().for_each(|(place, run)| junit.add(place, run).unwrap());
    junit.write_to(&mut xml).unwrap();
    String::from_utf8(xml).unwrap()
}
