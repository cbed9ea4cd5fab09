//! On-demand paging, DEVX, device memory and signatures, with stock programs.

use qemu_glue::guest::Command;

use super::with_pair;
use crate::harness::{Rig, Setup, assert_has, with_own};
use crate::pingpong::pingpong;
use crate::storage::{connect_nvme, disconnect_nvme};

/// Runs `check` under a fault, which must strike.
fn under(rig: &Rig, fault: &'static str, check: impl FnOnce()) {
    let id = rig.lab.call(|lab| lab.inject(fault.parse().unwrap())).unwrap().unwrap();
    check();
    let fired = rig.lab.call(move |lab| {
        lab.clear(id).unwrap();
        lab.faults().find(|it| it.id == id).unwrap().fired
    });
    assert!(fired.unwrap() > 0, "{fault}");
}

fn diagnoses(rig: &Rig) -> String {
    let all = rig.lab.call(|lab| lab.diagnoses().to_vec()).unwrap();
    all.iter().map(|logged| format!("{}: {}\n", logged.origin, logged.diagnosis)).collect()
}

#[test]
fn pages_come_on_demand_also_late_or_never() {
    with_pair(|rig| {
        for option in ["-o", "-O", "-o -P"] {
            pingpong(rig, &format!("ibv_rc_pingpong {option}"), 16384);
        }
        // An explicit region starts with the pages that its process has.
        under(rig, "page-fault-late delay=50ms", || pingpong(rig, "ibv_rc_pingpong -O", 16384));
        under(rig, "page-fault-fails node1", || {
            let both = "timeout 60 ibv_rc_pingpong -O 2>&1 & server=$!
                until [ -n \"$(ss -Hltn sport = :18515)\" ]; do sleep 0.1; done
                ibv_rc_pingpong -O localhost 2>&1; kill $server; wait";
            let output = rig.nodes[0].run(Command::shell(&format!("set +e; {both}")));
            assert_has(&output.stdout_text(), &["local protection error"]);
        });
        assert_has(&diagnoses(rig), &["could not be paged in"]);
    });
}

#[test]
fn a_process_builds_nothing_on_anothers_devx_objects() {
    with_pair(|rig| {
        let node = &rig.nodes[1];
        node.put("/tmp/isolation.py", include_str!("../programs/devx_isolation.py"));
        assert_eq!(
            node.sh("python3 /tmp/isolation.py"),
            "its own: made\nanother's PD: refused\nanother's memory: refused\n"
        );
        assert_has(&diagnoses(rig), &["CREATE_MKEY: PD", "belongs to another process"]);
    });
}

#[test]
#[ignore = "slow; make test-full runs it"]
fn device_memory_is_there_if_a_profile_asks_for_it() {
    with_pair(|rig| assert!(!rig.nodes[0].sh("ibv_devinfo -v").contains("device memory")));
    with_own(Setup::with_device_memory(2), |rig| pingpong(rig, "ibv_rc_pingpong -j", 16384));
}

#[test]
#[ignore = "slow; make test-full runs it"]
fn nvme_carries_protection_information_and_reports_a_corrupted_block() {
    with_own(Setup::of(&["connectx5", "connectx6"]), |rig| {
        let (client, server) = rig.pair();
        server.sh(
            "modprobe scsi_debug dev_size_mb=16 dif=1 dix=1 guard=0 ato=1 delay=0; modprobe sd_mod
            timeout 30 sh -c 'until [ -b /dev/sda ]; do sleep 0.1; done'",
        );
        // With the default of 128, the driver's own sums overflow a send queue.
        connect_nvme(rig, "/dev/sda", true, "--queue-size=64");
        assert_has(&client.sh("cat /sys/block/nvme0n1/integrity/format"), &["T10-DIF-TYPE1-CRC"]);
        let write = "dd if=/tmp/sent of=/dev/nvme0n1 bs=64K oflag=direct";
        let read = "dd if=/dev/nvme0n1 of=/tmp/read bs=64K count=16 iflag=direct";
        // First the block layer makes and checks the fields, and then the card.
        for by_kernel in [1, 0] {
            client.sh(&format!(
                "echo {by_kernel} | tee /sys/block/nvme0n1/integrity/{{write_generate,read_verify}}
                head -c 1M /dev/urandom >/tmp/sent; {write}; {read}; cmp /tmp/sent /tmp/read"
            ));
            assert_eq!(
                server.sh("dd if=/dev/sda bs=1M count=1 iflag=direct | md5sum"),
                client.sh("md5sum </tmp/sent")
            );
        }
        client.allow_kernel_complaints(&[]);
        server.allow_kernel_complaints(&["trim poll_queues", "Power-on or device reset"]);
        for (fault, command, finder) in [
            ("protected-data-corrupt node1 block=3", write, server),
            ("protected-data-corrupt node2 block=3", read, client),
        ] {
            under(rig, fault, || {
                let output = client.run(Command::shell(command));
                assert!(!output.status.success(), "{output}");
            });
            let log = Vec::from_iter(finder.guest.kernel_log().into_iter().map(|line| line.text))
                .join("\n");
            assert_has(&log, &["PI error found type 0"]);
            assert_has(&diagnoses(rig), &["block 3 of 512 bytes has the guard"]);
        }
        client.sh(&format!("{write}; {read}; cmp /tmp/sent /tmp/read"));
        disconnect_nvme(rig);
        for node in [client, server] {
            node.allow_kernel_complaints(&[
                "PI error found",
                "Got SIGERR",
                "I/O Error",
                "protection error",
            ]);
        }
    });
}
