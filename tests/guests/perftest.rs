//! perftest's bandwidth tools, over every message size.

use crate::harness::{Listener, client_and_server, with_pair};

/// Checks for a row of results at each size from 2 bytes to 8 MiB.
fn all_sizes(tool: &str, iterations: u32) {
    with_pair(|rig| {
        let (one, two) = rig.pair();
        let server = format!("{tool} -a -F -n {iterations}");
        let client = format!("{server} node2");
        let [table, _] = client_and_server((one, &client), (two, &server), Listener::Tcp(18515));
        let numbers = |line: &str| line.split_whitespace().map(|n| n.parse::<f64>().ok()).collect();
        let rows: Vec<Vec<f64>> = table.lines().filter_map(numbers).collect();
        let rows: Vec<_> = rows.iter().filter(|row| row.len() == 5).collect();
        assert_eq!(rows.len(), 23, "{table}");
        for (row, power) in rows.iter().zip(1..) {
            let (size, count, message_rate) = (row[0], row[1], row[4]);
            assert_eq!((size, count), (2f64.powi(power), iterations.into()), "{table}");
            // The two rates are rounded, so either may show as zero, but not both.
            assert!(row[3] + message_rate > 0.0 && message_rate.is_finite(), "{table}");
        }
    });
}

#[test]
fn send() {
    all_sizes("ib_send_bw", 5);
}

#[test]
fn send_both_ways() {
    all_sizes("ib_send_bw -b", 5);
}

#[test]
fn write() {
    all_sizes("ib_write_bw", 5);
}

#[test]
fn write_both_ways() {
    all_sizes("ib_write_bw -b", 5);
}

#[test]
fn read() {
    all_sizes("ib_read_bw", 5);
}

#[test]
fn read_both_ways() {
    all_sizes("ib_read_bw -b", 5);
}

#[test]
#[ignore = "slow; make test-full runs it"]
fn with_more_messages_than_the_queues_hold() {
    for tool in ["ib_send_bw", "ib_write_bw", "ib_read_bw"] {
        all_sizes(&format!("{tool} -b -t 32 -Q 4"), 100);
    }
}
