// One card sends pause frames without end. The pauses spread and stop a bystander, until the watchdog drops its frames.
lab(#{ link_layer: "ethernet", links: "timed", timing: #{ watchdog_us: 5000 }, topology_text: `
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

let stuck = traffic("flow", #{ from: "far1", to: "busy", mbps: 10000 });
let victim = traffic("flow", #{ from: "victim", to: "idle", mbps: 10000 });
let usual = victim.rates("1ms")[0];

let storm = fault("pause-storm", #{ node: "busy" });
wait_event("diagnosis", #{ code: "pause-storm", message: containing("sends pause frames without end") }, "1ms");
sleep("1ms");
expect(victim.rates("1ms"), [0.0]);

wait_event("diagnosis", #{ code: "pause-storm", message: containing("watchdog") }, "5ms");
expect(victim.rates("1ms"), [near(usual, 0.05)]);
expect(counters("near", 3), #{ pfc_watchdog_events: 1, tx_discards_phy: at_least(1) });

clear_fault(storm);
sleep("6ms");
expect(stuck.rates("1ms"), [near(usual, 0.05)]);
