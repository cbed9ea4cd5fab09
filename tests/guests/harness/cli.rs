//! Runs the `hcasim` command as a user would.

use std::io::{Seek, Write};
use std::process::{Command, Stdio};

/// `hcasim` with these arguments, and no input.
pub fn hcasim(arguments: &[&str]) -> Command {
    // Else its messages about building the kit would mix with those under test.
    super::kit();
    let mut command = Command::new(env!("CARGO_BIN_EXE_hcasim"));
    command.args(arguments).env_remove("HCASIM_LOG").stdin(Stdio::null());
    command
}

pub fn input(bytes: &[u8]) -> Stdio {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(bytes).unwrap();
    file.rewind().unwrap();
    file.into()
}

/// Runs `command`, which must end with `status`. Returns its standard output and error.
#[track_caller]
pub fn expect_status(command: &mut Command, status: i32) -> (String, String) {
    let output = command.output().unwrap();
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    assert_eq!(output.status.code(), Some(status), "{command:?}\n{stdout}{stderr}");
    (stdout, stderr)
}
