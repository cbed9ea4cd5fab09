// A flow stays within its VLAN.
lab(#{ link_layer: "ethernet", links: "timed", topology: "star:3" });
for host in 0..3 { host(); }
start();
ctl("set-port", #{ node: "node1", native_vlan: 7 });
ctl("set-port", #{ node: "node2", native_vlan: 7 });

let inside = traffic("flow", #{ from: "node1", to: "node2", mbps: 10000 });
let across = traffic("flow", #{ from: "node3", to: "node2", mbps: 10000 });
expect(inside.rates("1ms"), [near(10.0, 0.1)]);
expect(across.rates("1ms"), [0.0]);
wait_event("diagnosis", #{ code: "wrong-vlan" }, "1ms");
