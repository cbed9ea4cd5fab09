//! A script that crashes, swells or sticks fails its own run, and no other.

use std::fs;
use std::process::Command;

use super::folder;
use crate::common::{HCASIM, expect_status};

const SLOW_STEP: &str =
    r#"let s = "a"; for i in 0..23 { s += s; } expect(s, matching("(a?){900}b"));"#;

/// Runs `harm` for the second of three seeds, and returns what is said of it.
fn sweep(harm: &str, options: &[&str]) -> String {
    sweep_within("-c 0", harm, options)
}

/// The same, under these arguments for `ulimit`.
fn sweep_within(limit: &str, harm: &str, options: &[&str]) -> String {
    let folder = folder();
    let script = format!("if seed() == 2 {{ {harm} }} expect(seed(), at_least(1));");
    fs::write(folder.path().join("harm.rhai"), script).unwrap();
    let scratch = folder.path().join("tmp");
    fs::create_dir(&scratch).unwrap();
    let mut command = Command::new("sh");
    command.args(["-c", &format!(r#"ulimit -c 0; ulimit {limit}; exec "$@""#), "sh", HCASIM]);
    command.args(["run", "harm.rhai", "--seeds=1..3", "--junit=j.xml", "--report=r"]);
    let (text, _) =
        expect_status(command.args(options).current_dir(&folder).env("TMPDIR", &scratch), 1);
    assert!(text.contains("FAILED  harm.rhai, seed 2") && text.contains("2 passed"), "{text}");
    let read = |name| fs::read_to_string(folder.path().join(name)).unwrap();
    assert!(read("j.xml").contains(r#"tests="3" failures="1""#));
    assert!(read("r/run-2.html").contains(r#"class="failure""#));
    assert_eq!(fs::read_dir(scratch).unwrap().count(), 0);
    text
}

#[test]
#[ignore = "takes ten seconds to fill the stack; make test-full runs it"]
fn two_million_nested_closures_fail_one_run() {
    let text = sweep("let f = || 1; for i in 0..2000000 { let g = f; f = || g; }", &[]);
    assert!(text.contains("nested too deep"), "{text}");
}

#[test]
fn a_run_whose_process_dies_fails_alone() {
    let text = sweep_within("-St 1", SLOW_STEP, &[]);
    assert!(text.contains("the run's process died") && text.contains("SIGXCPU"), "{text}");
}

#[test]
fn a_step_that_takes_too_much_memory_fails_one_run() {
    let harm = r#"let s = "a"; for i in 0..25 { s += s; } print(s.split("").len());"#;
    let text = sweep(harm, &["--memory-limit=256M"]);
    assert!(text.contains("its limit of 256 MiB of memory"), "{text}");
    assert!(text.contains("--seed 2 --memory-limit=256M"), "{text}");
}

#[test]
fn a_step_that_outlasts_the_time_out_fails_one_run() {
    let text = sweep(SLOW_STEP, &["--timeout=2"]);
    assert!(text.contains("its limit of 2s, in a step that did not end"), "{text}");
}
