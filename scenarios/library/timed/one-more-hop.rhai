// A switch cuts through: one more adds its own delay, whatever the packet's length.
lab(#{ links: "timed", topology: "torus:5,speed=HDR", timing: #{ cable_m: 0 } });
start();

for bytes in [8, 256, 4096] {
    let times = ["node2", "node3"].map(|to| {
        wait_traffic(traffic("flow", #{ from: "node1", to: to, bytes: bytes })).seconds
    });
    let hop = (times[1] - times[0]) * 1e9;
    print(`${bytes} bytes: ${hop} ns`);
    expect(hop, near(130, 0.01));
}
