//! `hcasim check`, on the built-in SM's tables and on what stock tools write.

mod ibdmchk;

use std::fs;
use std::process::{Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;

use self::ibdmchk::{ENGINES, check, compare, under_opensm};
use crate::common::{Background, HCASIM, expect_status, hcasim};

/// A command line of words with no spaces, in `folder`.
fn command(folder: &TempDir, line: &str) -> Command {
    let mut command = hcasim(&Vec::from_iter(line.split(' ')));
    command.current_dir(folder);
    command
}

#[track_caller]
fn json(folder: &TempDir, line: &str, status: i32) -> Value {
    serde_json::from_str(&expect_status(&mut command(folder, line), status).0).unwrap()
}

#[test]
fn the_manuals_examples_print_what_it_shows() {
    let (page, folder) = (include_str!("../../../docs/check.md"), TempDir::new().unwrap());
    let blocks = page.split("```console\n").skip(1).map(|rest| rest.split("```").next().unwrap());
    let examples = Vec::from_iter(blocks.flat_map(|block| block.split("$ hcasim ").skip(1)));
    assert!(examples.len() >= 3);
    for (line, shown) in examples.iter().map(|example| example.split_once('\n').unwrap()) {
        let output = command(&folder, line).output().unwrap();
        let printed = String::from_utf8(output.stdout).unwrap();
        for part in shown.split("…\n") {
            assert!(printed.contains(part), "no {part:?} in:\n{printed}");
        }
    }
}

#[test]
fn the_status_and_the_json_give_the_verdict() {
    let folder = TempDir::new().unwrap();
    let looped = json(&folder, "check --json --topology torus:5x5", 1);
    assert!(looped["unreachable_pairs"] == 0 && looped["credit_loops"][0][0]["node"].is_string());
    let sound = json(&folder, "check --json --topology torus:5x5 --routing up-down", 0);
    assert_eq!(sound["credit_loops"], json!([]));

    let tree = "check --json --topology fat-tree:8,levels=2 --routing fat-tree";
    assert_eq!(json(&folder, tree, 0)["max_routes_per_link"], 28);
    assert_eq!(json(&folder, &format!("{tree} --lmc 1"), 0)["max_routes_per_link"], 56);
    fs::write(folder.path().join("job"), "\u{feff}node[1-4]\r\nnode9.example.org\r\n").unwrap();
    let job = format!("{tree} --hosts-file job --without");
    assert_eq!(json(&folder, &format!("{job} leaf2"), 0)["pairs"], 20);
    let cut = &json(&folder, &format!("{job} leaf3"), 1)["without"]["cut"];
    assert_eq!((&cut[0]["to"], &cut[1]["from"]), (&json!(["node9"]), &json!(["node9"])));

    for (line, cause) in [
        ("check --topology star:2 --without swich1", "did you mean `switch1`?"),
        ("check --tables job", "give the output of ibnetdiscover with --topology"),
        ("check --topology star:2 --tables job", "job: it holds no tables"),
        ("check --topology star:9 --hosts-file job --report job", "job is an input"),
    ] {
        let stderr = expect_status(&mut command(&folder, line), 2).1;
        assert!(stderr.contains(cause), "{stderr}");
    }
}

#[test]
fn the_report_colours_links_by_load_and_keeps_names_as_text() {
    let folder = TempDir::new().unwrap();
    let read = |name: &str| fs::read_to_string(folder.path().join(name)).unwrap();
    expect_status(&mut command(&folder, "topology fat-tree:4,levels=2 --write tree"), 0);
    fs::write(folder.path().join("tree"), read("tree").replace("leaf2", "<b>leaf")).unwrap();
    let line = "check --topology tree --routing fat-tree --without leaf1:3 --report";
    for name in ["page.html", "picture.svg"] {
        expect_status(&mut command(&folder, &format!("{line} {name}")), 0);
    }
    let (page, picture) = (read("page.html"), read("picture.svg"));
    assert!(page.contains(&picture) && page.contains("&lt;b&gt;leaf") && !page.contains("<b>"));
    let busiest = picture.lines().find(|line| line.contains("up to 12 routes, load 1.71")).unwrap();
    assert!(busiest.contains("#e0520a") && picture.contains("1 link down"), "{busiest}");
}

#[test]
fn it_agrees_with_ibdmchk_on_a_torus() {
    assert_eq!(compare("torus:5x5", "minhop"), Some(true));
    assert_eq!(compare("torus:5x5", "torus-2QoS"), Some(false));
}

#[test]
#[ignore = "runs OpenSM ten times"]
fn it_agrees_with_ibdmchk_on_each_engine() {
    let verdicts = |topology| ENGINES.map(|engine| compare(topology, engine));
    assert_eq!(verdicts("torus:5x5"), [Some(true), Some(false), None, Some(false), Some(false)]);
    assert_eq!(verdicts("fat-tree:6"), [Some(false), Some(false), Some(false), Some(false), None]);
}

/// A multicast group for OpenSM to start with, of node1, node3 and node8.
const GROUP: &str = "MC Group 0xc001 : mgid=0xff12401bffff0000:0x0000000000000001 \
port_gid=0x0000000000000000:0x0000000000000000 qkey=0x00000b1b mlid=0xc001 mtu=0x84 tclass=0x00 \
pkey=0xffff rate=0x83 pkt_life=0x92 sl_flow_hop=0x00000000 scope_state=0x21 proxy_join=0x0
mcm_port: port_gid=0xfe80000000000000:0x0002c90300000011 scope_state=0x21 proxy_join=0x0
mcm_port: port_gid=0xfe80000000000000:0x0002c90300000031 scope_state=0x21 proxy_join=0x0
mcm_port: port_gid=0xfe80000000000000:0x0002c90300000081 scope_state=0x21 proxy_join=0x0
";

#[test]
fn every_tools_dump_gives_the_labs_own_report() {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("group"), GROUP).unwrap();
    let script = format!(
        "ibnetdiscover >topo; dump_fts >fts; dump_fts -M >mfts; dump_fts -n -a >bare; dump_fts -M -n >masks
        for lid in $(ibswitches | awk '{{ print $(NF - 2) }}'); do ibroute $lid; ibroute -M $lid; done >routes
        mkdir diagnosed; ibdiagnet -vlr -o diagnosed >/dev/null
        '{HCASIM}' check --json --join lab >live"
    );
    under_opensm(folder.path(), "fat-tree:4,levels=2", "-l 1 -S group", &script);
    let live: Value =
        serde_json::from_slice(&fs::read(folder.path().join("live")).unwrap()).unwrap();
    assert_eq!(
        (&live["hops"][1]["routes"], &live["multicast_trees"][0]["members"]),
        (&json!(96), &json!(3))
    );
    let sorted = |report: &Value| {
        let links = report["links"].as_array().unwrap().iter().map(Value::to_string);
        std::collections::BTreeSet::from_iter(links)
    };
    for tables in [
        &["fts", "mfts"][..],
        &["bare", "masks"],
        &["routes"],
        &["opensm.fdbs", "opensm.mcfdbs"],
        &["."],
        &["diagnosed"],
    ] {
        let report = check(folder.path(), tables);
        for key in ["pairs", "hops", "multicast_trees", "notes"] {
            assert_eq!(report[key], live[key], "{key} of {tables:?}");
        }
        assert_eq!(sorted(&report), sorted(&live), "{tables:?}");
    }
}

#[test]
fn ctl_counts_more_than_the_sockets_lists_hold() {
    let folder = TempDir::new().unwrap();
    let mut serve =
        command(&folder, "serve --topology star:70 --hosts 0 --sm none --socket-dir lab");
    let _lab = Background::once_it_serves(&mut serve);
    let text = expect_status(&mut command(&folder, "ctl --join lab check"), 0).0;
    let links = json(&folder, "check --json --join lab", 1)["degraded_links"].clone();
    let count = links.as_array().unwrap().len();
    let row = text.lines().find(|line| line.starts_with("Degraded links")).unwrap();
    assert!(count >= 70 && row.ends_with(&format!(" {count}")), "{text}");
}

#[test]
fn a_lab_under_opensm_is_asked_for_its_path_sls() {
    let folder = TempDir::new().unwrap();
    let mut serve =
        command(&folder, "serve --topology torus:5 --hosts 0 --sm none --socket-dir lab");
    let _lab = Background::once_it_serves(&mut serve);
    assert_eq!(json(&folder, "check --json --join lab", 1)["unreachable_pairs"], 20);
    let script = "opensm -F /dev/null -P none -f opensm.log -e -d2 -Q -R dfsssp >/dev/null &
        until grep -qs 'SUBNET UP' opensm.log; do kill -0 $!; sleep 0.05; done
        ibnetdiscover >topo; dump_fts >fts";
    let mut tool = command(&folder, "tool --join lab -- sh -ec");
    assert!(tool.arg(script).stderr(Stdio::null()).status().unwrap().success());

    let live = json(&folder, "check --json --join lab --each-failure", 0);
    assert!(live["sls"][1].is_number() && live["notes"] == json!([]), "{live}");
    assert_eq!(
        (&live["rerouting"], live["failures"].as_array().unwrap().len()),
        (&json!("mend"), 15)
    );
    // OpenSM draws each answer's SL from those that suit the path, so two checks see different ones.
    let again = json(&folder, "ctl --json --join lab check", 0);
    assert!(again["sls"][1].is_number() && again["credit_loops"] == json!([]), "{again}");
    let text = expect_status(&mut command(&folder, "ctl --join lab check without=switch-2"), 0).0;
    assert!(text.contains("8 cut"), "{text}");
    // The same tables, without their SLs.
    assert!(check(folder.path(), &["fts"])["credit_loops"][0].is_array());
}

#[test]
fn load_goes_by_pairs_and_rates() {
    let folder = TempDir::new().unwrap();
    under_opensm(folder.path(), "fat-tree:8,levels=2", "", "ibnetdiscover >topo; dump_fts >fts");
    let text = fs::read_to_string(folder.path().join("topo")).unwrap();
    let write = |name: &str, text: &str| fs::write(folder.path().join(name), text).unwrap();

    // A host with four LIDs takes no more traffic than any other.
    let (start, rest) = text.rsplit_once("# lid ").unwrap();
    let rest = rest.split_once(" lmc 0").unwrap().1;
    write("lmc", &format!("{start}# lid 256 lmc 2{rest}"));
    let [even, uneven] = ["topo", "lmc"].map(|name| {
        json(&folder, &format!("check --json --routing fat-tree --topology {name}"), 0)
    });
    assert_eq!(even["max_load"], 0.9);
    assert!((0.9..1.6).contains(&uneven["max_load"].as_f64().unwrap()), "{uneven}");
    assert_eq!(uneven["routes_per_host_link"], 31);

    // Only the loss of the spine with the slow cable takes that cable out of use.
    let is_slow =
        |line: &str, port: &str, peer: &str| line.starts_with(port) && line.contains(peer);
    let mut node = "";
    let lines = text.lines().map(|line| {
        node = if line.starts_with("Switch") || line.starts_with("Ca") { line } else { node };
        let is_slow = node.contains("\"leaf1\"") && is_slow(line, "[5]", "\"spine1\"")
            || node.contains("\"spine1\"") && is_slow(line, "[1]", "\"leaf1\"");
        if is_slow { line.replace("4xFDR", "1xFDR") + "\n" } else { format!("{line}\n") }
    });
    write("slow", &String::from_iter(lines));
    let report = json(&folder, "check --json --topology slow --tables fts --each-failure", 0);
    let failures = report["failures"].as_array().unwrap().iter();
    let mut spines = failures.filter(|it| it["kind"] == "switch" && it["cut_pairs"] == 0);
    let (worst, mildest) = (spines.next().unwrap(), spines.next_back().unwrap());
    assert_eq!(mildest["name"], "spine1");
    assert!(worst["max_load"].as_f64().unwrap() > 3.0 * mildest["max_load"].as_f64().unwrap());
}

#[test]
fn the_report_says_what_it_could_not_judge() {
    let folder = TempDir::new().unwrap();
    let fallen = json(&folder, "check --json --topology torus:3x3 --routing fat-tree", 0);
    assert!(fallen["routing"] == "up-down" && fallen["notes"][0].is_string(), "{fallen}");

    under_opensm(folder.path(), "torus:5", "-Q", "ibnetdiscover >topo; dump_fts >fts");
    let read = |name: &str| fs::read_to_string(folder.path().join(name)).unwrap();
    let write = |name: &str, text: &str| fs::write(folder.path().join(name), text).unwrap();
    let line = "check --topology topo --tables";
    assert_eq!(json(&folder, &format!("{line} fts --json"), 1)["has_multicast_tables"], false);

    let (tables, lanes) = (read("fts"), read("opensm-sl2vl.dump"));
    write("middle", &tables.replacen("10 valid lids dumped", "", 1));
    write("end", &tables[..tables.find("\n0x0005").unwrap()]);
    let second_switch = lanes.match_indices("Switch 0x").nth(1).unwrap().0;
    write("lanes", &lanes[..second_switch]);
    for (files, cause) in [
        ("middle", "the table before this one is cut off"),
        ("end", "the file is cut off"),
        ("fts lanes", "lack the SL-to-VL tables of 8 of the switches' ports"),
    ] {
        let refusal = expect_status(&mut command(&folder, &format!("{line} {files}")), 2).1;
        assert!(refusal.contains(cause), "{refusal}");
    }

    let topology = read("topo");
    let is_other = |block: &&str| !(block.contains("\nCa\t") && block.contains("\"node5\""));
    let others = Vec::from_iter(topology.split("\n\n").filter(is_other)).join("\n\n");
    write(
        "topo",
        &String::from_iter(others.split_inclusive('\n').filter(|it| !it.contains("\"node5\""))),
    );
    let notes = json(&folder, &format!("{line} fts --json"), 0)["notes"].to_string();
    assert!(notes.contains("ports that the tables route to and the topology lacks"), "{notes}");
}
