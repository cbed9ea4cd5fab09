//! perftest's bandwidth tools, over every message size.

use crate::harness::{Listener, Rig, client_and_server, with_pair};

/// Checks for a row of results at each size from 2 bytes to 8 MiB.
pub fn all_sizes(rig: &Rig, tool: &str, iterations: u32) {
    let (one, two) = rig.pair();
    let server = format!("{tool} -a -F -n {iterations}");
    let client = format!("{server} node2 2>&1");
    let [table, _] = client_and_server((one, &client), (two, &server), Listener::Tcp(18515));
    let numbers = |line: &str| line.split_whitespace().map(|n| n.parse::<f64>().ok()).collect();
    let rows: Vec<Vec<f64>> = table.lines().filter_map(numbers).collect();
    let rows: Vec<_> = rows.iter().filter(|row| row.len() == 5).collect();
    assert_eq!(rows.len(), 23, "{table}");
    for (row, power) in rows.iter().zip(1..) {
        let (size, count, message_rate) = (row[0], row[1], row[4]);
        assert_eq!((size, count), (2f64.powi(power), iterations.into()), "{table}");
        assert!(message_rate.is_finite(), "{table}");
    }
    // The two rates are rounded, so either may show as zero, but not both. The exception is a row
    // for which perftest says that it could not time its clock, as when the host stalls the guest.
    let blank = rows.iter().filter(|row| row[3] + row[4] <= 0.0).count();
    assert!(blank <= table.matches("Correlation coefficient").count(), "{table}");
}

#[test]
fn send() {
    with_pair(|rig| all_sizes(rig, "ib_send_bw", 5));
}

#[test]
#[ignore = "slow; make test-full runs it"]
fn send_both_ways() {
    with_pair(|rig| all_sizes(rig, "ib_send_bw -b", 5));
}

#[test]
#[ignore = "slow; make test-full runs it"]
fn write() {
    with_pair(|rig| all_sizes(rig, "ib_write_bw", 5));
}

#[test]
fn write_both_ways() {
    with_pair(|rig| all_sizes(rig, "ib_write_bw -b", 5));
}

#[test]
#[ignore = "slow; make test-full runs it"]
fn read() {
    with_pair(|rig| all_sizes(rig, "ib_read_bw", 5));
}

#[test]
#[ignore = "slow; make test-full runs it"]
fn read_both_ways() {
    with_pair(|rig| all_sizes(rig, "ib_read_bw -b", 5));
}

#[test]
#[ignore = "slow; make test-full runs it"]
fn with_more_messages_than_the_queues_hold() {
    for tool in ["ib_send_bw", "ib_write_bw", "ib_read_bw"] {
        with_pair(|rig| all_sizes(rig, &format!("{tool} -b -t 32 -Q 4"), 100));
    }
}
