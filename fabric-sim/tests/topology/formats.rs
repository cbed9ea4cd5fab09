use fabric_sim::Topology;
use ib_protocol::Guid;

use crate::{IBSIM, PLAIN, PORTS, clean, edit, graph, read};

#[test]
fn plain_output_keeps_guids_lids_and_rates() {
    let topology = clean(PLAIN);
    assert_eq!(
        graph(&topology),
        [
            r#"CA alder "lid 9" 1xSDR[1] 2c90300aa0011 lid 4 = switch MF0;rack #1:SX6036/U1[1] 2c90200bb0100 lid 1 at 4x QDR"#,
            r#"CA alder "lid 9" 1xSDR[2] 2c90300aa0012 lid 8 = switch Büro <b>&[1] 2c90200bb0200 lid 2 at 4x FDR"#,
            "CA birch's mlx5_0[1] 2c90300aa0020 lid 300 = switch Büro <b>&[2] 2c90200bb0200 lid 2 at 2x NDR",
            "router gateway[1] 2c90400cc0015 lid 12 = switch MF0;rack #1:SX6036/U1[2] 2c90200bb0100 lid 1 at 1x DDR",
            "switch Büro <b>&[7] 2c90200bb0200 lid 2 = switch MF0;rack #1:SX6036/U1[35] 2c90200bb0100 lid 1 at 4x FDR10",
            "switch Büro <b>&[8] 2c90200bb0200 lid 2 = switch MF0;rack #1:SX6036/U1[36] 2c90200bb0100 lid 1 at 4x FDR10",
        ]
    );
    let [rack, office, alder, _, gateway] = topology.nodes() else { panic!("{topology:?}") };
    assert_eq!((rack.enhanced_port0, office.enhanced_port0), (true, false));
    assert_eq!(
        (alder.guid, alder.system_guid),
        (Guid(0x2c90300aa0010), Some(Guid(0x2c90300aa0013)))
    );
    assert_eq!((alder.vendor_id, alder.device_id), (Some(0x2c9), Some(0x1003)));
    assert_eq!((alder.ports, alder.addresses[&2].lmc), (2, 2));
    assert_eq!(gateway.system_guid, None);
}

#[test]
fn grouped_and_full_output_give_the_same_topology() {
    let chassis = "\nChassis 1 (guid 0x2c90200bb0100)\nHostname: rack\n\n# Spine Nodes\nvendid";
    let grouped = edit(PLAIN, "\nvendid", chassis)
        .replace("sysimgguid=0x2c90200bb0100", "sysimgguid=0x2c90200bb0100\t\t# Chassis 1 (rack)")
        .replace("(2c90200bb0100)", "(2c90200bb0100)\t# ISR2012 Spine 1 Chip 1")
        .replace("[35]", "[35][ext 11]")
        .replace("[1]\t", "[1][ext 13]\t")
        .replace("vendid=0x2c9\ndevid=0xd2f2", "Non-Chassis Nodes\n\nvendid=0x2c9\ndevid=0xd2f2");
    assert_eq!(clean(grouped), clean(PLAIN));
    let full =
        PLAIN.replace("DR\n", "DR s=4 w=2 v=4\n").replace("R10\n", "R10 s=4 w=2 v=4 (scp)\n");
    assert_eq!(clean(full), clean(PLAIN));
}

#[test]
fn guids_come_from_names_when_their_lines_are_gone() {
    let bare: Vec<_> = PLAIN.lines().filter(|line| !line.contains("guid=")).collect();
    let guids = |topology: Topology| Vec::from_iter(topology.nodes().iter().map(|node| node.guid));
    assert_eq!(guids(clean(bare.join("\n"))), guids(clean(PLAIN)));
}

#[test]
fn a_port_report_gives_the_same_graph_in_any_order() {
    let mut sorted: Vec<_> = PORTS.lines().collect();
    sorted.sort_by_key(|line| &line[9..12]);
    for topology in [clean(PORTS), clean(sorted.join("\n"))] {
        assert_eq!(graph(&topology), graph(&clean(PLAIN)));
        assert_eq!(topology.nodes().len(), 5);
        let node = |name| topology.node(topology.find(name).unwrap());
        assert_eq!((node("alder").guid, node("alder").ports), (Guid(0x2c90300aa0010), 2));
        assert_eq!(node("birch's").guid, Guid(0x2c90300aa0020));
    }
}

#[test]
fn a_port_report_tells_two_ports_from_two_cards() {
    let connect_ib = PORTS.replace("aa0011", "aa0010").replace("aa0012", "aa0018");
    assert_eq!(clean(connect_ib).nodes().len(), 5);
    // A ConnectX-4 and later shows each port as a card, and their GUIDs differ by one.
    let functions = PORTS.replace("  2 0x0002c90300aa0012", "  1 0x0002c90300aa0010");
    let topology = clean(functions);
    assert_eq!(topology.nodes().len(), 6);
    assert!(topology.nodes().iter().any(|node| node.guid == Guid(0x2c90300aa0011)));
}

#[test]
fn ibsim_files_get_ibsims_guids_and_masks() {
    assert_eq!(
        graph(&clean(IBSIM)),
        [
            "CA left[1] 100001 lid 0 = switch top of rack[1] 200000 lid 0 at 4x FDR",
            "CA right[2] 502 lid 0 = switch top of rack[2] 200000 lid 0 at 1x DDR",
        ]
    );
    let fast = clean(format!("width=11\nextspeed=3\n{}", IBSIM.replace("w=1", "e=3")));
    assert!(graph(&fast).iter().all(|cable| cable.ends_with("at 12x EDR")));
}

#[test]
fn modules_aliases_and_includes_join_up() {
    let rack = "Switch 4 \"sw\"\n[1] \"host\"[1]\n@[3] \"up\"\n@[4] \"spare\"\n\nHca 1 \"host\"\n[1] \"sw\"[1]\n";
    let top = "module=\"a\"\ninclude \"rack\"\nswitchguid+0x10\nmodule=\"b\"\ninclude \"rack\"\n\
               module=\"\"\nSwitch 2 \"core\"\n[1] \"a@up\"\n[2] \"b@up\"\ndo start\n";
    let parsed = Topology::parse_with_includes("top", top.as_bytes(), |from, name| {
        assert_eq!((from, name), ("top", "rack"));
        Ok((name.into(), rack.into()))
    });
    let parsed = parsed.unwrap();
    assert_eq!(
        graph(&parsed.topology),
        [
            "CA a#host[1] 100001 lid 0 = switch a#sw[1] 200000 lid 0 at 4x FDR",
            "CA b#host[1] 100003 lid 0 = switch b#sw[1] 200010 lid 0 at 4x FDR",
            "switch a#sw[3] 200000 lid 0 = switch core[1] 200011 lid 0 at 4x FDR",
            "switch b#sw[3] 200010 lid 0 = switch core[2] 200011 lid 0 at 4x FDR",
        ]
    );
    assert_eq!(parsed.notices[0].to_string(), "top:10: skipped the ibsim console command `start`");
}

#[test]
fn fdr10_may_read_as_qdr_at_one_end() {
    assert_eq!(clean(edit(PLAIN, "4xFDR10", "4xQDR")), clean(PLAIN));
}

#[test]
fn a_card_may_be_looped_back() {
    let topology = clean("Ca 2 \"a\"\n[1] \"a\"[2]\n[2] \"a\"[1]\n");
    assert_eq!(topology.cables().len(), 1);
}

#[test]
fn odd_rates_and_lids_are_noticed() {
    let check = |text: String, cable: &str, notice: &str| {
        let (topology, notices) = read(text);
        assert!(
            graph(&topology).iter().any(|line| line.contains(cable)),
            "{:#?}",
            graph(&topology)
        );
        assert_eq!(notices, [notice]);
    };
    let unknown = r#"f:11: unknown speed "???": using the other end's or the default"#;
    check(edit(PLAIN, "4xQDR", "4x???"), "4x QDR", unknown);
    let unknown = r#"f:11: unknown width "??": using the other end's or the default"#;
    check(edit(PLAIN, "4xQDR", "??QDR"), "4x QDR", unknown);
    check(edit(PLAIN, "4xQDR", "????? s=0 w=0 v=0"), "4x QDR", unknown);
    let differ = "f:11: the ends of this cable differ in width or speed: using 1x QDR";
    check(edit(PLAIN, "4xQDR", "1xEDR"), "1x QDR", differ);
    let bad = "f:39: 65535 is no unicast LID: the SM will assign one";
    check(PLAIN.replace("lid 300", "lid 65535"), "aa0020 lid 0", bad);
    let shared = "f:39: an earlier port has LID 2 too: the SM will move one of them";
    check(PLAIN.replace("lid 300", "lid 2"), "aa0020 lid 2", shared);
}

#[test]
fn a_description_that_fills_its_line_is_written_short_enough_to_read_back() {
    let text = format!(
        "Switch 8 \"edge\" # {}\n[1] \"left\"[1]\n\nHca 1 \"left\"\n[1] \"edge\"[1]\n",
        "€".repeat(1355)
    );
    let again = clean(clean(&text).to_ibnetdiscover());
    assert_eq!(again.nodes()[0].description, "€".repeat(341));
    assert_eq!(again.cables().len(), 1);
}
