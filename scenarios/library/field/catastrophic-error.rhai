// The firmware fails in service. The driver finds the error, resets the card, and IPoIB comes back.
let a = linux();
let b = linux();
start();
let ping = "until ping -c 1 -W 1 node2; do sleep 0.2; done";
a.run(ping);

fault("catastrophic-error", #{ node: a, value: 0x1805fa });
a.wait_log("Internal error detected:", "10s");  // The driver looks every 5 s.
a.wait_log("buf[00]: 001805fa");
a.wait_log("device was reset successfully");

a.wait_log("mlx4_restart_one was ended, ret=0");
a.wait_ports();
a.run(ping);
