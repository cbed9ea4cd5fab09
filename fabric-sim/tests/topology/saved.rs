//! Files as people save them.

use crate::{DATABASE, IBSIM, LINK_LINES, LINKS, LIST, PLAIN, PORTS, clean, edit, read};

#[test]
fn encodings_and_spacing_change_nothing() {
    for text in [PLAIN, PORTS, IBSIM, LINKS, LINK_LINES, LIST, DATABASE] {
        let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let forms: [Vec<u8>; 11] = [
            windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            windows.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            windows.into(),
            text.replace('\n', "\r").into(),
            text.replace('\t', "").into(),
            text.replace('\t', "    ").into(),
            text.replace([' ', '\t'], "\u{a0}").into(),
            text.replace('\n', "  \n\n   ").into(),
            text.replace("\n\n", "\n").into(),
            text.replace('\n', "\x1b[0m\n\x1b[32m").into(),
            text.trim_end().into(),
        ];
        for (index, form) in forms.iter().enumerate() {
            assert_eq!(clean(form), clean(text), "form {index}");
        }
    }
}

#[test]
fn curly_quotes_are_quotes() {
    assert_eq!(clean(IBSIM.replace(" \"", " “").replace('"', "”")), clean(IBSIM));
    let ports = PORTS.replace('"', "”").replace('\'', "’").replace(" - ", " – ");
    assert_eq!(clean(ports), clean(PORTS));
}

#[test]
fn remarks_may_follow_any_line() {
    for text in [PLAIN, PORTS, LINKS, LINK_LINES, LIST] {
        assert_eq!(clean(text.replace('\n', " # checked\n")), clean(text));
    }
}

#[test]
fn banners_prompts_and_errors_are_skipped_and_named() {
    let before = "=~=~= PuTTY log =~=~=\nSwitch to root with su\n[root@head ~]# ibnetdiscover\n";
    let stray = "ibwarn: [77] mad_rpc: failed\n[ 12.5] mlx4_core: \"x\"\n[1]+  Done \"x\"\n[35]";
    let (topology, notices) = read(format!("{before}{}head $ ", edit(PLAIN, "[35]", stray)));
    assert_eq!(topology, clean(PLAIN));
    assert_eq!(
        notices,
        [
            "f:1: skipped `=~=~= PuTTY log =~=~=` (and 2 more lines)",
            "f:16: skipped `ibwarn: [77] mad_rpc: failed` (and 2 more lines)",
            "f:52: skipped `head $`",
        ]
    );
}

#[test]
fn a_flood_of_noise_gives_few_notices_that_count_it_all() {
    let text = "noise \x07\u{202e}\n\n".repeat(1000) + PORTS;
    let parsed = fabric_sim::Topology::parse("f", text.as_bytes()).unwrap();
    assert_eq!(parsed.notices.len(), 21);
    assert_eq!(parsed.notices.iter().map(|notice| notice.count).sum::<usize>(), 1000);
    assert_eq!(parsed.notices[0].to_string(), r"f:1: skipped `noise \u{7}\u{202e}`");
}

#[test]
fn bytes_that_are_not_utf8_are_named_and_change_no_cable() {
    let latin1: Vec<u8> = PLAIN.chars().map(|c| u8::try_from(c).unwrap()).collect();
    let (topology, notices) = read(latin1);
    assert_eq!(topology.cables(), clean(PLAIN).cables());
    assert!(matches!(&notices[..], [one] if one.contains("save the file as UTF-8")), "{notices:?}");
}
