// Congestion control gives the four senders of an incast a quarter each, and its victim the rest of their link.
lab(#{ links: "timed", congestion_control: true, topology_text: `
    Switch 8 "far"
    [1] "far1"[1]
    [2] "far2"[1]
    [3] "victim"[1]
    [8] "near"[8]

    Switch 8 "near"
    [1] "near1"[1]
    [2] "near2"[1]
    [3] "busy"[1]
    [4] "idle"[1]
    [8] "far"[8]

    Hca 1 "far1"
    [1] "far"[1]
    Hca 1 "far2"
    [1] "far"[2]
    Hca 1 "victim"
    [1] "far"[3]
    Hca 1 "near1"
    [1] "near"[1]
    Hca 1 "near2"
    [1] "near"[2]
    Hca 1 "busy"
    [1] "near"[3]
    Hca 1 "idle"
    [1] "near"[4]
` });
start();

let alone = traffic("flow", #{ from: "victim", to: "idle", bytes: 4 << 20 });
let link = wait_traffic(alone).gbps;
let incast = traffic("incast", #{ from: "far[1-2],near[1-2]", to: "busy" });
sleep("10ms");
let shares = incast.rates("100ms").map(|gbps| gbps / link);
print(shares);
let quarter = near(0.25, 0.15);
expect(shares, [quarter, quarter, quarter, quarter]);
expect(incast.flows()[0].becns, at_least(1));

// The victim fills the link between the switches, so the far senders are marked at two ports. Every flow settles at
// one mark for each tick of its timer, which leaves 1/5 to a far sender, 3/10 to a near one and 3/5 to the victim.
let victim = traffic("flow", #{ from: "victim", to: "idle" });
sleep("10ms");
let shares = rates([incast, victim], "100ms").map(|gbps| gbps / link);
print(shares);
expect(shares, [0.2, 0.2, 0.3, 0.3, 0.6].map(|share| near(share, 0.15)));
