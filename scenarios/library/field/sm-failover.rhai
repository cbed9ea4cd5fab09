// The SM moves, with and without ClientReregister. IPoIB is cut off until the new SA answers.
lab(#{ topology: "star:4" });
let a = linux();
let b = linux();
start();
let until_reachable = "until ping -c 1 -W 1 node2; do sleep 0.2; done";
let until_cut_off = "while ping -c 3 -i 0.3 -W 2 node2; do :; done";
a.run(until_reachable);

// Told to register again, IPoIB gives up its paths and groups, and asks an SA that is not ready.
let not_ready = fault("sa-silent");
fault("sm-moves", #{ to: "node3", reregister: true });
a.run(until_cut_off, #{ within: "15s" });
expect(a.port().sm_lid, "node3".port().lid);
clear_fault(not_ready);
a.run(until_reachable);

// Not told, it keeps its paths. But when it next needs the SA, Linux asks at the old address.
fault("sm-moves", #{ to: "node4", reregister: false });
a.wait_port(1, #{ sm_lid: "node4".port().lid });
a.run(until_reachable);
forget();
a.run("ip link set ib0 down; ip link set ib0 up");
wait_event("packet", #{ source: a, destination: "node3", attribute: "McMemberRecord" });
a.run("ping -c 3 -W 1 node2", #{ status: other_than(0) });

// A restart of the SM, with ClientReregister, sets it right.
fault("sm-down", #{ duration: "100ms", reregister: true });
a.run(until_reachable);
