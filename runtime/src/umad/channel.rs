//! The lab's end of one connection from the client library.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;

use rustix::fs::{MemfdFlags, fcntl_get_seals, memfd_create};
use rustix::io::Errno;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};

use super::protocol::{ATTACHED, IOCTL, MAX_INLINE, MAX_MESSAGE};
use crate::{Interest, Watched};

/// Past either, what comes for a program is dropped. Linux keeps as many.
const MAX_UNREAD: usize = 200_000;
const MAX_UNREAD_BYTES: usize = 2 * MAX_MESSAGE;
const AT_ONCE: SendFlags = SendFlags::NOSIGNAL.union(SendFlags::DONTWAIT);

pub enum Incoming {
    Message(Vec<u8>),
    Ioctl {
        number: u8,
        argument: Vec<u8>,
        answer_to: OwnedFd,
    },
    /// Nothing more will come.
    End,
}

pub struct Channel {
    socket: Watched<UnixStream>,
    unread: VecDeque<Vec<u8>>,
    unread_bytes: usize,
    is_dropping: bool,
}

impl Channel {
    pub fn new(socket: Watched<UnixStream>) -> Self {
        Self { socket, unread: VecDeque::new(), unread_bytes: 0, is_dropping: false }
    }

    /// Takes what has come, if anything has. An error says how the protocol was broken.
    pub fn receive(&self) -> Result<Option<Incoming>, String> {
        let (mut buffer, flags) = ([0; MAX_INLINE], RecvFlags::TRUNC | RecvFlags::CMSG_CLOEXEC);
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut extras = RecvAncillaryBuffer::new(&mut space);
        let into = &mut [IoSliceMut::new(&mut buffer)];
        let len = match rustix::net::recvmsg(&*self.socket, into, &mut extras, flags) {
            Ok(received) => received.bytes,
            // A program that closes with MADs unread resets the socket. Its last writes follow.
            Err(Errno::AGAIN | Errno::INTR | Errno::CONNRESET) => return Ok(None),
            Err(_) => 0,
        };
        let attached = extras.drain().find_map(|extra| match extra {
            RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
            _ => None,
        });
        Ok(Some(match (buffer.get(..len), attached) {
            (Some([]), _) => Incoming::End,
            (Some([ATTACHED]), Some(file)) => Incoming::Message(read_whole(&file.into())?),
            (Some([IOCTL, number, argument @ ..]), Some(answer_to)) => {
                Incoming::Ioctl { number: *number, argument: argument.to_vec(), answer_to }
            }
            (Some(bytes), None) => Incoming::Message(bytes.to_vec()),
            _ => return Err(format!("its {len} bytes are no message of the client library")),
        }))
    }

    /// Queues a message. It fails for the first of those that are dropped for lack of room.
    pub fn send(&mut self, message: Vec<u8>) -> Result<(), String> {
        let (count, bytes) = (self.unread.len(), self.unread_bytes);
        if count == MAX_UNREAD || bytes + message.len() > MAX_UNREAD_BYTES {
            return match std::mem::replace(&mut self.is_dropping, true) {
                true => Ok(()),
                false => Err(format!("it has left {count} MADs unread, so more are dropped")),
            };
        }
        self.unread_bytes += message.len();
        self.unread.push_back(message);
        if count == 0 { self.flush() } else { Ok(()) }
    }

    /// Passes on as much as the socket takes. It fails if a message was lost on the way.
    pub fn flush(&mut self) -> Result<(), String> {
        let mut outcome = Ok(());
        while let Some(message) = self.unread.front() {
            let len = message.len();
            match pass(self.socket.as_fd(), message) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                Err(error) if !is_hang_up(&error) => {
                    outcome = Err(format!("{len} bytes for it are lost: {error}"));
                }
                _ => {}
            }
            self.unread_bytes -= len;
            self.unread.pop_front();
        }
        self.is_dropping &= !self.unread.is_empty();
        let interest = if self.unread.is_empty() { Interest::Read } else { Interest::Both };
        outcome.and(self.socket.wait_for(interest).map_err(|error| error.to_string()))
    }
}

fn is_hang_up(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset)
}

/// The message that answers a request.
pub fn answer(outcome: Result<Vec<u8>, Errno>) -> Vec<u8> {
    match outcome {
        Ok(data) => [&0_i32.to_ne_bytes()[..], &data].concat(),
        Err(errno) => errno.raw_os_error().to_ne_bytes().to_vec(),
    }
}

/// Sends one message, with no wait.
pub fn pass(socket: BorrowedFd, message: &[u8]) -> io::Result<()> {
    if message.len() <= MAX_INLINE {
        rustix::net::send(socket, message, AT_ONCE)?;
        return Ok(());
    }
    let mut file = File::from(memfd_create("umad", MemfdFlags::CLOEXEC)?);
    file.write_all(message)?;
    attach(socket, file.as_fd())
}

/// Sends a descriptor, with no wait.
pub fn attach(socket: BorrowedFd, descriptor: BorrowedFd) -> io::Result<()> {
    let descriptors = [descriptor];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut extras = SendAncillaryBuffer::new(&mut space);
    extras.push(SendAncillaryMessage::ScmRights(&descriptors));
    rustix::net::sendmsg(socket, &[IoSlice::new(&[ATTACHED])], &mut extras, AT_ONCE)?;
    Ok(())
}

fn read_whole(file: &File) -> Result<Vec<u8>, String> {
    let read = || {
        // Only a file in memory has seals, and any other could keep the lab waiting.
        fcntl_get_seals(file)?;
        let len = usize::try_from(file.metadata()?.len()).unwrap_or(usize::MAX);
        if len > MAX_MESSAGE {
            return Err(io::Error::other(format!("it is over {} MiB", MAX_MESSAGE >> 20)));
        }
        let mut bytes = vec![0; len];
        file.read_exact_at(&mut bytes, 0).map(|()| bytes)
    };
    read().map_err(|error| format!("its long message cannot be read: {error}"))
}
