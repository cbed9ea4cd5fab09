//! What a script that fails, or is wrong, is told.

use std::time::Duration;

use scenarios::{RunOptions, Script, Verdict};

use crate::{assert_passes, assert_stops, run};

/// One line, so that what follows is line 2.
const PAIR: &str =
    "let a = host(); let b = host(); start(); let q = a.qp(); let r = b.qp(); connect(q, r);\n";

fn with_pair(text: &str) -> scenarios::Run {
    run(&format!("{PAIR}{text}"))
}

#[test]
fn a_failure_shows_its_line_both_sides_and_the_cause() {
    let run =
        with_pair("q.post_send(#{ op: \"WRITE\", length: 8, rkey: 5 });\nq.wait_completion();");
    let parts = [
        "test.rhai:3: q.wait_completion();",
        "expected: #{ status: \"OK\" }",
        "actual: .status is \"REMOTE_ACCESS\"",
        "NAK",
        "node2 diagnosis [",
    ];
    assert_stops(&run, Verdict::Failed, &parts);
    assert_eq!((run.line, &*run.repeat), (Some(3), "hcasim run test.rhai --seed 0"));
}

#[test]
fn every_wait_ends_at_its_deadline() {
    let began = with_pair("").lab.unwrap().end;
    for (wait, text) in [
        (r#"q.wait_completion(#{}, "2s")"#, "no completion came within 2s"),
        (r#"wait_event("trap", #{ number: 257 }, "2s")"#, "actual: none at all"),
        (r#"a.wait_port(1, #{ state: "DOWN" }, "2s")"#, "state: \"ACTIVE\""),
        (r#"a.wait_counters(1, #{ PortRcvErrors: 1 }, "2s")"#, "PortRcvErrors: 0"),
        (r#"wait_until(|| false, "2s")"#, "still false after 2s"),
        (r#"wait_fired(fault("sa-busy"), "2s")"#, "did not fire within 2s"),
    ] {
        let run = with_pair(wait);
        assert_stops(&run, Verdict::Failed, &[text, "test.rhai:2: "]);
        assert_eq!(run.lab.unwrap().end - began, Duration::from_secs(2), "{wait}");
    }
}

#[test]
fn an_event_satisfies_one_wait_and_forget_hides_it() {
    let write =
        r#"q.post_send(#{ op: "WRITE" }); wait_event("packet", #{ opcode: "WRITE_ONLY" });"#;
    let again =
        with_pair(&format!(r#"{write} wait_event("packet", #{{ opcode: "WRITE_ONLY" }});"#));
    assert_stops(&again, Verdict::Failed, &["no such packet event", "ACKNOWLEDGE"]);
    assert_passes(&with_pair(&format!(
        r#"{write} sleep("1s"); expect(events("packet").len(), 2); forget(); expect(events("packet"), []);"#
    )));
}

#[test]
fn a_fault_that_never_fired_fails_the_run() {
    let script = |more: &str| {
        format!("{PAIR}fault(\"packet-drop\", #{{ node: a, {more} }});\nexpect(true);")
    };
    let parts = ["never fired: packet-drop node=node1", "test.rhai:2: "];
    assert_stops(&run(&script("")), Verdict::Failed, &parts);
    assert_passes(&run(&script("optional: true")));

    let mut options = RunOptions::default();
    options.faults = false;
    assert_passes(&scenarios::run(&Script::new("off", script("")), &options));
    let typo = scenarios::run(&Script::new("off", script("pakket: 1")), &options);
    assert_stops(&typo, Verdict::Invalid, &["did you mean `packet`?"]);
}

#[test]
fn a_typo_gets_a_suggestion() {
    for (text, suggestion) in [
        ("q.post_sned(#{})", "post_send"),
        ("if false { conect(q, r); }", "connect"),
        ("fn unused() { [1].lenn() }", "len"),
        ("let client = q; clinet.poll()", "client"),
        ("a.qp(#{ servise: \"UD\" })", "service"),
        ("q.post_send(#{ op: \"WRTIE\" })", "WRITE"),
        ("a.port().sm_ldi", "sm_lid"),
        ("expect(a.port(), #{ stat: 1 })", "state"),
        ("expect([a.port()], containing(#{ stat: 1 }))", "state"),
        ("q.wait_completion(#{ status: \"RETRY_EXCEEDED\" })", "RETRIES_EXCEEDED"),
        ("events(\"pakcet\")", "packet"),
        ("events(\"packet\", #{ opcod: \"NAK\" })", "opcode"),
        ("events(\"packet\", #{ opcode: other_than(\"send_only\") })", "SEND_ONLY"),
        ("events(\"packet\", #{ destination: \"node02\" })", "node2"),
        ("events(\"diagnosis\", #{ code: \"cq-overun\" })", "cq-overrun"),
        ("events(\"diagnosis\", #{ severity: \"driver-mistake\" })", "driver mistake"),
        ("a.wait_counters(1, #{ SymbolError: 1 })", "SymbolErrorCounter"),
        ("\"swich1\".port()", "switch1"),
        ("fault(\"link-dwon\", #{ node: a })", "link-down"),
        ("ctl(\"qsp\")", "qps"),
        ("a.sa(#{ attribute: \"PathRecord\", fields: #{ dgdi: 1 } })", "dgid"),
        ("a.firmware(\"QUERY_WF\")", "QUERY_FW"),
    ] {
        let hint = format!("did you mean `{suggestion}`?");
        assert_stops(&with_pair(text), Verdict::Invalid, &[&hint, "test.rhai:2: "]);
    }
}

#[test]
fn a_misspelt_function_is_found_before_anything_runs() {
    let run = with_pair("slep(\"1s\");");
    assert!(run.verdict == Verdict::Invalid && run.lab.is_none());
}

#[test]
fn misuse_names_its_cause() {
    for (text, cause) in [
        ("connect(q)", "it is connect(qp, peer, attributes?)"),
        ("sleep(5)", "`time` must be a time such as"),
        ("sleep(\"-1s\")", "`time` must be a time such as"),
        ("connect(q, r, #{ retries: 8 })", "`retries` must be a number from 0 to 7, not 8"),
        ("a.post_send(#{})", "`qp` must be a QP"),
        ("a.boot(); q.poll()", "since its host's last boot"),
        ("q.post_send(#{ length: 0xffffffff })", "more `memory`"),
        ("q.post_send(#{ data: \"€\" })", "no character above"),
        ("q.read_memory(0xffffffff, 0xffffffff)", "past the end"),
        ("a.run(\"true\")", "needs a guest"),
        ("a.port(3)", "node1 has no port 3"),
        ("host()", "declared before"),
        ("kill(3)", "a process, from launch()"),
        ("matching(\"(\")", "no regular expression"),
        ("a.sa(#{ attribute: \"PathRecord\", fields: #{ sl: 16 } })", "from 0 to 15"),
        ("fault(\"sm-down\", #{ for: \"1s\" })", "quotes"),
        ("let v = []; for i in 0..40 { v = [v]; } expect(v, 1)", "nested more than"),
        ("", "expects nothing"),
    ] {
        assert_stops(&with_pair(text), Verdict::Invalid, &[cause]);
    }
}

#[test]
fn a_failure_cannot_be_caught() {
    let texts = ["[1].filter(|n| expect(n, 2));", "[1].map(|n| expect(n, 2));"];
    for text in texts {
        assert_stops(&run(text), Verdict::Failed, &["expected: 2\n  actual: 1"]);
    }
}

#[test]
fn patterns_fit_what_they_say() {
    for (actual, fitting, other) in [
        ("3", "at_least(3)", "at_least(3.5)"),
        ("0.5", "at_most(1)", "at_most(0)"),
        ("2", "2.0", "\"2\""),
        ("\"abc\"", "containing(\"bc\")", "\"bc\""),
        ("\"a12\"", "matching(`^a\\d+$`)", "matching(`^\\d`)"),
        ("[1, 2]", "containing(2)", "[1]"),
        ("#{ a: 1, b: [2] }", "#{ b: [one_of([1, 2])] }", "#{ a: other_than(1) }"),
        ("0xffff_ffff_ffff_fffe", "-2", "0xffff_ffff_ffff_ffff"),
        ("()", "()", "#{}"),
    ] {
        assert_passes(&run(&format!("expect({actual}, {fitting})")));
        assert_stops(&run(&format!("expect({actual}, {other})")), Verdict::Failed, &["expected"]);
    }
}

#[test]
fn scripts_have_limits() {
    assert_stops(&run("fn f(n) { f(n + 1) } f(0)"), Verdict::Failed, &["nested more than 64"]);
    assert_stops(&run("loop {}"), Verdict::Failed, &["limit of", "steps"]);
    assert_stops(&run("let s = \"x\"; loop { s += s; }"), Verdict::Invalid, &["too large"]);
    assert_stops(&run(&"(".repeat(10_000)), Verdict::Invalid, &["complexity"]);

    let mut options = RunOptions::default();
    options.timeout = Duration::from_millis(200);
    for endless in ["loop { random_text(100000); }", "loop { sleep(\"8000h\"); }"] {
        let run = scenarios::run(&Script::new("slow", endless), &options);
        assert_stops(&run, Verdict::Failed, &["its limit of 200ms"]);
    }
}

#[test]
fn a_host_program_is_judged_by_its_status_and_ends_with_the_run() {
    let run = run(r#"let sleeper = launch("node1", "sleep 600 & echo pid $!; wait");
        print(sleeper.wait_output("pid").split(" ")[1]);
        expect(run("node2", "echo out; echo err >&2; exit 3", #{ status: 3 }), #{ output: "out\n", errors: "err\n" });
        run("node2", "echo last words; false | true");"#);
    assert_stops(&run, Verdict::Failed, &["test.rhai:4: ", "actual: status 1", "last words"]);
    let folder = format!("/proc/{}/cwd", run.output.trim());
    let is_gone = |_| {
        std::thread::sleep(Duration::from_millis(10));
        std::fs::read_link(&folder).is_err()
    };
    assert!((0..1000).any(is_gone));
}

#[test]
fn text_stays_text_in_junit_and_in_the_repeat_command() {
    let script =
        Script::new("it's <a> & \"b\".rhai", r#"print("]]>\x01"); fail("</failure>\x1b[2J");"#);
    let failed = scenarios::run(&script, &RunOptions::default());
    assert_eq!(failed.repeat, r#"hcasim run 'it'\''s <a> & "b".rhai' --seed 0"#);
    let xml = crate::junit(&[failed, run("expect(true)"), run("nonsense(")]);
    let document = roxmltree::Document::parse(&xml).unwrap();
    let find = |tag: &str| document.descendants().find(|node| node.has_tag_name(tag)).unwrap();
    let counts =
        ["tests", "failures", "errors"].map(|name| find("testsuite").attribute(name).unwrap());
    assert_eq!(counts, ["3", "1", "1"]);
    assert_eq!(find("testcase").attribute("classname"), Some(script.name()));
    assert_eq!(find("failure").attribute("message"), Some(r"</failure>\u{1b}[2J"));
    assert_eq!(find("system-out").text(), Some("]]>\\u{1}\n"));
}

#[test]
fn no_single_step_hangs_grows_without_bound_or_hides_a_mistake() {
    assert_passes(&run(r#"let s = "a"; s.pad(10, ""); s.pad(4, "bc"); s.replace("b", "xy");
        expect(s, "axycxy");"#));
    for (text, words) in [
        (r#"let s = "a"; s.pad(100000, "a"); let u = s; s.replace("a", u);"#, "64 MiB"),
        (r#"let s = "a"; s.pad(100000, "a"); let u = s; s.replace('a', u);"#, "64 MiB"),
        (r#"let f = Fn("x"); f = Fn("x").curry(f, f); expect(true);"#, "name of a property"),
        ("try { expect(1, 2); } catch {} expect(true);", "try"),
    ] {
        let failure = run(text).failure.expect(text);
        assert!(failure.lines().next().unwrap().contains(words), "{failure}");
    }
}

#[test]
fn a_script_that_is_not_utf8_runs_with_a_warning() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, b"expect(true);\n// B\xfcro\n").unwrap();
    let run = scenarios::run(&scenarios::Script::open(file.path()).unwrap(), &Default::default());
    assert_eq!(run.verdict, scenarios::Verdict::Passed);
    assert!(run.diagnoses[0].starts_with("warning: line 2: bytes that are not UTF-8"));
}
