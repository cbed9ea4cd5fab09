// A datagram with the wrong Q_Key is dropped and counted, and the SM hears of it.
let a = host();
let b = host();
start();

let sender = a.qp(#{ service: "UD" });
let receiver = b.qp(#{ service: "UD", qkey: 0x1111 });
receiver.post_receive();

sender.post_send(#{ to: #{ lid: b.port().lid, qp: receiver.number, qkey: 0x2222 }, data: "wrong" });
sender.wait_completion();
wait_event("trap", #{ number: 258, source: b });
expect(b.port().q_key_violations, 1);

sender.post_send(#{ to: receiver, data: "right" });
receiver.wait_completion(#{ data: "right", source_qp: sender.number, source_lid: a.port().lid });
