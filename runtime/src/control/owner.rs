//! Requests that only the owner of a lab's guests can answer, and which may take long.

use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use lab::GuestId;
use lab::control::ControlError;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Reply, Run, line, refusal};
use crate::Summary;

/// It is called on the lab's thread, so it must never block.
pub type Owner = Box<dyn FnMut(Errand, Caller) + Send>;

/// What a client wants of the [`Owner`].
#[derive(Debug)]
#[allow(missing_docs)]
pub enum Errand {
    Run {
        guest: GuestId,
        run: Run,
        timeout: Option<Duration>,
    },
    Guests,
    Console {
        guest: GuestId,
        since: Option<u64>,
        count: u16,
    },
    /// With what the lab has diagnosed.
    Problems(Summary),
    Down,
}

/// The answer to `down`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Conclusion {
    /// The exit status of the lab's process.
    pub status: u8,
    /// What that process printed as it ended.
    pub report: String,
}

/// A connection on its way back to the lab's thread.
pub(super) struct Answered {
    pub stream: UnixStream,
    pub input: Vec<u8>,
    pub reply: Vec<u8>,
}

/// Each [`Caller`] holds it, so its count says how many clients are away.
pub(super) struct WayBack {
    pub answered: mpsc::Sender<Answered>,
    pub wake: Arc<OwnedFd>,
}

/// A client that waits for the [`Owner`]. Dropping this closes its connection.
pub struct Caller {
    pub(super) stream: UnixStream,
    /// What it has sent after its request.
    pub(super) input: Vec<u8>,
    pub(super) way_back: Arc<WayBack>,
}

impl Caller {
    /// Gives the connection back to the lab, which sends the answer. It does not wait.
    pub fn answer(self, outcome: Result<Value, ControlError>) {
        let reply = outcome.map_or_else(|error| refusal(&error), |ok| line(&Reply::Done { ok }));
        let Self { stream, input, way_back } = self;
        if way_back.answered.send(Answered { stream, input, reply }).is_ok() {
            let _ = rustix::io::write(&*way_back.wake, &1_u64.to_ne_bytes());
        }
    }

    /// Whether the client has closed both sides of its connection.
    pub fn has_hung_up(&self) -> bool {
        let mut socket = [PollFd::new(&self.stream, PollFlags::empty())];
        poll(&mut socket, Some(&Timespec::default())).is_ok_and(|ready| ready > 0)
    }

    /// For an owner that keeps the connection: makes it blocking, and gives it.
    pub fn keep(&self) -> io::Result<&UnixStream> {
        self.stream.set_nonblocking(false).map(|()| &self.stream)
    }

    /// All that the client sends after its request, on a connection that is kept.
    pub fn input(&self) -> impl Read + Send {
        self.input.as_slice().chain(&self.stream)
    }
}
