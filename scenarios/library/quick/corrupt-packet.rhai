// A bit flips on the wire. The CRC catches it, the port counts it, and the data is sent again.
let a = host();
let b = host();
start();

let client = a.qp();
let server = b.qp();
connect(client, server);

fault("packet-corrupt", #{ node: b, direction: "in", packet: "write", nth: 2 });
let data = random_text(10000);
client.post_send(#{ op: "WRITE", data: data });

client.wait_completion();
expect(server.read_memory(0, 10000), data);
expect(b.counters().PortRcvErrors, 1);
