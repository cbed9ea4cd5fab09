//! The card through driver reloads, reboots, and without MSI-X.

use qemu_glue::guest::{Command, GuestError};

use crate::harness::cli::{expect_status, hcasim};
use crate::harness::{Setup, assert_has, beside_others, with_own, with_pair};
use crate::ipoib::ping;
use crate::pingpong::pingpong;

/// The link comes up meanwhile, so the driver must be listening for port events by then.
#[test]
fn a_guest_that_stalls_while_ipoib_starts_still_gets_its_interface() {
    let mut exec = hcasim(&["exec", "--fault=command-late opcode=SW2HW_SRQ nth=1 delay=4s"]);
    exec.args(["--", "cat", "/sys/class/net/ib0/operstate"]);
    assert_eq!(beside_others(|| expect_status(&mut exec, 0).0), "up\n");
}

#[test]
fn the_driver_unloads_and_reloads_ten_times() {
    with_pair(|rig| {
        let (one, two) = rig.pair();
        for _ in 0..10 {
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
