use lab::control::Command as Control;

use crate::bench::*;
use crate::packets::join_broadcast;

#[test]
fn misspelt_names_get_a_suggestion() {
    let mut bench = Bench::new();
    for (line, suggestion) in [
        ("prots", "ports"),
        ("ports nod=node1", "node"),
        ("ports swich1", "switch1"),
        ("inject link-dwon node1", "link-down"),
        ("inject link-down node1 fro=2s", "for"),
        ("inject command-fails opcode=QUERY_WF", "QUERY_FW"),
        ("inject command-fails status=bad-paramter", "BAD_PARAMETER"),
        ("inject command-altered node1 QUERY_FW field=page value=1", "pages"),
        ("inject packet-drop opcode=WRITE_LSAT", "WRITE_LAST"),
        ("inject packet-drop packet=akc", "ack"),
        ("inject packet-drop attribute=SMInof", "SM_INFO"),
        ("inject counter-set node1 counter=SymbolError value=1", "SymbolErrorCounter"),
        ("inject async-event node1 event=port-dwn", "PORT_DOWN"),
        ("inject link-retrain node1 speed=QDRR", "QDR"),
        ("counters counter=PortRecvErrors", "PortRcvErrors"),
        ("diagnoses code=cq-overun", "cq-overrun"),
        ("record pakcet", "packet"),
        ("help packet-dorp", "packet-drop"),
    ] {
        let refusal = bench.refusal(line);
        assert!(refusal.ends_with(&format!("did you mean `{suggestion}`?")), "{line}: {refusal}");
    }
}

#[test]
fn nonsense_is_refused_with_its_cause_and_changes_nothing() {
    let mut bench = Bench::new();
    for (line, cause) in [
        ("inject link-down", "the field `node` is missing"),
        ("inject link-down node1 for=2", "`for` must be a time"),
        ("inject link-down node1 for=-1s", "`for` must be a time"),
        ("inject link-down node1 for=1s duration=1s", "given twice"),
        ("inject link-down node1 rate=0.5", "no field `rate`"),
        ("inject link-down node1 3", "node1 has no port 3"),
        ("inject link-down node1 2", "node1 port 2 has no cable"),
        ("inject link-down node1 256", "from 0 to 255"),
        ("inject link-flap node1 for=1s", "they need `every`"),
        ("inject link-flap node1 every=50ms", "longer than `down`"),
        ("inject link-retrain node1", "give `width` or `speed`"),
        ("inject packet-drop rate=2", "a share from 0 to 1"),
        ("inject packet-drop rate=NaN", "a share from 0 to 1"),
        ("inject packet-drop nth=0", "count from 1"),
        ("inject packet-drop port=1", "need `node`"),
        ("inject spurious-interrupt node1 every=1ns", "at least 10us"),
        ("inject spurious-interrupt node1 vector=9999", "vectors"),
        ("inject dma-blocked switch1", "switch1 has no card"),
        ("inject switch-reboot node1", "node1 has a card"),
        ("inject sm-moves to=node1", "node1 has a card"),
        ("inject recable switch1 to=node3", "needs `port`"),
        ("inject recable node1 to=node1 to_port=1", "two different ports"),
        ("inject lid-change node1 lid=0xc000", "from 1 to 0xbfff"),
        ("inject lid-change node1 lid=1", "switch1 port 0 has that LID"),
        ("inject counter-set node1 counter=LinkDownedCounter value=256", "stops at 255"),
        ("inject command-altered node1 QUERY_FW field=4095:2 value=1", "within a mailbox"),
        ("inject command-altered node1 QUERY_FW field=pages value=0x10000", "16 bits"),
        ("inject async-event node1 event=CQ_ERROR", "needs `cq`"),
        ("clear 9", "no fault 9"),
        ("wqes node1 5", "no QP 0x5"),
        ("cqes node1 5", "no CQ 0x5"),
        ("routes node1", "not a switch"),
        ("trace node1 999", "no port has LID"),
        ("status now", "no field is left for `now`"),
        ("ports \"node1", "not closed"),
        ("ports \x1b[2J", "`\\u{1b}[2J`"),
    ] {
        let refusal = bench.refusal(line);
        assert!(refusal.contains(cause), "{line}: {refusal}");
    }
    assert_eq!(bench.ctl("faults"), json!([]));
}

#[test]
fn json_and_words_say_the_same() {
    let json = json!({
        "command": "inject", "fault": "packet-delay", "node": "node1", "qp": 72,
        "packet": ["rc", "ack"], "delay": "1500us", "for": "2s", "rate": 0.5,
    });
    let words = "inject packet_delay node1 qp=0x48 packet=rc,ack delay=1.5ms for=2s rate=50%";
    let command: Control = words.parse().unwrap();
    assert_eq!(serde_json::from_value::<Control>(json.clone()).unwrap(), command);
    assert_eq!(json!(command), json);
    let error = Control::from_json(json!({"command": "qps", "nodes": "node1"})).unwrap_err();
    assert_eq!(error.suggestion(), Some("node"));
    for bad in [json!([]), json!({}), json!({"command": 1}), json!({"command": "qps", "node": []})]
    {
        Control::from_json(bad).unwrap_err();
    }
}

#[test]
fn nodes_and_ports_are_found_by_name_and_by_guid() {
    let mut bench = Bench::new();
    let nodes = bench.ctl("nodes");
    assert_eq!(column(&nodes, "kind"), json!(["card", "card", "ca", "switch"]));
    assert_eq!(column(&nodes, "links_up"), json!([1, 1, 1, 3]));
    assert_eq!(bench.ctl(&format!("nodes {}", nodes[1]["guid"])), json!([nodes[1]]));
    assert_eq!(column(&bench.ctl("ports node2"), "state"), json!(["ACTIVE", "DOWN"]));
    assert_eq!(bench.port("node2", "lid"), bench.host(1).port_info(1).unwrap().lid().0);
    let status = bench.ctl("status");
    assert_eq!((&status["active_ports"], &status["sm_state"]), (&json!(6), &json!("MASTER")));
}

#[test]
fn a_stuck_qp_shows_its_psns_and_wqes() {
    let mut bench = Bench::new();
    let (a, b) = (bench.a, bench.b);
    bench.write();
    bench.inject("packet-drop node1");
    bench.send(1);
    bench.pass(ms(100));
    let qp = bench.ctl(&format!("qps node1 {}", a.qp.number))[0].clone();
    let keys = ["state", "send_psn", "acked_psn", "in_flight", "waits_for", "retries_used"];
    assert_eq!(json!(keys.map(|key| &qp[key])), json!(["RTS", 9, 7, 1, "ack", 1]));
    assert_eq!(qp["remote_qp"], b.qp.number.0);
    assert_eq!(column(&bench.ctl("qps node2"), "receives").as_array().unwrap().last().unwrap(), 1);

    for (node, end, opcode, length) in
        [("node1", a, "SEND_IMMEDIATE", 8), ("node2", b, "RECEIVE", 64)]
    {
        let wqes = bench.ctl(&format!("wqes {node} {}", end.qp.number));
        assert_eq!(
            (column(&wqes, "opcode"), &wqes[0]["length"]),
            (json!([opcode]), &json!(length))
        );
        assert!(
            wqes[0]["segments"].as_str().unwrap().contains(&format!("lkey={:#x}", end.region.key))
        );
    }
    bench.ctl("clear");
    assert_eq!(bench.bed.wait(b.cq).unwrap().immediate, Some(1), "looking took nothing away");
}

#[test]
fn cqes_and_regions_are_decoded() {
    let mut bench = Bench::new();
    let a = bench.a;
    bench.write();
    bench.send(1);
    bench.bed.settle().unwrap();
    let cqes = bench.ctl(&format!("cqes node1 {}", a.cq.number));
    assert_eq!(column(&cqes, "opcode"), json!(["WRITE", "SEND_IMMEDIATE"]));
    assert_eq!(column(&cqes, "polled"), json!([true, false]));
    let find = |rows: Value, key: &str, value: u32| {
        rows.as_array().unwrap().iter().find(|row| row[key] == value).unwrap().clone()
    };
    let cq = find(bench.ctl("cqs node1"), "cq", a.cq.number);
    assert_eq!((&cq["written"], &cq["polled"]), (&json!(2), &json!(1)));
    let region = find(bench.ctl("regions node1"), "key", a.region.key);
    assert_eq!((&region["length"], &region["access"][4]), (&json!(BYTES), &json!("atomic")));
}

#[test]
fn routes_groups_and_traces_follow_the_subnet() {
    let mut bench = Bench::new();
    let (end, _) = join_broadcast(&mut bench, 1);
    let group = bench.ctl("groups")[0].clone();
    assert_eq!(group["members"], json!(["node2"]));
    assert_eq!(group["attached"], json!([format!("node2/{}", end.qp.number)]));
    let routes = bench.ctl("routes switch1");
    assert_eq!(column(&routes, "ports"), json!([[0], [1], [2], [3], [2]]));
    assert_eq!(column(&routes, "destination"), json!(["switch1", "node1", "node2", "node3", null]));
    let lid = bench.port("node3", "lid");
    assert_eq!(
        column(&bench.ctl(&format!("trace node1 {lid}")), "peer"),
        json!(["switch1", "node3"])
    );
    bench.inject("sm-down");
    bench.inject("link-down node3");
    assert!(bench.refusal("trace node1 node3").contains("switch1 port 3, which is not active"));
}

#[test]
fn diagnoses_are_filtered_by_node_and_code() {
    let mut bench = Bench::new();
    bench.inject("link-down node2");
    bench.write();
    let all = bench.ctl("diagnoses node1");
    let code = all[0]["code"].clone();
    assert!(all[0]["message"].as_str().unwrap().contains("RETRIES_EXCEEDED"), "{all}");
    assert_eq!(bench.ctl(&format!("diagnoses code={code}")), json!([all[0]]));
}

#[test]
fn a_sweep_asks_the_cards_again() {
    let mut bench = Bench::new();
    bench.ctl("sweep");
    bench.pass(ms(10));
    assert!(bench.log(Topic::Packet).concat().contains("to node2: SUBNET_DIRECTED GET NODE_INFO"));
    bench.inject("sm-down");
    assert!(bench.refusal("sweep").contains("not running"));
}

#[test]
fn a_node_comes_back_under_another_guid() {
    let mut bench = Bench::new();
    for (node, guid) in [("node3", "0x0002c90300aa0000"), ("switch1", "0x0002c90300bb0000")] {
        bench.ctl(&format!("set-guid {node} {guid}"));
        bench.inject(&format!("switch-reboot {node} after=1s"));
        bench.pass(ms(4000));
        assert_eq!(bench.ctl(&format!("nodes {guid}"))[0]["node"], node);
        assert_eq!(bench.ctl("status")["active_ports"], 6);
    }
    bench.ctl("set-guid node3 0x77 port=1");
    assert_eq!(bench.port("node3", "guid"), "0x0000000000000077");
    assert!(bench.refusal("set-guid switch1 0").contains("zero"));
}
