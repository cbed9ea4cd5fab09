// The spine that a connection crosses dies. The SM routes around it before the retries run out.
lab(#{ topology: "fat-tree:4,levels=2", sm_at: "leaf1" });
let a = host(#{ at: "node1" });
let b = host(#{ at: "node8" });
start();

let client = a.qp();
let server = b.qp();
connect(client, server);

let spine_used = || ctl("trace", #{ from: a, to: b }).filter(|hop| "spine" in hop.node)[0].node;
let spine = spine_used.call();
fault("switch-reboot", #{ node: spine, down: "30s" });

let data = random_text(50000);
client.post_send(#{ op: "WRITE", data: data });
wait_event("trap", #{ number: 128 });
client.wait_completion(#{}, "1s");
expect(server.read_memory(0, 50000), data);
expect(spine_used.call(), other_than(spine));

spine.wait_port(1, #{ state: "ACTIVE" }, "40s");
