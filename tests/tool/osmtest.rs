//! OpenSM's own test program, against the built-in SA.

use crate::support::{Desk, expect_status};

#[test]
fn every_flow_of_osmtest_passes() {
    // The flows that wait for leases to run out are left to the next test.
    run_flows(&[], &["c", "v", "e", "f -s1", "m", "m -M2", "q", "t"]);
    run_flows(&["--lmc", "1"], &["c", "v", "q"]);
}

#[test]
#[ignore = "osmtest waits for leases to run out"]
fn the_flows_with_services_pass() {
    run_flows(&[], &["c", "s", "a"]);
}

fn run_flows(options: &[&str], flows: &[&str]) {
    let script: String = flows.iter().map(|flow| format!("osmtest -f {flow}\n")).collect();
    let options = [&["--topology", "fat-tree:4,levels=2,hosts=1"], options].concat();
    let (stdout, _) = expect_status(&mut Desk::new().tool(&options, &script), 0);
    assert_eq!(stdout.matches("\" PASS").count(), flows.len(), "{stdout}");
}
