//! `hcasim topology`, as a user runs it.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

const PLAIN: &str = include_str!("../../fabric-sim/tests/topology/fixtures/plain.topo");

struct Run {
    status: i32,
    stdout: String,
    stderr: String,
}

impl Run {
    fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("{}", self.stderr))
    }
}

fn run_with_input(dir: &Path, args: &[&str], input: Stdio) -> Run {
    let mut command = Command::new(env!("CARGO_BIN_EXE_hcasim"));
    let output = command.arg("topology").args(args).current_dir(dir).stdin(input).output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|b| String::from_utf8(b).unwrap());
    Run { status: output.status.code().unwrap(), stdout, stderr }
}

fn run(dir: &Path, args: &[&str]) -> Run {
    run_with_input(dir, args, Stdio::null())
}

fn folder(files: &[(&str, &str)]) -> tempfile::TempDir {
    let dir = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = dir.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    dir
}

#[test]
fn a_file_is_summarised_and_what_was_skipped_is_said() {
    let dir = folder(&[("lab.topo", &format!("$ ibnetdiscover\n{PLAIN}"))]);
    let text = run(dir.path(), &["lab.topo"]);
    assert_eq!(
        (text.status, &*text.stderr),
        (0, "hcasim: lab.topo:1: skipped `$ ibnetdiscover`\n")
    );
    assert_eq!(
        text.stdout,
        "Switches           2\nCAs                2\nRouters            1\n\
         Links              6 (2 at 4x FDR10, 1 at 1x DDR, 1 at 2x NDR, 1 at 4x QDR, 1 at 4x FDR)\n"
    );
    let input = File::open(dir.path().join("lab.topo")).unwrap();
    let json = run_with_input(dir.path(), &["-", "--json"], input.into()).json();
    assert_eq!(["switches", "cas", "routers", "links"].map(|key| &json[key]), [2, 2, 1, 6]);
    assert_eq!(json["notices"][0]["file"], "standard input");
    assert_eq!(json.get("unreachable_pairs"), None);
}

#[test]
fn descriptions_stay_text() {
    let dir = folder(&[("f", &PLAIN.replace("gateway", "\\\",\x08\u{9b}2J\u{202e}"))]);
    let listed = run(dir.path(), &["f", "--list"]).stdout;
    assert!(listed.ends_with("12           \\\",\\u{8}\\u{9b}2J\\u{202e}\n"), "{listed}");
    let json = run(dir.path(), &["f", "--list", "--json"]);
    assert!(!json.stdout.contains(['\x08', '\u{9b}', '\u{202e}']));
    assert_eq!(
        json.json()["nodes"][4],
        json!({
            "kind": "router", "guid": "0x0002c90400cc0010", "name": "R-0002c90400cc0010",
            "description": "\\\",\x08\u{9b}2J\u{202e}", "level": 0, "ports": 1, "cabled_ports": 1,
            "lids": [12],
        })
    );
}

#[test]
fn a_generator_is_drawn_and_saved_and_reads_back() {
    let dir = folder(&[]);
    let args = ["fat-tree:4,speed=HDR", "--json", "--svg", "t.svg", "--write", "t.topo"];
    let made = run(dir.path(), &args).json();
    assert_eq!(made["levels"], json!([8, 8, 4]));
    assert_eq!(made["rates"], json!([{"width": "4x", "speed": "HDR", "links": 48}]));
    assert_eq!(run(dir.path(), &["t.topo", "--json"]).json(), made);
    assert!(fs::read_to_string(dir.path().join("t.svg")).unwrap().contains(">leaf8</text>"));
}

#[test]
fn a_file_wins_over_a_generator_of_its_name() {
    assert_eq!(run(folder(&[("pair", PLAIN)]).path(), &["pair", "--json"]).json()["links"], 6);
}

#[test]
fn includes_are_found_beside_their_file_or_in_the_working_directory() {
    let dir = folder(&[
        ("nets/top", "include \"a\"\ninclude \"b\"\n"),
        ("nets/a", "Hca 1 \"a\"\n[1] \"b\"[1]\n"),
        ("b", "Hca 1 \"b\"\nnoise\n[1] \"a\"[1]\n"),
    ]);
    let run = run(dir.path(), &["nets/top", "--json"]);
    assert_eq!(run.json()["links"], 1);
    assert_eq!(run.stderr, "hcasim: b:2: skipped `noise`\n");
}

#[test]
fn bad_input_gets_status_2_and_its_cause() {
    let dir = folder(&[
        ("good", PLAIN),
        ("cut", &PLAIN[..PLAIN.len() - 3]),
        ("loop", "include \"loop\""),
        ("device", "include \"/dev/zero\""),
        ("outer", "include \"good\""),
    ]);
    File::create(dir.path().join("huge")).unwrap().set_len(1 << 36).unwrap();
    for (args, message) in [
        (&["cut"][..], "cut:45: the file is cut off in the middle of this line"),
        (&["absent.topo"], "absent.topo: No such file"),
        (&["fattree:4"], "fattree:4: no such file, and no generator such as star:8"),
        (&["."], ".: Is a directory"),
        (&["huge"], "huge: a topology has at most 128 MiB of text"),
        (&["/dev/zero"], "/dev/zero: a topology has at most 128 MiB of text"),
        (&["loop"], "loop:1: includes nest at most 8 deep"),
        (&["device"], "device:1: cannot include \"/dev/zero\": it is not a regular file"),
        (&["fat-tree:200"], "fat-tree:200: a topology has at most 65536 nodes"),
        (&["good", "--svg", "./good"], "./good is an input: not overwriting it"),
        (&["outer", "--write", "good"], "good is an input: not overwriting it"),
        (&["good", "--svg", "no/t.svg"], "cannot write no/t.svg"),
    ] {
        let run = run(dir.path(), args);
        assert_eq!((run.status, &*run.stdout), (2, ""), "{args:?}");
        assert!(run.stderr.starts_with(&format!("hcasim: {message}")), "{}", run.stderr);
    }
    assert_eq!(fs::read_to_string(dir.path().join("good")).unwrap(), PLAIN);
}

#[test]
fn a_sweep_brings_every_port_up() {
    let dir = folder(&[("lab.topo", PLAIN)]);
    for (source, ports) in [
        ("lab.topo", 12),
        ("pair", 2),
        ("star:40,ports=2", 166),
        ("fat-tree:4", 96),
        ("torus:3x4", 72),
    ] {
        for routing in ["min-hop", "up-down"] {
            let run = run(dir.path(), &[source, "--sweep", "--routing", routing, "--json"]);
            let found = ["active_ports", "unreachable_pairs"].map(|key| run.json()[key].clone());
            assert_eq!((run.status, found), (0, [json!(ports), json!(0)]), "{source}, {routing}");
        }
    }
}

#[test]
fn a_sweep_counts_the_pairs_that_an_island_leaves_apart() {
    let island = "Hca 1 \"a\"\n[1] \"b\"[1]\nHca 1 \"b\"\n[1] \"a\"[1]\n";
    let run = run(folder(&[("f", &format!("{PLAIN}{island}"))]).path(), &["f", "--sweep"]);
    // Of the 5 × 4 pairs of CA ports, the SM joins the 3 × 2 on its own island.
    let end = "Islands            2 (no cable joins them)\n\
               Active ports       12 of 14\nUnreachable pairs  14\n";
    assert!(run.stdout.ends_with(end), "{}", run.stdout);
    assert_eq!(run.status, 1);
}

#[test]
#[ignore = "slow in a test build"]
fn the_largest_fat_trees_come_up() {
    for (source, hosts) in [("fat-tree:36", 11_664), ("fat-tree:54", 39_366)] {
        let swept = run(folder(&[]).path(), &[source, "--sweep", "--json"]).json();
        let found = ["active_ports", "unreachable_pairs"].map(|key| swept[key].clone());
        assert_eq!(found, [json!(6 * hosts), json!(0)], "{source}");
    }
}

#[test]
fn a_sweep_says_why_it_left_ports_down() {
    let run = run(folder(&[]).path(), &["torus:140", "--sweep"]);
    assert_eq!(run.status, 1);
    assert!(run.stderr.contains("63 hops"), "{}", run.stderr);
}

#[test]
fn a_sweep_fails_if_ports_stay_inactive_where_no_ca_is() {
    let mut chain = "Hca 1 \"host\"\n[1] \"s1\"[1]\n".to_owned();
    for n in 1..=70 {
        let before = if n == 1 { "\"host\"[1]".into() } else { format!("\"s{}\"[2]", n - 1) };
        let after = if n == 70 { String::new() } else { format!("[2] \"s{}\"[1]\n", n + 1) };
        chain += &format!("Switch 2 \"s{n}\"\n[1] {before}\n{after}");
    }
    let run = run(folder(&[("chain", &chain)]).path(), &["chain", "--sweep"]);
    assert!(run.stdout.ends_with("128 of 140\nUnreachable pairs  0\n"), "{}", run.stdout);
    assert_eq!(run.status, 1);
}
