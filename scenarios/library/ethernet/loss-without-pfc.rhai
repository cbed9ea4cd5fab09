// Three cards write to one with PFC off. The switch drops frames, and RC sends them again.
lab(#{ link_layer: "ethernet", links: "timed", profile: "connectx5", timing: #{ pfc: 0 } });
let senders = [host(), host(), host()];
let target = host();
start();

let pairs = senders.map(|sender| [sender.qp(), target.qp()]);
let text = random_text(512 << 10);
for pair in pairs {
    connect(pair[0], pair[1], #{ mtu: 4096, ack_timeout: 8 });
    pair[0].post_send(#{ op: "WRITE", data: text });
}
for pair in pairs {
    pair[0].wait_completion();
    expect(pair[1].read_memory(0, 512 << 10) == text);
}

expect(counters("switch1", 1), #{ rx_discards_phy: at_least(1), tx_prio0_pause: 0 });
expect(events("packet", #{ opcode: "NAK" }).len(), at_least(1));
wait_event("diagnosis", #{ code: "packet-discarded", message: containing("its priority has no PFC") });
