//! `hcasim ctl` against `hcasim serve`, as a user runs them.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use rustix::process::Signal;
use tempfile::TempDir;

use crate::common::{Background, HCASIM, expect_status, hcasim};

struct Served {
    process: Background,
    directory: TempDir,
}

impl Served {
    fn new(arguments: &[&str]) -> Self {
        let directory = TempDir::new().unwrap();
        let mut serve = hcasim(&["serve", "--hosts", "2", "--topology", "star:4"]);
        serve.args(arguments).arg("--socket-dir").arg(directory.path()).stderr(Stdio::piped());
        Self { process: Background::once_it_prints(&mut serve), directory }
    }

    /// A shell with `hcasim` on its path, in the lab's directory.
    fn shell(&self, script: &str) -> Command {
        let bin = Path::new(HCASIM).parent().unwrap().display();
        let mut shell = Command::new("sh");
        shell.args(["-ec", script]).current_dir(self.directory.path());
        shell.env("PATH", format!("{bin}:/usr/bin:/bin")).env("HCASIM_LAB", self.directory.path());
        shell
    }

    #[track_caller]
    fn output(&self, script: &str) -> String {
        expect_status(&mut self.shell(script), 0).0
    }

    #[track_caller]
    fn refusal(&self, script: &str) -> String {
        expect_status(&mut self.shell(script), 2).1
    }
}

#[test]
fn the_manuals_session_runs() {
    let script = include_str!("../../docs/control.md").split("```sh\n").nth(1).unwrap();
    let output = Served::new(&[]).output(script.split("```").next().unwrap());
    println!("{output}");
    assert!(output.contains("node3 link from port 1 to switch1 port 3 is down"));
    assert!(output.contains("packet-drop: Packets are lost"));
}

#[test]
fn answers_are_tables_for_people_and_json_for_programs() {
    let served = Served::new(&["--fault", "link-down node3"]);
    assert_eq!(served.output("hcasim ctl inject link-down node4 after=1h"), "2\n");
    assert_eq!(
        served.output("hcasim ctl faults"),
        "ID  STATE    FIRED  TEXT\n\
         1   active   1      link-down node=node3\n\
         2   waiting  0      link-down node=node4 after=3600s\n"
    );
    let json = served.output("HCASIM_LAB= hcasim ctl ports node3 1 --json --join .");
    assert_eq!(serde_json::from_str::<serde_json::Value>(&json).unwrap()[0]["state"], "DOWN");
}

#[test]
fn mistakes_exit_with_2_and_say_what_was_meant() {
    let served = Served::new(&[]);
    for (script, words) in [
        ("hcasim ctl inject link-dwn node1", "did you mean `link-down`?"),
        ("hcasim ctl qps nod1", "did you mean `node1`?"),
        ("HCASIM_LAB= hcasim ctl nodes", "--join DIR or HCASIM_LAB"),
        ("hcasim ctl --join elsewhere nodes", "no lab listens on elsewhere/control.sock"),
        ("hcasim ctl power-off node1", "node1 is not a Linux guest that hcasim has booted"),
        ("hcasim exec --join -- true", "is for the labs of `hcasim up` and `hcasim exec`"),
        ("hcasim down", "is for the labs of `hcasim up` and `hcasim exec`"),
        ("hcasim up", "a lab already runs in"),
        ("hcasim ctl --follow nodes", "goes with `events`"),
        ("hcasim ctl --file /dev/zero", "larger than 1 MiB"),
        ("hcasim serve --socket-dir other --fault 'link-down node9'", "did you mean `node1`?"),
    ] {
        let refusal = served.refusal(script);
        assert!(refusal.contains(words), "{script}: {refusal}");
    }
    assert!(served.output("HCASIM_LAB= hcasim ctl help").contains("sa-silent"));
}

#[test]
fn a_file_runs_however_it_was_saved_and_not_at_all_with_a_typo() {
    let served = Served::new(&[]);
    let typo = served.refusal(r"printf 'inject link-down node3\nstatsu' | hcasim ctl --file -");
    assert!(typo.contains("-:2: there is no command `statsu`"), "{typo}");
    let text = "\u{feff}# Both\r\ninject link-down \"node3\"\r\n\r\n\tinject\u{a0}link-down node4";
    let bytes: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    std::fs::write(served.directory.path().join("commands"), bytes).unwrap();
    assert_eq!(served.output("hcasim ctl --file commands"), "1\n2\n");
}

#[test]
fn following_prints_each_event_once_until_the_lab_stops() {
    let mut served = Served::new(&["--fault", "link-flap node3 down=50ms every=150ms"]);
    let mut follow = served.shell("exec hcasim ctl events --follow kinds=link node=node3");
    let mut follow = follow.stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(follow.stdout.take().unwrap()).lines();
    let downs: Vec<_> =
        lines.by_ref().take(8).map(|line| line.unwrap().ends_with("down")).collect();
    assert!(downs.len() == 8 && downs.windows(2).all(|pair| pair[0] != pair[1]), "{downs:?}");
    served.process.stop(Signal::TERM);
    assert_eq!(follow.wait().unwrap().code(), Some(1));
}

#[test]
fn a_fault_that_never_fired_is_named_at_the_end() {
    let mut served = Served::new(&["--fault", "link-down node3", "--fault", "command-hangs node1"]);
    let (_, log) = served.process.stop(Signal::TERM);
    assert!(log.contains("fault 2 never fired: command-hangs node=node1\n"), "{log}");
    assert!(!log.contains("fault 1"));
}
