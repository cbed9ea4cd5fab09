//! `hcasim run`, as CI uses it.

mod isolation;
mod outputs;
mod stopping;

use std::fs;

use tempfile::TempDir;

use crate::common::{expect_status, hcasim};

/// A folder with a script that passes and one that fails on odd seeds.
fn folder() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("my tests")).unwrap();
    let put = |name: &str, text: &str| fs::write(folder.path().join(name), text).unwrap();
    put(
        "my tests/good.rhai",
        "let a = host(); start(); print(\"hello\"); expect(a.port().lid, at_least(1));",
    );
    put("my tests/odd.rhai", "start();\nexpect(seed() % 2, 0);");
    put("wrong.rhai", "strat();");
    folder
}

/// Standard output and error, together.
#[track_caller]
fn run(folder: &TempDir, arguments: &[&str], status: i32) -> String {
    let (stdout, stderr) =
        expect_status(hcasim(&["run"]).args(arguments).current_dir(folder), status);
    stdout + stderr.as_str()
}

#[test]
fn send_buffers_are_checked_if_the_script_or_else_the_command_line_says_so() {
    let folder = folder();
    let script = |options: &str| {
        format!(
            r#"lab(#{{ {options} }}); let a = host(); let b = host(); start();
            let q = a.qp(); connect(q, b.qp());
            q.post_send(#{{ op: "WRITE", length: 64 }});
            sleep("5ms");
            expect(q.poll(), []);
            q.wait_completion();"#
        )
    };
    for (options, flags, status) in [
        ("", &[][..], 1),
        ("", &["--check-send-buffers"], 0),
        ("check_send_buffers: true", &[], 0),
        ("check_send_buffers: false", &["--check-send-buffers"], 1),
    ] {
        fs::write(folder.path().join("held.rhai"), script(options)).unwrap();
        run(&folder, &[&["held.rhai"], flags].concat(), status);
    }
}

#[test]
fn a_sweep_names_each_failure_and_how_to_repeat_it() {
    let folder = folder();
    let text =
        run(&folder, &["my tests", "--seeds", "2..4", "--jobs", "3", "--junit", "out.xml"], 1);
    assert!(text.contains("FAILED  my tests/odd.rhai, seed 3"), "{text}");
    assert!(text.contains("to repeat: hcasim run 'my tests/odd.rhai' --seed 3\n"), "{text}");
    assert!(text.contains("\n5 passed, 1 failed in ") && !text.contains("hello"), "{text}");
    let xml = fs::read_to_string(folder.path().join("out.xml")).unwrap();
    assert!(xml.contains(r#"tests="6" failures="1" errors="0""#), "{xml}");
    run(&folder, &["my tests/odd.rhai", "--seed", "3"], 1);
}

#[test]
fn a_run_shows_its_checks_and_diagnoses_and_options_make_those_fail_it() {
    let folder = folder();
    let put = |name: &str, text: &str| fs::write(folder.path().join(name), text).unwrap();
    put(
        "p.rhai",
        r#"lab(#{ partitions_text: "Default=0x7fff, defmembr=full : ALL;" });
        start(); expect(1, 1); expect(2, 2);
        if seed() == 2 { expect(3, 3); }"#,
    );
    let text = run(&folder, &["p.rhai", "--seeds=1..2"], 0);
    assert!(text.contains("seed 1 (2 checks, not that on line 3, "), "{text}");
    assert!(text.contains("seed 2 (3 checks, "), "{text}");
    assert_eq!(text.matches("fabric: application error [partition-file]").count(), 1, "{text}");
    let text = run(&folder, &["p.rhai", "--strict"], 1);
    assert!(text.contains("defmembr") && text.contains("p.rhai --seed 0 --strict\n"), "{text}");
    run(&folder, &["p.rhai", "--strict", "--allow=partition-file"], 0);

    put("d.rhai", r#"let a = host(); start(); expect(a.firmware(0x777).status, "BAD_OPCODE");"#);
    assert!(run(&folder, &["d.rhai"], 0).contains("node1: driver mistake [unknown-command]"));
    assert!(run(&folder, &["d.rhai", "--strict"], 1).contains("allows no driver mistake"));
    run(&folder, &["d.rhai", "--strict", "--allow=bad-key,unknown-command"], 0);
    run(&folder, &["d.rhai", "--strict", "--allow=bad-key"], 1);
    run(&folder, &["d.rhai", "--fail-on=bad-key"], 0);
    assert!(run(&folder, &["dead-peer", "--fail-on=flushed"], 1).contains("note [flushed]"));
    run(&folder, &["quick", "--strict"], 0);
    for option in ["--allow", "--fail-on"] {
        assert!(run(&folder, &["d.rhai", option, "bad-kye"], 2).contains("mean `bad-key`?"));
    }
    assert!(run(&folder, &["d.rhai", "--allow=flushed", "--fail-on=flushed"], 2).contains("both"));
}

#[test]
fn junit_spares_a_file_that_a_wrong_script_never_came_to_read() {
    let folder = folder();
    let put = |name: &str, text: &str| fs::write(folder.path().join(name), text).unwrap();
    put("cluster.topo", "Switch 8");
    put("typo.rhai", r#"let t = "cluster.topo"; lab(#{ topology: t }); hosst();"#);
    assert!(run(&folder, &["typo.rhai", "--junit=cluster.topo"], 2).contains("not overwriting"));
    assert_eq!(fs::read(folder.path().join("cluster.topo")).unwrap(), b"Switch 8");
}

#[test]
fn filters_and_shards_choose_runs() {
    let folder = folder();
    let good = run(&folder, &["my tests", "--seed=1", "--filter=good", "--show-output"], 0);
    assert!(good.contains("\n  hello\n") && good.contains("1 passed"), "{good}");
    run(&folder, &["my tests", "--seed=1", "--skip=odd"], 0);
    run(&folder, &["my tests/odd.rhai", "--seeds=0..9", "--shard=1/2"], 0);
    assert!(
        run(&folder, &["my tests/odd.rhai", "--seeds=0..9", "--shard=2/2"], 1).contains("5 failed")
    );
}

#[test]
fn each_run_gets_files_of_its_own() {
    let folder = folder();
    run(&folder, &["my tests/good.rhai", "--pcap=one.pcap", "--events=one.jsonl"], 0);
    run(&folder, &["my tests/good.rhai", "--seeds=1..2", "--pcap=all.pcap"], 0);
    for name in ["one.pcap", "all-good-1.pcap", "all-good-2.pcap"] {
        assert!(fs::metadata(folder.path().join(name)).unwrap().len() > 1000, "{name}");
    }
    let log = fs::read_to_string(folder.path().join("one.jsonl")).unwrap();
    let mut events =
        log.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
    assert!(events.any(|event| event["opcode"] == "INIT_HCA" && event["node"] == "node1"));
}

#[test]
fn the_library_is_listed_shown_and_run_with_no_files() {
    let folder = folder();
    assert!(run(&folder, &["--list"], 0).contains("quick/path-migration  "));
    fs::write(folder.path().join("copy.rhai"), run(&folder, &["--show", "path-migration"], 0))
        .unwrap();
    assert!(run(&folder, &["path-migration", "copy.rhai"], 0).contains("2 passed"));
    assert!(run(&folder, &["path-migration", "--no-faults"], 1).contains("--seed 0 --no-faults"));
}

#[test]
fn bad_input_gives_status_2_and_loses_nothing() {
    let folder = folder();
    for (arguments, cause) in [
        (&["wrong.rhai", "my tests"][..], "did you mean `start`?"),
        (&["missing.rhai"], "No such file"),
        (&["my tests", "--filter=nothing"], "leave no scenario"),
        (&["my tests", "--shard=0/2"], "from 1 to N"),
        (&["my tests", "--seeds=5..1"], "a range such as"),
        (&["my tests", "--junit=missing/out.xml"], "cannot write"),
        (&["my tests", "--events=missing/out"], "cannot write"),
        (&["--pcap", "wrong.rhai", "my tests"], "not overwriting"),
    ] {
        let text = run(&folder, arguments, 2);
        assert!(text.contains(cause), "{text}");
    }
    assert_eq!(fs::read_to_string(folder.path().join("wrong.rhai")).unwrap(), "strat();");
}
