// The SA's rules for joining a multicast group.
let a = host();
let b = host();
start();

fn ask(node, method, wish) {
    let member = #{ mgid: "ff12:1234::5", port_gid: node.port().gid, join_state: 1 };
    node.sa(#{ attribute: "MCMemberRecord", method: method, fields: member + wish })
}
let group = #{ qkey: 0x1234, pkey: 0xffff, sl: 0, flow_label: 0, traffic_class: 0 };

// A group is made only by a full member that says what it is like.
expect(ask(a, "SET", #{}).status, "SA_INSUFFICIENT_COMPONENTS");
expect(ask(a, "SET", group + #{ join_state: 4 }).status, other_than("OK"));
let made = ask(a, "SET", group);
expect(made, #{ status: "OK", records: [#{ mlid: at_least(0xc000), qkey: 0x1234 }] });

// Others may not contradict it, or join for someone else.
expect(ask(b, "SET", #{ qkey: 0x9999 }).status, "SA_REQUEST_INVALID");
expect(ask(b, "SET", #{ port_gid: a.port().gid }).status, "SA_REQUEST_INVALID");
expect(ask(b, "SET", #{ join_state: 4 }).records, [#{ mlid: made.records[0].mlid }]);

// It goes with its last full member, though a sender is left.
expect(ask(a, "DELETE", #{}).status, "OK");
expect(ask(b, "SET", #{}).status, "SA_INSUFFICIENT_COMPONENTS");
