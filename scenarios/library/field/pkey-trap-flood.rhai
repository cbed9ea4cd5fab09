// Two limited members of one partition talk. Each broadcast costs the SM a Bad P_Key trap.
let membership = if faults_on() { "limited" } else { "full" };
lab(#{ partitions_text: `Default=0x7fff, ipoib : ALL=${membership}, SELF=full;` });
let a = linux();
let b = host();
start();

let group = b.sa(#{
    attribute: "MCMemberRecord", method: "SET",
    fields: #{ mgid: "ff12:401b:ffff::ffff:ffff", port_gid: b.port().gid, join_state: 1 },
}).records[0];
let sender = b.qp(#{ service: "UD", qkey: group.qkey });

// The card hands each trap to the driver, which relays it, and the SM's repress on its way back.
for count in 1..=50 {
    sender.post_send(#{ to: group, data: "who has 10.11.0.1?" });
    wait_event("trap", #{ number: 257, source: a }, "5s");
}
expect(a.run("smpquery -D portinfo 0 1").output, matching(`PkeyViolations:\.+50\n`));
expect(a.run("cat /sys/class/net/ib0/statistics/rx_packets").output, "0\n");
