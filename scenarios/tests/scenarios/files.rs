//! Scripts as people save them, and the files that they name.

use std::fs;

use scenarios::{RunOptions, Script, Verdict};

use crate::{assert_passes, assert_stops};

const TEXT: &str = "// Grüße.\nlet text = `é\nb`;\nexpect(text, \"é\\nb\");\nexpect(1, 2);\n";

#[test]
fn encodings_and_line_ends_change_nothing() {
    let windows = format!("\u{feff}{}", TEXT.replace('\n', "\r\n"));
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("saved.rhai");
    for bytes in [
        TEXT.into(),
        TEXT.trim_end().into(),
        TEXT.replace('\n', "\r").into_bytes(),
        TEXT.replace("// Grüße.", "#!/usr/bin/env -S hcasim run").into_bytes(),
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        windows.into_bytes(),
    ] {
        fs::write(&path, bytes).unwrap();
        let run = scenarios::run(&Script::open(&path).unwrap(), &RunOptions::default());
        assert_stops(&run, Verdict::Failed, &[":5: expect(1, 2);\n"]);
    }
}

#[test]
fn a_folder_gives_its_scripts_in_order() {
    let folder = tempfile::tempdir().unwrap();
    let at = |name: &str| folder.path().join(name);
    assert!(Script::find(folder.path()).unwrap_err().to_string().ends_with("no .rhai file"));
    fs::create_dir(at("b")).unwrap();
    std::os::unix::fs::symlink(folder.path(), at("b/loop")).unwrap();
    for name in ["c.rhai", "b/x.RHAI", "a.rhai", "notes.txt", ".#a.rhai", "a.rhai~"] {
        fs::write(at(name), "").unwrap();
    }
    let found = Script::find(folder.path()).unwrap();
    let paths: Vec<_> = found.iter().map(|script| script.path().unwrap().to_owned()).collect();
    assert_eq!(paths, ["a.rhai", "b/x.RHAI", "c.rhai"].map(at));
}

#[test]
fn linked_folders_are_searched_once_each() {
    let folder = tempfile::tempdir().unwrap();
    let at = |name: &str| folder.path().join(name);
    for name in ["tests/real", "common", "unrelated"] {
        fs::create_dir_all(at(name)).unwrap();
        fs::write(at(name).join("x.rhai"), "").unwrap();
    }
    for (link, target) in [
        ("tests/alias", "real"),
        ("tests/linked", "../common"),
        ("tests/linked-too", "../common"),
        ("tests/up", ".."),
        ("common/back", "../tests"),
        ("common/itself", "itself"),
    ] {
        std::os::unix::fs::symlink(target, at(link)).unwrap();
    }
    let found = Script::find(&at("tests")).unwrap();
    let paths: Vec<_> = found.iter().map(|script| script.path().unwrap().to_owned()).collect();
    assert_eq!(paths, ["tests/linked/x.rhai", "tests/real/x.rhai"].map(at));
}

#[test]
fn what_is_no_script_is_refused() {
    let refusal = |target: &str| Script::find(target.as_ref()).unwrap_err().to_string();
    assert!(refusal("/dev/zero").ends_with("not a regular file"));
    assert!(refusal("missing.rhai").starts_with("missing.rhai: No such file"));
    assert!(refusal("path-migraton").ends_with("did you mean `path-migration`?"));
}

#[test]
fn paths_start_at_the_script() {
    let folder = tempfile::tempdir().unwrap();
    let put = |name: &str, text: &str| fs::write(folder.path().join(name), text).unwrap();
    put("site.net", "Switch 8 \"edge\"\n[1] \"left\"[1]\n\nHca 2 \"left\"\n[1] \"edge\"[1]\n");
    put("partitions.conf", "Default=0x7fff : ALL=full;\nblue=0x12 : ALL=full;\n");
    put(
        "test.rhai",
        r#"lab(#{ topology: "site.net", partitions: "partitions.conf", profile: "connectx2" });
        let a = host(#{ at: "left" });
        start();
        expect(a.port(), #{ pkeys: [0xffff, 0x8012], speed: "QDR" });"#,
    );
    let script = Script::open(&folder.path().join("test.rhai")).unwrap();
    let run = scenarios::run(&script, &RunOptions::default());
    assert_passes(&run);
    let lab = run.lab.unwrap();
    assert_eq!(lab.topology.node(lab.cards[0].node).name, "left");
    assert!(lab.links[0].is_active && lab.links[0].link.is_some());

    put("partitions.conf", "blue=0x12 : nobody");
    let run = scenarios::run(&script, &RunOptions::default());
    assert_stops(&run, Verdict::Invalid, &["partitions.conf: "]);
}

#[test]
fn all_that_is_printed_is_kept_or_else_the_run_fails() {
    let printing = |mebibytes: u32| {
        crate::run(&format!(
            r#"let s = "a"; for i in 0..20 {{ s += s; }} for i in 0..{mebibytes} {{ print(s); }}
            print("last"); expect(seed(), 0);"#
        ))
    };
    let long = printing(3);
    assert_passes(&long);
    assert!(long.output.len() == (3 << 20) + 8 && long.output.ends_with("a\nlast\n"));
    assert_stops(&printing(64), Verdict::Failed, &["printed over 64 MiB"]);
}
