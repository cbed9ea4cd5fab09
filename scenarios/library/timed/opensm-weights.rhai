// Under OpenSM's default arbitration tables, VL0 gets half of a link on which every lane is busy.
lab(#{ links: "timed", topology: "star:9", arbitration: #{
    high: [[0, 4], [1, 0], [2, 0], [3, 0], [4, 0], [5, 0], [6, 0], [7, 0]],
    low: [[0, 0], [1, 4], [2, 4], [3, 4], [4, 4], [5, 4], [6, 4], [7, 4]],
    high_limit: 0,
} });
start();

let lanes = [];
for sl in 0..8 { lanes.push(traffic("flow", #{ from: `node${sl + 1}`, to: "node9", sl: sl })); }
sleep("100us");
let gbps = rates(lanes, "2ms");
let share = gbps[0] / gbps.reduce(|total, own| total + own, 0.0);
print(share);
expect(share, near(0.5, 0.01));
