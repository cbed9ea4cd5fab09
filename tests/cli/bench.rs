//! `hcasim bench` with no guest. It checks what is reported, and never how fast anything is.

use serde_json::{Value, json};

use crate::common::{expect_status, hcasim};

#[test]
fn counts_instructions_by_running_itself_under_callgrind() {
    let (text, _) =
        expect_status(&mut hcasim(&["bench", "many-qps", "instructions", "--quick", "--json"]), 0);
    let report: Value = serde_json::from_str(&text).unwrap();
    let [alone, crowded] = &report["rows"].as_array().unwrap()[..] else { panic!("{text}") };
    assert_eq!([&alone["name"], &crowded["name"]], ["instructions", "many-qps"]);
    assert_eq!(alone["target"], json!({ "relation": "at most", "bound": 4000.0 }));

    let median = |figure: &Value| figure["median"].as_f64().unwrap();
    // A wrong part of the run would be a marker alone, or the whole set-up.
    for row in [alone, crowded] {
        assert!((500.0..200_000.0).contains(&median(row)), "{text}");
    }
    assert!(median(&alone["details"][0]) > median(alone), "{text}");
    assert_eq!(alone["met"], median(alone) <= 4000.0);
    assert_eq!(median(&crowded["baseline"]), median(alone));
    let ratio = crowded["ratio"].as_f64().unwrap();
    assert!((ratio - median(crowded) / median(alone)).abs() < 1e-9, "{text}");
}

#[test]
fn says_that_it_needs_valgrind() {
    let empty = tempfile::tempdir().unwrap();
    let (table, said) =
        expect_status(hcasim(&["bench", "instructions"]).env("PATH", empty.path()), 1);
    assert!(said.contains("apt install valgrind"), "{said}");
    assert!(table.contains("A 64-byte RC send, no guest  not measured"), "{table}");

    let (text, _) =
        expect_status(hcasim(&["bench", "many-qps", "--json"]).env("PATH", empty.path()), 1);
    let row = &serde_json::from_str::<Value>(&text).unwrap()["rows"][0];
    assert!(row["met"].is_null() && row["error"].as_str().unwrap().contains("valgrind"), "{text}");
}

#[test]
fn lists_the_rows_when_given_one_that_it_lacks() {
    let (_, said) = expect_status(&mut hcasim(&["bench", "writes"]), 2);
    assert!(said.contains("both-ways, read, send, small-write, latency"), "{said}");
}

#[test]
#[ignore = "slow; make test-full runs it"]
fn measures_all_to_all_traffic_in_processes_of_its_own() {
    let mut bench = hcasim(&["bench", "all-to-all", "qp-memory", "--quick", "--json"]);
    let report: Value = serde_json::from_str(&expect_status(&mut bench, 0).0).unwrap();
    assert!(report["rows"][0]["ratio"].as_f64().unwrap() > 1.0, "{report}");
    assert!((0.5..50.0).contains(&report["rows"][1]["median"].as_f64().unwrap()), "{report}");
}

#[test]
#[ignore = "slow; make test-full runs it"]
fn measures_a_permutation_on_timed_links() {
    let mut bench = hcasim(&["bench", "permutation", "permutation-time", "--quick", "--json"]);
    let report: Value = serde_json::from_str(&expect_status(&mut bench, 0).0).unwrap();
    let [rate, seconds] = [0, 1].map(|row| report["rows"][row]["median"].as_f64().unwrap());
    assert!((rate * 1e6 * seconds - 648.0 * 512.0).abs() < 1.0, "{report}");
    assert!(report["rows"][1]["ratio"].as_f64().unwrap() > 1.0, "{report}");
}
