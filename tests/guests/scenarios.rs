//! Scenarios with guests.

use std::fs;

use crate::harness::cli::{expect_status, hcasim};
use crate::harness::{assert_has, beside_others};

/// Runs a script, which must end with `status`, and returns what `hcasim run` printed.
pub fn run(text: &str, status: i32) -> String {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("test.rhai"), text).unwrap();
    let mut command = hcasim(&["run", "test.rhai", "--timeout=240"]);
    beside_others(|| expect_status(command.current_dir(&folder), status).0)
}

fn run_examples(page: &str) {
    let examples: Vec<_> = page.split("```rhai,guests\n").skip(1).collect();
    assert!(!examples.is_empty());
    for example in examples {
        run(example.split_once("```").unwrap().0, 0);
    }
}

#[test]
#[ignore = "slow; make test-full runs it"]
fn the_tutorial_runs_linux_beside_the_built_in_driver() {
    run_examples(include_str!("../../docs/scenarios.md"));
}

#[test]
fn the_reference_runs_ipxe() {
    run_examples(include_str!("../../docs/scenario-reference.md"));
}

#[test]
#[ignore = "slow; make test-full runs it"]
fn a_kernel_report_fails_the_run_unless_it_is_allowed() {
    let script = r#"let a = linux(#{ share_ro: "." });
        start();
        a.run("test -f test.rhai; ! touch new");
        let reader = a.launch("echo ready; exec sleep 600");
        reader.wait_output("ready");
        reader.kill("TERM");
        reader.wait_exit(#{ status: 143 });

        a.allow_report("expected");
        a.run(`echo "WARNING: expected" >/dev/kmsg; echo "---[ end trace 0 ]---" >/dev/kmsg`);
        a.run(`echo "BUG: a surprise" >/dev/kmsg`);
        a.wait_log(matching("^BUG: a"));"#;
    assert_has(&run(script, 1), &["node1's kernel reported: BUG: a surprise", "not exactly"]);
}

#[test]
#[ignore = "waits for a deadlock to be reported"]
fn a_time_out_shows_the_hung_task_that_explains_it() {
    let shown = run(include_str!("../fixtures/unbind-in-recovery.rhai"), 1);
    assert_has(&shown, &["node1's kernel reported `INFO: task ", "mlx4_remove_one", "catas_reset"]);
}
