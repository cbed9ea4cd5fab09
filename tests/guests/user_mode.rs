//! User-Mode Linux over vhost-user: the stock driver under KASAN, beside QEMU guests.

use std::fs;
use std::time::Duration;

use lab::{Lab, LabOptions};
use qemu_glue::guest::{GuestOptions, Launcher};
use qemu_glue::kit::KitStore;
use qemu_glue::{ServedLab, Transport};
use runtime::{Runtime, RuntimeOptions};

use crate::exec::{PRIVILEGED_FILES, READ_ONLY, assert_ordinary, folder_with_secret};
use crate::harness::cli::{expect_status, hcasim, input};
use crate::harness::{alone, assert_has, beside_others, kit};

#[test]
fn the_stock_driver_reaches_an_active_port_and_pings_a_qemu_guest() {
    let script =
        "cat /sys/class/infiniband/mlx4_0/ports/1/state; grep -m1 'model name' /proc/cpuinfo
        ping -c 3 -i 0.2 -s 4000 -w 30 node1";
    let mut exec = hcasim(&["exec", "--hosts=2", "--uml=node2", "--on=node2", "--strict"]);
    let (script, share) = (format!("{READ_ONLY}\n{script}"), folder_with_secret());
    exec.arg("--share-ro").arg(share.path());
    let (stdout, _) = alone(|| expect_status(exec.args(["sh", "-ec", &script]), 0));
    assert_has(&stdout, &["node2: 4: ACTIVE", ": UML", "3 received"]);
}

#[test]
fn input_output_and_a_shared_folder_arrive_whole_and_no_other_folder_is_in_reach() {
    let share = tempfile::Builder::new().prefix("a b,ro:").tempdir().unwrap();
    let bytes: Vec<u8> = (0..300_000_u32).map(|n| (n ^ n >> 8).to_le_bytes()[0]).collect();
    let mut exec = hcasim(&["exec", "--uml=1", "--strict", "--no-wait"]);
    // The share, seen from the host's root, shows that the mount is what it is meant to be.
    let script = format!(
        r#"tee copy; {PRIVILEGED_FILES}
        /usr/lib/hcasim/busybox mount -t hostfs -o ../../../../../../../.. host /mnt
        cmp copy "/mnt$1/copy"
        ! {{ cat "/mnt$2/file" || echo >"/mnt$2/new" || chmod 777 "/mnt$2/file"; }}"#
    );
    let other = folder_with_secret();
    exec.arg("--share").arg(share.path()).args(["--timeout=120", "sh", "-ec", &script, "sh"]);
    exec.args([&share, &other].map(|folder| folder.path().canonicalize().unwrap()));
    let output = beside_others(|| exec.stdin(input(&bytes)).output().unwrap());
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    assert!(output.stdout == bytes && fs::read(share.path().join("copy")).unwrap() == bytes);
    assert_ordinary(share.path());
    assert_eq!(fs::read_dir(&other).unwrap().count(), 1);
}

#[test]
#[ignore = "floods for a while"]
fn no_access_is_lost_under_a_flood_both_ways() {
    let script = "ping -q -f -l 50 -c 5000 -s 8000 -w 100 node$((3 - HCASIM_NODE))";
    let mut exec = hcasim(&["exec", "--hosts=2", "--uml=1,2", "--strict", "--timeout=120"]);
    alone(|| expect_status(exec.args(["sh", "-ec", script]), 0));
}

#[test]
#[ignore = "boots several times"]
fn a_scenario_injects_a_fault_and_cycles_the_power() {
    let script = r#"let a = uml();
        let b = host();
        start();
        let name = b.mad(#{ attribute: "NodeDescription", lid: a.port().lid }).fields.description;
        expect(name, "node1 mlx4_0");

        fault("command-fails", #{ node: a, opcode: "QUERY_FW", nth: 1 });
        a.run("cd /sys/bus/pci/drivers/mlx4_core; echo 0000:00:00.0 >unbind; ! echo 0000:00:00.0 >bind");
        a.wait_log("QUERY_FW command failed");
        a.run("echo 0000:00:00.0 >/sys/bus/pci/drivers/mlx4_core/bind");
        a.wait_ports("30s");

        boot(a);
        a.run("grep ACTIVE /sys/class/infiniband/mlx4_0/ports/1/state");"#;
    crate::scenarios::run(script, 0);
}

#[test]
#[ignore = "boots twice"]
fn both_cards_of_a_host_come_back_after_a_reboot() {
    let kernel = KitStore::locate().unwrap().uml_kernel(None, &mut |_| ()).unwrap();
    let launcher = Launcher::user_mode(kit(), kernel, GuestOptions::default()).unwrap();
    let (sockets, lab) = (tempfile::tempdir().unwrap(), Lab::new(&LabOptions::star(2).unwrap()));
    let runtime = Runtime::new(lab.unwrap(), RuntimeOptions::default()).unwrap();
    let lab = ServedLab::start_with(runtime, sockets.path(), 2, |_| Transport::VhostUser).unwrap();
    beside_others(|| {
        let guest = launcher.boot(&[lab.sockets(0)]).unwrap().remove(0);
        guest.reboot().unwrap();
        guest.wait_for_ports(2, Duration::from_secs(30)).unwrap();
        assert_eq!(guest.kernel_reports(), []);
    });
}

#[test]
#[ignore = "waits for a kernel to give up"]
fn a_kernel_that_panics_is_reported() {
    let mut exec = hcasim(&["exec", "--uml=1", "--append=rdinit=/absent", "true"]);
    let (_, stderr) = beside_others(|| expect_status(&mut exec, 125));
    assert_has(&stderr, &["node1 never booted: the kernel panicked", "not syncing"]);
}

#[test]
fn options_that_cannot_apply_are_refused() {
    for (options, reason) in [
        (["--uml=node2", "--hosts=1"], "--uml node2 needs --hosts 2"),
        (["--uml=node1", "--cpus=2"], "--cpus is for QEMU"),
        (["--uml=node1", "--kernel=/"], "not a Linux source tree"),
    ] {
        assert_has(&expect_status(hcasim(&["exec"]).args(options).arg("true"), 2).1, &[reason]);
    }
}
