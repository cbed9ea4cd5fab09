//! What a run's page tells.

use std::fs;

use scenarios::{Happening, Report, Run, RunOptions, Script, Verdict};

use crate::{assert_passes, assert_stops, run};

fn built_in(name: &str) -> Run {
    let run = scenarios::run(&Script::find(name.as_ref()).unwrap()[0], &RunOptions::default());
    assert_passes(&run);
    run
}

fn between<'a>(text: &'a str, start: &str, end: &str) -> &'a str {
    text.split_once(start).expect(start).1.split_once(end).expect(end).0
}

fn story(page: &str) -> &str {
    between(page, r#"<table class="story">"#, "</table>")
}

#[track_caller]
fn assert_in_order(text: &str, parts: &[&str]) {
    let mut rest = text;
    for part in parts {
        rest =
            rest.split_once(part).unwrap_or_else(|| panic!("no {part:?} in its place:\n{text}")).1;
    }
}

#[test]
fn a_failover_names_the_programs_and_the_masters() {
    let page = Report::page(&built_in("opensm-standby"));
    let parts = [
        "opensm at node3 starts: ",
        "opensm at node3 becomes the master SM",
        "opensm at node4 writes: Entering STANDBY state",
        "opening",
        "opensm at node3 is sent SIGKILL",
        "node3 is no longer the master SM",
        "opensm at node4 becomes the master SM",
    ];
    assert_in_order(story(&page), &parts);
    assert_in_order(story(&page), &["SIGKILL", "opensm at node3 ends with status 137"]);
    assert_eq!(story(&page).matches("becomes the master").count(), 2);
    assert_in_order(
        between(&page, r#"<svg class="timeline""#, "</svg>"),
        &["master SM", ">opensm<"],
    );
}

#[test]
fn the_built_in_sm_is_a_master_too() {
    let milestones = built_in("sm-moves").lab.unwrap().milestones;
    let told = Vec::from_iter(milestones.iter().map(|it| (it.node.as_str(), it.what.clone())));
    let master = Happening::Master { is_built_in: true };
    let gone = ("switch1", Happening::NoLongerMaster);
    assert_eq!(told, [("switch1", master.clone()), gone, ("node3", master)]);
}

#[test]
fn a_dead_spine_is_one_line_and_the_page_opens_on_it() {
    let page = Report::page(&built_in("dead-switch"));
    let parts = [
        "spine2 fault 1 (switch-reboot node=spine2 down=30s)",
        "all 4 links of spine2 are down, to leaf1, leaf2, leaf3 and leaf4",
        "leaf1 diagnosis [no-route]",
        "LID 0x7 (node1) to LID 0xe (node2)",
        "traffic from node1 gets through to node2",
        "+30 s",
        "all 4 links of spine2 are up",
    ];
    assert_in_order(story(&page), &parts);
    assert!(story(&page).matches("<tr").count() < 10, "{}", story(&page));
    assert!(between(&page, " data-opening>", "</section>").contains("spine2 fault 1"));
    assert!(
        page.contains(r#"<path class="opening" d="M450 "#),
        "well inside a track of 150 to 1150"
    );
    assert_in_order(&page, &["every link is active", "spine2 (all links down)"]);
}

#[test]
fn a_flood_pushes_out_neither_the_fault_nor_what_followed_it() {
    let flooded = run(r#"let a = host(); let b = host(); start();
        let client = a.qp(); connect(client, b.qp());
        fault("packet-drop", #{ opcode: "WRITE_FIRST", times: 3 });
        for i in 0..120 { client.post_send(#{ op: "WRITE", length: 50000 }); client.wait_completion(); }"#);
    assert_passes(&flooded);
    assert!(flooded.lab.as_ref().unwrap().events_left_out > 0);
    let page = Report::page(&flooded);
    assert_in_order(story(&page), &["packet-drop", "and 2 more like it"]);
    let sequence = between(&page, r#"<div class="sequence""#, "<details");
    assert_in_order(sequence, &[" data-opening>", "node2 packet to node1: RC NAK"]);
}

#[test]
fn nodes_have_the_names_that_their_users_know() {
    let folder = tempfile::tempdir().unwrap();
    let topology = r#"Switch 8 "S-0002c90300000100" # "MF0;core-a:SX6036/U1"
        [1] "H-0002c90300000200"[1]
        [2] "S-0002c90300000300"[1]
        [3] "H-0002c90300000400"[1]

        Switch 8 "S-0002c90300000300" # "SwitchX -  Mellanox Technologies"
        [1] "S-0002c90300000100"[2]

        Ca 1 "H-0002c90300000200" # "login1 mlx4_0"
        [1] "S-0002c90300000100"[1]

        Ca 1 "H-0002c90300000400" # "cn17 HCA-1"
        [1] "S-0002c90300000100"[3]"#;
    let script = r#"lab(#{ topology: "site.topo", sm_at: "core-a" }); host(#{ at: "login1" }); start();
        fault("link-down", #{ node: "cn17" }); sleep("1s");
        fault("link-down", #{ node: "core-a", port: 2 }); sleep("1s"); wait_event("trap");"#;
    fs::write(folder.path().join("site.topo"), topology).unwrap();
    fs::write(folder.path().join("test.rhai"), script).unwrap();
    let script = Script::open(&folder.path().join("test.rhai")).unwrap();
    let run = scenarios::run(&script, &RunOptions::default());
    assert_passes(&run);
    let page = Report::page(&run);
    let lanes = between(&page, "<header>", "</header>");
    assert_in_order(lanes, &[">node1<", ">cn17<", ">core-a<"]);
    let down = "cn17 link from port 1 to core-a port 3 is down";
    assert_in_order(story(&page), &[down, "switch 0x0002c90300000300 port 1 is down"]);
}

#[test]
fn keys_and_guids_are_hexadecimal_and_counts_are_not() {
    for (check, parts) in [
        ("expect(a.port().pkeys[0], 0x8012)", &["expected: 0x8012", "actual: 0xffff"][..]),
        (
            "expect(a.port(), #{ pkeys: [0x7fff] })",
            &["[0x7fff]", ".pkeys[0] is 0xffff", "mtu: 4096"],
        ),
        ("expect(a.port().guid, one_of([1, 20]))", &["one_of([0x1, 0x14])", "actual: 0x2c9"]),
        ("expect(a.port().q_key_violations, 20)", &["expected: 20", "actual: 0"]),
        ("expect(a.port().pkeys.len(), 20)", &["expected: 20", "actual: 1"]),
    ] {
        assert_stops(&run(&format!("let a = host(); start();\n{check};")), Verdict::Failed, parts);
    }
}
