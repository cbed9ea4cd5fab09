// A port that the SM protects with an M_Key ignores a change that comes without it.
lab(#{ m_key: 0x5ec7e7 });
let a = host();
let b = host();
start();

let lid = b.port().lid;
let info = a.mad(#{ attribute: "PortInfo", lid: lid, m_key: 0x5ec7e7 });
let change = #{
    attribute: "PortInfo", method: "SET", lid: lid, data: info.data,
    fields: #{ state: 0, physical_state: 0, subnet_timeout: 9 },
};

expect(a.mad(change).status, "TIMEOUT");
wait_event("trap", #{ number: 256, source: b });
expect(b.port().m_key_violations, 1);

expect(a.mad(change + #{ m_key: 0x5ec7e7 }), #{ status: "OK", fields: #{ subnet_timeout: 9 } });
