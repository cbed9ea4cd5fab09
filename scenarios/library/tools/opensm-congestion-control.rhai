// OpenSM turns congestion control on, an incast's senders slow down, and ibccquery shows settings and logs.
lab(#{ topology: "star:5", sm: "none", slowdown: 100 });
start();

let table = "2:0";
for step in 1..128 { table += `,2:${step}`; }
launch("node5", `cat >options <<END
cc_sw_cong_setting_control_map 0x14
cc_sw_cong_setting_threshold 0x0f
cc_sw_cong_setting_packet_size 8
cc_sw_cong_setting_marking_rate 10
cc_ca_cong_setting_control_map 0x1
cc_ca_cong_setting_ccti_timer 0 75
cc_ca_cong_setting_ccti_increase 0 1
cc_ca_cong_setting_trigger_threshold 0 1
cc_cct ${table}
END
exec opensm -F options -f opensm.log --congestion_control`);
for node in ["node1", "node2", "node3", "node4"] { node.wait_port(1, #{ state: "ACTIVE" }); }

fn query(attribute, node, port) { run("node4", `ibccquery ${attribute} ${node.port(port).lid}`).output }
wait_until(|| query("SwitchCongestionSetting", "switch1", 0).contains("Marking_Rate:....................10"));
for node in ["node2", "node3"] {
    wait_until(|| query("CongestionControlTable", node, 1).contains("CCTI_Limit:......................127"));
    expect(query("CACongestionSetting", node, 1), matching(`CCTI_Timer:\.+75`));
}

let incast = traffic("incast", #{ from: "node[2-3]", to: "node1", bytes: 8 << 20 });
expect(wait_traffic(incast).lost, 0);
for flow in incast.flows() { expect(flow.becns, at_least(1)); }
expect(query("CongestionLog", "switch1", 0), matching(`LogEventsCounter:\.+[1-9]`));
expect(query("CongestionLog", "node2", 1), matching(`ThresholdEventCounter:\.+[1-9]`));

// The switch's port to node1 has marked packets, and the senders have waited for credit.
expect(run("node4", `perfquery --xmitcc ${"switch1".port(0).lid} 1`).output, matching(`PortXmitTimeCong:\.+[1-9]`));
let errors = run("node4", "ibqueryerrors", #{ status: 1 }).output;
expect(errors, matching(`"node2[^\n]*\n[^\n]*PortXmitWait`));
