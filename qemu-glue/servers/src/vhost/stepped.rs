//! One connection, driven in lock step by a caller that has the lab.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use lab_core::{CardId, Dma, Interrupt, Lab};
use runtime::PrivateListener;
use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};

use super::device::Device;
use super::error::Violation;
use super::handshake::Handshake;
use super::setup::{Ending, MAX_QUEUE, Setup};

/// A card's socket, for one client. Kicks are suppressed, and queue 0 is never signalled.
///
/// A client that breaks the protocol is dropped, and one call fails with the reason. After that,
/// and after a client has left, calls do nothing. The card is not reset, and keeps the guest's
/// memory until it is given another or the lab is dropped.
pub struct Stepped {
    /// `None` once the connection is over.
    device: Option<Device>,
    acceptor: Option<JoinHandle<Option<Handshake>>>,
    stop: Arc<OwnedFd>,
    _listener: Arc<PrivateListener>,
}

impl Stepped {
    /// Returns at once. The handshake goes on by itself when a client connects.
    pub fn listen(socket: &Path, card: CardId) -> io::Result<Self> {
        let listener = Arc::new(PrivateListener::bind(socket).map_err(io::Error::other)?);
        let (setup, stop) = (Setup::new(None)?, Arc::new(eventfd(0, EventfdFlags::CLOEXEC)?));
        let acceptor = thread::Builder::new().name("vhost-user-accept".into()).spawn({
            let (listener, setup, stop) = (listener.clone(), setup.clone(), stop.clone());
            move || accept(&listener, &setup, &stop)
        })?;
        let device = Some(Device::new(card, setup));
        Ok(Self { device, acceptor: Some(acceptor), stop, _listener: listener })
    }

    /// Carries out the accesses that wait, one queue's length at most, and returns how many.
    ///
    /// It allocates only when the client has changed its set-up, and makes a system call only to
    /// signal an interrupt that had to wait for a buffer.
    pub fn serve(&mut self, lab: &mut Lab) -> io::Result<usize> {
        self.step(lab, |device, lab| {
            let served = device.serve(lab, MAX_QUEUE.into())?;
            device.send_interrupts(lab)?;
            Ok(served.accesses)
        })
    }

    /// Sends and signals an interrupt. With no buffer for it, a later call does.
    pub fn interrupt(&mut self, lab: &mut Lab, interrupt: Interrupt) -> io::Result<()> {
        self.step(lab, |device, lab| {
            device.raise(interrupt, lab);
            device.send_interrupts(lab)
        })
    }

    /// The client's memory, as [`Self::serve`] has given it to the card.
    pub fn memory(&self) -> Option<Box<dyn Dma>> {
        Some(self.device.as_ref()?.resources.memory.as_ref()?.bus.dma())
    }

    /// The file of that memory's first region, and the part of it that the region has.
    pub fn memory_file(&self) -> Option<(Arc<File>, Range<u64>)> {
        self.device.as_ref()?.resources.memory.as_ref()?.first_file()
    }

    /// Whether a call has found that the client left or was dropped.
    pub fn is_over(&self) -> bool {
        self.device.is_none()
    }

    fn step<R: Default>(
        &mut self,
        lab: &mut Lab,
        work: impl FnOnce(&mut Device, &mut Lab) -> Result<R, Violation>,
    ) -> io::Result<R> {
        let Some(device) = &mut self.device else { return Ok(R::default()) };
        let outcome = device.catch_up(lab).and_then(|changed| {
            if changed {
                device.suppress_kicks().map_err(Ending::For)?;
            }
            work(device, lab).map_err(Ending::For)
        });
        outcome.or_else(|ending| {
            self.close();
            match ending {
                Ending::ByClient => Ok(R::default()),
                Ending::For(violation) => {
                    let message = format!("dropped the client: {violation}");
                    Err(io::Error::new(io::ErrorKind::InvalidData, message))
                }
            }
        })
    }

    fn close(&mut self) {
        let _ = rustix::io::write(&self.stop, &1_u64.to_ne_bytes());
        drop(self.acceptor.take().map(JoinHandle::join));
        self.device = None;
    }
}

impl Drop for Stepped {
    fn drop(&mut self) {
        self.close();
    }
}

/// Waits for a client and takes it, unless `stop` is signalled first.
fn accept(listener: &PrivateListener, setup: &Arc<Setup>, stop: &OwnedFd) -> Option<Handshake> {
    let mut sources = [PollFd::new(stop, PollFlags::IN), PollFd::new(listener, PollFlags::IN)];
    let taken = match rustix::io::retry_on_intr(|| poll(&mut sources, None)) {
        Ok(_) if !sources[0].revents().is_empty() => return None,
        Ok(_) => Handshake::accept(listener, setup),
        Err(errno) => Err(errno.into()),
    };
    taken.map_err(|error| setup.end(Ending::For(Violation::NotTaken(error)))).ok()
}
