//! What scripts can do to the subnet, and see of it.

use std::fs;

use scenarios::{RunOptions, Script};

use crate::{assert_passes, run};

#[test]
fn a_component_mask_takes_the_place_of_the_one_that_fields_make() {
    assert_passes(&run(r#"
        let a = host();
        start();
        let ask = #{ attribute: "NodeRecord", method: "GET_TABLE", fields: #{ lid: 1 } };
        expect(a.sa(ask).records.len(), 1);
        ask.components = 0;
        expect(a.sa(ask).records.len(), 3);
    "#));
}

#[test]
fn name_maps_and_new_partitions_are_read_beside_the_script() {
    let folder = tempfile::tempdir().unwrap();
    let script = r#"
        lab(#{ topology: "star:2", node_name_map: "names" });
        let a = host();
        start();
        expect(ctl("status").master, "rack 1");
        ctl("load-partitions", #{ file: "new.conf" });
        a.wait_port(1, #{ pkeys: [0xffff, 0x8010] });
    "#;
    for (name, text) in [
        ("test.rhai", script),
        ("names", "0x0002c90200000010 \"rack 1\"\n"),
        ("new.conf", "Default=0x7fff : ALL=full ;\nblue=0x10 : ALL=full ;\n"),
    ] {
        fs::write(folder.path().join(name), text).unwrap();
    }
    let script = Script::open(&folder.path().join("test.rhai")).unwrap();
    assert_passes(&scenarios::run(&script, &RunOptions::default()));
}

#[test]
fn status_and_groups_follow_opensm() {
    assert_passes(&run(r#"
        lab(#{ topology: "star:4", sm: "none" });
        let a = host();
        let b = host();
        start();
        expect(ctl("status"), #{ sm: (), master: () });
        let run = "exec stdbuf -oL opensm -F /dev/null -f opensm.log --priority";
        let master = launch("node3", `${run} 9`);
        a.wait_ports();
        b.wait_ports();
        let standby = launch("node4", `${run} 1`);
        standby.wait_output("Entering STANDBY state");
        expect(ctl("status"), #{ sm: "node3", sm_state: "MASTER", master: "node3", standbys: ["node4"] });

        let mgid = "ff12:401b:ffff::ffff:ffff";
        let ask = |host, method, state| host.sa(#{
            attribute: "MCMemberRecord", method: method,
            fields: #{ mgid: mgid, port_gid: host.port().gid, join_state: state },
        }).status;
        expect([ask.call(a, "SET", 1), ask.call(b, "SET", 3)], ["OK", "OK"]);
        expect(ctl("groups"), [#{ mgid: mgid, mlid: 0xc000, qkey: 0xb1b, members: [a, b] }]);
        expect(ask.call(b, "DELETE", 2), "OK");
        expect(ctl("groups"), [#{ members: [a, b] }]);
        expect(ask.call(b, "DELETE", 1), "OK");
        expect(ctl("groups"), [#{ members: [a] }]);
        fault("link-flap", #{ node: a });
        a.wait_port(1, #{ state: "DOWN" });
        a.wait_ports();
        expect(ctl("groups"), []);
    "#));
}
