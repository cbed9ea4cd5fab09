//! OpenSM on the host: alone, and beside the built-in SM.

use rustix::process::Signal;

use super::support::{Desk, MIXED, assert_has, expect_status};

const JOIN: &[&str] = &["--join", "lab"];
const ONCE: &str = "opensm -F /dev/null -f opensm.log -e --once";

#[test]
fn it_brings_a_subnet_up_without_an_error() {
    let desk = Desk::new();
    let script = format!("iblinkinfo >before; {ONCE} >/dev/null; iblinkinfo >after");
    // The last has one GUID for its node and its port.
    for (topology, node, ports) in
        [("fat-tree:4", "node1", 96), ("torus:3x3", "switch-1-1", 54), (MIXED, "birch's", 12)]
    {
        desk.output(&["--topology", topology, "--sm", "none", "--at", node], &script);
        assert_eq!(desk.read("before").matches("Active/").count(), 0);
        let log = desk.read("opensm.log");
        assert!(log.contains("SUBNET UP") && !log.contains("ERR "), "{log}");
        assert_eq!(desk.read("after").matches("Active/").count(), ports, "{}", desk.read("after"));
    }
}

#[test]
fn it_answers_other_tools_and_hears_traps() {
    let desk = Desk::new();
    let _lab = desk.serve(&["--topology", "star:5", "--sm", "none"]);
    let _opensm = desk.opensm("node3", "--sweep 0");
    desk.wait_for("saquery -g", "ff12:401b:ffff::ffff:ffff");
    assert_has(&desk.output(JOIN, "sminfo"), &["SMINFO_MASTER"]);
    let ping = "ibping -c 1 $(sminfo | awk '{print $4}')";
    assert_has(&desk.output(JOIN, ping), &["Pong from node3"]);

    // With no periodic sweep, only a trap makes it bring the port back.
    let state = "SIM_HOST=node5 ibstat";
    desk.output(JOIN, "ibportstate -D 0,1 5 disable");
    assert_has(&desk.output(JOIN, state), &["State: Down"]);
    desk.output(JOIN, "ibportstate -D 0,1 5 enable");
    desk.wait_for(state, "State: Active");
}

#[test]
fn it_sends_whole_tables() {
    let script = "
        SIM_HOST=node2 opensm -F /dev/null -f opensm.log -d2 >/dev/null &
        until grep -qs 'SUBNET UP' opensm.log; do kill -0 $!; sleep 0.05; done
        saquery -t 30000 NR";
    let stdout = Desk::new().output(&["--topology", "fat-tree:8", "--sm", "none"], script);
    assert_eq!(stdout.matches("NodeRecord dump").count(), 208);
}

#[test]
fn it_cannot_share_a_port_with_another_sm() {
    let desk = Desk::new();
    let _lab = desk.serve(&["--topology", "star:3"]);
    let _standby = desk.opensm("node2", "");
    desk.wait_for("SIM_HOST=node2 smpquery -D portinfo 0", "IsSM\n");
    for (node, cause) in [("switch1", "the built-in SM runs at"), ("node2", "serves class 0x81")] {
        // OpenSM's own status is 0 when it cannot have its port.
        let mut second =
            desk.tool(&["--join", "lab", "--at", node], "opensm -F /dev/null -f second.log");
        let (stdout, stderr) = expect_status(&mut second, 0);
        assert_has(&stdout, &["Perhaps another instance of OpenSM"]);
        assert_has(&stderr, &["[tool-refused]", cause]);
    }
    assert_has(&desk.output(JOIN, "sminfo"), &["SMINFO_MASTER"]);
}

/// What `sminfo` says of the master when it runs at `node`.
fn master_at(desk: &Desk, node: &str) -> String {
    let address = desk.output(JOIN, &format!("SIM_HOST={node} ibaddr"));
    let lid = address.split_whitespace().last().unwrap().trim_start_matches("0x");
    format!("sm lid {} ", u16::from_str_radix(lid, 16).unwrap())
}

#[test]
fn the_subnet_is_handed_to_it_and_taken_back() {
    let desk = Desk::new();
    let _lab = desk.serve(&["--topology", "fat-tree:4,levels=2", "--sm-at", "leaf1"]);
    let lids = || desk.output(JOIN, "ibnetdiscover -p | sort");
    let (before, ours, theirs) = (lids(), master_at(&desk, "leaf1"), master_at(&desk, "node8"));
    let built_in = "SIM_HOST=leaf1 sminfo -D 0";
    let master = "sminfo | grep SMINFO_MASTER";

    for leaves_politely in [true, false] {
        assert_has(&desk.output(JOIN, master), &[&ours]);
        let mut opensm = desk.opensm("node8", "--priority 5");
        desk.wait_for(master, &theirs);
        desk.wait_for(built_in, "SMINFO_STANDBY");
        desk.wait_for("saquery -g", "ff12:401b:ffff::ffff:ffff");
        assert_eq!(lids(), before);

        // SIGKILL leaves it no time to clear IsSM, which a kernel then does.
        opensm.signal(if leaves_politely { Signal::TERM } else { Signal::KILL });
        opensm.0.wait().unwrap();
        desk.wait_for(master, &ours);
        desk.wait_for("saquery -g", "ff12:401b:ffff::ffff:ffff");
        assert_eq!(lids(), before);
        assert!(!desk.output(JOIN, "SIM_HOST=node8 smpquery -D portinfo 0").contains("IsSM\n"));
    }
}
