//! Resets and hot-unplug, under the stock driver.

use qemu_glue::guest::{Command, Process};

use crate::harness::{Node, Rig, Setup, assert_has, with_own, with_pair};
use crate::ipoib::ping;
use crate::pingpong::pingpong;

const IN_DEVICE: &str = "cd /sys/bus/pci/devices/0000:01:00.0; echo flr >reset_method";

fn assert_works(rig: &Rig) {
    rig.wait_for_ports();
    ping(&rig.nodes[1], "node1");
    pingpong(rig, "ibv_rc_pingpong -e", 4096);
}

/// Starts endless RDMA writes from node1 to node2. Returns the writer and its target.
fn start_writes(rig: &Rig) -> [Process; 2] {
    let (one, two) = rig.pair();
    let tool = "ib_write_bw -F -s 65536 -t 4 --run_infinitely -D 1 -p 18520";
    let target = two.spawn(Command::shell(&format!("exec {tool}")));
    two.sh("until ss -Hltn sport = :18520 | grep -q .; do sleep 0.1; done");
    let writer = one.spawn(Command::shell(&format!("exec stdbuf -oL {tool} node2 2>&1")));
    assert!(writer.wait_for_output(" 65536 ").unwrap());
    [writer, target]
}

fn wait_until(node: &Node, condition: &str) {
    node.sh(&format!("until {condition}; do sleep 0.2; done"));
}

fn left_over(rig: &Rig) -> String {
    let logged = rig.lab.call(|lab| lab.diagnoses().to_vec()).unwrap();
    let notes = logged.into_iter().map(|it| it.diagnosis).filter(|it| it.code.name == "left-over");
    notes.map(|note| note.message + "\n").collect()
}

fn inject(rig: &Rig, fault: &'static str) -> lab::fault::FaultId {
    rig.lab.call(|lab| lab.inject(fault.parse().unwrap())).unwrap().unwrap()
}

#[test]
#[ignore = "slow; make test-full runs it"]
fn recovery_from_a_catastrophic_error_is_no_driver_mistake() {
    with_pair(|rig| {
        let two = &rig.nodes[1];
        two.sh("dmesg --clear");
        inject(rig, "catastrophic-error node2");
        wait_until(two, "dmesg | grep -q 'mlx4_restart_one was ended, ret=0'");
        assert_has(&left_over(rig), &["a CQ that does not exist was armed"]);
        assert_works(rig);
        // The driver has much to say of a dead card.
        two.allow_kernel_complaints(&[""]);
    });
}

#[test]
fn the_driver_binds_again_after_a_function_level_reset() {
    with_pair(|rig| {
        rig.nodes[1].sh(&format!(
            "set -e; {IN_DEVICE}; driver=$(realpath driver)
            echo 0000:01:00.0 >$driver/unbind; echo 1 >reset; echo 0000:01:00.0 >$driver/bind"
        ));
        assert_works(rig);
    });
}

#[test]
#[ignore = "the driver waits for a command to time out; make test-full runs it"]
fn the_driver_recovers_from_a_function_level_reset_under_traffic() {
    with_own(Setup::default(), |rig| {
        let two = &rig.nodes[1];
        let [writer, target] = start_writes(rig);
        two.sh(&format!("{IN_DEVICE}; echo 1 >reset"));
        assert_has(&writer.wait().unwrap().stdout_text(), &["Failed status 12"]);
        drop(target);
        wait_until(two, "dmesg | grep -q 'mlx4_restart_one was ended, ret=0'");
        // Linux is not told of the reset, so until then it used a card that had forgotten it.
        assert_has(&left_over(rig), &["the card was reset under its driver"]);
        assert_works(rig);
        assert_has(&two.take_kernel_complaints().join("\n"), &["device was reset successfully"]);
    });
}

#[test]
#[ignore = "slow; make test-full runs it"]
fn the_card_is_unplugged_under_traffic_and_plugged_in_again() {
    with_own(Setup::default(), |rig| {
        let two = &rig.nodes[1];
        let [writer, target] = start_writes(rig);
        // An eject does the same in the guest, but then QEMU aborts; see docs/fidelity.md.
        assert_eq!(two.sh("echo 1 >/sys/bus/pci/devices/0000:01:00.0/remove; lspci -d 15b3:"), "");
        assert_has(&writer.wait().unwrap().stdout_text(), &["Failed status"]);
        drop(target);
        assert_eq!(two.sh("ls /sys/class/infiniband"), "");

        two.sh("echo 1 >/sys/bus/pci/rescan");
        assert_works(rig);
    });
}
