// Acknowledgements stop on one path. A write fails with status 12 and vendor error 0x81.
lab(#{ ports: 2 });
let a = linux();
start();

// perftest writes from the card's first port to its second.
let writes = `
    ib_write_bw -F -n 5 -s 1024 -i 2 &>/dev/null &
    until [ "$(ss -Hltn sport = :18515)" ]; do sleep 0.1; done
    ib_write_bw -F -n 5 -s 1024 -i 1 127.0.0.1 || echo "perftest failed"
    wait`;

let lost = fault("packet-drop", #{ node: a, port: 1, direction: "in", packet: "ack" });
expect(a.run(writes).errors, matching("Failed status 12: .* syndrom 0x81"));

// The QP stays in error, but a new connection works.
clear_fault(lost);
expect(a.run(writes).output, matching(`\n +1024 +5 `));
