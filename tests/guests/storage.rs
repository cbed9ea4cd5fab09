//! The kernel's storage protocols: node1 writes 64 MiB to node2, and reads it back.

use crate::harness::{Node, Rig, assert_has, with_pair};

const BYTES: u64 = 64 << 20;
/// Where node2 keeps the data, in its memory.
const DISK: &str = "/srv/storage/disk";

const CONFIGFS: &str = "modprobe configfs
    mountpoint -q /sys/kernel/config || mount -t configfs config /sys/kernel/config
    cd /sys/kernel/config";

/// Sends random bytes with `write`, fetches them with `read`, and compares all three copies.
/// `serve` starts node2's target, and `stop` ends both sides.
fn round_trip(rig: &Rig, serve: impl FnOnce(), [write, read]: [&str; 2], stop: impl FnOnce()) {
    let (client, server) = rig.pair();
    server.sh("mkdir -p /srv/storage; mount -t tmpfs storage /srv/storage");
    server.sh(&format!("truncate -s {BYTES} {DISK}"));
    serve();
    let written = client.sh(&format!("head -c {BYTES} /dev/urandom | tee /tmp/sent | sha256sum"));

    let before = Traffic::of(client);
    client.sh(&format!("{{ {write}; }} </tmp/sent; rm /tmp/sent"));
    assert_eq!(server.sh(&format!("sha256sum <{DISK}")), written, "what node2 stored");
    assert_eq!(client.sh(&format!("{{ {read}; }} | sha256sum")), written, "what node1 read");

    // No cache answered, and nothing fell back to TCP.
    let after = Traffic::of(client);
    assert!(after.sent - before.sent >= BYTES, "{before:?} {after:?}");
    assert!(after.received - before.received >= BYTES, "{before:?} {after:?}");
    assert!(after.over_ip - before.over_ip < BYTES / 64, "{before:?} {after:?}");
    stop();
    server.sh("umount /srv/storage");
}

/// Bytes through a guest's port.
#[derive(Debug)]
struct Traffic {
    sent: u64,
    received: u64,
    over_ip: u64,
}

impl Traffic {
    fn of(node: &Node) -> Self {
        let counts = node.sh("cd /sys/class
            cat infiniband/*/ports/1/counters/port_{xmit,rcv}_data net/[ie]*0/statistics/?x_bytes");
        let counts: Vec<u64> = counts.lines().map(|count| count.parse().unwrap()).collect();
        // A port counts words of four bytes.
        Self { sent: counts[0] * 4, received: counts[1] * 4, over_ip: counts[2] + counts[3] }
    }
}

/// Commands that write and read a whole disk past the page cache, in pieces of unlike sizes.
fn direct(device: &str) -> [String; 2] {
    [
        format!("dd of={device} bs=1M iflag=fullblock oflag=direct conv=fsync,nocreat"),
        format!("dd if={device} bs=324K iflag=direct"),
    ]
}

#[test]
fn nvme_over_rdma_stores_64_mib() {
    with_pair(nvme);
}

pub fn nvme(rig: &Rig) {
    let (serve, stop) = (|| connect_nvme(rig, DISK, false, ""), || disconnect_nvme(rig));
    round_trip(rig, serve, direct("/dev/nvme0n1").each_ref().map(String::as_str), stop);
}

/// Makes a file of node2's, or its disk with protection information, node1's `/dev/nvme0n1`.
pub fn connect_nvme(rig: &Rig, path: &str, is_protected: bool, options: &str) {
    let ((client, server), [protected, buffered]) =
        (rig.pair(), [is_protected, !is_protected].map(u8::from));
    server.sh(&format!(
        "modprobe nvmet-rdma; {CONFIGFS}; cd nvmet
        mkdir subsystems/disk subsystems/disk/namespaces/1 ports/1
        echo 1 >subsystems/disk/attr_allow_any_host
        echo {protected} | tee subsystems/disk/attr_pi_enable ports/1/param_pi_enable
        (cd subsystems/disk/namespaces/1; echo -n {path} >device_path
         echo {buffered} >buffered_io; echo 1 >enable)
        (cd ports/1; echo rdma >addr_trtype; echo ipv4 >addr_adrfam
         echo 10.11.0.2 >addr_traddr; echo 4420 >addr_trsvcid)
        ln -s $PWD/subsystems/disk ports/1/subsystems/"
    ));
    let found = client.sh("modprobe nvme-rdma; nvme discover -t rdma -a 10.11.0.2");
    assert_has(&found, &["trtype: rdma", "subnqn: disk"]);
    client.sh(&format!(
        "nvme connect -t rdma -a 10.11.0.2 -n disk {options}
        timeout 30 sh -c 'until [ -b /dev/nvme0n1 ]; do sleep 0.1; done'"
    ));
}

pub fn disconnect_nvme(rig: &Rig) {
    let (client, server) = rig.pair();
    assert_has(&client.sh("nvme disconnect -n disk"), &["disconnected 1 controller"]);
    client.sh("rmmod nvme-rdma");
    server.sh("cd /sys/kernel/config/nvmet; rm ports/1/subsystems/disk
        rmdir ports/1 subsystems/disk/namespaces/1 subsystems/disk; rmmod nvmet-rdma");
}

#[test]
#[ignore = "slow; make test-full runs it"]
fn nfs_over_rdma_stores_64_mib() {
    const MOUNT: &str = "mount -t nfs4 -o proto=rdma,port=20049 node2:/ /mnt";
    with_pair(|rig| {
        let (client, server) = rig.pair();
        let serve = || {
            server.sh("modprobe -a nfsd rpcrdma; mount -t nfsd nfsd /proc/fs/nfsd
                mkdir -p /run/{rpc_pipefs,clients}; mount -t rpc_pipefs pipes /run/rpc_pipefs
                nfsdcld -s /run/clients
                exportfs -o rw,fsid=0,no_root_squash,insecure node1:/srv/storage
                rpc.mountd --no-nfs-version 3
                rpc.nfsd --no-nfs-version 3 --grace-time 10 --rdma=20049 4");
            let mounted = client.sh(&format!("modprobe rpcrdma; {MOUNT}; grep /mnt /proc/mounts"));
            assert_has(&mounted, &["proto=rdma"]);
        };
        let stop = || {
            client.sh("umount /mnt; modprobe -r rpcrdma");
            server.sh("rpc.nfsd 0; exportfs -ua; exportfs -f; kill $(pidof rpc.mountd nfsdcld)");
        };
        // Through the page cache this time, which a new mount starts empty.
        let write = "dd of=/mnt/disk bs=1M conv=fsync,nocreat";
        round_trip(rig, serve, [write, &format!("umount /mnt; {MOUNT}; cat /mnt/disk")], stop);
    });
}

/// Commands that offer `file` through `ib_srpt` to the initiator port with that ID, in hexadecimal.
/// They leave the target's `$gid` and `$guid` set.
pub fn srp_target(file: &str, initiator: &str) -> String {
    format!(
        "mkdir -p /etc/target; modprobe -a target_core_file ib_srpt; {CONFIGFS}
        gid=$(tr -d : </sys/class/infiniband/mlx4_0/ports/1/gids/0)
        guid=$(tr -d : </sys/class/infiniband/mlx4_0/node_guid)
        store=$PWD/target/core/fileio_0/disk; mkdir -p $store
        echo fd_dev_name={file},fd_dev_size=$(stat -c %s {file}) >$store/control
        echo 1 >$store/enable
        mkdir -p target/srpt/0x$gid/tpgt_1/{{lun,acls/0x{initiator}}}/lun_0; cd target/srpt/0x*/tpgt_1
        ln -s $store lun/lun_0/disk; ln -s $PWD/lun/lun_0 acls/*/lun_0/
        echo 1 >enable"
    )
}

#[test]
#[ignore = "slow; make test-full runs it"]
fn srp_stores_64_mib() {
    with_pair(|rig| {
        let (client, server) = rig.pair();
        let serve = || {
            let gid = client.sh("tr -d : </sys/class/infiniband/mlx4_0/ports/1/gids/0");
            let target = srp_target(DISK, &format!("{:0>32}", gid[16..].trim()));
            let address = server.sh(&format!("{target}; echo ioc_guid=$guid,dgid=$gid"));
            // This asks the SA for the subnet's ports, and the target's device manager for its disk.
            let found = client.sh("modprobe -a ib_srp sd_mod; ibsrpdm -c");
            assert_has(&found, &[&address]);
            client.sh(&format!(
                "echo {} >/sys/class/infiniband_srp/srp-mlx4_0-1/add_target
                timeout 30 sh -c 'until [ -b /dev/sda ]; do sleep 0.1; done'",
                found.trim()
            ));
        };
        let stop = || {
            client.sh("rmmod ib_srp");
            server.sh("cd /sys/kernel/config/target/srpt/0x*/tpgt_1; echo 0 >enable
                rm acls/*/lun_0/lun_0 lun/lun_0/disk; rmdir acls/*/lun_0 acls/* lun/lun_0; cd ../../..
                rmdir srpt/0x*/tpgt_1 srpt/0x* srpt core/fileio_0/disk core/fileio_0; rmmod ib_srpt");
            // The disk driver asks for a mode page that Linux's target lacks on any transport.
            for complaint in server.take_kernel_complaints() {
                assert_has(&complaint, &["MODE SENSE: unimplemented page/subpage: 0x0a/0x05"]);
            }
        };
        round_trip(rig, serve, direct("/dev/sda").each_ref().map(String::as_str), stop);
    });
}
