// A ConnectX-3 on QDR writes at the published rates, with the published latencies.
lab(#{ links: "timed", profile: "connectx3", topology: "star:2,speed=QDR" });
let a = host();
let b = host();
start();

let client = a.qp(#{ memory: 4 << 20, inline: 220 });
let server = b.qp(#{ memory: 4 << 20 });
connect(client, server, #{ mtu: 2048 });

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
expect(gbps, near(30.7, 0.04));

// Bytes, and then the published MB/s (of 2^20 bytes) and microseconds.
let published = [
    [2, 10.4, 0.98],
    [256, 1319, 1.84],
    [1024, 3406, 2.42],
    [4096, 3608, 3.74],
    [8192, 3636, 4.82],
    [65536, 3658, 19.97],
    [1048576, 3663, 275.4],
];
for row in published {
    let rate = bandwidth(client, row[0]) / 1048576.0;
    let time = latency(client, server, row[0]);
    print(`${row[0]} bytes: ${rate} MB/s, ${time} us`);
    expect([rate, time], [near(row[1], 0.15), near(row[2], 0.15)]);
}
