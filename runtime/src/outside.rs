//! Ways out of the lab for Ethernet: a socket that QEMU's `-netdev stream` joins, or a tap.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::time::Duration;

use fabric_sim::codes::PACKET_DISCARDED;
use ib_protocol::ethernet::Frame;
use ib_protocol::{Diagnosis, Time};
use lab::{Input, Lab, NodeId};

use crate::{Error, FrontEnd, Interest, PrivateListener, Watched, Watcher, codes};

const LISTENER: u32 = 0;
const PEER: u32 = 1;
/// On a socket, each frame follows its length.
const LENGTH_BYTES: usize = 4;
/// The longest that QEMU sends. What is longer than a port takes is dropped.
const MAX_RECORD: usize = 65_536 + 4096;
/// With so much that the peer has yet to take, the lab waits for it. With four times that, frames are lost.
const FULL: usize = 1 << 20;
/// A peer that takes nothing for so long holds the lab up no more.
const PATIENCE: Duration = Duration::from_secs(1);
/// How much is read in a turn, from a tap and from a socket.
const FRAMES_A_TURN: usize = 64;
const BYTES_A_TURN: usize = 32 << 10;
/// On timed links, nothing is read while so many frames wait for the line.
const MAX_WAITING: usize = 1024;

/// Carries frames between a socket or a tap and one of the CAs that lead outside.
pub struct Gateway {
    node: NodeId,
    watcher: Watcher,
    /// A tap has none, and moves one frame in each read or write.
    listener: Option<Watched<PrivateListener>>,
    peer: Option<Watched<File>>,
    /// The first `received` bytes have come, and are less than a record.
    input: Box<[u8]>,
    received: usize,
    /// Records, of which the first may be partly sent.
    output: VecDeque<u8>,
    /// Since when it has been full.
    full_since: Option<Time>,
}

impl Gateway {
    /// Listens on a Unix stream socket, for one peer at a time.
    pub fn listen(watcher: Watcher, node: NodeId, path: &Path) -> Result<Self, Error> {
        let listener =
            watcher.watch(PrivateListener::bind(path)?, LISTENER).map_err(Error::EventLoop)?;
        Ok(Self { listener: Some(listener), ..Self::new(watcher, node) })
    }

    /// Uses a tap that does not block, and has no packet information.
    pub fn on_tap(watcher: Watcher, node: NodeId, tap: File) -> Result<Self, Error> {
        let peer = watcher.watch(tap, PEER).map_err(Error::EventLoop)?;
        Ok(Self { peer: Some(peer), ..Self::new(watcher, node) })
    }

    fn new(watcher: Watcher, node: NodeId) -> Self {
        let (input, output) =
            (vec![0; LENGTH_BYTES + MAX_RECORD + BYTES_A_TURN].into(), VecDeque::new());
        Self {
            node,
            watcher,
            listener: None,
            peer: None,
            input,
            received: 0,
            output,
            full_since: None,
        }
    }

    fn accept(&mut self) -> io::Result<()> {
        let Some(listener) = &mut self.listener else { return Ok(()) };
        if let Some(stream) = listener.accept()? {
            self.peer = Some(self.watcher.watch(OwnedFd::from(stream).into(), PEER)?);
            listener.wait_for(Interest::Paused)?;
        }
        Ok(())
    }

    fn receive(&mut self, lab: &mut Lab) -> io::Result<()> {
        let Some(mut peer) = self.peer.as_deref() else { return Ok(()) };
        if self.listener.is_none() {
            return (0..FRAMES_A_TURN).try_for_each(|_| {
                let length = peer.read(&mut self.input)?;
                lab.give(Input::Frame(self.node, &self.input[..length]));
                Ok(())
            });
        }
        match peer.read(&mut self.input[self.received..][..BYTES_A_TURN])? {
            0 => return Err(ErrorKind::BrokenPipe.into()),
            more => self.received += more,
        }
        let mut rest = &self.input[..self.received];
        while let Some((length, after)) = rest.split_first_chunk() {
            let length = u32::from_be_bytes(*length) as usize;
            if length > MAX_RECORD {
                return Err(io::Error::other(format!("it announces a frame of {length} bytes")));
            }
            let Some((frame, after)) = after.split_at_checked(length) else { break };
            lab.give(Input::Frame(self.node, frame));
            rest = after;
        }
        let taken = self.received - rest.len();
        self.input.copy_within(taken..self.received, 0);
        self.received -= taken;
        Ok(())
    }

    fn send(&mut self) -> io::Result<()> {
        let Some(mut peer) = self.peer.as_deref() else { return Ok(()) };
        while !self.output.is_empty() {
            let sent = peer.write(self.output.as_slices().0)?;
            self.output.drain(..sent);
            self.full_since = None;
        }
        Ok(())
    }

    /// With no peer, a frame ends here as it would at an empty socket.
    fn take(&mut self, frame: &Frame<'_>) -> io::Result<()> {
        match self.peer.as_deref() {
            Some(mut tap) if self.listener.is_none() => _ = tap.write(frame.bytes)?,
            Some(_) if self.output.len() < 4 * FULL => {
                self.output.extend(u32::try_from(frame.bytes.len()).unwrap_or(0).to_be_bytes());
                self.output.extend(frame.bytes);
            }
            Some(_) => return Err(io::Error::other("its peer does not read")),
            None => {}
        }
        Ok(())
    }

    /// Lets go of a peer that has left or failed, and waits for the next.
    fn follow(&mut self, outcome: io::Result<()>, lab: &mut Lab) {
        let Err(error) = outcome else { return };
        match error.kind() {
            ErrorKind::WouldBlock | ErrorKind::Interrupted => return,
            ErrorKind::BrokenPipe | ErrorKind::ConnectionReset => {}
            _ => {
                let message =
                    format!("{} is cut off from its peer: {error}", lab.node_name(self.node));
                lab.diagnose(None, Diagnosis::new(codes::OUTSIDE_LOST, message));
            }
        }
        (self.peer, self.received, self.output) = (None, 0, VecDeque::new());
        self.listener.iter_mut().for_each(|listener| _ = listener.wait_for(Interest::Read));
    }
}

impl FrontEnd for Gateway {
    fn ready(&mut self, key: u32, lab: &mut Lab) {
        let outcome = if key == LISTENER { self.accept() } else { self.receive(lab) };
        self.follow(outcome, lab);
    }

    fn after_turn(&mut self, lab: &mut Lab) {
        while let Some(packet) = lab.poll_frame(self.node) {
            if let Some(Err(why)) = packet.frame().map(|frame| self.take(&frame)) {
                let message = format!("{} dropped a frame: {why}", lab.node_name(self.node));
                lab.diagnose(None, Diagnosis::new(PACKET_DISCARDED, message));
            }
        }
        let outcome = self.send();
        self.follow(outcome, lab);
        self.full_since = (self.output.len() >= FULL).then(|| self.full_since.unwrap_or(lab.now()));
    }

    fn before_wait(&mut self, lab: &mut Lab, is_held: bool) {
        let reads = !is_held && lab.fabric().waiting_frames(self.node) < MAX_WAITING;
        let interest = match (reads, self.output.is_empty()) {
            (true, true) => Interest::Read,
            (true, false) => Interest::Both,
            (false, true) => Interest::Paused,
            (false, false) => Interest::Write,
        };
        let outcome = self.peer.as_mut().map_or(Ok(()), |peer| peer.wait_for(interest));
        self.follow(outcome, lab);
    }

    fn holds_up_until(&self) -> Option<Time> {
        self.full_since.map(|since| since + PATIENCE)
    }
}
