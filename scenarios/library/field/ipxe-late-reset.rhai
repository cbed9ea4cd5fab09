// The reset starts late, so iPXE takes it for done, and QUERY_FW is lost. The next start is clean.
let a = ipxe();
fault("reset-late", #{ node: a, delay: "500ms", times: 1 });
start();

// iPXE reads the command register a million times before it gives up and shows its banner.
a.wait_log("Features:", "600s");
a.wait_log("No more network devices", "8s");  // With a card, DHCP would take longer to fail.
wait_event("fault", #{ detail: "QUERY_FW is lost to the reset" });
expect(events("command"), []);

a.boot();
wait_event("command", #{ opcode: "QUERY_FW", status: "OK" });
a.wait_log(matching("^net0: .* using mt4099"));
a.wait_port(1, #{ state: "ACTIVE" });
