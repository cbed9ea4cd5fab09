// A write to memory that the peer may only read fails at both ends, and changes nothing.
let a = host();
let b = host();
start();

let client = a.qp();
let server = b.qp(#{ access: ["READ"] });
connect(client, server);
server.write_memory(0, "original");

client.post_send(#{ op: "READ", length: 8 });
client.wait_completion(#{ data: "original" });

client.post_send(#{ op: "WRITE", data: "scribble" });
client.wait_completion(#{ status: "REMOTE_ACCESS" });
wait_event("async-event", #{ node: b, event: "QP_ACCESS_ERROR", object: server.number });
wait_event("diagnosis", #{ node: b, severity: "application error" });
expect(server.read_memory(0, 8), "original");
