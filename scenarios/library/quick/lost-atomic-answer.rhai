// The answer to a fetch-and-add is lost. The request is sent again, and still adds only once.
let a = host();
let b = host();
start();

let client = a.qp();
let server = b.qp();
connect(client, server);
server.write_memory(0, [100, 0, 0, 0, 0, 0, 0, 0]);

fault("packet-drop", #{ node: b, opcode: "ATOMIC_ACKNOWLEDGE", nth: 1 });
client.post_send(#{ op: "FETCH_ADD", add: 5 });
client.wait_completion(#{ original: 100 });
expect(events("packet", #{ opcode: "FETCH_ADD" }).len(), 2);

client.post_send(#{ op: "COMPARE_SWAP", compare: 105, swap: 0 });
client.wait_completion(#{ original: 105 });
