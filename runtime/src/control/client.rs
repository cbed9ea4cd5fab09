//! The other end of the control socket.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use lab::control::Command;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{COMMAND, Conclusion, FOLLOW, FromCommand, Reply, Run, SOCKET, ToCommand, line};

/// A lab answers at once, unless its process is stopped.
const PATIENCE: Duration = Duration::from_secs(30);
const MAX_REPLY: u64 = 256 << 20;
const STOPPED: &str = "it has stopped";

/// Why a command sent to a running lab has no answer.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum ClientError {
    #[error("no lab listens on {}: {cause}", path.display())]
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
        self.ask(command)
    }

    /// Starts a command in a guest, waiting for that guest's boot if need be.
    pub fn run(mut self, run: &Run) -> Result<(RunningCommand, CommandInput), ClientError> {
        let mut request = json!(run);
        request[COMMAND] = "run".into();
        self.0.get_ref().set_read_timeout(None).map_err(ClientError::Lost)?;
        self.ask(&request)?;
        let input = self.0.get_ref().try_clone().map_err(ClientError::Lost)?;
        Ok((RunningCommand(self), CommandInput(Arc::new(Mutex::new(input)))))
    }

    /// Ends the lab, and waits until its guests are gone and its files are complete.
    pub fn down(mut self) -> Result<Conclusion, ClientError> {
        self.0.get_ref().set_read_timeout(None).map_err(ClientError::Lost)?;
        let answer = self.ask(&json!({ COMMAND: "down" }))?;
        serde_json::from_value(answer).map_err(|error| ClientError::Lost(error.into()))
    }

    /// The lab's process, if this one can see it.
    pub fn process(&self) -> Option<rustix::process::Pid> {
        rustix::net::sockopt::socket_peercred(self.0.get_ref()).ok().map(|peer| peer.pid)
    }

    fn ask(&mut self, request: &impl serde::Serialize) -> Result<Value, ClientError> {
        let written = self.0.get_mut().write_all(&line(request));
        // A lab that turns a client away says why before it hangs up.
        match self.receive().map_err(ClientError::Lost)? {
            Some(Reply::Done { ok }) => Ok(ok),
            Some(Reply::Refused { error, .. }) => Err(ClientError::Refused(error)),
            _ => Err(written.map_or_else(ClientError::Lost, |()| lost(STOPPED))),
        }
    }

    /// Gives an `events` command, and has the lab send every later event that fits it too.
    pub fn follow(mut self, command: &Command) -> Result<Follower, ClientError> {
        let mut request = json!(command);
        request[FOLLOW] = true.into();
        // If it fails, the first wait says why.
        let _ = self.0.get_mut().write_all(&line(&request));
        self.0.get_ref().set_read_timeout(None).map_err(ClientError::Lost)?;
        Ok(Follower(self))
    }

    /// `None` if the lab has hung up.
    fn receive<T: DeserializeOwned>(&mut self) -> io::Result<Option<T>> {
        let mut line = Vec::new();
        (&mut self.0).take(MAX_REPLY).read_until(b'\n', &mut line)?;
        Ok(line.ends_with(b"\n").then(|| serde_json::from_slice(&line)).transpose()?)
    }
}

/// A command in a guest. It is killed when this and its [`CommandInput`] have been dropped.
#[derive(Debug)]
pub struct RunningCommand(Client);

impl RunningCommand {
    /// Waits for what comes next.
    pub fn wait(&mut self) -> Result<FromCommand, ClientError> {
        self.0.receive().map_err(ClientError::Lost)?.ok_or_else(|| lost(STOPPED))
    }
}

/// The way to a [`RunningCommand`], which threads can share.
#[derive(Clone, Debug)]
pub struct CommandInput(Arc<Mutex<UnixStream>>);

impl CommandInput {
    /// It waits while the command does not read, and fails once that has ended.
    pub fn send(&self, message: &ToCommand) -> io::Result<()> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).write_all(&line(message))
    }
}

/// A connection on which a lab sends its events as they happen.
#[derive(Debug)]
pub struct Follower(Client);

/// What a [`Follower`] is sent.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Followed {
    /// The next events. The first list may be empty.
    Events(Vec<Value>),
    /// The lab no longer has the next so many events, of any kind and node.
    Dropped(u64),
}

impl Follower {
    /// Waits for what comes next. It ends with an error, when the lab stops.
    pub fn wait(&mut self) -> Result<Followed, ClientError> {
        match self.0.receive().map_err(ClientError::Lost)? {
            Some(Reply::Done { ok: Value::Array(events) }) => Ok(Followed::Events(events)),
            Some(Reply::Dropped { dropped }) => Ok(Followed::Dropped(dropped)),
            Some(Reply::Refused { error, .. }) => Err(ClientError::Refused(error)),
            Some(Reply::End { .. }) => Err(lost(STOPPED)),
            _ => Err(lost("it has stopped, and its last events may be missing")),
        }
    }
}

fn lost(cause: &str) -> ClientError {
    ClientError::Lost(io::Error::other(cause))
}
