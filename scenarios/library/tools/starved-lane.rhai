// A lane that neither of OpenSM's arbitration tables names carries nothing, while the others work.
// A real ConnectX-2 did so: infiniband_qos_notes.txt in github.com/Chester-Gillon/ibv_message_passing.
lab(#{ topology: "star:3", sm: "none", profile: "connectx2" });
let a = host();
let b = host();
start();
launch("node3", `printf 'qos_vlarb_high 0:200\nqos_vlarb_low 1:100,2:50\n' >options
    exec opensm -F options -Q -f opensm.log`);
a.wait_ports();
b.wait_ports();

for lane in [[2, "OK"], [3, "RETRIES_EXCEEDED"]] {
    let client = a.qp();
    connect(client, b.qp(), #{ sl: lane[0], ack_timeout: 12, retries: 1 });
    client.post_send(#{ op: "WRITE", data: "x" });
    client.wait_completion(#{ status: lane[1] });
}
