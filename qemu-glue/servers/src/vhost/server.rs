//! Takes each card's client in a running lab, and works its queues when they are kicked.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use ib_protocol::Diagnosis;
use lab_core::{CardId, Lab};
use runtime::{Interest, PrivateListener, Watched, Watcher};
use rustix::event::{EventfdFlags, eventfd};

use super::device::Device;
use super::error::Violation;
use super::handshake::Handshake;
use super::ring;
use super::setup::{ACCESSES, Ending, QUEUES, Setup};
use crate::codes;
use crate::memory::GuestMemory;
use crate::sockets::{Protocol, Server, Socket, key};

/// A session's sources of events are its queues' kicks, by their numbers, and this.
const WAKE: u32 = 2;

const ACCESSES_A_TURN: usize = 32;
/// Linux takes back the buffers of its writes with each read, and otherwise only when signalled.
/// A signal that comes just as it queues a read can lose that read, so signals are kept rare.
const WRITES_A_SIGNAL: usize = 16;

/// The vhost-user front end of a lab.
pub type VhostServer = Server<Session>;

impl Protocol for Socket<Session> {
    const PAUSE: Duration = Duration::from_millis(500);

    /// A second client waits once: a restarted kernel can be here before the socket's thread has
    /// read to the end of the last one.
    fn accept(&mut self, watcher: &Watcher, lab: &mut Lab) -> io::Result<bool> {
        let Some(session) = &mut self.session else {
            self.session = Some(Session::new(&self.listener, self.card, watcher)?);
            let message = "a client connected over vhost-user";
            lab.diagnose(Some(self.card), Diagnosis::new(codes::CLIENT_ATTACHED, message));
            return Ok(false);
        };
        session.has_rival = !session.has_rival;
        let must_wait = session.has_rival;
        if !must_wait && self.listener.accept()?.is_some() {
            self.diagnose_second_client(lab);
        }
        Ok(must_wait)
    }

    fn ready(&mut self, source: u32, watcher: &Watcher, lab: &mut Lab) {
        if let Some(Err(ending)) = self.session.as_mut().map(|it| it.serve(source, watcher, lab)) {
            self.close(ending, lab);
        }
    }

    fn interrupted(&mut self, lab: &mut Lab) {
        if let Some(Err(violation)) = self.session.as_mut().map(|it| it.forward_interrupts(lab)) {
            self.close(Ending::For(violation), lab);
        }
    }
}

impl Socket<Session> {
    fn close(&mut self, ending: Ending, lab: &mut Lab) {
        self.diagnose_ending(ending, lab);
        self.session = None;
        lab.reset(self.card);
        lab.set_memory(self.card, GuestMemory::new(|| ()).dma());
        while lab.poll_interrupt(self.card).is_some() {}
        let _ = self.listener.wait_for(Interest::Read);
    }
}

pub struct Session {
    device: Device,
    wake: Watched<Arc<OwnedFd>>,
    kicks: [Option<Watched<Arc<File>>>; QUEUES],
    unsignalled_writes: usize,
    /// Another client waits at the listener, and has been given its pause.
    has_rival: bool,
    _handshake: Handshake,
}

impl Session {
    fn new(listener: &PrivateListener, card: CardId, watcher: &Watcher) -> io::Result<Self> {
        let wake = Arc::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?);
        let setup = Setup::new(Some(Arc::clone(&wake)))?;
        Ok(Self {
            wake: watcher.watch(wake, key(card, WAKE))?,
            _handshake: Handshake::accept(listener, &setup)?,
            device: Device::new(card, setup),
            kicks: [None, None],
            unsignalled_writes: 0,
            has_rival: false,
        })
    }

    fn serve(&mut self, source: u32, watcher: &Watcher, lab: &mut Lab) -> Result<(), Ending> {
        if source == WAKE {
            let _ = rustix::io::read(&*self.wake, &mut [0; 8]);
        }
        if self.device.catch_up(lab)? {
            self.watch_kicks(watcher).map_err(Ending::For)?;
        }
        if let Some(Some(kick)) = self.kicks.get(source as usize) {
            ring::clear(kick).map_err(Ending::For)?;
        }
        self.serve_accesses(lab).and_then(|()| self.forward_interrupts(lab)).map_err(Ending::For)
    }

    fn watch_kicks(&mut self, watcher: &Watcher) -> Result<(), Violation> {
        self.kicks = [None, None];
        let keys = key(self.device.card, 0)..;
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
