//! No output lands on an input or on another output, and none is lost to a full disk.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::process::Command;

use tempfile::TempDir;

use super::{folder, run};
use crate::common::{HCASIM, expect_status, hcasim};

const GOOD: &str = "my tests/good.rhai";
const NET: &str = "Switch 8 \"edge\"\n[1] \"left\"[1]\n\nHca 2 \"left\"\n[1] \"edge\"[1]\n";

fn read(folder: &TempDir, name: &str) -> String {
    fs::read_to_string(folder.path().join(name)).unwrap()
}

#[test]
fn what_a_script_loads_is_never_overwritten() {
    let folder = folder();
    let put = |name: &str, text: &str| fs::write(folder.path().join(name), text).unwrap();
    let loading = |name: &str| format!("lab(#{{ topology: {name} }}); start(); expect(seed(), 0);");
    for name in ["site.net", "out-made-0.net"] {
        put(name, NET);
    }
    put("outer.net", "include \"site.net\"\n");
    symlink("site.net", folder.path().join("link")).unwrap();
    put("named.rhai", &loading(r#""site.net""#));
    put("computed.rhai", &loading(r#"("site" + ".net")"#));
    put("includes.rhai", &loading(r#""outer.net""#));
    put("made.rhai", &loading(r#"`${"out"}-made-${seed()}.net`"#));
    put("stops.rhai", &format!("fail(\"early\"); {}", loading(r#""site.net""#)));
    for script in ["named.rhai", "computed.rhai", "includes.rhai", "stops.rhai"] {
        for output in ["--pcap=site.net", "--events=link", "--junit=./site.net"] {
            let text = run(&folder, &[script, output], 2);
            assert!(text.contains("an input: not overwriting it"), "{script} {output}: {text}");
            assert_eq!(read(&folder, "site.net"), NET, "{script} {output}");
        }
    }
    let text = run(&folder, &["made.rhai", GOOD, "--pcap=out.net"], 2);
    assert!(text.contains("is an input") && text.contains("1 passed"), "{text}");
    assert!(run(&folder, &[GOOD, "--kernel=site.net", "--junit=link"], 2).contains("is an input"));
    assert_eq!([read(&folder, "out-made-0.net"), read(&folder, "site.net")], [NET; 2]);
}

#[test]
fn no_two_outputs_share_a_file() {
    let folder = folder();
    symlink("new", folder.path().join("link")).unwrap();
    for outputs in [
        &["--pcap=new", "--events=./new"][..],
        &["--pcap=link", "--junit=new"],
        &["--junit=new", "--report=new"],
        &["--junit=new/index.html", "--report=new"],
        &["--events=new/node2.log", "--logs=new/"],
        &["--events=/dev/stdout", "--junit=/dev/fd/1"],
        &["--seeds=1..2", "--events=x", "--junit=x-good-2"],
    ] {
        let text = run(&folder, &[&[GOOD], outputs].concat(), 2);
        assert!(text.contains("would overwrite each other"), "{outputs:?}: {text}");
        assert!(!folder.path().join("new").exists());
    }
    let mut topology = hcasim(&["topology", "star:2", "--svg=new", "--write=link"]);
    assert!(expect_status(topology.current_dir(&folder), 2).1.contains("overwrite each other"));
    let mut command = hcasim(&["run", GOOD, "--junit=log"]);
    command.current_dir(&folder).stdout(File::create(folder.path().join("log")).unwrap());
    assert!(expect_status(&mut command, 2).1.contains("standard output or error goes to log"));
    run(&folder, &[GOOD, "--pcap=/dev/null", "--events=/dev/null"], 0);
    run(&folder, &[GOOD, "--report=new", "--junit=new/j.xml", "--logs=new"], 0);
}

#[test]
fn a_full_disk_keeps_each_earlier_result_and_blocks_no_later_one() {
    let folder = folder();
    let files = |name: &str| {
        let path = folder.path().join(name);
        let entries = path.read_dir().into_iter().flatten().map(|entry| entry.unwrap().path());
        let mut paths: Vec<_> = entries.chain([path.clone()]).collect();
        paths.sort();
        paths.into_iter().map(|path| (fs::read(&path).ok(), path)).collect::<Vec<_>>()
    };
    for command in [
        &["run", GOOD, "--junit", "j.xml"][..],
        &["run", GOOD, "--pcap", "p.pcap"],
        &["run", GOOD, "--seeds=1..2", "--report", "pages"],
        &["topology", "star:2", "--svg", "t.svg"],
        &["topology", "star:2", "--write", "t.net"],
        &["man", "--dir", "man"],
    ] {
        let output = command[command.len() - 1];
        expect_status(hcasim(command).current_dir(&folder), 0);
        let before = (files(output), files(""));
        let mut full = Command::new("sh");
        full.args(["-c", r#"trap "" XFSZ; ulimit -Sf 0; exec "$@""#, "sh", HCASIM]).args(command);
        let (stdout, stderr) = expect_status(full.current_dir(&folder), 2);
        assert!((stdout + stderr.as_str()).contains("File too large"), "{command:?}");
        assert!(before == (files(output), files("")), "{command:?}");
        expect_status(hcasim(command).current_dir(&folder), 0);
    }
}
