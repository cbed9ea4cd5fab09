//! With no guests, a script and a seed fix every byte.

use std::fs;

use scenarios::{Batch, RunOptions, Script};
use sha2::{Digest, Sha256};

use crate::assert_passes;

/// The capture and the event log.
fn files(script: &Script, seed: u64) -> [Vec<u8>; 2] {
    let folder = tempfile::tempdir().unwrap();
    let paths = ["run.pcap", "run.jsonl"].map(|name| folder.path().join(name));
    let mut options = RunOptions::default();
    options.seed = seed;
    [options.pcap, options.event_log] = paths.clone().map(Some);
    assert_passes(&scenarios::run(script, &options));
    paths.map(|path| fs::read(path).unwrap())
}

/// A change that is meant to alter packets or events writes the file anew: set `HCASIM_REPIN`.
#[test]
fn the_quick_scenarios_give_their_pinned_captures_and_event_logs() {
    const PINNED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/scenarios/pinned.txt");
    let line = |script: Script| {
        let runs = [0, 1, 2].map(|seed| files(&script, seed));
        assert!(runs.as_flattened().iter().all(|file| file.len() > 1000), "{}", script.name());
        let [capture, events] = [0, 1].map(|which| {
            let hash = Sha256::digest(runs.each_ref().map(|run| &run[which][..]).concat());
            u64::from_be_bytes(hash[..8].try_into().unwrap())
        });
        format!("{capture:016x} {events:016x} {}\n", script.name())
    };
    let found: String = Script::find("quick".as_ref()).unwrap().into_iter().map(line).collect();
    let pinned = fs::read_to_string(PINNED).unwrap();
    if std::env::var_os("HCASIM_REPIN").is_some() {
        fs::write(PINNED, &found).unwrap();
    }
    let changed: Vec<_> = found.lines().filter(|line| !pinned.contains(line)).collect();
    assert!(found == pinned, "these differ: {changed:#?}");
}

#[test]
fn another_seed_gives_others_where_chance_is_involved() {
    let traffic = |chance: &str| {
        let text = format!(
            r#"let a = host(); let b = host(); start();
            let q = a.qp(); connect(q, b.qp());
            {chance};
            q.post_send(#{{ op: "WRITE", length: 200000 }}); q.wait_completion();"#
        );
        Script::new("chance", text)
    };
    for chance in [
        r#"fault("packet-drop", #{ node: a, packet: "write", rate: 0.1 })"#,
        r#"q.post_send(#{ op: "WRITE", length: random(1, 9999) })"#,
    ] {
        let [one, other] = [1, 2].map(|seed| files(&traffic(chance), seed));
        assert!(one[0] != other[0] && one[1] != other[1], "{chance}");
    }
}

#[test]
fn shards_share_out_every_run_once() {
    let mut batch =
        Batch::new(vec![Script::new("a", ""), Script::new("b", "")], RunOptions::default());
    batch.seeds = 10..=14;
    let names = |batch: &Batch| {
        batch.runs().map(|(script, seed)| format!("{}{seed}", script.name())).collect::<Vec<_>>()
    };
    let (all, mut shared) = (names(&batch), Vec::new());
    for (shard, count) in [("1/3", 4), ("2/3", 3), ("3/3", 3)] {
        batch.shard = Some(shard.parse().unwrap());
        assert_eq!(names(&batch).len(), count);
        shared.extend(names(&batch));
    }
    shared.sort();
    assert_eq!(shared, all);
}
