//! The other end of the control socket.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use lab::control::Command;
use serde_json::Value;

use super::{Reply, SOCKET};

/// A lab answers at once, unless its process is stopped.
const PATIENCE: Duration = Duration::from_secs(30);
const LONGEST_REPLY: u64 = 256 << 20;

/// Why a command sent to a running lab has no answer.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum ClientError {
    #[error("no lab listens on {}: {cause}", path.display())]
    #[non_exhaustive]
    NoLab { path: PathBuf, cause: io::Error },
    #[error("the lab does not answer: {0}")]
    Lost(io::Error),
    #[error("{0}")]
    Refused(String),
}

/// A connection to a running lab's control socket.
#[derive(Debug)]
pub struct Client(BufReader<UnixStream>);

impl Client {
    /// Connects to the lab whose sockets are in `directory`.
    pub fn connect(directory: &Path) -> Result<Self, ClientError> {
        let path = directory.join(SOCKET);
        let stream = UnixStream::connect(&path)
            .and_then(|stream| stream.set_read_timeout(Some(PATIENCE)).map(|()| stream));
        Ok(Self(BufReader::new(stream.map_err(|cause| ClientError::NoLab { path, cause })?)))
    }

    /// Has the lab carry out a command, and returns its answer.
    pub fn execute(&mut self, command: &Command) -> Result<Value, ClientError> {
        match self.exchange(command).map_err(ClientError::Lost)? {
            Reply::Done { ok } => Ok(ok),
            Reply::Refused { error, .. } => Err(ClientError::Refused(error)),
        }
    }

    fn exchange(&mut self, command: &Command) -> io::Result<Reply> {
        let mut line = serde_json::to_vec(command)?;
        line.push(b'\n');
        // A lab that turns a client away says why before it hangs up.
        let written = self.0.get_mut().write_all(&line);
        line.clear();
        if (&mut self.0).take(LONGEST_REPLY).read_until(b'\n', &mut line)? == 0 {
            return written.and(Err(io::Error::other("it has stopped")));
        }
        Ok(serde_json::from_slice(&line)?)
    }
}
