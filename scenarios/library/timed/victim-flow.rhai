// A flow to an idle host crawls, because it shares a lane with an incast. On another lane it gets the rest of the link.
lab(#{ links: "timed", topology_text: `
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

let victim = traffic("flow", #{ from: "victim", to: "idle" });
sleep("200us");
let share = victim.rates("1ms")[0] / link;
print(share);
expect(share, near(1.0 / 6, 0.1));
victim.stop_traffic();

let spared = traffic("flow", #{ from: "victim", to: "idle", sl: 1 });
sleep("200us");
let share = spared.rates("1ms")[0] / link;
print(share);
expect(share, near(2.0 / 3, 0.1));
