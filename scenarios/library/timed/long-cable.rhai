// A link carries at most one buffer in a round trip: 128 KiB fills EDR for 1 km, and gives 10.5 Gb/s at 10 km.
lab(#{ links: "timed", topology: "star:2,speed=EDR", timing: #{ buffer_bytes: 128 << 10 } });
start();

for cable in [[1000, 99.4], [10000, 10.5]] {
    ctl("set-cable", #{ node: "node1", port: 1, metres: cable[0] });
    let flow = traffic("flow", #{ from: "node1", to: "node2" });
    sleep("200us");
    let gbps = flow.rates("4ms")[0];
    print(`${cable[0]} m: ${gbps} Gb/s`);
    expect(gbps, near(cable[1], 0.05));
    flow.stop_traffic();
    expect(wait_traffic(flow).lost, 0);
}
