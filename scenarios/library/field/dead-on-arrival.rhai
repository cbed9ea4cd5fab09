// DMA is blocked, so the answer to the first command never reaches memory, and the probe fails.
let a = linux(#{ append: "modprobe.blacklist=mlx4_core,mlx4_ib" });
start(#{ wait: false });

let blocked = fault("dma-blocked", #{ node: a });
a.run("modprobe mlx4_core");
a.wait_log("QUERY_FW command failed, aborting", "2s");
expect(events("command"), [#{ opcode: "QUERY_FW", status: other_than("OK") }]);

clear_fault(blocked);
a.run("rmmod mlx4_core; modprobe mlx4_ib");
a.wait_ports();
