// A message longer than the MTU arrives whole, as a first, a middle and a last packet.
let a = host();
let b = host();
start();

let client = a.qp();
let server = b.qp();
connect(client, server, #{ mtu: 1024 });

let message = random_text(3000);
server.post_receive(#{ id: "inbox" });
client.post_send(#{ data: message, immediate: 42 });

server.wait_completion(#{ id: "inbox", data: message, immediate: 42 });
client.wait_completion(#{ op: "SEND" });
expect(events("packet", #{ source: a }), [
    #{ opcode: "SEND_FIRST", length: 1024 },
    #{ opcode: "SEND_MIDDLE", length: 1024 },
    #{ opcode: "SEND_LAST_IMMEDIATE", length: 952 },
]);
