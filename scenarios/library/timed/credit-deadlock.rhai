// `check` finds a credit loop in a ring's shortest paths, and traffic then locks on it until lifetimes drop packets.
lab(#{ links: "timed", topology: "torus:5,hosts=2", routing: "min-hop" });
start();
let loops = ctl("check").credit_loops;
expect(loops.len(), at_least(1));

// Each host writes two switches ahead.
let ring = traffic("shift", #{ distance: 4, bytes: 1 << 20 });
let deadlock = wait_event("diagnosis", #{ code: "credit-deadlock" }, "10ms");
print(deadlock.message);
let message = deadlock.message;
expect(loops.some(|cycle| cycle.all(|link| message.contains(`"${link.node}" port ${link.port} VL${link.vl}`))));
expect(ring.rates("500ms").all(|gbps| gbps == 0.0));

expect(wait_traffic(ring), #{ lost: at_least(1), seconds: at_least(1) });
expect(ctl("counters", #{ counter: "PortXmitDiscards" }), containing(#{ value: at_least(1) }));
