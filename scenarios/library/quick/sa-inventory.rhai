// The SA's table of nodes, sent in many segments, agrees with what the nodes say of themselves.
lab(#{ topology: "fat-tree:6" });
let a = host();
start();

let nodes = a.sa(#{ attribute: "NodeRecord", method: "GET_TABLE" }).records;
expect(nodes.len(), 54 + 45);

for node in nodes {
    let answer = a.mad(#{ attribute: "NodeInfo", lid: node.lid });
    expect(answer.fields, #{ node_guid: node.node_guid, node_type: node.node_type });
}

let switches = a.sa(#{ attribute: "NodeRecord", method: "GET_TABLE", fields: #{ node_type: 2 } });
expect(switches.records.len(), 45);
expect(a.mad(#{ attribute: "NodeDescription", path: [1] }).fields.description, "leaf1");
