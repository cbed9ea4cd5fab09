//! One client of the control socket.

use std::io::{self, ErrorKind, Read};
use std::os::unix::net::UnixStream;

use lab::Lab;
use lab::control::{Command, ControlError};
use rustix::net::SendFlags;

use super::Reply;
use crate::{Interest, Watched};

/// Hundreds of times the longest real command.
const LONGEST_LINE: usize = 64 << 10;
const READ_BYTES: usize = 4096;

pub(super) struct Connection {
    stream: Watched<UnixStream>,
    input: Vec<u8>,
    /// One reply. The next command waits until it has been taken.
    output: Vec<u8>,
    sent: usize,
    /// No more is read; what is in `input` is still answered.
    has_ended: bool,
}

pub(super) fn refusal(error: &ControlError) -> Vec<u8> {
    line(&Reply::Refused {
        error: error.to_string(),
        suggestion: error.suggestion().map(Into::into),
    })
}

fn line(reply: &Reply) -> Vec<u8> {
    let mut line = serde_json::to_vec(reply).unwrap_or_default();
    line.push(b'\n');
    line
}

fn answer(request: &[u8], lab: &mut Lab) -> Vec<u8> {
    let text = ib_protocol::text::decode(request);
    if text.trim().is_empty() {
        return Vec::new();
    }
    let answer = serde_json::from_str(&text)
        .map_err(|error| ControlError::new(format!("the line is not JSON: {error}")))
        .and_then(Command::from_json)
        .and_then(|command| lab.execute(command));
    answer.map_or_else(|error| refusal(&error), |answer| line(&Reply::Done { ok: answer.into() }))
}

fn unless_blocked(outcome: io::Result<usize>) -> io::Result<Option<usize>> {
    match outcome {
        Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
            Ok(None)
        }
        outcome => outcome.map(Some),
    }
}

impl Connection {
    pub fn new(stream: Watched<UnixStream>) -> Self {
        Self { stream, input: Vec::new(), output: Vec::new(), sent: 0, has_ended: false }
    }

    /// The size of the reply that the client has yet to take.
    pub fn backlog(&self) -> usize {
        self.output.len()
    }

    /// Carries out one command at most, and says whether the connection goes on.
    pub fn serve(&mut self, lab: &mut Lab) -> io::Result<bool> {
        if !self.has_work() {
            self.read()?;
        }
        if self.output.is_empty()
            && let Some(end) = self.line_end()
        {
            self.output = answer(&self.input[..end], lab);
            self.input.drain(..end);
        }
        if !self.output.is_empty() {
            self.write()?;
        }
        // A socket with room is always ready to write, which brings the next turn.
        self.stream.wait_for(if self.has_work() { Interest::Write } else { Interest::Read })?;
        Ok(self.has_work() || !self.has_ended)
    }

    fn has_work(&self) -> bool {
        !self.output.is_empty() || self.line_end().is_some()
    }

    /// The last line needs no line feed.
    fn line_end(&self) -> Option<usize> {
        let end = self.input.iter().position(|&byte| byte == b'\n').map(|feed| feed + 1);
        end.or((self.has_ended && !self.input.is_empty()).then_some(self.input.len()))
    }

    fn read(&mut self) -> io::Result<()> {
        let mut bytes = [0; READ_BYTES];
        if let Some(count) = unless_blocked((&*self.stream).read(&mut bytes))? {
            self.has_ended = count == 0;
            self.input.extend(&bytes[..count]);
        }
        if self.line_end().unwrap_or(self.input.len()) > LONGEST_LINE {
            let error = format!("a line has {LONGEST_LINE} bytes at most; closing the connection");
            self.output = refusal(&ControlError::new(error));
            (self.input, self.has_ended) = (Vec::new(), true);
        }
        Ok(())
    }

    fn write(&mut self) -> io::Result<()> {
        let sent = rustix::net::send(&*self.stream, &self.output[self.sent..], SendFlags::NOSIGNAL);
        self.sent += unless_blocked(sent.map_err(Into::into))?.unwrap_or(0);
        if self.sent == self.output.len() {
            (self.output, self.sent) = (Vec::new(), 0);
        }
        Ok(())
    }
}
