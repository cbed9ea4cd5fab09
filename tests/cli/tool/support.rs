//! Runs `hcasim tool` and `hcasim serve` in a folder of their own.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use tempfile::TempDir;

use crate::common::hcasim;
pub use crate::common::{Background, expect_status};

pub const MIXED: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/fabric-sim/tests/topology/fixtures/plain.topo");

pub struct Desk(TempDir);

impl Desk {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn files(&self) -> Vec<String> {
        let entries = fs::read_dir(self.path()).unwrap();
        entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
    }

    pub fn read(&self, file: &str) -> String {
        fs::read_to_string(self.path().join(file)).unwrap_or_default()
    }

    pub fn hcasim(&self, arguments: &[&str]) -> Command {
        let mut command = hcasim(arguments);
        command.current_dir(self.path()).env_remove("SIM_HOST");
        command
    }

    /// `hcasim tool`, running a shell script.
    pub fn tool(&self, options: &[&str], script: &str) -> Command {
        let mut command = self.hcasim(&["tool"]);
        command.args(options).args(["--", "sh", "-ec", script]);
        command
    }

    /// The output of a script that must succeed with nothing on standard error.
    #[track_caller]
    pub fn output(&self, options: &[&str], script: &str) -> String {
        let (stdout, stderr) = expect_status(&mut self.tool(options, script), 0);
        assert_eq!(stderr, "", "{script}");
        stdout
    }

    /// Serves a lab in the folder `lab`. Its one card is at node1.
    pub fn serve(&self, options: &[&str]) -> Background {
        let mut command = self.hcasim(&["serve", "--socket-dir", "lab"]);
        Background::once_it_prints(command.args(options).stderr(Stdio::null()))
    }

    /// Starts OpenSM at a node of the served lab. It logs to `opensm.log`.
    pub fn opensm(&self, node: &str, options: &str) -> Background {
        let script = format!("exec opensm -F /dev/null -f opensm.log -e -d2 {options}");
        let mut command = self.tool(&["--join", "lab", "--at", node], &script);
        Background(command.stdout(Stdio::null()).spawn().unwrap())
    }

    /// Waits until a script in the served lab prints `part`.
    #[track_caller]
    pub fn wait_for(&self, script: &str, part: &str) {
        let start = Instant::now();
        loop {
            let output = self.tool(&["--join", "lab"], script).output().unwrap();
            if String::from_utf8_lossy(&output.stdout).contains(part) {
                return;
            }
            let log = self.read("opensm.log");
            assert!(start.elapsed().as_secs() < 30, "no {part:?} from {script}: {output:?}\n{log}");
            std::thread::sleep(Duration::from_millis(50));
        }
    }
}

#[track_caller]
pub fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is missing from:\n{text}");
    }
}
