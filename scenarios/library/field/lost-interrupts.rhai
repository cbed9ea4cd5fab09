// One host gets no MSI-X, and falls back to INTx. Another gets neither, and its probe fails.
let a = linux(#{ append: "modprobe.blacklist=mlx4_core,mlx4_ib" });
let b = linux(#{ append: "modprobe.blacklist=mlx4_core,mlx4_ib" });
start(#{ wait: false });

fault("interrupts-lost", #{ node: a, kind: "msix" });
let neither = fault("interrupts-lost", #{ node: b });

// The driver waits 60 s for each kind of interrupt, so the two hosts probe side by side.
let probe = b.launch("modprobe mlx4_core");
a.run("modprobe mlx4_ib", #{ within: "120s" });
a.wait_log("NOP command failed to generate MSI-X interrupt", "2s");
a.wait_log("Trying again without MSI-X");
a.wait_ports();
expect(a.run("grep mlx4 /proc/interrupts").output, containing("IO-APIC"));

probe.wait_exit(#{ within: "120s" });
b.wait_log("Trying again without MSI-X");
b.wait_log("NOP command failed to generate interrupt");
b.wait_log(matching("probe .*failed with error -16"));

clear_fault(neither);
b.run("rmmod mlx4_core; modprobe mlx4_ib");
b.wait_ports();
