// Send completions are held back. The data arrives meanwhile, and they follow in order.
let a = host();
let b = host();
start();

let client = a.qp();
let server = b.qp();
connect(client, server);

let stall = fault("completions-held", #{ node: a, qp: client.number });
for id in 0..3 { client.post_send(#{ id: id, op: "WRITE", offset: id, data: `${id}` }); }
sleep("1s");
expect(server.read_memory(0, 3), "012");
expect(client.poll(), []);

clear_fault(stall);
for id in 0..3 { client.wait_completion(#{ id: id }, "1ms"); }
