//! Real partition files, from the folder that `HCASIM_CORPUS` names: the built-in SM must make of
//! each what stock OpenSM does.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::fs;
use std::path::Path;
use std::process::Command;

const OPENSM: &str = r#"opensm -F /dev/null -f opensm.log --once -P "$PARTITIONS" >/dev/null"#;
const SM_PORT: u64 = 0x0002_c903_0000_0101;
const UNNAMED_PORT: u64 = 0x0002_c903_0000_0201;

/// Whatever in the file could be a port GUID: a hexadecimal number too long for a P_Key.
fn guids_in(file: &str) -> BTreeSet<u64> {
    let words = file.split(|letter: char| !letter.is_ascii_alphanumeric());
    let numbers = words.filter_map(|word| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok());
    numbers.filter(|&number| number > 0xffff).collect()
}

/// Two switches and a router, with the SM's CA and one for each GUID. Returns the topology, and
/// the directed route and number of every port that is in use.
fn subnet(guids: &BTreeSet<u64>) -> (String, Vec<(String, usize)>) {
    let (mut near, mut far, mut ends) = (String::new(), String::new(), String::new());
    let mut ports: Vec<_> =
        [("0", 1), ("0,1", 0), ("0,1", 1), ("0,1", 2), ("0,1,2", 0), ("0,1,2", 1)]
            .map(|(route, port)| (route.to_owned(), port))
            .into();
    let mut add = |list: &mut String, switch, port, kind: &str, guid: u64| {
        let name = format!("end-{guid:x}");
        writeln!(list, "[{port}] \"{name}\"[1]").unwrap();
        let (key, node) = (kind.to_lowercase(), guid << 8 | 0x80);
        writeln!(ends, "{key}guid={node:#x}\n{kind} 1 \"{name}\"").unwrap();
        writeln!(ends, "[1]({guid:x}) \"{switch}\"[{port}]\n").unwrap();
    };
    add(&mut near, "near", 1, "Ca", SM_PORT);
    let others = [("Rt", UNNAMED_PORT + 0x100), ("Ca", UNNAMED_PORT)].into_iter();
    for (port, (kind, guid)) in (2..).zip(others.chain(guids.iter().map(|&guid| ("Ca", guid)))) {
        add(&mut far, "far", port, kind, guid);
        ports.extend([("0,1,2".to_owned(), port), (format!("0,1,2,{port}"), 1)]);
    }
    let near = format!("Switch 8 \"near\"\n{near}[2] \"far\"[1]\n");
    let far = format!("Switch {} \"far\"\n[1] \"near\"[2]\n{far}", guids.len() + 4);
    (format!("{near}\n{far}\n{ends}"), ports)
}

fn run(folder: &Path, file: &Path, options: &[&str], script: &str) -> String {
    let mut command = Command::new(env!("CARGO_BIN_EXE_hcasim"));
    command.args(["tool", "--topology", "subnet", "--at", &format!("{SM_PORT:#x}")]).args(options);
    command.args(["--", "sh", "-ec", script]).env("PARTITIONS", file).current_dir(folder);
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}: {output:?}", file.display());
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn each_gives_the_p_key_tables_that_opensm_gives() {
    let root = std::env::var_os("HCASIM_CORPUS").expect("HCASIM_CORPUS should name a folder");
    let folder = fs::canonicalize(Path::new(&root).join("partitions")).unwrap();
    let files: Vec<_> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(!files.is_empty());
    for file in files {
        let scratch = tempfile::tempdir().unwrap();
        let (topology, ports) = subnet(&guids_in(&fs::read_to_string(&file).unwrap()));
        fs::write(scratch.path().join("subnet"), topology).unwrap();
        let query = |(route, port): &(String, usize)| {
            format!(
                "echo @{route} port {port}; smpquery -D pkeys {route} {port}
                smpquery -D portinfo {route} {port} | grep -E 'PartEnforce|LinkState'\n"
            )
        };
        let dump: String = ports.iter().map(query).collect();
        let built_in =
            ["--partitions", file.to_str().unwrap(), "--sm-at", &format!("{SM_PORT:#x}")];
        let ours = run(scratch.path(), &file, &built_in, &dump);
        let theirs = run(scratch.path(), &file, &["--sm", "none"], &format!("{OPENSM}\n{dump}"));

        assert_eq!(theirs.matches("Active").count(), ports.len(), "{theirs}");
        assert_eq!(ours.matches('@').count(), ports.len());
        for (ours, theirs) in ours.split('@').zip(theirs.split('@')) {
            assert!(ours == theirs, "{}\nbuilt-in: {ours}\nOpenSM: {theirs}", file.display());
        }
    }
}
