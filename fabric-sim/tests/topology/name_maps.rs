//! Node-name maps.

use fabric_sim::Topology;

use crate::{PLAIN, clean};

const MAP: &str = include_str!("fixtures/names.map");

fn mapped(mut topology: Topology, map: impl AsRef<[u8]>) -> (Topology, Vec<String>) {
    let notices = topology.apply_name_map("m", map.as_ref()).unwrap();
    (topology, notices.iter().map(ToString::to_string).collect())
}

#[test]
fn nodes_take_their_names_and_answer_to_the_old_ones_too() {
    let (topology, notices) = mapped(clean(PLAIN), MAP);
    assert_eq!(notices, [""; 0]);
    assert_eq!(
        topology.labels(&[]),
        ["rack 1", "Büro <b>&", "elm HCA-1", "birch's mlx5_0", "border"]
    );
    for (old, new) in [("alder", "elm"), ("gateway", "border"), ("MF0;rack #1:SX6036/U1", "rack 1")]
    {
        assert_eq!(topology.find(old).unwrap(), topology.find(new).unwrap());
    }
    let windows = format!("\u{feff}{}", MAP.replace('\n', "\r\n").replace('"', "”"));
    let wide = Vec::from_iter(windows.encode_utf16().flat_map(u16::to_le_bytes));
    assert_eq!(mapped(clean(PLAIN), wide), (topology, notices));
}

#[test]
fn nodes_that_get_one_name_are_still_told_apart() {
    let map = "0x0002c90300000010 \"twin\"\n0x0002c90300000020 \"twin\"\n";
    let (topology, _) = mapped(Topology::generate("star:3").unwrap(), map);
    assert_eq!(topology.find_all("twin").len(), 2);
    for ((id, _), label) in topology.iter().zip(topology.labels(&[])) {
        assert_eq!(topology.find(&label), Some(id));
    }
}

#[test]
fn slips_are_noticed_and_what_is_no_map_is_refused() {
    let map = "0x2c9O200bb0100 \"typo\"\n0x1 \"a\"\n0x1 \"b\"\n";
    let (topology, notices) = mapped(clean(PLAIN), map);
    assert_eq!(topology, clean(PLAIN));
    assert_eq!(
        notices,
        [
            "m:1: skipped `0x2c9O200bb0100 \"typo\"`",
            "m:2: no node of the topology has a GUID that this map names",
            "m:3: an earlier line calls 0x0000000000000001 \"a\": keeping that name",
        ]
    );
    let refusal = clean(PLAIN).apply_name_map("m", PLAIN.as_bytes()).unwrap_err().to_string();
    assert!(refusal.starts_with("m: found no names"), "{refusal}");
}
