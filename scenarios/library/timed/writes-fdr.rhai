// A ConnectX-3 on FDR writes at the published rate, which its PCIe bus limits.
lab(#{ links: "timed", profile: "connectx3", topology: "star:2,speed=FDR" });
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

let gbps = bandwidth(client, 65536) * 8e-9;
print(`${gbps} Gb/s`);
expect(gbps, near(50.6, 0.03));
