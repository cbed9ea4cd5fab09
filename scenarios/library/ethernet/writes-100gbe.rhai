// A ConnectX-5 on 100GbE writes at the published rate with a path MTU of 1024, and at the derived one with 4096.
lab(#{ link_layer: "ethernet", links: "timed", profile: "connectx5", topology: "star:2,speed=EDR" });
let a = host();
let b = host();
start();
let client = a.qp(#{ memory: 4 << 20 });
let server = b.qp(#{ memory: 4 << 20 });

fn gbps(client) {
    for i in 0..32 { client.post_send(#{ op: "WRITE", length: 65536 }); }
    client.wait_completion();
    let first = now();
    for i in 1..32 { client.wait_completion(); }
    let rate = 31 * 65536 * 8e-9 / (now() - first);
    print(`${rate} Gb/s`);
    rate
}

connect(client, server, #{ mtu: 1024 });
expect(gbps(client), near(92.56, 0.002));
connect(client, server, #{ mtu: 4096 });
expect(gbps(client), near(98.0, 0.002));
