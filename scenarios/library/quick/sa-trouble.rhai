// The SA is busy, then slow, then silent, and then well again.
let a = host();
start();

let question = #{ attribute: "NodeRecord", fields: #{ lid: a.port().lid }, within: "1s" };

fault("sa-busy", #{ times: 1 });
expect(a.sa(question).status, "BUSY");

fault("sa-slow", #{ delay: "300ms", times: 1 });
let asked = now();
expect(a.sa(question).status, "OK");
expect(now() - asked, at_least(0.3));

let silence = fault("sa-silent");
expect(a.sa(question).status, "TIMEOUT");

clear_fault(silence);
expect(a.sa(question).records, [#{ port_guid: a.port().guid }]);
