// On the same ring, up-down routing leaves `check` no credit loop to find, and the same traffic gets through.
lab(#{ links: "timed", topology: "torus:5,hosts=2", routing: "up-down" });
start();
expect(ctl("check").credit_loops, []);

let ring = traffic("shift", #{ distance: 4, bytes: 1 << 20 });
expect(wait_traffic(ring, "10ms"), #{ delivered: 10 << 20, lost: 0 });
expect(events("diagnosis", #{ code: "credit-deadlock" }), []);
