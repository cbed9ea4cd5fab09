// A peer's cable is pulled. The send fails after its retries, and the work behind it is flushed.
let a = host();
let b = host();
start();

let client = a.qp();
connect(client, b.qp(), #{ retries: 2, ack_timeout: 14 });  // 67 ms a try

fault("link-down", #{ node: b });
let began = now();
client.post_send(#{ id: 1, op: "WRITE", data: "first" });
client.post_send(#{ id: 2, op: "WRITE", data: "second" });

client.wait_completion(#{ id: 1, status: "RETRIES_EXCEEDED", vendor_error: 0x81 });
client.wait_completion(#{ id: 2, status: "FLUSHED" });
expect(now() - began, at_least(0.2));
expect(events("packet", #{ source: a, opcode: "WRITE_ONLY", psn: 0 }).len(), 3);
expect(client.query().state, "ERROR");
