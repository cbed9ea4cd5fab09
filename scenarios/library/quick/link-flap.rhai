// A link bounces. The switch tells the SM, the port keeps its LID, and the connection survives.
let a = host();
let b = host();
start();

let client = a.qp();
let server = b.qp();
connect(client, server);
let before = b.port().lid;
let downs = b.counters().LinkDownedCounter;

fault("link-flap", #{ node: b, down: "200ms" });
client.post_send(#{ op: "WRITE", data: "still here" });

wait_event("trap", #{ number: 128, source: "switch1" });
b.wait_port(1, #{ state: "ACTIVE", lid: before }, "1s");
client.wait_completion();
expect(server.read_memory(0, 10), "still here");
expect(b.counters().LinkDownedCounter, downs + 1);
