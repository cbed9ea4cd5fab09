//! One client of the control socket.

use std::io::ErrorKind::{Interrupted, WouldBlock};
use std::io::{self, Read};
use std::os::unix::net::UnixStream;

use ib_protocol::Time;
use lab::Lab;
use lab::control::{Command, ControlError};
use rustix::net::SendFlags;
use serde::Serialize;

use super::feed::EventFeed;
use super::request::{self, Request};
use super::{Bytes, Errand, Reply, line, refusal};
use crate::{Interest, PacketRing, Watched};

/// Room for the longest text of a command, with its line ends and quotes escaped.
const MAX_REQUEST: usize = 2 * Command::MAX_TEXT;
const READ_BYTES: usize = 16 << 10;

pub(super) struct Connection {
    stream: Watched<UnixStream>,
    input: Vec<u8>,
    /// So much of `input` is known to have no line feed.
    searched: usize,
    /// One reply, or a piece of it. The next command waits until it has been taken.
    output: Vec<u8>,
    sent: usize,
    /// The rest of a reply that lists events.
    feed: Option<EventFeed>,
    /// No more is read; what is in `input` is still answered.
    has_ended: bool,
    /// The request for which the connection is to go to the owner.
    pub errand: Option<Errand>,
}

/// What the server has besides the lab.
#[derive(Clone, Copy)]
pub(super) struct Extras<'a> {
    pub has_owner: bool,
    pub packets: Option<&'a PacketRing>,
}

#[derive(Serialize)]
struct Captured {
    pcap: Bytes,
    packets: usize,
    complete: bool,
}

fn unless_blocked(outcome: io::Result<usize>) -> io::Result<Option<usize>> {
    match outcome {
        Err(error) if matches!(error.kind(), WouldBlock | Interrupted) => Ok(None),
        outcome => outcome.map(Some),
    }
}

impl Connection {
    /// `input` has been read from it already, and `output` is due to it.
    pub fn new(stream: Watched<UnixStream>, input: Vec<u8>, output: Vec<u8>) -> Self {
        Self {
            stream,
            input,
            searched: 0,
            output,
            sent: 0,
            feed: None,
            has_ended: false,
            errand: None,
        }
    }

    /// Its socket, out of the event loop, and the input that has yet to be answered.
    pub fn leave(self) -> io::Result<(UnixStream, Vec<u8>)> {
        Ok((self.stream.try_clone()?, self.input))
    }

    /// The size of the reply that the client has yet to take, and of the line that it has begun.
    pub fn backlog(&self) -> usize {
        self.output.len() + self.input.len()
    }

    /// The sequence number after which it has yet to be sent events.
    pub fn place_in_events(&self) -> Option<u64> {
        self.feed.as_ref().map(|feed| feed.cursor.place())
    }

    /// Carries out one command at most, and says whether the connection goes on.
    pub fn serve(&mut self, lab: &mut Lab, extras: Extras<'_>) -> io::Result<bool> {
        if self.feed.is_none() && !self.has_work(lab) {
            self.read()?;
        }
        if self.output.is_empty()
            && self.feed.is_none()
            && let Some(end) = self.line_end()
        {
            let rest = self.input.split_off(end);
            let request = std::mem::replace(&mut self.input, rest);
            self.searched = 0;
            self.output =
                self.answer(&request, lab, extras).unwrap_or_else(|error| refusal(&error));
        }
        if self.output.is_empty()
            && let Some(feed) = &mut self.feed
            && !feed.write_piece(lab, &mut self.output)?
        {
            self.feed = None;
        }
        // Even an empty write finds that one who follows has gone.
        if !self.output.is_empty() || self.feed.is_some() {
            self.write()?;
        }
        self.watch(lab)?;
        Ok(self.has_work(lab) || self.feed.is_some() || self.errand.is_some() || !self.has_ended)
    }

    /// Has the event loop say when it can go on.
    pub fn watch(&mut self, lab: &Lab) -> io::Result<()> {
        let interest = match (self.has_work(lab), &self.feed) {
            // A socket with room is always ready to write, which brings the next turn.
            (true, _) => Interest::Write,
            (false, Some(_)) => Interest::Paused,
            (false, None) => Interest::Read,
        };
        self.stream.wait_for(interest)
    }

    /// Sends one who follows the next of a stopped lab's events. Says whether more are left.
    pub fn send_last_events(&mut self, lab: &mut Lab, extras: Extras<'_>) -> io::Result<bool> {
        match &self.feed {
            Some(feed) if !feed.follows => return Ok(false),
            Some(_) if self.has_work(lab) => return self.serve(lab, extras),
            Some(_) => (self.feed, self.output) = (None, line(&Reply::End { end: true })),
            None => {}
        }
        self.write().map(|()| !self.output.is_empty())
    }

    fn answer(
        &mut self,
        request: &[u8],
        lab: &mut Lab,
        extras: Extras<'_>,
    ) -> Result<Vec<u8>, ControlError> {
        match request::read(request, lab, extras.has_owner)? {
            None => {}
            Some(Request::Owner(errand)) => self.errand = Some(errand),
            Some(Request::Lab(Command::Events { node, kinds, since, count, .. }, follows)) => {
                let cursor = lab.choose_events(node.as_deref(), kinds.as_deref(), since, count)?;
                self.feed = Some(EventFeed::new(cursor, follows));
            }
            Some(Request::Lab(command, _)) => {
                return Ok(line(&Reply::Done { ok: lab.execute(command)?.into() }));
            }
            Some(Request::Capture(since)) => {
                let lacking = || ControlError::new("this lab was started with no --keep-packets");
                let kept = extras.packets.ok_or_else(lacking)?.since(Time::from_nanos(since));
                let (pcap, packets, complete) = (Bytes(kept.pcap), kept.packets, kept.is_complete);
                let ok = serde_json::json!(Captured { pcap, packets, complete });
                return Ok(line(&Reply::Done { ok }));
            }
        }
        Ok(Vec::new())
    }

    fn has_work(&self, lab: &Lab) -> bool {
        let has_line = || self.line_end().is_some();
        !self.output.is_empty() || self.feed.as_ref().map_or_else(has_line, |it| it.has_piece(lab))
    }

    /// The last line needs no line feed.
    fn line_end(&self) -> Option<usize> {
        let feed = self.input[self.searched..].iter().position(|&byte| byte == b'\n');
        let end = feed.map(|feed| self.searched + feed + 1);
        end.or((self.has_ended && !self.input.is_empty()).then_some(self.input.len()))
    }

    fn read(&mut self) -> io::Result<()> {
        let mut bytes = [0; READ_BYTES];
        if let Some(count) = unless_blocked((&*self.stream).read(&mut bytes))? {
            self.has_ended = count == 0;
            self.input.extend(&bytes[..count]);
        }
        let end = self.line_end().unwrap_or(self.input.len());
        self.searched = end.saturating_sub(1);
        if end > MAX_REQUEST {
            let error = format!("a line has {MAX_REQUEST} bytes at most; closing the connection");
            self.output = refusal(&ControlError::new(error));
            (self.input, self.searched, self.has_ended) = (Vec::new(), 0, true);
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
