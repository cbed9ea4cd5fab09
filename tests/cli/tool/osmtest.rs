//! OpenSM's own test program, and `saquery`, against the built-in SA and against OpenSM.

use super::ibutils::OPENSM;
use super::support::{Desk, expect_status};

#[test]
fn every_flow_of_osmtest_passes() {
    // The flows that wait for leases to run out are left to the next test.
    run_flows(&[], &["c", "v", "e", "f -s1", "m", "m -M2", "q", "t"]);
    // Without `-d4` the inventory has one path for each pair of ports, which fails OpenSM too.
    run_flows(&["--lmc", "1"], &["c -d4", "v", "q"]);
}

#[test]
fn osmtest_and_saquery_run_whole_against_opensm() {
    let options = ["--topology", "fat-tree:8", "--sm", "none"];
    let table = Desk::new().output(&options, &format!("{OPENSM}\nsaquery NR"));
    assert_eq!(table.matches("NodeRecord dump").count(), 208);
    run_flows(&["--sm", "none"], &["c", "v", "e", "m", "t"]);
}

#[test]
#[ignore = "osmtest waits for leases to run out"]
fn the_flows_with_services_pass() {
    run_flows(&[], &["c", "s", "a"]);
    run_flows(&["--sm", "none"], &["c", "a"]);
}

fn run_flows(options: &[&str], flows: &[&str]) {
    let script: String = flows.iter().map(|flow| format!("osmtest -f {flow}\n")).collect();
    let script = if options.contains(&"none") { format!("{OPENSM}\n{script}") } else { script };
    let options = [&["--topology", "fat-tree:4,levels=2,hosts=1"], options].concat();
    let (stdout, _) = expect_status(&mut Desk::new().tool(&options, &script), 0);
    assert_eq!(stdout.matches("\" PASS").count(), flows.len(), "{stdout}");
}

#[test]
fn each_of_saquerys_tables_is_whole() {
    let desk = Desk::new();
    // Three CAs on a switch of 36 ports. PKTR needs the SM_Key.
    for (query, records) in [
        ("NR", 4),
        ("PIR", 40),
        ("SL2VL", 37 * 37 + 3),
        ("VLAR", 40 * 4),
        ("PKTR", 4 + 3 * 4),
        ("GIR", 1 + 3 * 16),
        ("LR", 6),
        ("PR", 16),
        ("MCMR", 1),
        ("SWIR", 1),
        ("SMIR", 1),
        ("LFTR", 1),
        ("MFTR", 3),
    ] {
        let key = if query == "PKTR" { "--smkey 1" } else { "" };
        let table = desk.output(&["--topology", "star:3"], &format!("saquery {key} {query}"));
        let is_heading = |line: &&str| line.contains(" dump") && !line.starts_with('\t');
        assert_eq!(table.lines().filter(is_heading).count(), records, "{query}");
    }
}
