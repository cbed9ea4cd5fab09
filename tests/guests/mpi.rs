//! Open MPI. Since version 5 it reaches verbs only through UCX or libfabric.

use qemu_glue::guest::Command;

use crate::counters::{interface_count, port_count};
use crate::harness::{Rig, assert_has, with_pair};

/// Debian's Open MPI leaves UCX out unless told, and then takes it only for newer cards.
const OVER_UCX: &str = "--mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any \
    --mca btl self";

#[test]
#[ignore = "slow; make test-full runs it"]
fn allreduce_over_verbs() {
    with_pair(|rig| allreduce(rig, "rc_verbs,ud_verbs"));
}

pub fn allreduce(rig: &Rig, transports: &str) {
    let options = format!("{OVER_UCX} -x UCX_TLS={transports},self");
    run(rig, include_str!("programs/allreduce.py"), &options, "sums are right", 8_000_000);
}

/// UCX chooses its transports.
pub fn alltoall(rig: &Rig) {
    run(rig, include_str!("programs/alltoall.py"), "--mca pml ucx", "all is right", 1_000_000);
}

/// Each rank must say its `verdict`, and `bytes` must leave node1 by verbs.
fn run(rig: &Rig, program: &'static str, options: &str, verdict: &str, bytes: u64) {
    let (one, two) = rig.pair();
    for node in [one, two] {
        node.put("/tmp/ranks.py", program);
    }
    let sshd = two.spawn(Command::new(["/usr/sbin/sshd", "-D", "-e"]));
    assert!(sshd.wait_for_output("listening").unwrap());
    let sent = || [4 * port_count(one, "port_xmit_data"), interface_count(one, "tx_bytes")];
    let before = sent();
    let output = one.sh(&format!(
        "mpirun --allow-run-as-root --host node1,node2 {options} python3 /tmp/ranks.py"
    ));
    let after = sent();
    sshd.signal(signal_hook::consts::SIGTERM);
    sshd.wait().unwrap();
    assert_has(
        &output,
        &[&format!("rank 0 of 2 on node1: {verdict}"), &format!("rank 1 of 2 on node2: {verdict}")],
    );
    let [on_the_wire, as_ip] = [0, 1].map(|which| after[which] - before[which]);
    assert!(on_the_wire > bytes && as_ip < bytes / 10, "{before:?} {after:?}");
}
