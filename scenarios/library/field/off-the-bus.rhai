// Every read returns all ones. The driver takes that for a firmware error, and cannot restart.
let a = linux();
start();

let gone = fault("all-ones", #{ node: a });
a.wait_log("buf[00]: ffffffff", "10s");  // The driver looks every 5 s.
a.wait_log("PCI can't be accessed to read vendor id");
expect(a.log_lines(matching(`buf\[0.\]: ffffffff`)).len(), 16);
a.wait_log(matching("mlx4_restart_one was ended, ret=-"));
expect(a.run("ls /sys/class/infiniband").output, "");

// The driver does not try again by itself.
clear_fault(gone);
a.run("rmmod mlx4_ib mlx4_core; modprobe mlx4_ib");
a.wait_ports();
