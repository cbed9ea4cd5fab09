//! A client's socket as a stream of whole messages with their descriptors.

use std::collections::VecDeque;
use std::io::{self, IoSliceMut, Read};
use std::mem::{MaybeUninit, take};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use runtime::{Interest, Watched};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, SendFlags};

use super::message::{HEADER_LEN, Header, MAX_DESCRIPTORS, MAX_MESSAGE, Violation};
use crate::sockets::Ending;

/// About 400 posted writes for one system call.
const INPUT_LEN: usize = 2 * MAX_MESSAGE;
/// With this much unsent, requests wait: a client that never reads stalls only itself.
const OUTPUT_LIMIT: usize = 64 * 1024;
/// More than a socket holds by default.
const LAST_INPUT_LIMIT: u64 = 1 << 20;

pub type Closed = Ending<Violation>;

impl<V: Into<Violation>> From<V> for Closed {
    fn from(violation: V) -> Self {
        Self::For(violation.into())
    }
}

pub struct Message<'a> {
    pub header: Header,
    pub body: &'a [u8],
    pub descriptors: Vec<OwnedFd>,
    pub output: &'a mut Vec<u8>,
}

pub struct Channel {
    stream: Watched<Arc<UnixStream>>,
    input: Box<[u8]>,
    /// `input[taken..filled]` waits to be handled.
    taken: usize,
    filled: usize,
    /// Each with the position in `input` of a byte of its message.
    descriptors: VecDeque<(usize, OwnedFd)>,
    output: Vec<u8>,
}

impl Channel {
    pub fn new(stream: Watched<Arc<UnixStream>>) -> Self {
        Self {
            stream,
            input: vec![0; INPUT_LEN].into(),
            taken: 0,
            filled: 0,
            descriptors: VecDeque::new(),
            output: Vec::new(),
        }
    }

    /// Whether the client has gone, though we may not have read that far.
    pub fn is_hung_up(&self) -> bool {
        let mut watch = [PollFd::new(&**self.stream, PollFlags::RDHUP)];
        rustix::event::poll(&mut watch, Some(&Timespec::default())) == Ok(1)
    }

    /// Reads once, unless earlier input or output is still waiting.
    pub fn receive(&mut self) -> Result<(), Closed> {
        if self.is_backed_up()? {
            return Ok(());
        }
        self.input.copy_within(self.taken..self.filled, 0);
        self.descriptors.iter_mut().for_each(|(position, _)| *position -= self.taken);
        (self.taken, self.filled) = (0, self.filled - self.taken);
        if self.descriptors.len() > MAX_DESCRIPTORS {
            return Err(Violation::Descriptors.into());
        }

        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let room = &mut [IoSliceMut::new(&mut self.input[self.filled..])];
        match rustix::net::recvmsg(&**self.stream, room, &mut control, RecvFlags::CMSG_CLOEXEC) {
            Ok(got) if got.flags.contains(ReturnFlags::CTRUNC) => {
                return Err(Violation::Descriptors.into());
            }
            Ok(got) if got.bytes == 0 => return Err(Closed::ByClient),
            Ok(got) => self.filled += got.bytes,
            Err(errno) => return put_up_with(errno),
        }
        // Linux ends a read with the piece that brought descriptors, so they are the last byte's.
        for item in control.drain() {
            if let RecvAncillaryMessage::ScmRights(descriptors) = item {
                self.descriptors.extend(descriptors.map(|fd| (self.filled - 1, fd)));
            }
        }
        Ok(())
    }

    /// The next whole message, if there is one and room for its reply.
    pub fn next_message(&mut self) -> Result<Option<Message<'_>>, Violation> {
        let Some(header) = self.whole_message()?.filter(|_| self.output.len() < OUTPUT_LIMIT)
        else {
            return Ok(None);
        };
        let (start, end) = (self.taken, self.taken + header.len);
        self.taken = end;
        let count = self.descriptors.iter().take_while(|(position, _)| *position < end).count();
        if count > MAX_DESCRIPTORS {
            return Err(Violation::Descriptors);
        }
        Ok(Some(Message {
            header,
            body: &self.input[start + HEADER_LEN..end],
            descriptors: self.descriptors.drain(..count).map(|(_, fd)| fd).collect(),
            output: &mut self.output,
        }))
    }

    /// Sends what the socket takes, and chooses what to wait for.
    pub fn flush(&mut self) -> Result<(), Closed> {
        if !self.output.is_empty() {
            match rustix::net::send(&**self.stream, &self.output, SendFlags::NOSIGNAL) {
                Ok(sent) => drop(self.output.drain(..sent)),
                Err(errno) => put_up_with(errno)?,
            }
        }
        let interest = if self.is_backed_up()? { Interest::Write } else { Interest::Read };
        Ok(self.stream.wait_for(interest)?)
    }

    fn is_backed_up(&self) -> Result<bool, Violation> {
        Ok(!self.output.is_empty() || self.whole_message()?.is_some())
    }

    fn whole_message(&self) -> Result<Option<Header>, Violation> {
        let waiting = &self.input[self.taken..self.filled];
        let header = waiting.first_chunk().map(Header::parse).transpose()?;
        Ok(header.filter(|header| header.len <= waiting.len()))
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        let unhandled = self.input[self.taken..self.filled].to_vec();
        hang_up(&self.stream, unhandled, take(&mut self.output));
    }
}

/// Takes no more requests, and refuses those that have come. QEMU would wait out its time limit for
/// their replies even on a closed socket, and do nothing else meanwhile.
pub fn hang_up(stream: &UnixStream, mut input: Vec<u8>, mut output: Vec<u8>) {
    if stream.shutdown(Shutdown::Read).is_err() {
        return;
    }
    let _ = stream.take(LAST_INPUT_LIMIT).read_to_end(&mut input);
    let mut rest = &input[..];
    while let Some(Ok(header)) = rest.first_chunk().map(Header::parse) {
        header.reply(&mut output, |_| Err(Errno::NODEV));
        rest = rest.get(header.len..).unwrap_or_default();
    }
    let _ = rustix::net::send(stream, &output, SendFlags::NOSIGNAL | SendFlags::DONTWAIT);
}

fn put_up_with(errno: Errno) -> Result<(), Closed> {
    match errno {
        Errno::AGAIN | Errno::INTR => Ok(()),
        Errno::PIPE | Errno::CONNRESET => Err(Closed::ByClient),
        _ => Err(io::Error::from(errno).into()),
    }
}
