//! What stock OpenSM makes of the faults of subnet management.

use super::support::{Desk, assert_has};

/// OpenSM's log, once it has `awaited`.
fn log_under(fault: &str, awaited: &str) -> String {
    let script = format!(
        "opensm -F /dev/null -f opensm.log -d2 -D 0x07 >/dev/null 2>&1 &
        timeout 30 sh -c 'until grep -qs \"{awaited}\" opensm.log; do sleep 0.05; done' || true
        kill -KILL $!"
    );
    let (desk, lab) = (Desk::new(), ["--topology", "star:3", "--sm", "none", "--fault", fault]);
    assert!(desk.tool(&lab, &script).output().unwrap().status.success());
    let log = desk.read("opensm.log");
    assert_has(&log, &[awaited]);
    log
}

#[test]
fn opensm_finds_a_duplicate_guid() {
    log_under("duplicate-guid node3 of=node2", "ERR 0D01");
}

#[test]
fn opensm_logs_a_refused_smp() {
    let log = log_under("smp-fails node3 attribute=PortInfo method=set", "SubnGetResp(PortInfo)");
    assert_has(&log, &["ERR 3111", "error status = 0x1C"]);
}

#[test]
fn opensm_takes_a_port_that_keeps_trapping_for_unhealthy() {
    for number in [129, 130, 131] {
        let log = log_under(
            &format!("link-trap switch1 3 number={number} every=10ms"),
            "Marking unhealthy",
        );
        assert_has(&log, &[&format!("num:{number} "), " Port 3 "]);
    }
}
