// The SM moves to another node. Connections go on, LIDs stay, and memberships must be made anew.
lab(#{ topology: "star:3" });
let a = host();
let b = host();
start();

let client = a.qp();
connect(client, b.qp());
let lid = a.port().lid;
let member = #{ mgid: "ff12:401b:ffff::ffff:ffff", port_gid: a.port().gid, join_state: 1 };
let request = #{ attribute: "MCMemberRecord", fields: member };
expect(a.sa(request + #{ method: "SET" }).status, "OK");

fault("sm-moves", #{ to: "node3" });
client.post_send(#{ op: "WRITE", data: "undisturbed" });
client.wait_completion(#{}, "1ms");

a.wait_port(1, #{ state: "ACTIVE", lid: lid, sm_lid: "node3".port().lid });
sleep("1s");
expect(a.sa(request + #{ method: "DELETE" }).status, other_than("OK"));
expect(a.sa(request + #{ method: "SET" }).status, "OK");
