// A datagram to a group reaches each member once, and no longer one that has left.
lab(#{ topology: "fat-tree:4,levels=2" });
let hosts = [host(), host(), host(), host()];
start();

let mgid = "ff12:401b:ffff::ffff:ffff";  // IPoIB's broadcast group
let membership = |node, method| node.sa(#{
    attribute: "MCMemberRecord", method: method,
    fields: #{ mgid: mgid, port_gid: node.port().gid, join_state: 1 },
});
let group = hosts.map(|node| membership.call(node, "SET").records[0])[0];
let qps = hosts.map(|node| node.qp(#{ service: "UD", qkey: group.qkey }));
for member in qps {
    member.attach(mgid);
    for buffer in 0..4 { member.post_receive(); }
}

let sender = qps.shift();
sender.post_send(#{ to: group, data: "one" });
sleep("1ms");
expect(membership.call(hosts[3], "DELETE").status, "OK");
sender.post_send(#{ to: group, data: "two" });
sleep("1ms");

let both = [#{ data: "one" }, #{ data: "two" }];
expect(qps.map(|member| member.poll()), [both, both, [#{ data: "one" }]]);
