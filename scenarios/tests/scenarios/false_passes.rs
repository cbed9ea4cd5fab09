//! Scripts that check less than they seem to, and their likes that are sound.

use scenarios::{Run, RunOptions, Script, Verdict};

use crate::{assert_passes, assert_stops, run};

/// Runs `text` as line 2, after a line that has a check of its own.
fn with_pair(text: &str) -> Run {
    run(&format!(
        "let a = host(); let b = host(); start(); let q = a.qp(); let r = b.qp(); connect(q, r); expect(true);\n{text}"
    ))
}

#[track_caller]
fn assert_each_stops(verdict: Verdict, cases: &[(&str, &str)]) {
    for (text, cause) in cases {
        let run = with_pair(text);
        assert_eq!((run.verdict, run.line), (verdict, Some(2)), "{text}: {:?}", run.failure);
        assert_stops(&run, verdict, &[cause]);
    }
}

#[track_caller]
fn assert_each_passes(texts: &[&str]) {
    for text in texts {
        assert_eq!(with_pair(text).failure, None, "{text}");
    }
}

#[test]
fn a_value_that_is_thrown_away_is_an_error() {
    let (nothing, away) = ("checks nothing", "thrown away");
    assert_each_stops(
        Verdict::Invalid,
        &[
            (r#"a.port().state == "DOWN";"#, nothing),
            (r#"a.port().state == "DOWN""#, nothing),
            ("if true { a.port().lid > 5 } sleep(\"1s\");", nothing),
            ("for n in 0..2 { n == 1 && n != 2 }", nothing),
            ("switch 1 { 1 => 2 < 1, _ => () }", nothing),
            ("5 in a.port().pkeys;", nothing),
            (r#"fn is_down(n) { n.port().state == "DOWN"; } is_down(a);"#, nothing),
            ("[1].for_each(|| this == 2);", nothing),
            (r#"let is_down = a.port().state == "DOWN";"#, nothing),
            ("a.port().lid;", away),
            ("a.port();", away),
            (r#"events("trap");"#, away),
            ("[1].all(|n| n == 2);", away),
            ("at_least(3);", away),
            ("|| a.port();", away),
        ],
    );
    assert!(with_pair("1 == 2;").lab.is_none(), "it is found before anything runs");
    assert_each_passes(&[
        r#"a.port().lid > 0 || fail("no LID");"#,
        "fn is_up(n) { n.port().lid > 0 } expect(is_up(a));",
        "let x = if true { 1 } else { 2 }; expect(switch x { 1 => true, _ => false });",
        r#"fn ask(n) { n.firmware("NOP").status } ask(a);"#,
        "let all = [[1]]; all[0].push(2); all.map(|x| expect(x, [1, 2])); q.poll();",
    ]);
}

#[test]
fn a_check_that_can_never_run_is_an_error() {
    let cases = [
        "fn unused() { expect(1, 2); }",
        "fn inner() { fail(\"x\"); } fn outer() { inner(); }",
        "fn endless() { endless(); wait_event(\"trap\"); }",
        "let unused = || q.wait_completion();",
        "return; expect(1, 2);",
        "fn f() { return 1; expect(1, 2); } f();",
        "for n in 0..2 { if n == 0 { continue; } else { break; } expect(1, 2); }",
    ];
    assert_each_stops(Verdict::Invalid, &cases.map(|text| (text, "can never run")));
}

#[test]
fn a_check_that_never_ran_fails_unless_another_run_could_reach_it() {
    let cases = [
        r#"for done in q.poll() { expect(done.status, "OK"); }"#,
        "q.poll().for_each(|| expect(this.id, 1));",
        r#"if a.port().state == "DOWN" { expect(1, 2); }"#,
        "if true { return; } expect(1, 2);",
        "fn f() { expect(1, 2); } while false { f(); }",
        "print(faults_on()); for x in [] { q.wait_completion(); }",
    ];
    assert_each_stops(Verdict::Failed, &cases.map(|text| (text, "never ran")));
    for text in [
        "if seed() == 1 { expect(1, 2); }",
        r#"if a.port().state != "ACTIVE" { a.wait_ports(); }"#,
        "for n in 0..random(0, 0) { expect(1, 2); }",
        "fn f() { expect(1, 2); } if !faults_on() { f(); }",
        "let f = || expect(a, 2); if !faults_on() { f.call(); }",
        "if false { expect(1, 2); } else { print(\"not here\"); }",
    ] {
        let run = with_pair(text);
        assert_passes(&run);
        assert_eq!((run.checks, run.skipped_lines), (1, vec![2]), "{text}");
    }
    let run = with_pair(
        r#"fn f(n) { n.expect(1); } fn g(n) { expect(n, 1); } fn h() { expect(true); }
        [1].map(f); Fn("g").call(1); let i = || h(); i.call(); if false { fail("x"); }
        expect(a.wait_port(1, #{}).lid, at_least(1)); wait_until(|| true);"#,
    );
    assert_passes(&run);
    assert_eq!((run.checks, run.skipped_lines), (7, vec![]));
}

#[test]
fn an_error_completion_must_be_seen() {
    let bad = r#"q.post_send(#{ op: "WRITE", length: 8, rkey: 5 });"#;
    let with_bad = |more: &str| with_pair(&format!("{bad}\n{more}"));
    let unseen = ["node1's send queue failed with REMOTE_ACCESS, and nobody polled"];
    for more in ["", "sleep(\"1s\"); r.poll();"] {
        assert_stops(&with_bad(more), Verdict::Failed, &[unseen[0], "test.rhai:2: "]);
    }
    for more in ["sleep(\"1s\"); connect(q, r);", "sleep(\"1s\"); a.boot();"] {
        assert_stops(&with_bad(more), Verdict::Failed, &unseen);
    }
    for more in [
        r#"q.post_send(#{}); q.wait_completion(#{ status: "REMOTE_ACCESS" });"#,
        r#"sleep("1s"); q.poll();"#,
        r#"wait_event("completion", #{ status: "REMOTE_ACCESS" });"#,
    ] {
        assert_passes(&with_bad(more));
    }
    // The receive fails too, for the cause that the sender has been told.
    assert_each_passes(&[
        r#"r.post_receive(#{ length: 1 }); q.post_send(#{ length: 9 }); q.wait_completion(#{ status: other_than("OK") });"#,
        r#"r.post_receive(); r.modify(#{ state: "ERROR" }); sleep("1s");"#,
    ]);
}

#[test]
fn a_launched_command_must_start_and_must_not_fail_unseen() {
    let missing = "switch1 has no program `opensmm`";
    assert_each_stops(
        Verdict::Invalid,
        &[
            (r#"launch("switch1", "opensmm -p 15");"#, missing),
            (r#"launch("switch1", "exec opensmm");"#, missing),
        ],
    );
    let ended = |command: &str| format!(r#"launch("switch1", "cd /; {command}");"#);
    let fault = r#"fault("link-flap", #{ node: b }); sleep("1ms");"#;
    assert_each_stops(
        Verdict::Failed,
        &[
            (&ended("exit 3"), "status 3"),
            (&format!("{fault} {}", ended("opensmm")), "opensmm: command not found"),
        ],
    );
    assert_each_passes(&[
        &ended("true"),
        &format!("{fault} {}", ended("exit 3")),
        r#"launch("switch1", "exit 3").wait_exit(#{ status: 3 });"#,
        r#"launch("switch1", "opensmm || true"); launch("switch1", "f () { :; }; A=1 f");"#,
    ]);
}

#[test]
fn a_misspelt_name_is_an_error_wherever_it_is_compared() {
    let ask = r#"let answer = a.sa(#{ attribute: "NodeRecord", fields: #{ lid: 1 } });"#;
    for (text, meant) in [
        (
            r#"expect(answer.status, other_than("SA_INSUFICIENT_COMPONENTS"))"#,
            "SA_INSUFFICIENT_COMPONENTS",
        ),
        (r#"expect(answer, other_than(#{ status: "BUZY" }))"#, "BUSY"),
        (r#"expect(answer.status, one_of(["OK", "BUZY"]))"#, "BUSY"),
        (r#"expect(answer.status != "BUZY")"#, "BUSY"),
        (r#"expect(answer.status !in ["BUZY"])"#, "BUSY"),
        (r#"let s = a.port().state; let f = || s != "DWON"; expect(f.call())"#, "DOWN"),
        (r#"expect(q.query().state, other_than("EROR"))"#, "ERROR"),
        (r#"expect(a.firmware("NOP").status, other_than("BAD_OPCOED"))"#, "BAD_OPCODE"),
        (r#"expect(ctl("ports"), other_than(containing(#{ state: "DWON" })))"#, "DOWN"),
        (r#"expect(ctl("trace", #{ from: a, to: b })[0].peer, other_than("swich1"))"#, "switch1"),
        (r#"a.wait_port(1, #{ speed: other_than("FRD") })"#, "FDR"),
        (r#"expect(events("link", #{ rate: "4x FRD" }), [])"#, "4x FDR"),
        (r#"q.wait_completion(#{ op: other_than("WRTIE") })"#, "WRITE"),
    ] {
        let hint = format!("did you mean `{meant}`?");
        assert_each_stops(Verdict::Invalid, &[(&format!("{ask} {text}"), &hint)]);
    }
    assert_each_passes(&[
        r#"r.write_memory(0, "OK"); expect(r.read_memory(0, 2), other_than("KO"));"#,
        r#"let s = a.port().state; expect(s != "" && s != "none"); s += "!"; expect(s, other_than("x"));"#,
        r#"q.post_send(#{ op: "WRITE", id: #{ queue: "send" } }); q.wait_completion().id.queue.expect(other_than("x"));"#,
    ]);
}

#[test]
fn a_pattern_that_can_never_fit_is_an_error() {
    let never = "can never fit";
    assert_each_stops(
        Verdict::Invalid,
        &[
            (r#"expect(a.port().lid, other_than("7"))"#, never),
            ("expect(a.port(), #{ state: other_than(1) })", never),
            ("expect(a.port(), other_than(#{ state: at_least(1) }))", never),
            (r#"expect(a.port().pkeys, other_than(containing("0x7fff")))"#, never),
            (r#"expect("abc", other_than(containing(matching("b"))))"#, never),
            (r#"expect(events("packet", #{ qp: "7" }), [])"#, never),
            (r#"expect(events("link", #{ up: "false" }), [])"#, never),
            (r#"expect(events("packet", #{ time: "1s" }), [])"#, never),
            (r#"a.wait_counters(1, #{ PortRcvErrors: other_than("0") })"#, never),
            (r#"run("switch1", "true", #{ status: other_than("0") })"#, never),
            ("a.allow_report(other_than(5))", never),
            (r#"a.allow_report("one\ntwo")"#, "must be one line"),
            (r#"expect(events("packet", #{ kind: "link" }), [])"#, "no kind of event here"),
            (r#"expect(events("command", #{ node: "switch1" }), [])"#, "no card `switch1`"),
            (r#"expect(events("packet", #{ opcode: containing("WRTIE") }), [])"#, "no opcode that"),
            (r#"expect(a.port().lid != "2")"#, "never equals a number"),
            ("expect(a.port().state != 1)", "never equals a number"),
        ],
    );
    assert_each_passes(&[
        r#"expect(1, one_of([1, "one"])); expect(1, other_than(())); expect((), other_than(1));"#,
        r#"expect([1, "a"], other_than(containing("b")));"#,
        r#"expect(events("packet", #{ opcode: matching("^WRITE"), destination: "LID 49152" }), []);"#,
    ]);
}

#[test]
fn a_link_event_is_found_under_both_ends() {
    assert_passes(&with_pair(
        r#"fault("link-down", #{ node: b }); sleep("1s");
        let at_switch = #{ node: "switch1", port: 2, peer: b, peer_port: 1, up: false };
        expect(events("link", #{ node: "switch1" }), [at_switch]);
        expect(events("link", #{ peer: b }), [at_switch]);
        expect(events("link", #{ node: b }), [#{ port: 1, peer: "switch1", peer_port: 2 }]);
        expect(events("link").len(), 1);
        expect(events("link", #{ node: "switch1", port: 1 }), []);
        expect(events("link", #{ node: other_than(b) }), []);
        wait_event("link", at_switch, "0s");
        expect(events("link", #{ node: ctl("nodes", #{ node: "switch1" })[0].guid }), [at_switch]);
        for end in [b, "switch1"] {
            expect(ctl("events", #{ node: end, kinds: ["link"], count: 1 }), [#{ up: false }]);
        }"#,
    ));
}

#[test]
fn a_broken_route_is_an_answer() {
    let route = "let route = #{ from: a, to: b };";
    let cut = format!(r#"{route} fault("link-down", #{{ node: b }}); sleep("1ms");"#);
    let expecting = format!(
        r#"{cut} expect(ctl("trace", route), #{{ error: containing("LID") }});
        expect(ctl("trace", route).error, other_than(())); print(ctl("trace", route));"#
    );
    let run = with_pair(&expecting);
    assert_passes(&run);
    assert!(run.output.contains("LID"), "{}", run.output);
    assert_each_passes(&[
        &format!(r#"{route} expect(ctl("trace", route).error, ());"#),
        r#"expect(ctl("wqes", #{ node: a, qp: a.qp().number }).error, containing("RESET"));"#,
        r#"expect(ctl("cqes", #{ node: a, cq: 9999 }).error, containing("no CQ"));"#,
    ]);
    for unaware in [
        r#"ctl("trace", route);"#,
        r#"expect(ctl("trace", route).len(), at_least(1));"#,
        r#"for hop in ctl("trace", route) { print(hop); }"#,
        r#"print(ctl("trace", route)[0]);"#,
        r#"expect(ctl("trace", route), other_than(containing(#{ node: b })));"#,
    ] {
        assert_each_stops(Verdict::Failed, &[(&format!("{cut} {unaware}"), "LID")]);
    }
    assert_each_stops(Verdict::Invalid, &[(r#"ctl("trace", #{ from: a, to: "nod2" });"#, "node2")]);
}

#[test]
fn the_library_has_no_check_that_can_never_run() {
    // A run that is out of time stops at its first step, after its text has been checked.
    let mut options = RunOptions::default();
    options.timeout = std::time::Duration::ZERO;
    for script in scenarios::library() {
        let text = format!("while true {{}}\n{}", script.text());
        let run = scenarios::run(&Script::new(script.name(), text), &options);
        assert_stops(&run, Verdict::Failed, &["its limit"]);
    }
}

#[test]
fn a_run_tells_what_was_wrong_with_its_files_and_requests() {
    let run = run(r#"lab(#{ partitions_text: "Default=0x7fff, defmembr=full : ALL=full;",
            topology_text: "Switch 8 \"s\"\n[1] \"a\"[1]\n\nHca 2 \"a\"\n[1] \"s\"[1]\n\nibwarn: [7] mad_rpc: failed\n" });
        let a = host(); start();
        for n in 0..3 { a.firmware(0x777); }
        expect(true);"#);
    assert_passes(&run);
    let [topology, partitions, driver] = &run.diagnoses[..] else { panic!("{:?}", run.diagnoses) };
    assert!(topology.contains("topology_text"), "{topology}");
    assert!(partitions.contains("[partition-file]") && partitions.contains("defmembr"));
    assert!(driver.starts_with("node1: driver mistake [") && driver.ends_with("(3 in all)"));
    assert!(crate::junit(&[run]).contains("(3 in all)</system-err>"));
}
