// Three lanes with weights of 64, 128 and 192 share a link as 1 to 2 to 3.
lab(#{ links: "timed", topology: "star:4", arbitration: #{ low: [[0, 64], [1, 128], [2, 192]] } });
start();

let lanes = [0, 1, 2].map(|sl| traffic("flow", #{ from: `node${sl + 1}`, to: "node4", sl: sl, mtu: 4096 }));
sleep("100us");
let gbps = rates(lanes, "3ms");
let all = gbps[0] + gbps[1] + gbps[2];
let shares = gbps.map(|own| own / all);
print(shares);
expect(shares, [near(1.0 / 6, 0.01), near(2.0 / 6, 0.01), near(3.0 / 6, 0.01)]);
