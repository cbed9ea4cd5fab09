//! The cards' sockets in a running lab, each with at most one client.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use ib_protocol::{Diagnosis, Time};
use lab::{CardId, Lab};
use runtime::{Error, FrontEnd, Interest, PrivateListener, Watched, Watcher};
use rustix::event::{EventfdFlags, eventfd};

use super::device::Device;
use super::error::Violation;
use super::handshake::Handshake;
use super::ring;
use super::setup::{ACCESSES, Ending, QUEUES, Setup};
use crate::codes;
use crate::memory::GuestMemory;

/// A key is a card's number times this, plus a queue's number for its kick, or one of the two below.
const KEYS_A_CARD: u32 = 4;
const LISTENER: u32 = 2;
const WAKE: u32 = 3;

const ACCESSES_A_TURN: usize = 32;
/// Linux takes back the buffers of its writes with each read, and otherwise only when signalled.
/// A signal that comes just as it queues a read can lose that read, so signals are kept rare.
const WRITES_A_SIGNAL: usize = 16;

/// How long a newcomer waits for the last client's end to be noticed, and how long a socket rests
/// after `accept` has failed.
const PAUSE: Duration = Duration::from_millis(500);

/// The vhost-user front end of a lab.
pub struct VhostServer {
    watcher: Watcher,
    /// By card.
    sockets: Vec<Option<Socket>>,
    resume_at: Option<Time>,
}

struct Socket {
    card: CardId,
    listener: Watched<PrivateListener>,
    /// The client that waits at the listener has had its pause.
    has_paused: bool,
    session: Option<Session>,
}

impl VhostServer {
    /// Serves each card at its path.
    pub fn bind<'a>(
        watcher: Watcher,
        cards: impl IntoIterator<Item = (CardId, &'a Path)>,
    ) -> Result<Self, Error> {
        let mut sockets = Vec::new();
        for (card, path) in cards {
            let listener = watcher
                .watch(PrivateListener::bind(path)?, card.0 * KEYS_A_CARD + LISTENER)
                .map_err(Error::EventLoop)?;
            sockets.resize_with(sockets.len().max(card.index() + 1), || None);
            sockets[card.index()] =
                Some(Socket { card, listener, has_paused: false, session: None });
        }
        Ok(Self { watcher, sockets, resume_at: None })
    }
}

impl FrontEnd for VhostServer {
    fn ready(&mut self, key: u32, lab: &mut Lab) {
        let Some(Some(socket)) = self.sockets.get_mut((key / KEYS_A_CARD) as usize) else { return };
        if key % KEYS_A_CARD != LISTENER {
            return socket
                .work(lab, |session, lab| session.serve(key % KEYS_A_CARD, &self.watcher, lab));
        }
        let must_pause = socket.accept(&self.watcher, lab).unwrap_or_else(|error| {
            let message = format!("cannot take a client: {error}");
            lab.diagnose(Some(socket.card), Diagnosis::new(codes::CLIENT_TURNED_AWAY, message));
            true
        });
        if must_pause {
            let _ = socket.listener.wait_for(Interest::Paused);
            self.resume_at = Some(lab.now() + PAUSE);
        }
    }

    fn interrupted(&mut self, card: CardId, lab: &mut Lab) {
        if let Some(Some(socket)) = self.sockets.get_mut(card.index()) {
            socket.work(lab, |session, lab| session.forward_interrupts(lab).map_err(Ending::For));
        }
    }

    fn after_turn(&mut self, lab: &mut Lab) {
        if self.resume_at.take_if(|resume_at| *resume_at <= lab.now()).is_some() {
            for socket in self.sockets.iter_mut().flatten() {
                let _ = socket.listener.wait_for(Interest::Read);
            }
        }
    }

    fn next_deadline(&self) -> Option<Time> {
        self.resume_at
    }
}

impl Socket {
    /// Returns whether the client must wait: a restarted kernel can be here before the socket's
    /// thread has read to the end of the last one.
    fn accept(&mut self, watcher: &Watcher, lab: &mut Lab) -> io::Result<bool> {
        let has_paused = std::mem::take(&mut self.has_paused);
        if self.session.is_none() {
            self.session = Some(Session::new(&self.listener, self.card, watcher)?);
            let message = "a client connected over vhost-user";
            lab.diagnose(Some(self.card), Diagnosis::new(codes::CLIENT_ATTACHED, message));
        } else if !has_paused {
            self.has_paused = true;
        } else if self.listener.accept()?.is_some() {
            let message = "a second client connected, but the card is in use";
            lab.diagnose(Some(self.card), Diagnosis::new(codes::CLIENT_TURNED_AWAY, message));
        }
        Ok(self.has_paused)
    }

    fn work(
        &mut self,
        lab: &mut Lab,
        work: impl FnOnce(&mut Session, &mut Lab) -> Result<(), Ending>,
    ) {
        let Some(Err(ending)) = self.session.as_mut().map(|session| work(session, lab)) else {
            return;
        };
        let diagnosis = match ending {
            Ending::ByClient => {
                Diagnosis::new(codes::CLIENT_LEFT, "the client has gone, so the card is reset")
            }
            Ending::For(violation) => {
                Diagnosis::new(codes::CLIENT_DROPPED, format!("dropped the client: {violation}"))
            }
        };
        lab.diagnose(Some(self.card), diagnosis);
        self.session = None;
        lab.reset(self.card);
        lab.set_memory(self.card, GuestMemory::new(|| ()).dma());
        while lab.poll_interrupt(self.card).is_some() {}
        let _ = self.listener.wait_for(Interest::Read);
    }
}

struct Session {
    device: Device,
    wake: Watched<Arc<OwnedFd>>,
    kicks: [Option<Watched<Arc<File>>>; QUEUES],
    unsignalled_writes: usize,
    _handshake: Handshake,
}

impl Session {
    fn new(listener: &PrivateListener, card: CardId, watcher: &Watcher) -> io::Result<Self> {
        let wake = Arc::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?);
        let setup = Setup::new(Some(Arc::clone(&wake)))?;
        Ok(Self {
            wake: watcher.watch(wake, card.0 * KEYS_A_CARD + WAKE)?,
            _handshake: Handshake::accept(listener, &setup)?,
            device: Device::new(card, setup),
            kicks: [None, None],
            unsignalled_writes: 0,
        })
    }

    fn serve(&mut self, key: u32, watcher: &Watcher, lab: &mut Lab) -> Result<(), Ending> {
        if key == WAKE {
            let _ = rustix::io::read(&*self.wake, &mut [0; 8]);
        }
        if self.device.catch_up(lab)? {
            self.watch_kicks(watcher).map_err(Ending::For)?;
        }
        if let Some(Some(kick)) = self.kicks.get(key as usize) {
            ring::clear(kick).map_err(Ending::For)?;
        }
        self.serve_accesses(lab).and_then(|()| self.forward_interrupts(lab)).map_err(Ending::For)
    }

    fn watch_kicks(&mut self, watcher: &Watcher) -> Result<(), Violation> {
        self.kicks = [None, None];
        let keys = self.device.card.0 * KEYS_A_CARD..;
        for ((slot, kick), key) in self.kicks.iter_mut().zip(&self.device.resources.kicks).zip(keys)
        {
            let watched = kick.clone().map(|kick| watcher.watch(kick, key));
            *slot = watched.transpose().or(Err(Violation::BadDescriptor))?;
        }
        Ok(())
    }

    fn serve_accesses(&mut self, lab: &mut Lab) -> Result<(), Violation> {
        let served = self.device.serve(lab, ACCESSES_A_TURN)?;
        if served.accesses == ACCESSES_A_TURN {
            self.device.setup.wake();
        }
        if served.last_writes < served.accesses {
            self.unsignalled_writes = 0;
        }
        self.unsignalled_writes += served.last_writes;
        if self.unsignalled_writes >= WRITES_A_SIGNAL {
            self.unsignalled_writes = 0;
            self.device.signal(ACCESSES);
        }
        Ok(())
    }

    fn forward_interrupts(&mut self, lab: &mut Lab) -> Result<(), Violation> {
        while let Some(interrupt) = lab.poll_interrupt(self.device.card) {
            self.device.raise(interrupt, lab);
        }
        self.device.send_interrupts(lab)
    }
}
