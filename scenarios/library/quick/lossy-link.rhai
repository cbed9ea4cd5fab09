// Over a link that drops, doubles and reorders packets, messages still arrive once and in order.
let a = host();
let b = host();
start();

let client = a.qp();
let server = b.qp();
connect(client, server, #{ mtu: 256, ack_timeout: 10 });

for name in ["packet-drop", "packet-duplicate", "packet-reorder"] {
    fault(name, #{ node: a, packet: "rc", rate: "3%" });
}
for round in 0..100 {
    let message = random_text(random(1, 4000));
    server.post_receive();
    client.post_send(#{ id: round, data: message });
    server.wait_completion(#{ data: message });
    client.wait_completion(#{ id: round });
}

server.post_receive();
sleep("1s");
expect(server.poll(), []);
expect(events("packet", #{ opcode: "NAK" }).len(), at_least(1));
