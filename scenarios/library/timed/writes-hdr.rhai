// A ConnectX-6 on HDR writes at the published rates, with the published latencies.
lab(#{ links: "timed", profile: "connectx6", topology: "star:2,speed=HDR" });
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

let gbps = bandwidth(client, 1 << 20) * 8e-9;
print(`${gbps} Gb/s`);
expect(gbps, near(195.6, 0.03));

// Bytes, and then the published MB/s (of 2^20 bytes) and microseconds.
let published = [
    [2, 4.9, 1.87],
    [256, 633, 2.87],
    [1024, 2507, 3.05],
    [4096, 10281, 3.85],
    [8192, 17541, 4.22],
    [65536, 22715, 6.76],
    [1048576, 23296, 46.9],
];
for row in published {
    let rate = bandwidth(client, row[0]) / 1048576.0;
    let time = latency(client, server, row[0]);
    print(`${row[0]} bytes: ${rate} MB/s, ${time} us`);
    expect([rate, time], [near(row[1], 0.15), near(row[2], 0.15)]);
}
