// A ConnectX-5 on EDR writes at the published rate, and takes the published time for 2 MiB.
lab(#{ links: "timed", profile: "connectx5", topology: "star:2,speed=EDR" });
let a = host();
let b = host();
start();

let client = a.qp(#{ memory: 4 << 20, inline: 220 });
let server = b.qp(#{ memory: 4 << 20 });
connect(client, server, #{ mtu: 4096 });

// Bytes a second, once the first write has ended.
fn bandwidth(client, length) {
    let count = if length > 65536 { 4 } else { 32 };
    for i in 0..count { client.post_send(#{ op: "WRITE", length: length }); }
    client.wait_completion();
    let first = now();
    for i in 1..count { client.wait_completion(); }
    (count - 1) * length / (now() - first)
}

// Microseconds from a post until the data is there: half of a round trip.
fn latency(client, server, length) {
    server.post_receive(#{ length: 1 });
    let posted = now();
    client.post_send(#{ op: "WRITE", length: length, immediate: 0 });
    server.wait_completion();
    let time = now() - posted;
    client.wait_completion();
    time * 1e6
}

let gbps = bandwidth(client, 65536) * 8e-9;
print(`${gbps} Gb/s`);
expect(gbps, near(96.6, 0.04));

let time = latency(client, server, 2 << 20);
print(`${time} us`);
expect(time, near(176, 0.04));
