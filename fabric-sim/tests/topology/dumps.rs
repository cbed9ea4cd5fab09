//! `iblinkinfo`, `.lst` and `db_csv`. Each fixture is the subnet of `PLAIN`.

use fabric_sim::Topology;
use ib_protocol::Guid;

use crate::{DATABASE, LINK_LINES, LINKS, LIST, PLAIN, clean, edit, graph, read};

fn refusal(text: impl AsRef<[u8]>) -> String {
    Topology::parse("f", text.as_ref()).unwrap_err().to_string()
}

fn lines(text: &str, keep: impl Fn(usize, &str) -> bool) -> String {
    let kept = text.lines().enumerate().filter(|&(index, line)| keep(index, line));
    kept.map(|(_, line)| format!("{line}\n")).collect()
}

#[test]
fn each_gives_the_graph_of_ibnetdiscover_with_its_lids() {
    let plain = graph(&clean(PLAIN));
    for text in [LINKS, LIST, DATABASE] {
        assert_eq!(graph(&clean(text)), plain, "{text}");
        assert_eq!(clean(text).nodes().len(), 5);
    }
    // A line does not say that its node is a router.
    let mut as_cas = Vec::from_iter(plain.iter().map(|cable| cable.replace("router", "CA")));
    as_cas.sort();
    assert_eq!(graph(&clean(LINK_LINES)), as_cas);
}

#[test]
fn a_list_and_a_database_keep_what_they_say_of_nodes() {
    for text in [LIST, DATABASE] {
        let topology = clean(text);
        let node = |name| topology.node(topology.find(name).unwrap());
        let alder = node("alder");
        assert_eq!((alder.guid, alder.ports), (Guid(0x2c90300aa0010), 2));
        assert_eq!(alder.system_guid, Some(Guid(0x2c90300aa0013)));
        assert_eq!((alder.vendor_id, alder.device_id), (Some(0x2c9), Some(0x1003)));
        assert_eq!(node("rack #1").ports, 36);
        assert_eq!(alder.addresses[&2].lmc, if text == DATABASE { 2 } else { 0 });
    }
}

#[test]
fn each_has_its_way_to_say_xdr() {
    for (text, ndr, xdr) in [
        (PLAIN, "2xNDR", "2xXDR"),
        (LINKS, "106.25", "212.5"),
        (LIST, "SPD=100", "SPD=200"),
        (DATABASE, ",2048,", ",16777216,"),
    ] {
        let topology = clean(text.replace(ndr, xdr));
        assert!(graph(&topology)[2].ends_with("at 2x XDR"), "{text}");
        assert_eq!(graph(&clean(topology.to_ibnetdiscover())), graph(&topology));
    }
}

#[test]
fn iblinkinfo_is_read_with_its_other_options_and_in_older_forms() {
    let additional = LINKS.replace("LinkUp)==>", "LinkUp) (HOQ:16 VL_Stall:7)==>");
    for text in [additional, LINKS.replace("Switch:", "Switch"), LINKS.replace("35[  ]", "35[11]")]
    {
        assert_eq!(clean(text), clean(LINKS));
    }
    let silent = "3[  ] ==( 4X 2.5 Gbps Initialize/ LinkUp)==> \"Port not available\"";
    let down = "3[  ] ==(                Down/ Polling)==>             [  ] \"\" ( )";
    let (topology, notices) = read(edit(LINKS, down, silent));
    assert_eq!(topology, clean(LINKS));
    assert_eq!(notices, ["f:6: this link is up, but its other end did not answer: leaving it out"]);
}

#[test]
fn with_no_lids_iblinkinfo_is_read_as_far_as_its_descriptions_settle_it() {
    let link =
        |near: &str, far: &str| format!("{near}[ ] ==( 4X 2.5 Gbps Initialize/ LinkUp)==> {far}\n");
    let host = |name: &str, guid: u8, port: u8| {
        format!("CA: {name}:\n{}", link(&format!("0x{guid}1 0 1"), &format!("0 {port}[ ] \"s\"")))
    };
    let switch = |guid: u8| {
        format!("Switch: 0x{guid}00 s:\n")
            + &link("0 1", "0 1[ ] \"a\"")
            + &link("0 2", "0 1[ ] \"a\"")
    };
    let one = switch(1) + &host("a", 1, 1) + &host("a", 2, 2);
    assert_eq!(
        graph(&clean(&one)),
        [
            "CA a[1] 11 lid 0 = switch s[1] 100 lid 0 at 4x SDR",
            "CA a[1] 21 lid 0 = switch s[2] 100 lid 0 at 4x SDR"
        ]
    );
    let two = one + &switch(2) + &host("a", 3, 1) + &host("a", 4, 2);
    assert!(refusal(two).starts_with("f:2: several nodes are called \"a\" and have LID 0: give"));
}

#[test]
fn a_list_may_have_each_cable_once_but_not_only_some() {
    let once = lines(LIST, |index, _| index < 6);
    assert_eq!(graph(&clean(once)), graph(&clean(LIST)));
    let (_, notices) = read(lines(LIST, |index, _| index < 9));
    assert!(notices[0].starts_with("f:2: this cable is listed from one end"), "{notices:?}");
}

#[test]
fn a_list_with_no_speeds_is_of_sdr_links() {
    let old = LIST.lines().map(|line| format!("{}\n", line.split_once(" SPD=").unwrap().0));
    let cables = graph(&clean(String::from_iter(old)));
    assert_eq!(cables.iter().filter(|cable| cable.ends_with("x SDR")).count(), 6);
}

#[test]
fn a_database_may_have_been_through_a_spreadsheet() {
    for text in [
        DATABASE.replace('\n', ",,,\n"),
        DATABASE.replace(',', ";"),
        DATABASE.replace("\"lid 9\"", "\"\"lid 9\"\""),
        DATABASE.replace(',', "\t"),
        DATABASE.replace("\"gateway\"", "gateway"),
        DATABASE.replace("END_SWITCHES", &"x".repeat(5000)),
    ] {
        assert_eq!(clean(text), clean(DATABASE));
    }
    assert!(clean(edit(DATABASE, "gateway", "gate, way")).find("gate, way").is_some());
}

#[test]
fn what_is_cut_off_or_damaged_is_refused_with_its_line() {
    let cut = |text: &'static str, at: &str| text[..text.find(at).unwrap()].to_owned();
    for (text, message) in [
        (cut(LINKS, "CA: alder"), "f:4: this is cabled to port 2 of \"alder"),
        (cut(LINKS, "300    1[  ] \"birch"), "f:5: the file is cut off: the far port is not whole"),
        (lines(LINKS, |index, _| index != 0), "f:1: the heading of this port's node is missing"),
        (lines(LINKS, |index, _| index != 2), "f:3: the heading of this port's node is missing"),
        (lines(LINK_LINES, |index, _| index != 0), "which the file never describes"),
        (cut(LIST, "LID:000C"), "f:2: the file is cut off: the description is not whole"),
        (cut(LIST, " SPD=5"), "f:2: SPD= is missing: is the file cut off?"),
        (edit(LIST, "NodeGUID:", "NodeGUID:x"), "f:1: expected NodeGUID: and a number"),
        (edit(LIST, "PN:23", "PN:24"), "is cabled twice"),
        (cut(DATABASE, "END_LINKS"), "f:40: this table has no END_LINKS: is the file cut off?"),
        (cut(DATABASE, "START_LINKS"), "no cable joins two nodes"),
        (edit(DATABASE, "NumPorts", "Ports"), "f:12: this table has no column NumPorts"),
        (edit(DATABASE, ",36,2,", ",many,2,"), "f:12: NumPorts is a number, not `many`"),
        (lines(DATABASE, |_, it| !it.contains("gateway")), "no NODES table above has the node"),
    ] {
        assert!(refusal(&text).contains(message), "{}", refusal(&text));
    }
}
