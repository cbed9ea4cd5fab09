//! A queue as `vhost-user-backend` sets it up, and the descriptors that notify about it.
//!
//! The crate's own queue would read guest memory with no guard against SIGBUS, and would block on
//! the client's descriptors with its lock held.

use std::cell::RefCell;
use std::fs::File;
use std::io::{self, IoSliceMut};
use std::sync::atomic::Ordering;
use std::sync::{Arc, MutexGuard};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::FileType;
use rustix::io::{Errno, FdFlags, ReadWriteFlags};
use rustix::net::SendFlags;
use vhost_user_backend::{VringMutex, VringState, VringStateGuard, VringStateMutGuard, VringT};
use virtio_queue::{Error, QueueT};

use super::error::Violation;
use super::setup::{AddressSpace, Ending, QUEUES, Setup};

thread_local! {
    /// The rings that `VringT::new` hands out. It takes no argument that could carry them.
    static PREPARED: RefCell<Vec<Ring>> = const { RefCell::new(Vec::new()) };
}

#[derive(Clone)]
pub struct Ring {
    setup: Arc<Setup>,
    index: usize,
}

impl Ring {
    /// Runs `make_daemon`, whose rings will be those of `setup`.
    pub fn lend<R>(setup: &Arc<Setup>, make_daemon: impl FnOnce() -> R) -> R {
        let rings = (0..QUEUES).rev().map(|index| Self { setup: Arc::clone(setup), index });
        PREPARED.set(rings.collect());
        let daemon = make_daemon();
        PREPARED.take();
        daemon
    }

    fn queue(&self) -> &VringMutex {
        &self.setup.queues[self.index]
    }

    fn adopt(&self, file: Option<File>) -> Option<Arc<File>> {
        let file = file?;
        // An eventfd has no type.
        let is_usable = rustix::fs::fstat(&file).is_ok_and(|found| {
            let kind = FileType::from_raw_mode(found.st_mode);
            matches!(kind, FileType::Socket | FileType::Fifo | FileType::Unknown)
        }) && rustix::io::ioctl_fionbio(&file, true).is_ok()
            && rustix::io::fcntl_setfd(&file, FdFlags::CLOEXEC).is_ok();
        if !is_usable {
            self.setup.end(Ending::For(Violation::BadDescriptor));
        }
        is_usable.then(|| Arc::new(file))
    }
}

/// Signals a call descriptor. One that is full has a signal waiting, and one that is closed has
/// nobody to tell. The client can make it blocking again, so its mode is not relied on.
pub fn signal(call: &File) {
    let one = 1_u64.to_ne_bytes();
    let sent = rustix::net::send(call, &one, SendFlags::DONTWAIT | SendFlags::NOSIGNAL);
    if sent == Err(Errno::NOTSOCK) {
        let mut room = [PollFd::new(call, PollFlags::OUT)];
        let _ = rustix::event::poll(&mut room, Some(&Timespec::default()));
        if room[0].revents() == PollFlags::OUT {
            let _ = rustix::io::write(call, &one);
        }
    }
}

/// Takes the signal from a kick descriptor that is ready.
pub fn clear(kick: &File) -> Result<(), Violation> {
    const AT_CURRENT_POSITION: u64 = u64::MAX;
    let mut count = [0; 8];
    let into = &mut [IoSliceMut::new(&mut count)];
    let read = match rustix::io::preadv2(kick, into, AT_CURRENT_POSITION, ReadWriteFlags::NOWAIT) {
        Err(Errno::OPNOTSUPP | Errno::NOSYS) => rustix::io::read(kick, &mut count),
        read => read,
    };
    match read {
        Ok(1..) | Err(Errno::AGAIN | Errno::INTR) => Ok(()),
        // It would be ready for ever.
        Ok(0) | Err(_) => Err(Violation::BadDescriptor),
    }
}

impl<'a> VringStateGuard<'a, AddressSpace> for Ring {
    type G = MutexGuard<'a, VringState>;
}

impl<'a> VringStateMutGuard<'a, AddressSpace> for Ring {
    type G = MutexGuard<'a, VringState>;
}

impl VringT<AddressSpace> for Ring {
    fn new(_: AddressSpace, _: u16) -> Result<Self, Error> {
        PREPARED.with_borrow_mut(Vec::pop).ok_or(Error::QueueNotReady)
    }

    fn get_ref(&self) -> MutexGuard<'_, VringState> {
        self.queue().get_ref()
    }

    fn get_mut(&self) -> MutexGuard<'_, VringState> {
        self.queue().get_mut()
    }

    fn set_enabled(&self, enabled: bool) {
        self.queue().set_enabled(enabled);
        self.setup.announce();
    }

    fn set_queue_info(&self, descriptors: u64, available: u64, used: u64) -> Result<(), Error> {
        let result = self.queue().set_queue_info(descriptors, available, used);
        self.setup.announce();
        result
    }

    fn queue_next_avail(&self) -> u16 {
        self.queue().queue_next_avail()
    }

    fn set_queue_next_avail(&self, base: u16) {
        self.queue().set_queue_next_avail(base);
    }

    fn set_queue_next_used(&self, index: u16) {
        self.queue().set_queue_next_used(index);
    }

    fn queue_used_idx(&self) -> Result<u16, Error> {
        let memory = self.setup.resources().memory.clone().ok_or(Error::QueueNotReady)?;
        memory
            .with(|memory| Ok(self.get_ref().get_queue().used_idx(memory, Ordering::Relaxed)?.0))
            .map_err(|violation| {
                self.setup.end(Ending::For(violation));
                Error::QueueNotReady
            })
    }

    fn set_queue_size(&self, size: u16) {
        let result = self.get_mut().get_queue_mut().try_set_size(size);
        match result {
            Ok(()) => self.setup.announce(),
            Err(error) => self.setup.end(Ending::For(error.into())),
        }
    }

    fn set_queue_event_idx(&self, _: bool) {}

    fn set_queue_ready(&self, ready: bool) {
        self.queue().set_queue_ready(ready);
        self.setup.announce();
    }

    /// A queue starts with its kick descriptor.
    fn set_kick(&self, file: Option<File>) {
        let kick = self.adopt(file);
        let starts = kick.is_some();
        let _earlier = std::mem::replace(&mut self.setup.resources().kicks[self.index], kick);
        self.set_queue_ready(starts);
    }

    fn set_call(&self, file: Option<File>) {
        let call = self.adopt(file);
        let _earlier = std::mem::replace(&mut self.setup.resources().calls[self.index], call);
        self.setup.announce();
    }

    fn set_err(&self, _: Option<File>) {}

    // The rest is for the crate's worker threads, of which there are none.

    fn add_used(&self, _: u16, _: u32) -> Result<(), Error> {
        Err(Error::QueueNotReady)
    }

    fn signal_used_queue(&self) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn enable_notification(&self) -> Result<bool, Error> {
        Err(Error::QueueNotReady)
    }

    fn disable_notification(&self) -> Result<(), Error> {
        Err(Error::QueueNotReady)
    }

    fn needs_notification(&self) -> Result<bool, Error> {
        Err(Error::QueueNotReady)
    }

    fn read_kick(&self) -> io::Result<bool> {
        Err(io::ErrorKind::Unsupported.into())
    }
}
