// Two ends choose GID indexes of unlike kinds. The writes time out, and the diagnoses say why.
lab(#{ link_layer: "ethernet", profile: "connectx5" });
let a = host();
let b = host();
start();
let client = a.qp();
let server = b.qp();

// Entry 0 is an IPv4 address for RoCE v2, 1 a link-local one for v2, and 2 the first again for v1.
for mistake in [[2, "roce-version-mismatch"], [1, "wrong-gid-index"]] {
    connect(client, server, #{ gid_index: [0, mistake[0]], retries: 1 });
    client.post_send(#{ op: "WRITE", data: "lost" });
    client.wait_completion(#{ status: "RETRIES_EXCEEDED" });
    wait_event("diagnosis", #{ node: b, code: mistake[1] });
}

for index in 0..4 {
    connect(client, server, #{ gid_index: index });
    client.post_send(#{ op: "WRITE", data: `by ${index}` });
    client.wait_completion();
    expect(server.read_memory(0, 4), `by ${index}`);
}
