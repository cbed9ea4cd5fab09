// Send completions stop, so IPoIB's ring fills. The watchdog barks, and IPoIB restarts its QP.
let a = linux();
start();

// More packets than the ring's 128. Nobody answers them.
let burst = "ping -q -b -c 200 -i 0.002 -W 0.1 10.11.0.255";

// All later completions of that queue wait behind the one that is held.
fault("completions-held", #{ node: a, queue: "send", times: 1 });
a.run(burst, #{ status: 1 });
a.wait_log(matching("NETDEV WATCHDOG: .* timed out"), "25s");  // It takes 10 to 20 s.
a.wait_log("queue stopped 1");
a.wait_log("timing out; 128 sends 0 receives not completed");

a.run("until grep -q 1 /sys/class/net/ib0/carrier; do sleep 0.1; done");
forget();
a.run(burst, #{ status: 1 });
wait_until(|| events("packet", #{ source: a, transport: "UD" }).len() >= 200, "10s");
