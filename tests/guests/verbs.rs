//! Verbs through pyverbs. The checks themselves are in `programs/verbs/`.

use std::collections::BTreeMap;

use lab::{LabOptions, Profile, Topology};
use qemu_glue::guest::Command;

use crate::harness::{Node, Rig, Setup, assert_has, with_own, with_pair};

const ENDS: &str = include_str!("programs/verbs/ends.py");
const KEYS: &str = include_str!("programs/verbs/keys.py");
const QUEUES: &str = include_str!("programs/verbs/queues.py");
const FAILURES: &str = include_str!("programs/verbs/failures.py");
const LIMITS: &str = include_str!("programs/verbs/limits.py");
const TRANSPORT: &str = include_str!("programs/verbs/transport.py");

/// What the driver logs when the tests overrun a CQ, and free a region under a window.
const PROVOKED: &[&str] =
    &["CQ overrun on CQN", "command 0xf failed: fw status = 0x21", "MR has MWs bound to it"];

/// Runs every test of a module, between port 1 and `far_port` of one card.
fn run(node: &Node, module: &'static str, far_port: u8) {
    node.put("/tmp/verbs/ends.py", ENDS);
    node.put("/tmp/verbs/checks.py", module);
    let caps: BTreeMap<_, _> = Profile::default().capabilities().into_iter().collect();
    let settings = format!("FAR_PORT={far_port} CAPS='{}'", serde_json::to_string(&caps).unwrap());
    let report =
        node.sh(&format!("cd /tmp/verbs; {settings} python3 -B -m unittest -v checks 2>&1"));
    assert_has(&report, &[&format!("Ran {} tests", module.matches("def test_").count())]);
    assert!(report.contains("\nOK\n"), "{report}");
    node.allow_kernel_complaints(PROVOKED);
}

/// Every diagnosis so far, one to a line.
fn diagnoses(rig: &Rig) -> String {
    let logged = rig.lab.call(|lab| lab.diagnoses().to_vec()).unwrap();
    logged.iter().map(|entry| entry.diagnosis.message.clone() + "\n").collect()
}

fn inject(rig: &Rig, fault: &'static str) -> lab::fault::FaultId {
    rig.lab.call(|lab| lab.inject(fault.parse().unwrap())).unwrap().unwrap()
}

#[test]
fn windows_invalidation_and_reregistration() {
    with_pair(|rig| run(&rig.nodes[0], KEYS, 1));
}

#[test]
fn completion_and_shared_receive_queues() {
    with_pair(|rig| run(&rig.nodes[0], QUEUES, 1));
}

#[test]
fn global_routes_draining_ordering_and_checksums() {
    with_pair(|rig| run(&rig.nodes[0], TRANSPORT, 1));
}

#[test]
fn limits_are_those_that_caps_reports() {
    with_pair(|rig| run(&rig.nodes[0], LIMITS, 1));
}

#[test]
fn failures_are_reported_counted_and_explained() {
    with_pair(|rig| {
        run(&rig.nodes[0], FAILURES, 1);
        let causes = [
            "the WQE reads 8 bytes past its end",
            "does not grant remote write access",
            "the receive WQE holds 2000 bytes, and the message needs at least 2001",
            "lkey 0xbad00 names no region or window",
            "an atomic's address must be a multiple of 8",
            "do the path MTUs differ?",
            "had no receive posted, nor after 2 retries",
            "a datagram may have 4096 bytes, and this has 4097",
        ];
        assert_has(&diagnoses(rig), &causes);
    });
}

fn with_both_ports(cards: usize, check: impl FnOnce(&Rig)) {
    let lab = LabOptions::new(Topology::star(cards, 2).unwrap(), cards);
    with_own(Setup { lab, ..Setup::default() }, |rig| {
        for node in &rig.nodes {
            node.sh("wait-for-ports 2");
        }
        check(rig);
    });
}

#[test]
#[ignore = "slow; make test-full runs it"]
fn all_of_it_holds_across_a_switch() {
    with_both_ports(1, |rig| {
        let node = &rig.nodes[0];
        for module in [KEYS, QUEUES, TRANSPORT, FAILURES] {
            run(node, module, 2);
        }

        // With each packet of a connection arriving twice, requests still take effect once.
        inject(rig, "packet-duplicate node1 2 packet=rc");
        for module in [KEYS, TRANSPORT] {
            run(node, module, 2);
        }
        let read = "import ends; print(*ends.read_counters(2, ['rq_num_dup']).values())";
        let duplicates = node.sh(&format!("cd /tmp/verbs; python3 -B -c \"{read}\""));
        assert!(duplicates.trim().parse::<u32>().unwrap() > 40, "{duplicates}");
    });
}

#[test]
#[ignore = "slow; make test-full runs it"]
fn a_connection_migrates_on_command_and_when_its_cable_is_pulled() {
    with_both_ports(2, |rig| {
        let (one, two) = rig.pair();
        for node in [one, two] {
            node.put("/tmp/verbs/ends.py", ENDS);
            node.put("/tmp/verbs/migration.py", include_str!("programs/verbs/migration.py"));
        }
        let server = two.spawn(Command::shell("python3 /tmp/verbs/migration.py"));
        assert!(server.wait_for_output("listening").unwrap(), "{}", server.wait().unwrap());
        let client = one.spawn(Command::shell("python3 /tmp/verbs/migration.py node2"));
        assert!(client.wait_for_output("armed").unwrap(), "{}", client.wait().unwrap());
        let pulled = inject(rig, "link-down node1 2");
        assert!(client.wait_for_output("port down").unwrap(), "{}", client.wait().unwrap());
        rig.lab.call(move |lab| lab.clear(pulled)).unwrap().unwrap();
        for side in [client, server] {
            let output = side.wait().unwrap();
            assert!(output.status.success(), "{output}");
            assert_has(&output.stdout_text(), &["migrated to port 2 armed migrated to port 1"]);
        }
        assert_has(&diagnoses(rig), &["the driver asked for it", "the peer migrated"]);
    });
}
