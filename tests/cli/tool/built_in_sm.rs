//! The built-in SM's options, as the diagnostics see them.

use super::support::{Desk, assert_has, expect_status};

#[test]
fn its_options_reach_the_ports() {
    let (desk, script) = (Desk::new(), "sminfo; smpquery -y 0xabc -K -D portinfo 0 | tr -s .");
    let plain = ["priority 0", "LMC:.0", "Mkey:.0x0000000000000000", "SuppressionEnabled:.1"];
    assert_has(&desk.output(&[], script), &plain);
    let options = ["--sm-priority=9", "--lmc=2", "--m-key=0xabc", "--no-trap-suppression"];
    let tuned = ["priority 9", "LMC:.2", "Mkey:.0x0000000000000abc", "SuppressionEnabled:.0"];
    assert_has(&desk.output(&options, script), &tuned);
}

#[test]
fn its_options_are_refused_where_they_cannot_work() {
    for (options, cause) in [
        (["--lmc=1", "--sm=none"], "turns off"),
        (["--lmc=7", "--topology=star:400"], "number of LIDs"),
    ] {
        assert_has(&expect_status(&mut Desk::new().tool(&options, "true"), 2).1, &[cause]);
    }
}
