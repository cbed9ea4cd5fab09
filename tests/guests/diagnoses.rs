//! What stock programs are told of their mistakes, with their names.

use std::time::{Duration, Instant};

use ib_protocol::Severity;
use qemu_glue::guest::Command;

use crate::harness::{
    Listener, Node, Rig, Setup, assert_has, client_and_server, with_own, with_pair,
};

/// The diagnoses with this code so far, one to a line.
fn told(rig: &Rig, code: &str) -> String {
    let logged = rig.lab.call(|lab| lab.diagnoses().to_vec()).unwrap();
    let found = logged.iter().filter(|it| it.diagnosis.code.name == code);
    found.map(|it| format!("{}: {}\n", it.origin, it.diagnosis)).collect()
}

/// The command that makes it.
fn prepare(node: &Node, mistake: &str) -> String {
    node.put("/tmp/verbs/ends.py", include_str!("programs/verbs/ends.py"));
    node.put("/tmp/verbs/mistakes.py", include_str!("programs/verbs/mistakes.py"));
    format!("exec python3 -B /tmp/verbs/mistakes.py {mistake}")
}

/// What diagnoses call the program with this output, and its first QP.
fn names_in(output: &str) -> (String, String) {
    let (pid, qpn) = output.trim().split_once(' ').unwrap();
    (format!("python3 (pid {pid})"), format!("QP {:#x} ({qpn})", qpn.parse::<u32>().unwrap()))
}

fn make_mistake(node: &Node, mistake: &str) -> (String, String) {
    names_in(&node.sh(&prepare(node, mistake)))
}

#[test]
fn refusals_name_their_cause_and_their_process() {
    with_pair(refusals);
}

pub fn refusals(rig: &Rig) {
    let node = &rig.nodes[0];
    let pid = node.sh("rping -c -a 10.11.0.2 -p 7999 -C 1 >&2 & echo $!; ! wait $!");
    node.sh("! udaddy -s 10.11.0.2");
    let connection = format!(
        "(REQ) for port 7999 (RDMA_PS_TCP) of 10.11.0.2 with reason 8: no listener has that service \
        ID or port; the QP belongs to rping (pid {}); the peer is on node2",
        pid.trim()
    );
    let lookup = "(SIDR) for port 7174 (RDMA_PS_UDP) of 10.11.0.2 with status 1: no listener";
    assert_has(&told(rig, "connection-rejected"), &[&connection, lookup]);

    let (process, qp) = make_mistake(node, "use_freed_keys");
    let names = format!("; the QP belongs to {process}; the peer is {process} on node1");
    let freed = ["this key was deregistered", "and covered the 49152 bytes at", &names];
    assert_has(&told(rig, "bad-key"), &freed);
    assert_has(&told(rig, "refused-by-peer"), &[&format!("{qp}: send WQE 0 fails"), &names]);
}

#[test]
#[ignore = "slow; make test-full runs it"]
fn both_cards_find_a_missing_receive_and_a_rewritten_buffer() {
    let mut setup = Setup::of(&["connectx3", "connectx5"]);
    setup.lab.check_send_buffers = true;
    with_own(setup, |rig| {
        let (one, two) = rig.pair();
        one.sh("ping -c 3 -i 0.1 -s 5000 node2");
        let rping = "rping -a 10.11.0.2 -C 50 -V";
        client_and_server(
            (one, &format!("{rping} -c")),
            (two, &format!("{rping} -s")),
            Listener::RdmaCm,
        );
        for test in ["ib_send_bw -n 500", "ib_write_lat -s 4096 -n 50"] {
            client_and_server(
                (two, &format!("{test} -F node1")),
                (one, &format!("{test} -F")),
                Listener::Tcp(18515),
            );
        }
        let logged = rig.lab.call(|lab| lab.diagnoses().to_vec()).unwrap();
        assert!(logged.iter().all(|it| it.diagnosis.code.severity == Severity::Note), "{logged:?}");

        let check = |node: &Node, (process, qp): (String, String), code, words| {
            let start = format!("{}: application error [{code}] {qp}", node.name());
            let all = told(rig, code);
            let line = all.lines().find(|line| line.starts_with(&start)).expect(&all);
            assert_has(line, &[words, &format!("belongs to {process}")]);
        };
        for node in [one, two] {
            check(node, make_mistake(node, "overwrite"), "send-buffer-changed", "the 99 bytes at");
        }
        let stuck = [one, two]
            .map(|node| (node, node.spawn(Command::shell(&prepare(node, "post_no_receive")))));
        for (node, process) in stuck {
            let start = Instant::now();
            while !told(rig, "receive-missing").contains(&format!("{}: ", node.name())) {
                assert!(start.elapsed() < Duration::from_secs(60) && !process.is_finished());
                std::thread::sleep(Duration::from_millis(50));
            }
            process.signal(signal_hook::consts::SIGKILL);
            let names = names_in(&process.wait().unwrap().stdout_text());
            check(node, names, "receive-missing", "a SEND of 77 bytes, has waited");
        }

        make_mistake(two, "use_reused_keys");
        let earlier =
            ["an earlier key with this number was deregistered", "covered the 8192 bytes"];
        assert_has(&told(rig, "out-of-bounds"), &earlier);

        // The kernel's QPs have names too, also after the whole stack has been loaded again.
        one.sh("rmmod ib_ipoib mlx4_ib rdma_ucm rdma_cm iw_cm ib_cm ib_umad ib_uverbs ib_core");
        one.sh("/usr/lib/hcasim/load-drivers; wait-for-ports 1; modprobe nvme_rdma");
        one.run(Command::shell(
            "echo transport=rdma,traddr=10.11.0.2,trsvcid=4420,nqn=none >/dev/nvme-fabrics",
        ));
        let owner = "reason 8: no listener has that service ID or port; the QP belongs to the kernel's rdma_cm";
        assert_has(&told(rig, "connection-rejected"), &["port 4420", owner]);
        one.allow_kernel_complaints(&["nvme"]);
    });
}
