// Under load, one firmware command never completes. After 60 s the driver resets the card.

// IPv6 would make IPoIB post commands of its own. Any that finds the card busy for 10 s brings
// the reset forward, with "cmd_pending failed" in place of the time-out.
let a = linux(#{ append: "ipv6.disable=1" });
start();

fault("command-hangs", #{ node: a, opcode: "MAD_IFC", nth: 500 });
let load = "for n in {1..600}; do read </sys/class/infiniband/mlx4_0/ports/1/rate || break; done";
a.run(load, #{ within: "120s" });

a.wait_log("command 0x24 timed out (go bit not cleared)", "2s");
a.wait_log("device is going to be reset");
a.wait_log("device was reset successfully");

a.wait_log("mlx4_restart_one was ended, ret=0");
a.wait_ports();
