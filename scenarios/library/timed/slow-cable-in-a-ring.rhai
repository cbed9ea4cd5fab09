// One cable that has retrained to a single lane makes a whole ring all-reduce four times as slow.
lab(#{ links: "timed", topology: "fat-tree:8,levels=2,speed=EDR", routing: "fat-tree" });
start();
let healthy = wait_traffic(traffic("all-reduce", #{ hosts: "node[1-8]", bytes: 4 << 20 })).seconds;
// Each host sends seven eighths of the data twice, at 99.4 Gb/s.
expect(healthy, near(2 * 7.0 / 8 * (4 << 20) * 8 / 99.4e9, 0.05));

fault("link-retrain", #{ node: "node3", width: "1x" });
wait_port("node3", 1, #{ state: "ACTIVE", width: "1x" });
let degraded = wait_traffic(traffic("all-reduce", #{ hosts: "node[1-8]", bytes: 4 << 20 })).seconds;
print([healthy, degraded]);
expect(degraded / healthy, near(4, 0.05));
