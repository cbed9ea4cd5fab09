// The firmware dies with a syndrome that asks for a reset. The driver recovers, and the port comes back.
lab(#{ profile: "connectx5" });
let a = linux();
let b = host();
start();

// Linux frees a multicast group twice if the card dies between the SA's answer to a join and that
// query's send completion. So no answer is under way when it dies.
let silence = fault("sa-silent", #{ node: a, optional: true });
a.run("true");

fault("catastrophic-error", #{ node: a });
clear_fault(silence);
a.wait_log(matching("Fatal error . detected"), "10s");  // The driver looks every 3 s at most.
a.wait_log("handling bad device here");
a.wait_log("starting health recovery flow");
a.wait_log("health recovery succeeded");

a.wait_ports();
expect(a.run("ibnetdiscover").output, containing("MT4119 ConnectX5"));
