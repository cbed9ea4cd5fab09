//! The control command `check` in scripts.

use crate::{assert_passes, run};

#[test]
fn a_script_sees_what_a_fault_does_to_the_routes() {
    assert_passes(&run(r#"
        lab(#{ topology: "fat-tree:4,levels=2", routing: "fat-tree" });
        let a = host();
        start();
        expect(ctl("check"), #{ unreachable_pairs: 0, credit_loops: [], max_routes_per_link: 6 });
        let foretold = ctl("check", #{ without: "leaf1:3" }).max_routes_per_link;
        expect(ctl("check", #{ each_failure: true }).failures.len(), 22);

        fault("link-down", #{ node: "leaf1", port: 3 });
        fault("link-down", #{ node: a });
        sleep("5s");
        let report = ctl("check");
        expect([foretold, report.unreachable_pairs, report.degraded_links.len()], [12, 14, 2]);
        expect(ctl("check", #{ hosts: "node[2-8]" }).unreachable_pairs, 0);
    "#));
}

#[test]
fn a_script_waits_for_opensms_path_sls() {
    assert_passes(&run(r#"
        lab(#{ topology: "torus:5", sm: "none" });
        let a = host();
        start();
        launch("node2", "opensm -F /dev/null -P none -f opensm.log -Q -R dfsssp");
        wait_until(|| ctl("status").active_ports == 20);
        let report = ctl("check");
        expect(report, #{ unreachable_pairs: 0, credit_loops: [], notes: [] });
        expect(report.sls.len(), at_least(2));
    "#));
}
