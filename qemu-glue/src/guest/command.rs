//! A command for a guest, and its result.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::fmt;
use std::io::{Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::process::ExitStatus;
use std::time::Duration;

use super::TerminalSize;

pub(super) type Sink = Box<dyn Write + Send>;

/// A command to run as root. Unless told otherwise, it has no input and no time limit, and its
/// output is collected.
#[must_use]
pub struct Command {
    pub(super) arguments: Vec<Vec<u8>>,
    pub(super) input: Option<Box<dyn Read + Send>>,
    pub(super) sinks: Option<[Sink; 2]>,
    pub(super) is_paced: bool,
    pub(super) terminal: Option<TerminalSize>,
    pub(super) timeout: Option<Duration>,
}

impl Command {
    /// A program and its arguments, which no shell sees.
    pub fn new(arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        let arguments = arguments.into_iter().map(|a| a.as_ref().as_bytes().to_vec()).collect();
        Self { arguments, input: None, sinks: None, is_paced: false, terminal: None, timeout: None }
    }

    /// A script for bash, which stops at the first command that fails, also within a pipeline.
    pub fn shell(script: &str) -> Self {
        Self::new(["bash", "-e", "-o", "pipefail", "-c", script])
    }

    /// Feeds `source` to the command, as fast as it reads.
    pub fn stdin(self, source: impl Read + Send + 'static) -> Self {
        Self { input: Some(Box::new(source)), ..self }
    }

    /// Writes the output to these as it comes. A writer that blocks holds up all the guest's
    /// commands; if one fails, the command gets `SIGPIPE`.
    pub fn output_to(
        self,
        stdout: impl Write + Send + 'static,
        stderr: impl Write + Send + 'static,
    ) -> Self {
        Self { sinks: Some([Box::new(stdout), Box::new(stderr)]), ..self }
    }

    /// Keeps the output for [`Process::read`](super::Process::read). While that is not called, this
    /// command alone waits.
    pub(crate) fn paced(self) -> Self {
        Self { is_paced: true, ..self }
    }

    /// Runs the command on a terminal. All its output is then standard output.
    pub fn terminal(self, size: TerminalSize) -> Self {
        Self { terminal: Some(size), ..self }
    }

    /// Kills the command, and fails, if it has not ended this long after its start.
    pub fn timeout(self, limit: Duration) -> Self {
        Self { timeout: Some(limit), ..self }
    }

    /// The start of the command line, for messages.
    pub(super) fn summary(&self) -> String {
        let line = String::from_utf8_lossy(&self.arguments.join(&b' ')).into_owned();
        match line.char_indices().nth(100) {
            Some((cut, _)) => format!("{}…", &line[..cut]),
            None => line,
        }
    }
}

/// How a command ended, and what it wrote.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Output {
    /// Its exit status, or the signal that killed it. A program that is not found gives 127.
    pub status: ExitStatus,
    /// Its standard output, unless that went to a writer.
    pub stdout: Vec<u8>,
    /// Its standard error, unless that went to a writer.
    pub stderr: Vec<u8>,
}

impl Output {
    /// Standard output as text.
    pub fn stdout_text(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(&self.stdout)
    }

    /// Standard error as text.
    pub fn stderr_text(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(&self.stderr)
    }
}

impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}\n{}{}", self.status, self.stdout_text(), self.stderr_text())
    }
}
