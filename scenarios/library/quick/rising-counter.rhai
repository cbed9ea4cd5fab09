// A switch port's symbol errors climb. A monitor sees them by MAD, and they stop at the limit.
let a = host();
start();

let query = #{ attribute: "PortCounters", lid: "switch1".port().lid, fields: #{ port: 1 } };
let aim = #{ node: "switch1", port: 1, counter: "SymbolErrorCounter" };
expect(a.mad(query).fields.SymbolErrorCounter, 0);

fault("counter-grows", aim + #{ by: 100, every: "1s" });
"switch1".wait_counters(1, #{ SymbolErrorCounter: at_least(500) }, "6s");
expect(a.mad(query).fields.SymbolErrorCounter, 500);

fault("counter-set", aim + #{ value: 65500 });
sleep("3s");
expect(a.mad(query).fields.SymbolErrorCounter, 65535);
