//! What `hcasim fuzz` refuses before it needs a kernel.

use std::fs;
use std::net::TcpListener;
use std::path::Path;
use std::process::Command;

const STORED: &str = include_str!("../fixtures/fuzz/corpus/failed-command.json");
/// It is looked at last, so this complaint means that all else was in order.
const NO_KERNEL: &str = "nowhere is not a Linux source tree";

fn complaint(folder: &Path, arguments: &[&str]) -> String {
    let mut command = Command::new(env!("CARGO_BIN_EXE_hcasim"));
    command.current_dir(folder).env("HCASIM_KIT", folder.join("kit"));
    let output = command.arg("fuzz").args(arguments).arg("--kernel=nowhere").output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr).into_owned();
    assert_eq!((output.status.code(), &*output.stdout), (Some(2), &[][..]), "{stderr}");
    stderr
}

fn complaint_about_corpus(input: &[u8]) -> String {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("hcasim-fuzz/corpus/input.json");
    fs::create_dir_all(file.parent().unwrap()).unwrap();
    fs::write(&file, input).unwrap();
    let complaint = complaint(folder.path(), &["driver"]);
    assert_eq!(fs::read(file).unwrap(), input);
    complaint
}

#[test]
fn a_corpus_of_format_1_opens_however_it_was_saved() {
    let utf16 = "\u{feff}".encode_utf16().chain(STORED.encode_utf16()).flat_map(u16::to_le_bytes);
    let windows = format!("\u{feff}{}", STORED.replace(',', ",\r\n"));
    for input in [STORED.into(), windows.into(), utf16.collect::<Vec<u8>>()] {
        let complaint = complaint_about_corpus(&input);
        assert!(complaint.contains(NO_KERNEL), "{complaint}");
    }
}

#[test]
fn a_corpus_of_format_2_opens() {
    let complaint = complaint_about_corpus(include_bytes!("../fixtures/fuzz/corpus/unbind.json"));
    assert!(complaint.contains(NO_KERNEL), "{complaint}");
}

#[test]
fn a_bad_input_is_named_with_its_cause() {
    let set = r#"{"set":{"bit":32767,"width":8,"value":0}}"#;
    let history = r#""format":2,"history":[{"workload":"probe","deviations":[]}]"#;
    for (good, bad, cause) in [
        (r#""format":1"#, r#""format":3,"new":0"#, "it has format 3, and this hcasim reads 1 to 2"),
        (r#""format":1"#, history, "an input is one trial"),
        ("connectx3", "connectx9", "the profile `connectx9` is none of"),
        ("probe", "prove", "unknown variant `prove`"),
        ("INIT_HCA", "INIT_HCB", "`command INIT_HCB` is not like"),
        (r#""nth":1"#, r#""nth":0"#, "deviation 1: `nth` counts from 1"),
        (r#"{"fail":1}"#, r#""repeat""#, "cannot be made at `command INIT_HCA`"),
        (r#"{"fail":1}"#, set, "a field lies in 1 to 8 of the 4096 bytes"),
        ("]}", "]", "EOF"),
        ("]}", &format!("]}}{}", " ".repeat(1 << 20)), "larger than 1 MiB"),
    ] {
        let complaint = complaint_about_corpus(STORED.replace(good, bad).as_bytes());
        assert!(complaint.contains("input.json: ") && complaint.contains(cause), "{complaint}");
    }
}

#[test]
fn bad_options_and_scripts_are_refused() {
    let folder = tempfile::tempdir().unwrap();
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let listen = format!("--listen={}", taken.local_addr().unwrap());
    fs::write(folder.path().join("plain.rhai"), "expect(true);").unwrap();
    fs::write(folder.path().join("bad.rhai"), "trial(#{ format: 1 });").unwrap();
    let good = format!("trial({});", STORED.replace('{', "#{"));
    fs::write(folder.path().join("good.txt"), &good).unwrap();
    fs::write(folder.path().join("good.rhai"), good).unwrap();
    for (arguments, cause) in [
        (&["driver", "--jobs=9999"][..], "256 jobs at most"),
        (&["driver", "--profile=x"], "the profile `x` is none of"),
        (&["driver", "--out=plain.rhai"], "plain.rhai/corpus: Not a directory"),
        (&["driver", &listen], "cannot listen on 127.0.0.1:"),
        (&["replay", "missing.rhai"], "missing.rhai: No such file"),
        (&["replay", "plain.rhai"], "plain.rhai is no finding"),
        (&["replay", "bad.rhai"], "missing field"),
        (&["replay", "good.rhai"], NO_KERNEL),
        (&["export", "plain.rhai"], "plain.rhai is no finding"),
        (&["export", "bad.rhai"], "missing field"),
        (&["export", "good.txt", "--out=."], "good.txt is an input"),
        (&["export", "good.rhai"], NO_KERNEL),
    ] {
        let complaint = complaint(folder.path(), arguments);
        assert!(complaint.contains(cause), "{arguments:?}: {complaint}");
    }
}
