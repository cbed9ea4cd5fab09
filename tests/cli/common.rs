//! Runs the `hcasim` command as a user would.

#![allow(dead_code, reason = "each test program uses a part")]

use std::io::{BufRead, BufReader, Read};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};

pub const HCASIM: &str = env!("CARGO_BIN_EXE_hcasim");
/// A `PATH` whose mmdebstrap makes an empty kit.
pub const STAND_INS: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/bin:/usr/bin:/bin");

/// `hcasim` with these arguments, and no input.
pub fn hcasim(arguments: &[&str]) -> Command {
    let mut command = Command::new(HCASIM);
    command.args(arguments).env_remove("HCASIM_LOG").stdin(Stdio::null());
    with_default_signals(&mut command);
    command
}

/// `nohup` ignores SIGHUP, a script's `&` ignores SIGINT and SIGQUIT, and children inherit that.
#[allow(unsafe_code, reason = "the setting can only be made between fork and exec")]
pub fn with_default_signals(command: &mut Command) -> &mut Command {
    const SIG_DFL: usize = 0;
    unsafe extern "C" {
        fn signal(number: i32, handler: usize) -> usize;
    }
    let reset = || {
        for ending in [Signal::HUP, Signal::INT, Signal::QUIT, Signal::TERM] {
            // SAFETY: the default action is no code of ours.
            unsafe { signal(ending.as_raw(), SIG_DFL) };
        }
        Ok(())
    };
    // SAFETY: the closure makes only system calls.
    unsafe { command.pre_exec(reset) }
}

/// An `hcasim` that is stopped when this is dropped.
pub struct Background(pub Child);

impl Background {
    pub fn once_it_prints(command: &mut Command) -> Self {
        let mut started = Self(command.stdout(Stdio::piped()).spawn().unwrap());
        let mut line = String::new();
        BufReader::new(started.0.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        assert_ne!(line, "", "{command:?} printed nothing");
        started
    }

    /// Starts `serve`, which prints nothing for a lab with no hosts, and waits until it listens.
    pub fn once_it_serves(command: &mut Command) -> Self {
        let mut started = Self(command.stderr(Stdio::piped()).spawn().unwrap());
        let mut log = BufReader::new(started.0.stderr.as_mut().unwrap()).lines();
        assert!(log.any(|line| line.unwrap().contains("serving in")), "{command:?} has ended");
        started
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
    }

    /// Returns the exit status and standard error, which must be piped.
    pub fn stop(&mut self, signal: Signal) -> (Option<i32>, String) {
        self.signal(signal);
        let mut log = String::new();
        self.0.stderr.take().unwrap().read_to_string(&mut log).unwrap();
        (self.0.wait().unwrap().code(), log)
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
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
