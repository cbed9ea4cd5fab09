//! The built-in scenarios that need no guest.

use scenarios::{Batch, RunOptions, Script, Verdict};

use crate::assert_passes;

fn group(name: &str) -> Vec<Script> {
    Script::find(name.as_ref()).unwrap()
}

#[test]
fn the_quick_scenarios_pass_on_virtual_time_with_any_seed_and_card() {
    for profile in ["connectx3", "connectx5", "connectx6-vf"] {
        let mut options = RunOptions::default();
        options.profile = lab::Profile::named(profile).unwrap();
        let mut batch = Batch::new(group("quick"), options);
        // A virtual function may send no SMP.
        let sends_smps = |script: &Script| {
            ["m-key", "sa-inventory"].iter().any(|it| script.name().ends_with(it))
        };
        batch.scripts.retain(|script| !(profile.ends_with("-vf") && sends_smps(script)));
        assert!(batch.scripts.len() >= 25);
        batch.seeds = 0..=2;
        batch.run(|_, run| {
            assert_passes(&run);
            assert!(run.lab.unwrap().is_repeatable);
        });
    }
}

#[test]
fn the_scenarios_with_host_tools_pass() {
    Batch::new(group("tools"), RunOptions::default()).run(|_, run| assert_passes(&run));
}

#[test]
fn without_its_faults_a_scenario_fails() {
    let mut scripts = [group("quick"), group("tools")].concat();
    scripts.retain(|script| script.text().contains("fault("));
    let mut options = RunOptions::default();
    options.faults = false;
    Batch::new(scripts, options).run(|_, run| {
        assert_eq!(run.verdict, Verdict::Failed, "{}: {:?}", run.name, run.failure);
        assert!(run.line.is_some() && run.repeat.ends_with("--no-faults"), "{}", run.name);
    });
}

#[test]
fn each_says_what_it_shows() {
    for script in scenarios::library() {
        assert!(script.summary().ends_with('.'), "{}", script.name());
    }
}

#[test]
fn the_ethernet_scenarios_pass() {
    Batch::new(group("ethernet"), RunOptions::default()).run(|_, run| assert_passes(&run));
}
