//! The rows of `hcasim bench` that need guests: what is reported, and never how fast anything is.

use serde_json::Value;

use crate::harness::alone;
use crate::harness::cli::{expect_status, hcasim};

#[test]
#[ignore = "slow; make test-full runs it"]
fn every_guest_row_has_a_figure_and_its_baseline() {
    let expected = [
        ("write", Some("memcpy"), 1),
        ("four-qps", Some("ib_write_bw"), 1),
        ("both-ways", Some("ib_write_bw"), 1),
        ("read", Some("ib_write_bw"), 1),
        ("send", Some("ib_write_bw"), 1),
        ("small-write", Some("Soft-RoCE"), 0),
        ("latency", Some("Soft-RoCE"), 0),
        ("recorded", Some("not recorded"), 0),
        ("roce", Some("InfiniBand"), 0),
        ("tcp", Some("virtio-net"), 0),
        ("idle", None, 0),
    ];
    let mut bench = hcasim(&["bench", "--quick", "--json"]);
    let (text, _) = alone(|| expect_status(bench.args(expected.map(|(name, ..)| name)), 0));
    let report: Value = serde_json::from_str(&text).unwrap();
    let rows = report["rows"].as_array().unwrap();
    assert_eq!(rows.len(), expected.len(), "{text}");

    let median = |figure: &Value| figure["median"].as_f64().unwrap();
    for (row, (name, baseline, details)) in rows.iter().zip(expected) {
        assert_eq!(
            (row["name"].as_str(), row["baseline"]["name"].as_str()),
            (Some(name), baseline)
        );
        assert_eq!(row["details"].as_array().unwrap().len(), details, "{row}");
        assert!(median(row) > 0.0 && row["met"].is_boolean(), "{row}");
        if baseline.is_some() {
            let ratio = median(row) / median(&row["baseline"]);
            assert!((row["ratio"].as_f64().unwrap() / ratio - 1.0).abs() < 1e-9, "{row}");
        }
    }
    let writes = median(&rows[0]["details"][0]);
    assert!(rows[1..5].iter().all(|row| median(&row["baseline"]) == writes), "{text}");
}
