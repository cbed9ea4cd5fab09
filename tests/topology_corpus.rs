//! Real clusters' topologies, from the folder that `HCASIM_CORPUS` names.

#[path = "cli/check/ibdmchk.rs"]
mod ibdmchk;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

/// Each topology, with the counts that an independent script found in it.
fn corpus() -> Vec<(PathBuf, Value)> {
    let root = std::env::var_os("HCASIM_CORPUS").expect("HCASIM_CORPUS should name a folder");
    let folder = Path::new(&root).join("topologies");
    let index = folder.join("expected.json");
    let bytes = fs::read(&index).unwrap_or_else(|error| panic!("{}: {error}", index.display()));
    let expected: BTreeMap<String, Value> = serde_json::from_slice(&bytes).unwrap();
    assert!(!expected.is_empty());
    assert_eq!(fs::read_dir(&folder).unwrap().count(), expected.len() + 1, "a file has no counts");
    expected.into_iter().map(|(name, counts)| (folder.join(name), counts)).collect()
}

fn summary(file: &Path, args: &[&str]) -> Value {
    let mut command = Command::new(env!("CARGO_BIN_EXE_hcasim"));
    let output = command.args(["topology", "--json"]).arg(file).args(args).output().unwrap();
    assert!(output.status.success(), "{}: {output:?}", file.display());
    serde_json::from_slice(&output.stdout).unwrap()
}

#[test]
fn each_loads_with_its_counts_and_survives_being_written() {
    let scratch = tempfile::NamedTempFile::new().unwrap();
    for (file, counts) in corpus() {
        let loaded = summary(&file, &["--write", scratch.path().to_str().unwrap()]);
        let again = summary(scratch.path(), &[]);
        for key in ["switches", "cas", "links"] {
            assert_eq!(loaded[key], counts[key], "{key} of {}", file.display());
        }
        for key in ["switches", "cas", "rates", "levels"] {
            assert_eq!(again[key], loaded[key], "{key} of {}", file.display());
        }
    }
}

#[test]
fn each_sweeps_with_no_unreachable_pair() {
    for (file, counts) in corpus() {
        for routing in ["min-hop", "up-down"] {
            let swept = summary(&file, &["--sweep", "--routing", routing]);
            let ports = 2 * counts["links"].as_u64().unwrap();
            assert_eq!(swept["active_ports"], ports, "{}, {routing}", file.display());
            assert_eq!(swept["unreachable_pairs"], 0, "{}, {routing}", file.display());
        }
    }
}

#[test]
fn each_is_sound_under_fat_tree_routing() {
    for (file, _) in corpus() {
        let mut check = Command::new(env!("CARGO_BIN_EXE_hcasim"));
        let output =
            check.args(["check", "--routing", "fat-tree", "--topology"]).arg(&file).output();
        assert!(output.as_ref().unwrap().status.success(), "{}: {output:?}", file.display());
    }
}

#[test]
#[ignore = "runs OpenSM fifteen times"]
fn check_agrees_with_ibdmchk_on_three() {
    let names = ["kalcher-qdr-fdr10.topo", "hwloc-plafrim.ports", "ufm-small-mixed.topo"];
    for name in names {
        let (file, _) = corpus().into_iter().find(|(file, _)| file.ends_with(name)).unwrap();
        let file = std::path::absolute(file).unwrap();
        let verdicts =
            ibdmchk::ENGINES.map(|it| (it, ibdmchk::compare(file.to_str().unwrap(), it)));
        println!("{name}: {verdicts:?}");
        // These two accept any fabric.
        assert!(verdicts[0].1.is_some() && verdicts[3].1.is_some());
    }
}
