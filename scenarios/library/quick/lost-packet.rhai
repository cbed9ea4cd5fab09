// A packet is lost in the middle of a write. The responder's NAK has it sent again at once.
let a = host();
let b = host();
start();

let client = a.qp();
let server = b.qp();
connect(client, server, #{ mtu: 1024, psn: 100 });

fault("packet-drop", #{ node: b, packet: "write", nth: 3 });
let data = random_text(8192);
let began = now();
client.post_send(#{ op: "WRITE", data: data });

wait_event("packet", #{ source: b, opcode: "NAK", status: "SEQUENCE_ERROR", psn: 102 });
wait_event("packet", #{ source: a, psn: 102 });
client.wait_completion();
expect(server.read_memory(0, 8192), data);
expect(now() - began, at_most(0.001));  // no time-out was needed
