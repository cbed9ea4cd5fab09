//! The manual's examples do what it says. Those with guests run with the guest tests.

use scenarios::{RunOptions, Script, Verdict};

use crate::{assert_passes, assert_stops, run};

const TUTORIAL: &str = include_str!("../../../docs/scenarios.md");
const REFERENCE: &str = include_str!("../../../docs/scenario-reference.md");

/// The fenced blocks of a page, each with its label.
fn blocks(page: &str) -> Vec<(&str, &str)> {
    page.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap()).collect()
}

#[test]
fn the_examples_pass() {
    for page in [TUTORIAL, REFERENCE] {
        let blocks = blocks(page);
        let labels = ["sh", "text", "rhai", "rhai,fails", "rhai,guests"];
        assert!(blocks.iter().all(|(label, _)| labels.contains(label)));
        let examples: Vec<_> = blocks.iter().filter(|(label, _)| *label == "rhai").collect();
        assert!(examples.len() >= 2);
        examples.iter().for_each(|(_, text)| assert_passes(&run(text)));
    }
}

#[test]
fn the_examples_of_timed_links_and_ethernet_pass() {
    for page in
        [include_str!("../../../docs/timed-links.md"), include_str!("../../../docs/ethernet.md")]
    {
        let mut examples = blocks(page);
        examples.retain(|(label, _)| *label == "rhai");
        assert!(!examples.is_empty());
        examples.iter().for_each(|(_, text)| assert_passes(&run(text)));
    }
}

#[test]
fn the_tutorial_fails_as_it_shows() {
    let blocks = blocks(TUTORIAL);
    let at = blocks.iter().position(|(label, _)| *label == "rhai,fails").unwrap();
    let [(_, failing), (_, shown), (_, mended)] = blocks[at..at + 3] else { unreachable!() };
    let mut options = RunOptions::default();
    let run = scenarios::run(&Script::new("flap.rhai", failing), &options);
    let printed = format!("{}\nto repeat: {}\n", run.failure.unwrap(), run.repeat);
    for part in shown.split("…\n") {
        assert!(printed.contains(part), "no {part:?} in:\n{printed}");
    }

    options.faults = false;
    let run = scenarios::run(&Script::new("flap.rhai", mended), &options);
    assert_stops(&run, Verdict::Failed, &[mended.lines().last().unwrap()]);
}
