// A standby OpenSM takes over from a master that is killed, and traffic goes on meanwhile.
lab(#{ topology: "star:4", sm: "none" });
let a = host();
let b = host();
start();

// The standby polls the master five times a second, and gives up after three polls.
fn opensm(node, priority) {
    launch(node, `printf 'sminfo_polling_timeout 200\npolling_retry_number 3\n' >options
        exec stdbuf -oL opensm -F options -f opensm.log --priority ${priority}`)
}
let master = opensm("node3", 10);
master.wait_output("Entering MASTER state");
a.wait_ports();
b.wait_ports();
let standby = opensm("node4", 5);
standby.wait_output("Entering STANDBY state");
expect(a.port().sm_lid, "node3".port().lid);

let client = a.qp();
connect(client, b.qp());
master.kill();
client.post_send(#{ op: "WRITE", data: "no SM needed" });
client.wait_completion();

standby.wait_output("Entering MASTER state");
a.wait_port(1, #{ state: "ACTIVE", sm_lid: "node4".port().lid });
let path = #{ attribute: "PathRecord", fields: #{ sgid: a.port().gid, dgid: b.port().gid } };
wait_until(|| a.sa(path).status == "OK");
