//! `ibdiagnet`, with the built-in SM and with OpenSM.

use super::support::{Desk, assert_has, expect_status};

pub const OPENSM: &str = "
    SIM_HOST=node2 opensm -F /dev/null -P none -f opensm.log -d2 >/dev/null &
    until grep -qs 'SUBNET UP' opensm.log; do kill -0 $!; sleep 0.05; done";

#[test]
fn ibdiagnet_runs_to_its_end_and_finds_no_error() {
    for (sm, start) in [("builtin", ""), ("none", OPENSM)] {
        let (desk, script) = (Desk::new(), format!("{start}\nibdiagnet -o ."));
        let options = ["--topology", "fat-tree:4,levels=2", "--sm", sm];
        let (report, _) = expect_status(&mut desk.tool(&options, &script), 0);
        let parts = ["(6 Switches & 8 CA-s)", "Hosts:8 full:8", "Subnet: IPv4", "-I- Done."];
        assert_has(&report, &parts);
        assert!(!report.contains("-E-"), "{report}");
    }
}
