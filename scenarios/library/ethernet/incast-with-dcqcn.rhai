// With ECN and DCQCN, the four senders of an incast get a quarter each, and pauses nearly stop.
lab(#{ link_layer: "ethernet", links: "timed", congestion_control: true, topology_text: `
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
sleep("500ms");
let paused = counters("far1").rx_prio0_pause_duration;

let shares = incast.rates("500ms").map(|gbps| gbps / link);
print(shares);
let quarter = near(0.25, 0.15);
expect(shares, [quarter, quarter, quarter, quarter]);

// PFC alone pauses this sender for five sixths of the time.
expect(counters("far1").rx_prio0_pause_duration - paused, at_most(5000));
expect(counters("far1").rp_cnp_handled, at_least(10));
expect(counters("busy"), #{ np_ecn_marked_roce_packets: at_least(40), np_cnp_sent: at_least(40) });
