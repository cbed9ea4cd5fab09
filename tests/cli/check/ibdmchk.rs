//! Has OpenSM route a topology, and holds `hcasim check` to what `ibdmchk` makes of its dumps.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

pub const ENGINES: [&str; 5] = ["minhop", "updn", "ftree", "dfsssp", "torus-2QoS"];
const HCASIM: &str = env!("CARGO_BIN_EXE_hcasim");
/// For `torus:5x5`: its first switch, and that one's neighbours.
const TORUS: &str = "torus 5 5 1
xp_link 0x0002c90200000010 0x0002c90200000060
xm_link 0x0002c90200000010 0x0002c90200000150
yp_link 0x0002c90200000010 0x0002c90200000020
ym_link 0x0002c90200000010 0x0002c90200000050
";

/// Runs OpenSM in `folder` until the subnet is up and its dumps are written, and then `script`.
pub fn under_opensm(folder: &Path, topology: &str, options: &str, script: &str) {
    let script = format!(
        "opensm -F /dev/null -P none -f opensm.log -e -d2 -D 0x43 --dump_files_dir . {options} >/dev/null &
        until grep -qs 'SUBNET UP' opensm.log; do kill -0 $!; sleep 0.05; done
        {script}"
    );
    let mut tool = Command::new(HCASIM);
    tool.args(["tool", "--topology", topology, "--sm", "none", "--control", "lab"]);
    tool.args(["--", "sh", "-ec", &script]);
    let output = tool.current_dir(folder).env_remove("SIM_HOST").output().unwrap();
    assert!(output.status.success(), "{output:?}");
}

/// The report on some dumps in `folder`, where `topo` is what `ibnetdiscover` printed.
pub fn check(folder: &Path, tables: &[&str]) -> Value {
    let mut check = Command::new(HCASIM);
    check.args(["check", "--json", "--topology", "topo", "--tables"]).args(tables);
    let output = check.current_dir(folder).output().unwrap();
    let report: Value =
        serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    let is_sound = report["unreachable_pairs"] == 0 && report["credit_loops"][0].is_null();
    assert_eq!(output.status.code(), Some((!is_sound).into()));
    report
}

/// Debian's `ibdmchk` crashes once it has printed its verdict, so its status says nothing.
fn ibdmchk(folder: &Path, options: &str) -> String {
    let script =
        format!("ulimit -c 0; stdbuf -oL ibdmchk -s opensm-subnet.lst -m opensm.mcfdbs {options}");
    let output = Command::new("sh").args(["-c", &script]).current_dir(folder).output().unwrap();
    String::from_utf8_lossy(&output.stdout).into_owned()
}

/// The output of `saquery -p` as ibdmchk takes it: a node's GUID, a DLID and an SL on each line.
fn path_sls(links: &str, records: &str) -> String {
    let mut guids = BTreeMap::new();
    for end in links.split("NodeGUID:").skip(1) {
        let lid = &end.split_once("} LID:").unwrap().1[..4];
        guids.insert(u16::from_str_radix(lid, 16).unwrap().to_string(), &end[..16]);
    }
    let line = |record: &str| {
        let field = |name: &str| {
            let value = record.split_once(&format!("\t{name}.")).unwrap().1;
            value.lines().next().unwrap().trim_start_matches('.').to_owned()
        };
        let sl = u8::from_str_radix(&field("sl")[2..], 16).unwrap();
        format!("0x{} {} {sl}\n", guids[&field("slid")], field("dlid"))
    };
    records.split("PathRecord dump").skip(1).map(line).collect()
}

fn number_after(text: &str, mark: &str) -> u64 {
    let rest = text.split_once(mark).unwrap_or_else(|| panic!("no {mark:?} in:\n{text}")).1;
    rest.split(' ').next().unwrap().parse().unwrap()
}

/// Whether both find a credit loop, or `None` if the engine does not accept the fabric.
pub fn compare(topology: &str, engine: &str) -> Option<bool> {
    let scratch = tempfile::tempdir().unwrap();
    let (folder, uses_sls) = (scratch.path(), ["dfsssp", "torus-2QoS"].contains(&engine));
    let read = |name: &str| fs::read_to_string(folder.join(name)).unwrap();
    let write = |name: &str, text: &str| fs::write(folder.join(name), text).unwrap();
    let mut options =
        format!("-R {engine} --torus_config torus {}", if uses_sls { "-Q" } else { "" });
    if topology == "torus:5x5" {
        write("torus", TORUS);
        write("roots", "0x0002c90200000010\n");
        options += if engine == "updn" { " -a roots" } else { "" };
    }
    let accepted = format!("{engine} tables configured on all switches");
    let paths = if uses_sls { "saquery -t 60000 -p >paths" } else { "" };
    let script = format!("grep -q '{accepted}' opensm.log || exit 0; ibnetdiscover >topo; {paths}");
    under_opensm(folder, topology, &options, &script);
    if !read("opensm.log").contains(&accepted) {
        return None;
    }

    let (mut options, mut tables) = ("-f opensm.fdbs", vec!["opensm.fdbs"]);
    if uses_sls {
        write("psl", &path_sls(&read("opensm-subnet.lst"), &read("paths")));
        options = "-f opensm.fdbs -c psl -d opensm-sl2vl.dump";
        tables.extend(["paths", "opensm-sl2vl.dump"]);
    }
    let (theirs, ours) = (ibdmchk(folder, options), check(folder, &tables));
    let has_loop = theirs.contains("-E- credit loops in routing");
    assert_ne!(
        has_loop,
        theirs.contains("-I- no credit loops found"),
        "{topology}, {engine}: {theirs}"
    );
    assert_eq!(!ours["credit_loops"][0].is_null(), has_loop, "{topology}, {engine}");
    assert_eq!(ours["pairs"], number_after(&theirs, "-I- Scanned:"));
    assert_eq!(ours["unreachable_pairs"], 0);
    let histogram =
        theirs.split_once("LFT ROUTE HOP HISTOGRAM").unwrap().1.split("\n--").next().unwrap();
    for hops in ours["hops"].as_array().unwrap() {
        let line = format!("{:>3}   {}", hops["links"].to_string(), hops["routes"]);
        assert!(histogram.lines().any(|it| it == line), "no {line:?} in {histogram}");
    }

    let spoil = |(number, line): (usize, &str)| match line.split_once(" : ") {
        Some((lid, _)) if lid.starts_with("0x") && number % 5 == 0 => {
            format!("{lid} : UNREACHABLE\n")
        }
        _ => format!("{line}\n"),
    };
    write("spoiled", &String::from_iter(read("opensm.fdbs").lines().enumerate().map(spoil)));
    let missing = number_after(&ibdmchk(folder, "-f spoiled"), "\n-E- Found ");
    assert_eq!(check(folder, &["spoiled"])["unreachable_pairs"], missing, "{topology}, {engine}");
    Some(has_loop)
}
