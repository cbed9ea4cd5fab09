//! The card through driver reloads, suspends, reboots, and without MSI-X.

use std::thread::sleep;
use std::time::Duration;

use lab::{CardId, Lab};
use qemu_glue::guest::{Command, GuestError};

use crate::harness::{Setup, assert_has, with_own, with_pair};
use crate::ipoib::ping;
use crate::pingpong::pingpong;

/// The driver would miss the events of a link that came up before its probe had ended.
#[test]
#[ignore = "slow; make test-full runs it"]
fn a_link_waits_for_a_probe_that_stands_still() {
    with_pair(assert_link_waits_for_probe);
}

pub fn assert_link_waits_for_probe(rig: &crate::harness::Rig) {
    let two = &rig.nodes[1];
    two.sh("rmmod mlx4_ib");
    // The port opens with QP0. QP1 is the next.
    let stall = "command-late node2 opcode=INIT2RTR_QP nth=2 delay=4s";
    rig.lab.call(|lab| lab.inject(stall.parse().unwrap())).unwrap().unwrap();
    let probe = two.spawn(Command::shell("modprobe mlx4_ib; wait-for-ports"));
    let look = || {
        let card = |lab: &mut Lab| {
            let card = lab.card(CardId(1));
            (lab.trained_at(CardId(1)).is_some(), card.port(1).unwrap().link().is_some())
        };
        rig.lab.call(card).unwrap()
    };
    while !look().0 {
        assert!(!probe.is_finished(), "the port was never opened");
        sleep(Duration::from_millis(10));
    }
    sleep(Duration::from_millis(2500));
    assert_eq!(look(), (true, false), "the link came up in the probe");
    assert!(probe.wait().unwrap().status.success());
    ping(two, "node1");
}

#[test]
fn the_card_and_the_root_work_after_suspend_and_resume() {
    with_pair(|rig| {
        let (one, two) = rig.pair();
        // Packets keep arriving while the driver lets go of the card and takes it again.
        let traffic = one.spawn(Command::new(["ping", "-i", "0.05", "node2"]));
        assert!(traffic.wait_for_output("bytes from").unwrap());
        let index = || two.sh("cat /sys/class/net/ib0/ifindex");
        let before = index();
        two.sh("set -e; echo 0 >/sys/module/suspend/parameters/pm_test_delay; cd /sys/power
            echo devices >pm_test; echo mem >state; echo none >pm_test");
        drop(traffic);
        two.sh("echo 3 >/proc/sys/vm/drop_caches; wait-for-ports");
        assert_ne!(index(), before, "the driver did not start again");
        // The end of "Restarting tasks ... done." loses its level if the probe speaks in between.
        two.allow_kernel_complaints(&["suspend was called", "resume was called", "] done."]);
        ping(two, "node1");
        pingpong(rig, "ibv_rc_pingpong -e", 4096);
    });
}

#[test]
fn the_driver_unloads_and_reloads() {
    reload(1);
}

#[test]
#[ignore = "slow; make test-full runs it"]
fn the_driver_unloads_and_reloads_ten_times() {
    reload(10);
}

fn reload(times: u32) {
    with_pair(|rig| {
        let (one, two) = rig.pair();
        for _ in 0..times {
            assert_eq!(two.sh("rmmod mlx4_ib mlx4_core; ls /sys/class/infiniband"), "");
            two.sh("modprobe mlx4_ib; wait-for-ports");
            ping(two, "node1");
        }
        assert_eq!(two.sh("cat /sys/class/infiniband/*/node_desc"), "node2 mlx4_0\n");
        ping(one, "node2");
        pingpong(rig, "ibv_rc_pingpong -e", 4096);
    });
}

#[test]
#[ignore = "slow; make test-full runs it"]
fn one_guest_reboots_while_the_other_stays_up() {
    with_pair(|rig| {
        let (one, two) = rig.pair();
        let boot_ids = || [one, two].map(|node| node.sh("cat /proc/sys/kernel/random/boot_id"));
        let before = boot_ids();
        // Packets keep arriving for the card while it is reset.
        let traffic = one.spawn(Command::new(["ping", "-i", "0.05", "node2"]));
        assert!(traffic.wait_for_output("bytes from").unwrap());
        let cut_short = two.spawn(Command::new(["sleep", "infinity"]));

        two.guest.reboot().unwrap();
        rig.wait_for_ports();

        assert!(matches!(cut_short.wait(), Err(GuestError::Rebooted { node: 2 })));
        drop(traffic);
        let after = boot_ids();
        assert!(before[0] == after[0] && before[1] != after[1], "{before:?} {after:?}");
        ping(two, "node1");
        ping(one, "node2");
        pingpong(rig, "ibv_rc_pingpong -e", 4096);
    });
}

#[test]
#[ignore = "slow; make test-full runs it"]
fn traffic_flows_on_the_legacy_interrupt() {
    let mut setup = Setup::default();
    setup.guest.append = "mlx4_core.msi_x=0".to_owned();
    with_own(setup, |rig| {
        pingpong(rig, "ibv_rc_pingpong -e", 4096);
        for node in &rig.nodes {
            let interrupts = node.sh("grep mlx4 /proc/interrupts");
            assert_has(&interrupts, &["IO-APIC", "mlx4_core"]);
            let count: u32 = interrupts.split_whitespace().nth(1).unwrap().parse().unwrap();
            assert!(count > 20 && !interrupts.contains("MSI"), "{interrupts}");
        }
    });
}
