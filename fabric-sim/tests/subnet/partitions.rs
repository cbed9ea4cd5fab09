use fabric_sim::{Partitions, PortId, codes};
use ib_protocol::Lid;
use ib_protocol::mad::Attribute;
use ib_protocol::mad::sa::{McMemberRecord, Rate};

use crate::bench::Bench;

fn keys(bench: &Bench, port: PortId) -> Vec<u16> {
    bench.port(port).pkeys().iter().map(|key| key.0).collect()
}

const FILE: &str = "\
# A comment.
Default=0x7fff, ipoib : ALL, SELF=full ;
blue = 0x10, defmember=full : @0, @1=limited ;
red=0x200,ipoib,mtu=5,rate=7,Q_Key=0x77:
    mgid=ff12::1,sl=2,Q_Key=0xDEADBEEF,mtu=2 # a group
    mgid=ff12:401b::16
    ALL_CAS=limi, @1=full;
green=0x30,indx0: @2=both;
unnumbered: ALL_SWITCHES;
";

#[test]
fn members_get_their_keys_and_the_switch_port_that_faces_each_the_same() {
    let bench = Bench::partitioned(3, FILE, |_| {});
    bench.assert_up();
    let expected: [&[u16]; 3] =
        [&[0x7fff, 0x0200, 0x8010], &[0x7fff, 0x8200, 0x0010], &[0x8030, 0x0200, 0x7fff]];
    for ((&host, port), expected) in bench.hosts.iter().zip(1..).zip(expected) {
        let facing = bench.switches[0].port(port);
        assert_eq!([keys(&bench, host), keys(&bench, facing)], [expected; 2]);
        assert!(
            bench.port(facing).info().enforce_inbound()
                && bench.port(facing).info().enforce_outbound()
        );
    }
    assert_eq!(keys(&bench, bench.switches[0].port(0)), [0xffff, 0x0001]);
}

#[test]
fn the_files_groups_exist_from_the_start() {
    let mut bench = Bench::partitioned(3, FILE, |_| {});
    let groups = bench.table(bench.hosts[0], McMemberRecord::default(), 0);
    let show = |group: &McMemberRecord| {
        (
            group.mgid().to_string(),
            group.pkey().0,
            group.qkey(),
            group.mtu(),
            group.rate(),
            group.sl(),
        )
    };
    let expected = [
        ("ff12::1", 0x8200, 0xdead_beef, 2, Rate(7), 2),
        ("ff12:401b:8200::16", 0x8200, 0x77, 5, Rate(7), 0),
        ("ff12:401b:8200::ffff:ffff", 0x8200, 0x77, 5, Rate(7), 0),
        ("ff12:401b:ffff::ffff:ffff", 0xffff, 0xb1b, 4, Rate(3), 0),
    ];
    let expected = expected.map(|(mgid, a, b, c, d, e)| (mgid.to_owned(), a, b, c, d, e));
    assert_eq!(groups.iter().map(show).collect::<Vec<_>>(), expected);
}

#[test]
fn keys_that_a_port_has_keep_their_indexes() {
    let mut bench = Bench::partitioned(2, "a=1: ALL; b=2: ALL;", |_| {});
    let mut block = [0; 64];
    block[..8].copy_from_slice(&[0x7f, 0xff, 0, 9, 0, 0, 0, 1]);
    bench.smp(Lid(3), Attribute::PKEY_TABLE, 0, Some(block));
    bench.fabric.start_sm(bench.switches[0], bench.now).unwrap();
    bench.run();
    assert_eq!(keys(&bench, bench.hosts[1]), [0x7fff, 2, 0, 1]);
}

#[test]
fn keys_past_a_tables_end_are_left_out_and_not_enforced() {
    let file: String = (1..=200).map(|key| format!("p{key}={key}: @0;\n")).collect();
    let mut bench = Bench::partitioned(2, &file, |_| {});
    bench.assert_up();
    bench.assert_said(codes::SUBNET_LIMIT, "73 are left out");
    assert_eq!(keys(&bench, bench.hosts[0]).len(), 128);
    assert!(!bench.port(bench.switches[0].port(1)).info().enforce_inbound());
}

#[test]
fn a_full_table_keeps_the_default_key() {
    let others: String = (1..=8).map(|key| format!("p{key}={key}: ALL=full;\n")).collect();
    let file = format!("Default=0x7fff,ipoib: ALL=full; m=0x10,indx0: ALL_SWITCHES=full; {others}");
    let mut bench = Bench::partitioned(1, &file, |_| {});
    assert_eq!(
        keys(&bench, bench.switches[0].port(0)),
        [0x8010, 0x8001, 0x8002, 0x8003, 0x8004, 0x8005, 0x8006, 0xffff]
    );
    assert_eq!(bench.table(bench.hosts[0], McMemberRecord::default(), 0).len(), 1);
}

#[test]
fn a_file_as_people_save_it_reads_the_same() {
    let clean = FILE.replace('@', "0x1");
    let utf16 = |text: &str| {
        [0xfeff].into_iter().chain(text.encode_utf16()).flat_map(u16::to_le_bytes).collect()
    };
    let saved: [Vec<u8>; _] = [
        clean.replace('\n', "\r\n").into(),
        clean.replace('\n', "\r").into(),
        format!("\u{feff}{clean}").into(),
        clean.replace(' ', "\u{a0}").into(),
        clean.replace("    ", "\t").trim_end().into(),
        utf16(&clean.replace('\n', "\r\n")),
    ];
    for bytes in saved {
        assert_eq!(Partitions::parse(&bytes), Partitions::parse(clean.as_bytes()));
    }
    for harmless in
        [clean.clone(), clean.replace("A comment.", "Café\r"), "\u{feff}a=1: ALL;".into()]
    {
        assert_eq!(Partitions::parse(harmless.as_bytes()).unwrap().warnings(), []);
    }
}

#[test]
fn mistakes_are_named_with_their_lines() {
    for (file, words) in [
        ("a=1: ALL;\nb=2 ALL;", "line 2: \"b=2 ALL\" has no `:`"),
        ("a=0x1g: ALL;", "line 1: \"0x1g\" is not a P_Key"),
        ("a=1:\n\n node7;", "line 3: \"node7\" is not a port GUID"),
    ] {
        let error = Partitions::parse(file.as_bytes()).unwrap_err().to_string();
        assert!(error.starts_with(words), "{error}");
    }
    for (file, words) in [
        ("a=1,mtu=9: ALL;", "`mtu` cannot be \"9\""),
        ("a=1: ALL=most;", "counts as limited"),
        ("a=1: mgid=fe80::1\nALL;", "not a multicast GID"),
        ("a=1: mgid=ff12:401b::1\nALL;", "no broadcast group"),
        ("a=1: ALL", "cut off"),
        ("a=0x10001: ALL;", "counts as 0x1"),
        ("a=1: mgid=ff12::1 # mtu=5\nALL;", "takes this comment"),
        ("a=1: ALL=;", "counts as full"),
        ("a=1,ipoib,mtu=2048: ALL;", "Its groups are left out"),
        ("a=1: ALL\n;", "after a `;` with nothing before it, OpenSM often throws"),
        ("a=1: ALL;\r\n", "because of CRLF or CR line ends, OpenSM throws the whole file away"),
        ("\u{feff}# Mine\na=1: ALL;", "the byte-order mark, OpenSM throws"),
        ("a=1: ALL=\u{a0}full;", "non-breaking space, OpenSM gives other keys"),
        ("a=1: 0x0002c90300000010;", "its first port's is 0x0002c90300000011"),
        ("", "has no partition"),
    ] {
        Bench::partitioned(1, file, |_| {}).assert_said(codes::PARTITION_FILE, words);
    }
}

#[test]
fn a_rule_for_all_makes_the_sm_a_limited_member_too() {
    let mut bench = Bench::partitioned(1, "Default=0x7fff: ALL;", |_| {});
    assert_eq!(keys(&bench, bench.switches[0].port(0)), [0x7fff]);
    bench.assert_said(codes::LIMITED_SM, "SELF=full");
}

#[test]
fn a_mistake_that_comes_of_the_encoding_says_so() {
    let error = Partitions::parse(b"Default=0x7fff :\xa0ALL=full;").unwrap_err().to_string();
    assert!(error.ends_with("save the file as UTF-8"), "{error}");
}
