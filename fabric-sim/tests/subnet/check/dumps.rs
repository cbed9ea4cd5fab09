//! Spoiled and odd dumps. `tests/cli/check/` reads what the stock tools write.

use fabric_sim::check::{DumpReader, Report, Snapshot};
use fabric_sim::{Routing, Topology};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::{Tables, judge, routed};
use crate::bench::{Bench, generate};

/// Feeds each file in small pieces, which end anywhere.
pub fn read(
    topology: &Topology,
    files: &[&(impl AsRef<[u8]> + ?Sized)],
) -> Result<Snapshot, String> {
    let mut reader = DumpReader::new(topology);
    for file in files {
        reader.begin_file("dump");
        let fed = file.as_ref().chunks(61).try_for_each(|piece| reader.feed(piece));
        fed.and_then(|()| reader.end_file()).map_err(|error| error.to_string())?;
    }
    reader.finish().map_err(|error| error.to_string())
}

fn check(tables: &Tables, more: &str) -> Report {
    judge(read(&tables.topology, &[tables.dump().as_str(), &format!("{more}\n")]).unwrap(), |_| {})
}

#[test]
fn spoiled_tables_are_judged_as_the_tracer_judges_them() {
    let (mut rng, mut loops) = (ChaCha8Rng::seed_from_u64(1), [0; 2]);
    for (shape, lmc) in [("fat-tree:4", 0), ("torus:3x3,hosts=2", 1)] {
        let whole = Tables::of(&Bench::with(generate(shape), |options| {
            (options.routing, options.lmc) = (Routing::UpDown, Some(lmc))
        }));
        for share in 1..=20 {
            let mut tables = whole.clone();
            tables.ports.retain(|_, port| {
                if rng.random_ratio(share, 100) {
                    *port = rng.random_range(0..7);
                }
                !rng.random_ratio(share, 1000)
            });
            let report = check(&tables, "");
            tables.assert_agrees(&report);
            assert_eq!(report.looping_routes > 0, !report.forwarding_loops.is_empty());
            loops[0] += report.forwarding_loops.len();
            loops[1] += report.credit_loops.len();
        }
    }
    assert!(!loops.contains(&0), "{loops:?}");
}

#[test]
fn a_forwarding_loop_is_shown() {
    let mut tables = Tables::of(&Bench::new("fat-tree:4,levels=2"));
    let [node, leaf] = ["node8", "leaf4"].map(|name| tables.topology.find(name).unwrap());
    let lid = tables.lids[&node.port(1)][0];
    tables.ports.insert((leaf, lid), 3);
    let report = check(&tables, "");
    let [found] = &report.forwarding_loops[..] else { panic!("{report:?}") };
    let mut ports = found.ports.clone();
    ports.sort();
    assert_eq!(
        (&*found.to, report.looping_routes, ports.join(" ")),
        ("node8", 7, "leaf4:3 spine1:4".into())
    );
}

/// A ring of five, each of whose hosts takes SL 1 if its route crosses from the last switch to
/// the first or back.
fn ring_with_a_dateline() -> (Tables, [String; 2]) {
    let tables = Tables::of(&routed(generate("torus:5"), Routing::MinHop));
    let line =
        [("switch-4", 2), ("switch-0", 3)].map(|it| tables.topology.find(it.0).unwrap().port(it.1));
    let (mut by_node, mut by_port) = (String::new(), String::new());
    for &from in tables.lids.keys() {
        let node = tables.topology.node(from.node);
        by_port += &format!(
            "Channel Adapter {}, base LID 1, \"x\", port 1\n# LID  : SL : MTU : RATE\n",
            node.port_guid(1)
        );
        for (&to, lids) in &tables.lids {
            let route = tables.trace(from, to, lids[0]).unwrap();
            let sl = u8::from(route.iter().any(|port| line.contains(port)));
            by_node += &format!("{} {} {sl}\n", node.guid, lids[0]);
            by_port += &format!("{:#06x} : {sl}  : 4   : 7\n", lids[0]);
        }
    }
    (tables, [by_node, by_port])
}

#[test]
fn path_sls_and_lanes_decide_whether_a_ring_can_deadlock() {
    let (tables, formats) = ring_with_a_dateline();
    let lanes = |first_byte: &str| {
        let ends = tables.peers.keys().filter(|port| port.port > 1);
        String::from_iter(ends.map(|end| {
            let guid = tables.topology.node(end.node).guid;
            format!("{guid} 1 {} {first_byte}{}\n", end.port, " 0x00".repeat(7))
        }))
    };
    let bare = check(&tables, "");
    assert!(bare.credit_loops.len() == 2 && bare.notes[0].contains("no path SLs"), "{bare:?}");
    for sls in formats {
        let report = check(&tables, &sls);
        assert!(report.is_sound() && report.sls == [0, 1] && report.notes[0].contains("VL n"));
        assert!(check(&tables, &(lanes("0x32") + &sls)).is_sound());
        assert_eq!(check(&tables, &(lanes("0x33") + &sls)).credit_loops[0][0].vl, 3);
        // Three routes cross the line each way.
        let dropped = check(&tables, &(lanes("0x0f") + &sls));
        assert!(dropped.unreachable_pairs == 6 && dropped.causes[0].cause.contains("no lane"));
    }
}

#[test]
fn a_multicast_tree_with_a_loop_or_a_gap_is_found() {
    let tables = Tables::of(&routed(generate("torus:3"), Routing::UpDown));
    let tree = |ports: [&str; 3]| {
        let switches = tables.topology.nodes().iter().filter(|node| node.is_switch());
        let entry = |(node, ports): (&fabric_sim::topology::Node, _)| {
            format!("Switch {}\nLID    : Out Port(s)\n0xC001 : 0x001 {ports}\n", node.guid)
        };
        let report = check(&tables, &String::from_iter(switches.zip(ports).map(entry)));
        let tree = &report.multicast_trees[0];
        assert_eq!((tree.members, report.is_sound()), (3, !tree.has_loop));
        (tree.has_loop, tree.cut_members.join(" "))
    };
    assert_eq!(tree(["0x002", "0x002 0x003", "0x003"]), (false, "".into()));
    assert_eq!(tree(["0x002 0x003"; 3]), (true, "".into()));
    assert_eq!(tree(["0x002", "0x003", ""]), (false, "node3".into()));
    // node3 hears the others, but they do not hear it.
    assert_eq!(tree(["0x002", "0x002 0x003", ""]), (false, "node3".into()));
}

#[test]
fn a_dump_as_people_save_it_gives_the_same_report() {
    let tables = Tables::of(&Bench::with(generate("fat-tree:4,levels=2"), |it| it.lmc = Some(1)));
    let (clean, expected) = (tables.dump(), check(&tables, ""));
    let wide = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    let bare = clean.lines().map(|line| line.split(" #").next().unwrap().to_owned() + "\n");
    for bytes in [
        wide.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        wide.into_bytes(),
        clean.replace('\n', "\r").into_bytes(),
        clean.replace('\n', " \n\n  ").replace(' ', "\u{a0}").into_bytes(),
        clean.trim_end().into(),
        clean.replace("):\n", "):\nPLFT_NUM: 0\n").into_bytes(),
        clean.repeat(2).into_bytes(),
        // Neither this nor the topology says whose the LIDs are.
        String::from_iter(bare).into_bytes(),
    ] {
        assert_eq!(judge(read(&tables.topology, &[&bytes]).unwrap(), |_| {}), expected);
    }
    assert!(check(&tables, &format!("$ dump_fts\n{clean}")).notes[0].contains("dump:1: lines"));
}

#[test]
fn a_dump_that_would_give_a_wrong_verdict_is_refused() {
    let tables = Tables::of(&Bench::new("fat-tree:4,levels=2"));
    let clean = tables.dump();
    let last_table = clean.rfind("Unicast").unwrap();
    for (text, cause) in [
        (clean[..clean.len() - 20].to_owned(), "dump:59: the file is cut off"),
        (clean[..last_table].to_owned(), "1 of the switches, such as leaf4"),
        (clean.replacen(" 001 ", " 0o1 ", 1), "dump:2: this line is damaged"),
        (clean.clone() + &clean.replacen(" 001 ", " 002 ", 1), "an earlier line has spine1 send"),
        (clean.replacen("99 lids", "9 valid lids", 1), "has 8 rows, but says that it has 9"),
        (clean.replacen("):\n", "):\nPLFT_NUM: 1\n", 1), "dump:2: this switch has several"),
        (clean.replace("guid 0x0002c902", "guid 0x0002c905"), "the topology lacks"),
        (tables.topology.to_ibnetdiscover(), "holds no tables"),
        (String::new(), "dump is empty"),
    ] {
        let refusal = read(&tables.topology, &[&text]).err().unwrap();
        assert!(refusal.contains(cause), "{refusal}");
    }
    let endless = DumpReader::new(&tables.topology).feed(&vec![b'a'; 2 << 20]);
    assert!(endless.unwrap_err().to_string().contains("no end"));
}
