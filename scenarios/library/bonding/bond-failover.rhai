// The active link of a bond fails under a TCP transfer. The other takes over, and the data arrives whole.
lab(#{ link_layer: "ethernet", ports: 2 });
let a = linux();
let b = linux();
start();

a.run(`ip link add bond0 type bond mode active-backup miimon 100
    for port in eth0 eth1; do ip address flush $port; ip link set $port down; ip link set $port master bond0; done
    ip link set bond0 type bond primary eth0
    ip address add 10.11.0.1/24 dev bond0; ip link set bond0 up`);
let active = "cat /sys/class/net/bond0/bonding/active_slave";
wait_until(|| a.run(active).output == "eth0\n" && a.run("cat /sys/class/net/eth1/operstate").output == "up\n");

let receiver = b.launch("socat -d -d -u TCP4-LISTEN:5000 - 2>log | sha256sum");
wait_until(|| b.run("cat log || true").output.contains("listening"));
let sender = a.launch(`head -c 2M /dev/urandom >data
    { cat data; echo half >&2; until grep -q eth1 /sys/class/net/bond0/bonding/active_slave; do sleep 0.1; done; cat data; } |
        socat -u - TCP4:node2:5000
    cat data data | sha256sum`);
sender.wait_output("half");

fault("link-down", #{ node: a, port: 1 });
a.wait_log("making interface the new active one");
expect(receiver.wait_exit().output, sender.wait_exit().output);
expect(counters(a, 2).tx_bytes_phy, at_least(2 << 20));
