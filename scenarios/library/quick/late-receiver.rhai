// A receiver posts its buffer late. The sender is told to wait, and the message gets through.
let a = host();
let b = host();
start();

let client = a.qp();
let server = b.qp();
connect(client, server, #{ rnr_retries: 7, rnr_timer: 20 });  // for ever, every 10 ms

client.post_send(#{ data: "patience" });
sleep("95ms");
expect(client.poll(), []);
expect(events("packet", #{ source: b, opcode: "RNR_NAK" }).len(), 10);

server.post_receive();
server.wait_completion(#{ data: "patience" }, "11ms");
client.wait_completion();
