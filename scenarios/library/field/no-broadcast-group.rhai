// The partitions file makes no broadcast group, so IPoIB's joins keep failing.

// In the field the file was empty. Today's OpenSM, like the built-in SM, ignores an empty file.
let flags = if faults_on() { "" } else { ", ipoib" };
lab(#{ partitions_text: `Default=0x7fff${flags} : ALL=full;` });
let a = linux();
let b = host();
start(#{ wait: false });
a.wait_port(1, #{ state: "ACTIVE" }, "180s");

for attempt in 1..=3 {
    a.wait_log("multicast join failed for ff12:401b:ffff:0000:0000:0000:ffff:ffff, status -22", "10s");
}
wait_event("diagnosis", #{ code: "sa-refused" });
expect(a.run("cat /sys/class/net/ib0/carrier").output, "0\n");

// Once another port has made the group, the next try succeeds.
let group = #{
    mgid: "ff12:401b:ffff::ffff:ffff", port_gid: b.port().gid, join_state: 1,
    qkey: 0xb1b, pkey: 0xffff, sl: 0, flow_label: 0, traffic_class: 0,
};
expect(b.sa(#{ attribute: "MCMemberRecord", method: "SET", fields: group }).status, "OK");
a.wait_ports();
