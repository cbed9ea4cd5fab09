//! The socket through which `hcasim tool` finds a lab, and hears about the programs that it starts.
//!
//! Each message is a letter, some bytes and a zero. Either side skips letters that it does not know.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use lab::Lab;
use rustix::net::SendFlags;
use rustix::process::Pid;

use super::place;
use crate::Watched;

pub(super) const SOCKET: &str = "tools.sock";
const MAX_MESSAGE: usize = 8192;

/// To the lab: the node wanted, or nothing for the default.
const WISH: u8 = b'w';
/// From the lab: the value for `SIM_HOST`.
const WELCOME: u8 = b'o';
const REFUSAL: u8 = b'r';
pub(super) const DIAGNOSIS: u8 = b'd';

/// The lab's end of the socket.
pub(super) struct Launcher {
    pub pid: Pid,
    stream: Watched<UnixStream>,
    input: Vec<u8>,
    wish: Option<String>,
}

impl Launcher {
    pub fn new(pid: Pid, stream: Watched<UnixStream>) -> Self {
        Self { pid, stream, input: Vec::new(), wish: None }
    }

    /// Reads what has come, and says whether the launcher is still there.
    pub fn ready(&mut self) -> bool {
        let mut bytes = [0; 256];
        match (&*self.stream).read(&mut bytes) {
            Ok(0) => return false,
            Ok(len) => self.input.extend(&bytes[..len]),
            Err(error) => return error.kind() == ErrorKind::WouldBlock,
        }
        while let Some(end) = self.input.iter().position(|&byte| byte == 0) {
            if let [WISH, wish @ ..] = &self.input[..end] {
                self.wish = Some(String::from_utf8_lossy(wish).into_owned());
            }
            self.input.drain(..=end);
        }
        self.input.len() < MAX_MESSAGE
    }

    pub fn answer_wish(&mut self, lab: &Lab) {
        let Some(wish) = self.wish.take() else { return };
        match place::find(lab, &wish) {
            // The default could be another node by the time that a program starts.
            Ok(place) if wish.is_empty() => self.tell(WELCOME, &lab.node_name(place.node)),
            Ok(_) => self.tell(WELCOME, &wish),
            Err(reason) => self.tell(REFUSAL, &reason),
        }
    }

    /// A launcher that does not read loses messages.
    pub fn tell(&self, letter: u8, text: &str) {
        let message = message(letter, text.as_bytes());
        let _ = rustix::net::send(&*self.stream, &message, SendFlags::NOSIGNAL);
    }
}

fn message(letter: u8, text: &[u8]) -> Vec<u8> {
    [&[letter], &text[..text.len().min(MAX_MESSAGE - 2)], &[0]].concat()
}

/// A place in a running lab, for programs that this process starts.
#[derive(Debug)]
pub struct ToolSeat {
    pub(super) stream: UnixStream,
    pub(super) directory: PathBuf,
    pub(super) node: String,
}

impl ToolSeat {
    /// Joins the lab whose sockets are in `directory`, at `node` or else at the default one. It
    /// waits while the fabric is busy, as it is during the first sweep.
    pub fn take(directory: &Path, node: Option<&str>) -> io::Result<Self> {
        let mut stream = UnixStream::connect(directory.join(SOCKET)).map_err(|error| {
            io::Error::new(error.kind(), format!("no lab runs in {}: {error}", directory.display()))
        })?;
        stream.write_all(&message(WISH, node.unwrap_or_default().as_bytes()))?;
        // Nothing follows the answer until a program starts, so this buffer takes nothing else.
        let answer = messages(&stream).find(|(letter, _)| [WELCOME, REFUSAL].contains(letter));
        let (letter, text) = answer.ok_or_else(|| io::Error::other("the lab hung up"))?;
        if letter == REFUSAL {
            return Err(io::Error::other(text));
        }
        Ok(Self { stream, directory: std::path::absolute(directory)?, node: text })
    }

    /// Waits for each diagnosis about the programs that this process has started, as a line for
    /// people. It ends when the lab stops, or after [`Self::leave`].
    pub fn diagnoses(&self) -> impl Iterator<Item = String> {
        messages(&self.stream).filter_map(|(letter, text)| (letter == DIAGNOSIS).then_some(text))
    }

    /// Makes [`Self::diagnoses`] end once it has given what the lab has said so far.
    pub fn leave(&self) {
        let _ = self.stream.shutdown(Shutdown::Read);
    }
}

fn messages(stream: &UnixStream) -> impl Iterator<Item = (u8, String)> {
    let mut reader = BufReader::new(stream);
    std::iter::from_fn(move || {
        let mut bytes = Vec::new();
        reader.by_ref().take(MAX_MESSAGE as u64).read_until(0, &mut bytes).ok()?;
        let [letter, text @ .., 0] = bytes.as_slice() else { return None };
        Some((*letter, String::from_utf8_lossy(text).into_owned()))
    })
}
