// Among the links of a fat tree, ibqueryerrors finds the one that is degrading, and no other.
lab(#{ topology: "fat-tree:4" });
start();
expect(run("node1", "ibqueryerrors").output, containing("0 bad nodes found"));

fault("counter-grows", #{ node: "spine3", port: 2, counter: "SymbolErrorCounter", by: 50, every: "50ms" });
"spine3".wait_counters(2, #{ SymbolErrorCounter: at_least(200) }, "3s");

let found = run("node1", "ibqueryerrors", #{ status: 1 }).output;
expect(found, matching(`Errors for 0x\w+ "spine3"`));
expect(found, matching(`port 2: \[SymbolErrorCounter == \d+\]`));
expect(found, containing("1 bad nodes found"));
