// Four hosts write to one. PFC loses nothing and keeps the link full, but the two behind a second switch get half as much.
lab(#{ link_layer: "ethernet", links: "timed", topology_text: `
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
sleep("200us");

let shares = incast.rates("5ms").map(|gbps| gbps / link);
print(shares);
expect(shares, [1.0 / 6, 1.0 / 6, 1.0 / 3, 1.0 / 3].map(|share| near(share, 0.03)));
expect(counters("far1"), #{ rx_prio0_pause: at_least(100), rx_prio0_pause_duration: at_least(4000) });
wait_event("diagnosis", #{ code: "congestion-root", message: containing("near") });

incast.stop_traffic();
expect(wait_traffic(incast).lost, 0);
