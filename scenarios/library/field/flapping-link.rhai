// A link bounces and loses SMInfo replies. OpenSM logs time-outs, and NVMe drops out.
lab(#{ sm_priority: 15 });
let a = linux();
let b = linux();
start();

b.run(`modprobe -a brd nvmet-rdma; mount -t configfs none /sys/kernel/config
    cd /sys/kernel/config/nvmet; mkdir -p subsystems/disk/namespaces/1 ports/1
    (cd subsystems/disk; echo 1 >attr_allow_any_host
     echo -n /dev/ram0 >namespaces/1/device_path; echo 1 >namespaces/1/enable)
    cd ports/1; echo rdma >addr_trtype; echo ipv4 >addr_adrfam; echo 10.11.0.2 >addr_traddr
    echo 4420 >addr_trsvcid; ln -s ../../subsystems/disk subsystems/`);
a.run("modprobe nvme-rdma; nvme connect -t rdma -a 10.11.0.2 -n disk --reconnect-delay 1");

// A standby SM behind the bad link polls the master every second.
let standby = a.launch(`printf 'sminfo_polling_timeout 1000\npolling_retry_number 1000\n' >options
    exec stdbuf -oL opensm -F options -f stdout`);
standby.wait_output("Entering STANDBY state");

let troubles = [
    fault("packet-drop", #{ node: a, attribute: "SMInfo", packet: "response" }),
    fault("counter-grows", #{ node: "switch1", port: 1, counter: "SymbolErrorCounter", by: 40 }),
    fault("link-flap", #{ node: a, after: "3s", down: "8s", every: "9s" }),
];
standby.wait_output("MAD completed in error (IB_TIMEOUT): SubnGet(SMInfo)", "10s");
a.wait_log("nvme0: starting error recovery");
"switch1".wait_counters(1, #{ LinkDownedCounter: at_least(2), SymbolErrorCounter: at_least(400) });

for trouble in troubles { clear_fault(trouble); }
a.wait_log("nvme0: Successfully reconnected", "120s");
a.run("dd if=/dev/nvme0n1 of=/dev/null bs=1M count=1 iflag=direct");
