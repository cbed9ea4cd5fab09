// An NVMe over RDMA write survives a link flap and a reset of the target's card, with its data intact.
let initiator = linux();
let target = linux();
start();

// A listener on the wildcard address outlives its card. One on the card's own address would not.
target.run(`modprobe brd rd_nr=1 rd_size=32768; modprobe nvmet-rdma
    mount -t configfs none /sys/kernel/config
    cd /sys/kernel/config/nvmet; mkdir -p subsystems/disk/namespaces/1 ports/1
    (cd subsystems/disk; echo 1 >attr_allow_any_host
     echo -n /dev/ram0 >namespaces/1/device_path; echo 1 >namespaces/1/enable)
    cd ports/1; echo rdma >addr_trtype; echo ipv4 >addr_adrfam; echo 0.0.0.0 >addr_traddr
    echo 4420 >addr_trsvcid; ln -s ../../subsystems/disk subsystems/`);
initiator.run(`modprobe nvme-rdma; nvme connect -t rdma -a 10.11.0.2 -n disk --reconnect-delay 1
    until [ -b /dev/nvme0n1 ]; do sleep 0.1; done`);
let sent = initiator.run("head -c 32M /dev/urandom | tee /tmp/data | sha256sum").output;

// The target fetches the data by RDMA reads, so a long one shows that the write is under way.
fn wait_for_data(since) {
    wait_event("packet", #{ opcode: "READ_RESPONSE_MIDDLE", time: at_least(since) }, "120s");
}
let began = now();
let writer = initiator.launch("dd if=/tmp/data of=/dev/nvme0n1 bs=64K oflag=direct conv=fsync");
wait_for_data(began);

fault("link-flap", #{ node: target, down: "2s" });
wait_for_data(wait_event("link", #{ up: true }, "10s").time);

// Linux 6.12 warns when it drains a QP of a card that has died, as it would with a real one.
target.allow_report("mlx4_ib_drain_sq");
target.allow_report("mlx4_ib_drain_rq");
fault("catastrophic-error", #{ node: target });
wait_for_data(wait_event("reset", #{ node: target }, "30s").time);
target.wait_log("mlx4_restart_one was ended, ret=0");
initiator.wait_log("nvme0: Successfully reconnected");

writer.wait_exit();
expect(target.run("dd if=/dev/ram0 bs=1M iflag=direct | sha256sum").output, sent);
expect(initiator.run("dd if=/dev/nvme0n1 bs=1M iflag=direct | sha256sum").output, sent);
