use fabric_sim::Topology;

use crate::{IBSIM, PLAIN, PORTS, clean, edit, graph};

fn refusal(text: impl AsRef<[u8]>) -> String {
    Topology::parse("f", text.as_ref()).expect_err("it should be refused").to_string()
}

#[test]
fn a_file_cut_anywhere_is_refused_or_has_lost_nothing() {
    for text in [PLAIN, PORTS] {
        let whole = graph(&clean(text));
        for length in 0..text.len() {
            match Topology::parse("f", &text.as_bytes()[..length]) {
                Ok(parsed) => assert_eq!(graph(&parsed.topology), whole, "at {length}"),
                Err(error) if error.line.is_none() => assert!(error.cause.contains("no nodes")),
                Err(error) => assert!(error.cause.contains("cut off"), "at {length}: {error}"),
            }
        }
    }
    assert_eq!(
        refusal(&PLAIN[..PLAIN.find("rtguid").unwrap()]),
        r#"f:12: port 2 of "MF0;rack #1:SX6036/U1" (S-0002c90200bb0100) is cabled to "R-0002c90400cc0010", which the file never describes: is it cut off?"#
    );
}

#[test]
fn contradictions_name_both_lines() {
    let cases = [
        ("[2] \"right\"", "[1] \"right\"", r#"f:4: port 1 of "edge" is cabled twice (see line 3)"#),
        ("\"right\"[2]", "\"left\"[1]", r#"f:4: port 1 of "left" is cabled twice (see line 3)"#),
        ("\"edge\"[1]", "\"edge\"[5]", r#"f:3: port 1 of "left" is cabled twice (see line 7)"#),
        (
            "0x500",
            "0x200000",
            r#"f:11: "edge" and "right" have the same GUID, 0x0000000000200000 (see line 2)"#,
        ),
        (
            "0x500",
            "0xfffff",
            r#"f:11: "left" and "right" have the same GUID, 0x0000000000100001 (see line 6)"#,
        ),
        ("2 \"right\"", "2 \"left\"", r#"f:11: two nodes have the name "left" (see line 6)"#),
        (
            "[1] \"left\"",
            "[9] \"left\"",
            r#"f:3: "edge" has no port 9: its last is 8 (see line 2)"#,
        ),
        ("\"edge\"[1]", "\"edge\"[9]", r#"f:7: "edge" has no port 9: its last is 8 (see line 2)"#),
        (
            "[1] \"left\"",
            "[3] \"edge\"[3]\n[1] \"left\"",
            r#"f:3: port 3 of "edge" is cabled to itself"#,
        ),
        (
            "[1] \"edge\"[1]",
            "",
            r#"f:3: port 1 of "edge" is cabled to port 1 of "left", which has no line: a cable is listed at both ends (see line 6)"#,
        ),
    ];
    for (old, new, message) in cases {
        assert_eq!(refusal(edit(IBSIM, old, new)), message);
    }
    assert!(refusal(PLAIN.repeat(2)).starts_with("f:55: \"S-0002c90200bb0100\" and "));
    assert_eq!(
        refusal(PORTS.replace("aa0011", "aa0020")),
        "f:14: two ports have the same GUID, 0x0002c90300aa0020 (see line 1)"
    );
}

#[test]
fn damaged_lines_name_their_cause() {
    let cases = [
        ("Switch 8", "Swich 8", "f:2: a node is a Switch, Ca, Hca or Rt, in `Swich 8"),
        ("Switch 8", "Switch 255", "f:2: a node needs its number of ports, from 1 to 254"),
        ("Switch 8", "Switch", "f:2: a node needs its number of ports"),
        ("Switch 8", "# Switch 8", "f:3: this port follows no Switch, Ca, Hca or Rt line"),
        ("[1] \"left\"", "[0] \"left\"", "f:3: a port number is from 1 to 254, not 0"),
        ("[1] \"left\"", "[1] \"left", "f:3: a port needs the far node's name in quotes"),
        ("w=1", "w=32", "f:4: a width mask is from 1 to 31, not 32"),
        ("0x500", "0x5g0", "f:9: hcaguids needs a number of at most 64 bits"),
        ("0x500", "0x0", "f:11: \"right\" has GUID 0"),
        ("of rack", "of rack lid 8 lmc 8", "f:2: an LMC is from 0 to 7, not 8"),
        ("speed=3", "include \"x\"", "f:10: cannot include \"x\""),
    ];
    for (old, new, start) in cases {
        let message = refusal(edit(IBSIM, old, new));
        assert!(message.starts_with(start), "{message}");
    }
    assert!(refusal("").starts_with("f: found no nodes"));
    assert!(refusal("ibwarn: no port\n").ends_with("skipped `ibwarn: no port`"));
    let noise = Vec::from_iter((0..=255).cycle().take(5000));
    assert_eq!(refusal(noise), "f: this is binary data, not text");
    assert_eq!(refusal([0x1f, 0x8b, 8]), "f: this is gzip data, not text: unpack it first");
}

#[test]
fn limits_are_met_at_the_line_that_passes_them() {
    let nodes = |kind: &str, count: usize| -> String {
        (0..count).map(|index| format!("{kind} \"{index}\"\n")).collect()
    };
    assert_eq!(refusal(nodes("Ca 1", 70_000)), "f:65537: a topology has at most 65536 nodes");
    assert_eq!(refusal(nodes("Switch 1", 9000)), "f:8193: a topology has at most 8192 switches");
    assert_eq!(refusal(nodes("Ca 254", 5000)), "f:4129: a topology has at most 1048576 ports");
    assert_eq!(
        refusal(format!("Ca 1 \"{}\"", "n".repeat(256))),
        "f:1: a name has at most 255 bytes"
    );
    assert_eq!(refusal("\n".repeat(5 << 20)), "f:4194305: a topology has at most 4194304 lines");
    let huge = vec![0; Topology::MAX_FILE_BYTES + 1];
    assert_eq!(refusal(huge), "f: a topology has at most 128 MiB of text");
}

#[test]
fn includes_cannot_run_away() {
    let refusal = |text: &dyn Fn(&str) -> String| {
        let include = |from: &str, _: &str| Ok((format!("{from}+"), text(from).into()));
        Topology::parse_with_includes("f", b"include \"x\"", include).unwrap_err().cause
    };
    assert!(refusal(&|_| "include \"x\"".into()).contains("include itself"));
    let fan_out = |from: &str| "include \"x\"\n".repeat(if from.len() < 6 { 100 } else { 0 });
    assert_eq!(refusal(&fan_out), "a topology has at most 4096 files");
}
